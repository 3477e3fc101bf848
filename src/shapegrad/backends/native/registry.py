"""Finds a primitive's lowering by its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from shapegrad.backends.native.builder import PRECISIONS, Builder, Unsupported
from shapegrad.backends.native.chain import convert
from shapegrad.backends.native.view import Sizes, View
from shapegrad.formulas.numbers import symbolic_in
from shapegrad.shapes.dtypes import NARROW, widened
from shapegrad.shapes.spec import Spec


class Result(NamedTuple):
    """What a primitive's rule says of one result."""

    shape: Sizes
    dtype: str


Results: TypeAlias = tuple[Result, ...]
Lowering: TypeAlias = Callable[..., View | tuple[View, ...] | None]
_L = TypeVar("_L", bound=Lowering)

LOWERINGS: dict[str, Lowering] = {}
_BY_SIZE: dict[str, Callable[..., bool]] = {}


def lowering(*names: str, by_size: Callable[..., bool] = lambda **_: False) -> Callable[[_L], _L]:
    """Register `(program, results, *inputs, **arguments)`, which returns its results, or None to leave it to NumPy.

    `by_size(**arguments)` tells whether its steps differ with each spatial size or argument, as those with tables do.
    """

    def register(function: _L) -> _L:
        LOWERINGS.update(dict.fromkeys(names, function))
        _BY_SIZE.update(dict.fromkeys(names, by_size))
        return function

    return register


def needs_plain_sizes(name: str, views: Sequence[View], arguments: Mapping[str, Any]) -> bool:
    if name not in _BY_SIZE or not _BY_SIZE[name](**arguments):
        return False
    return bool(symbolic_in([*(view.shape[2:] for view in views), *arguments.values()]))


def concrete(specs: Sequence[Spec]) -> Results:
    return tuple(Result(cast(Sizes, spec.shape), spec.dtype) for spec in specs)


def lower(
    program: Builder, name: str, specs: Sequence[Spec], inputs: Sequence[View], arguments: Mapping[str, Any]
) -> tuple[View, ...] | None:
    """Append one primitive's steps and return its results. If the kernels cannot serve it, append none: None."""
    if name not in LOWERINGS:
        return None
    results = concrete(specs)
    views = _attempt(program, LOWERINGS[name], results, inputs, arguments)
    # An op without results writes to its inputs, and would write to their copies.
    if views is None and results and any(view.dtype in NARROW for view in inputs):
        views = _attempt(program, partial(_in_float32, LOWERINGS[name]), results, inputs, arguments)
    if views is None:
        return None
    found = tuple(Result(view.shape, view.dtype) for view in views)
    if found != results:
        raise RuntimeError(f"{name}: the lowering gave {found}, but the rule says {results}")
    return views


def _attempt(
    program: Builder, function: Lowering, results: Results, inputs: Sequence[View], arguments: Mapping[str, Any]
) -> tuple[View, ...] | None:
    steps_before = len(program.steps)
    try:
        with program.computing_in(_precision(*results, *inputs)):
            returned = function(program, results, *inputs, **arguments)
    except Unsupported:
        returned = None
    if returned is None:
        del program.steps[steps_before:]
    return (returned,) if isinstance(returned, View) else returned


def _in_float32(
    function: Lowering, program: Builder, results: Results, /, *inputs: View, **arguments: Any
) -> tuple[View, ...] | None:
    """Serve the narrow floats with a lowering that does not take them: widen, compute, and round the results."""
    wide = {view: convert(program, view, widened(view.dtype)) for view in dict.fromkeys(inputs)}
    wide_results = tuple(Result(shape, widened(dtype)) for shape, dtype in results)
    views = _attempt(program, function, wide_results, [wide[view] for view in inputs], arguments)
    return views and tuple(convert(program, view, result.dtype) for view, result in zip(views, results, strict=True))


def _precision(*values: View | Result) -> str:
    return "float64" if next((each.dtype for each in values if "float" in each.dtype), None) == "float64" else "float32"


def all_real(*values: View | Result | None) -> bool:
    """Whether the values that are present are all float32, or all float64."""
    return any(all(value is None or value.dtype == dtype for value in values) for dtype in PRECISIONS)


def all_float32(*values: View | Result | None) -> bool:
    """Whether each value that is present is float32, for a kernel that is built in that alone."""
    return all(value is None or value.dtype == "float32" for value in values)
