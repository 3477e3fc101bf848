"""The NumPy back end: runs an op's own `forward`, and holds it to what the op's rule promised."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from shapegrad.shapes.solver import DATA_DEPENDENT
from shapegrad.shapes.spec import Spec

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Kernel: TypeAlias = Callable[..., Any]
"""Takes the input arrays by position. Gives one array, or a tuple where there are none or several."""


def plan(name: str, forward: Kernel, results: tuple[Spec, ...], arguments: Mapping[str, Any]) -> Kernel:
    """Return a kernel whose results are fresh, writable arrays of the rule's shapes and dtypes."""
    return functools.partial(_run, name, forward, results, arguments)


@np.errstate(all="ignore")
def _run(name: str, forward: Kernel, results: tuple[Spec, ...], arguments: Mapping[str, Any], *inputs: Array) -> Any:
    value = forward(*inputs, **arguments)
    if len(results) == 1:
        return _settle(name, value[0] if isinstance(value, tuple) else value, results[0], inputs)
    pairs = zip(value if results else (), results, strict=True)
    return tuple(_settle(name, each, spec, inputs) for each, spec in pairs)


def _settle(name: str, value: Any, spec: Spec, inputs: tuple[Array, ...]) -> Array:
    array = np.asarray(value, spec.dtype)
    if array.shape != spec.shape and not _fits(array.shape, spec):
        raise RuntimeError(f"{name}: the kernel gave shape {array.shape}, but the rule says {spec.shape}")
    if not array.flags.writeable or any(np.may_share_memory(array, other) for other in inputs):
        return array.copy()
    if array.base is not None and not array.flags.c_contiguous:
        # As its own `owner`, it is known to be in a kernel's order, and not a user's.
        return array.copy("C" if all(other.flags.c_contiguous for other in inputs) else "K")
    return array


def plan_view(forward: Kernel, arguments: Mapping[str, Any]) -> Kernel:
    """Return a kernel whose result may share its input's memory."""
    return lambda *inputs: np.asarray(forward(*inputs, **arguments))


def _fits(shape: tuple[int, ...], spec: Spec) -> bool:
    return len(shape) == spec.ndim and all(
        expected is DATA_DEPENDENT or size == expected for size, expected in zip(shape, spec.shape, strict=True)
    )
