"""`vmap`, which takes an axis from the arguments and adds it to the results; `batchcheck`; `nn.functional_call`."""

from __future__ import annotations

from shapegrad.checker.interp import arrays, attributes, calls, failures, items, losses
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import replaces, stub
from shapegrad.checker.libraries.shapegrad.structures import map_values
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import Table
from shapegrad.checker.values.kinds import (
    OTHER_KEYS,
    UNKNOWN,
    Tensor,
    Value,
    is_guessed,
    is_sequence,
    is_unknown,
    scalar_type,
)
from shapegrad.checker.values.objects import Instance, Native, Partial
from shapegrad.shapes.axes import normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.expectation import require_shape
from shapegrad.shapes.spec import Spec
from shapegrad.shapes.symbolic.sizes import Dim, opaque
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver


@stub("shapegrad.vmap")
def _vmap(frame: Frame, f: Value, in_axes: Value = 0, out_axes: Value = 0, *, randomness: Value = None) -> Value:
    return Partial(Native(_for_each_sample), (f, in_axes, out_axes))


def _for_each_sample(
    frame: Frame, f: Value, in_axes: Value, out_axes: Value, /, *arguments: Value, **keywords: Value
) -> Value:
    mapped: list[tuple[Tensor, int]] = []

    def sample(x: Value, axis: Value) -> Value:
        if axis is None or not isinstance(x, Tensor):
            return x
        position = _position(frame, x, axis, 0)
        if position is None or x.shape is None:
            return Tensor(None, x.dtype)
        mapped.append((x, position))
        return Tensor((*x.shape[:position], *x.shape[position + 1 :]), x.dtype)

    def stacked(x: Value, axis: Value) -> Value:
        if axis is None or not isinstance(x, Tensor):
            return x
        position = _position(frame, x, axis, 1)
        if position is None or x.shape is None:
            return Tensor(None, x.dtype)
        return Tensor((*x.shape[:position], size, *x.shape[position:]), x.dtype)

    if is_sequence(in_axes) and not sequences.has_runs(in_axes) and len(in_axes) != len(arguments):
        cause = f"vmap: in_axes has {len(in_axes)} items, but the call has {len(arguments)} arguments by position"
        failures.report(frame, Finding(ShapeError(cause)))
        return UNKNOWN
    axes = in_axes if is_sequence(in_axes) and not sequences.has_runs(in_axes) else None
    guides = axes or [UNKNOWN if is_sequence(in_axes) else in_axes] * len(arguments)
    for position, (each, guide) in enumerate(zip(arguments, guides, strict=True)):
        if isinstance(guide, int) and scalar_type(each) and not is_guessed(each):
            error = ShapeError(f"vmap: argument {position} holds no tensor to map", hint="give it None in in_axes")
            failures.report(frame, Finding(error))
    given = [
        each if guide is None else map_values(frame, sample, each, guide)
        for each, guide in zip(arguments, guides, strict=True)
    ]
    named = {name: map_values(frame, sample, each, 0) for name, each in keywords.items()}
    size = _number_of_samples(frame, mapped)
    return map_values(frame, stacked, calls.call(frame, f, given, named), out_axes)


def _position(frame: Frame, x: Tensor, axis: Value, added: int) -> int | None:
    """Return `axis` counted from the front, among those of `x` and `added` more."""
    if x.shape is None or not isinstance(axis, int):
        losses.lose(frame, "a shape or an axis in {} is unknown", is_new=x.shape is not None)
        return None
    ndim = len(x.shape) + added
    found = arrays.recovering(arrays.solve)(frame, "vmap", [x], lambda sizes: normalize_axis(axis, ndim))
    return found if isinstance(found, int) else None


def _number_of_samples(frame: Frame, mapped: list[tuple[Tensor, int]]) -> Dim:
    def rule(sizes: SymbolicSolver) -> Value:
        return sizes.require_equal(size, other, "numbers of samples", (first_axis, axis))

    if not mapped:
        losses.lose(frame, "the number of samples in {} is unknown", is_new=False)
        return opaque()
    first, first_axis = mapped[0]
    size: Dim = first.shape[first_axis]  # type: ignore[index]
    for x, axis in mapped[1:]:
        other = x.shape[axis]  # type: ignore[index]
        arrays.recovering(arrays.solve)(frame, "vmap", [first, x], rule)
    return size


@stub("shapegrad.batchcheck")
def _batchcheck(frame: Frame, f: Value, inputs: Value, **options: Value) -> Value:
    if is_unknown(inputs):
        calls.unfollowed(frame, [f, inputs])
    else:
        calls.call(frame, f, tuple(inputs) if is_sequence(inputs) else (inputs,), {})
    return True


@replaces("shapegrad.nn.stateless.functional_call")
def _functional_call(frame: Frame, module: Value, parameters: Value, args: Value = (), kwargs: Value = None) -> Value:
    """The call refuses tensors of other shapes than the module's own, so those give the result."""
    for table in parameters if is_sequence(parameters) else (parameters,):
        for name, given in table.items() if isinstance(table, Table) else ():
            if isinstance(name, str) and name != OTHER_KEYS:
                _require_fit(frame, name, _member(frame, module, name), given)
    if is_unknown(args) or not (kwargs is None or isinstance(kwargs, Table)):
        return calls.unfollowed(frame, [args, kwargs])
    return calls.call(frame, module, args if type(args) is tuple else (args,), kwargs or {})


def _member(frame: Frame, module: Value, name: str) -> Value:
    for part in name.split("."):
        if not isinstance(module, Instance):
            return UNKNOWN
        module = items.read(frame, module, int(part)) if part.isdecimal() else attributes.read(frame, module, part)
    return module


def _require_fit(frame: Frame, name: str, own: Value, given: Value) -> None:
    def rule(sizes: SymbolicSolver) -> None:
        require_shape(sizes, Spec(given.shape, given.dtype), own.shape, f"the given `{name}`", "the module's")

    if all(isinstance(each, Tensor) and each.shape is not None for each in (own, given)):
        arrays.require(frame, "functional_call", given, rule)
