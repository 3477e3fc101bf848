"""The native back end: lowers a primitive to a program of C kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

# Importing a family registers its lowerings.
from shapegrad.backends.native import (  # noqa: F401
    draws,
    einsum,
    elementwise,
    embedding,
    fourier,
    geometry,
    indexing,
    layout,
    likelihood,
    linalg,
    matmul,
    optim,
    ordering,
    reduction,
    scanning,
    sequence,
    vision,
)
from shapegrad.backends.native.builder import Builder, Program, Step, is_supported
from shapegrad.backends.native.machine import get_num_threads, info, set_num_threads
from shapegrad.backends.native.registry import LOWERINGS, lower
from shapegrad.backends.native.view import View
from shapegrad.backends.reference import Array

# Importing a family registers its lowerings.
from shapegrad.shapes.dtypes import widened
from shapegrad.shapes.spec import Spec

__all__ = ["Builder", "build", "get_num_threads", "info", "is_supported", "plan", "set_num_threads"]

_FEW_ELEMENTS = 4096


def _is_slower_than_numpy(step: Step) -> bool:
    """Kernels on integers and booleans alone are there to spare a program a callback, and widen every element."""
    if step.kernel == "elementwise":
        return all(view and view.dtype == "bool" and view.size > 16 * _FEW_ELEMENTS for view in step.operands)
    source = step.operands[1] if step.kernel in ("integers", "reduce") else None
    return source is not None and widened(source.dtype) != "float32" and source.size > _FEW_ELEMENTS


def plan(name: str, arrays: Sequence[Array], results: Sequence[Spec], arguments: Mapping[str, Any]) -> Program | None:
    """Return the program that computes primitive `name` from arrays laid out like these, or None if NumPy must."""
    if name not in LOWERINGS or not all(is_supported(array) for array in arrays):
        return None
    return build(Builder(), name, arrays, results, arguments)


def build(
    program: Builder, name: str, inputs: Sequence[Array | View], results: Sequence[Spec], arguments: Mapping[str, Any]
) -> Program | None:
    views = lower(program, name, results, list(map(program.input, inputs)), arguments)
    if views is None or not program.steps:  # Without a step it is a view, which NumPy makes.
        return None
    if any(map(_is_slower_than_numpy, program.steps)):
        return None
    return program.finish(views[0] if len(views) == 1 else views)
