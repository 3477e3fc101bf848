"""Lowerings to the kernels in csrc/sequence/."""

from shapegrad.backends.native.sequence import attention, recurrence, rows  # noqa: F401
