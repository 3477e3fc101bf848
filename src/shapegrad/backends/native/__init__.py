"""The native back end: lowers a primitive to a program of C kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

# Importing a family registers its lowerings.
from shapegrad.backends.native import elementwise, matmul, optim, sequence, vision  # noqa: F401
from shapegrad.backends.native.builder import Array, Builder, Program, is_supported
from shapegrad.backends.native.machine import get_num_threads, info, set_num_threads
from shapegrad.backends.native.registry import LOWERINGS, lower
from shapegrad.shapes.spec import Spec

__all__ = ["get_num_threads", "info", "plan", "set_num_threads"]


def plan(name: str, arrays: Sequence[Array], results: Sequence[Spec], arguments: Mapping[str, Any]) -> Program | None:
    """Return the program that computes primitive `name` from arrays laid out like these, or None if NumPy must."""
    if name not in LOWERINGS or not all(is_supported(array) for array in arrays):
        return None
    program = Builder()
    views = lower(program, name, results, [program.input(array) for array in arrays], arguments)
    if views is None:
        return None
    return program.finish(views[0] if len(views) == 1 else views)
