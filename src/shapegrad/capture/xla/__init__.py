"""The XLA back end: a graph as one pure JAX function, compiled for a device. Only this package imports JAX."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shapegrad.capture.device.backend import DeviceBackend


def open_device(name: str, precision: str = "float32") -> DeviceBackend:
    """Return the back end for a device such as "cuda:1". If that or JAX is missing, raise, and say what to install."""
    from shapegrad.capture.xla.devices import find_device

    canonical, device = find_device(name)
    from shapegrad.capture.xla.backend import XLA

    return XLA(canonical, device, precision)
