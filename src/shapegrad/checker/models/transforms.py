"""Our functions that take functions or speak to the checker: `grad`, `compile`, `assert_shape` and their kin."""

from __future__ import annotations

from shapegrad.checker.models import primitives, tensors
from shapegrad.checker.models.registry import models, replaces
from shapegrad.checker.path import Frame
from shapegrad.checker.python import calls
from shapegrad.checker.typed import matching
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    SOME_BOOL,
    SOME_INT,
    UNKNOWN,
    Maybe,
    Run,
    Tensor,
    Value,
    is_size,
    present,
)
from shapegrad.checker.values.objects import Class, Instance, Native
from shapegrad.shapes.symbolic.sizes import UndecidedError, opaque, spend, symbol, symbols_of

_MAX_NESTING = 6


@models("shapegrad.checked", "shapegrad.compile", "shapegrad.DataParallel")
@models("jaxtyping.jaxtyped", "beartype.beartype", "typeguard.typechecked", "abc.abstractmethod")
@models("typing.overload", "typing.override", "typing.final", "typing.no_type_check", "functools.cache")
def unchanged(frame: Frame, function: Value = MISSING, /, **options: Value) -> Value:
    """A decorator, with or without options, that leaves shapes as they are."""
    return Native(unchanged) if function is MISSING else function


@models("shapegrad.no_grad", "shapegrad.enable_grad", "shapegrad.use_backend", "shapegrad.detect_anomaly")
@models("functools.wraps")
def _decorator(frame: Frame, *arguments: Value, **options: Value) -> Value:
    return Native(unchanged)


@models("shapegrad.is_grad_enabled")
def _is_grad_enabled(frame: Frame) -> Value:
    return frame.module.is_library or SOME_BOOL


@models("shapegrad.checkpoint", takes_runs=True)
def _checkpoint(frame: Frame, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return calls.call(frame, function, arguments, keywords)


@models("shapegrad.custom_op")
def _custom_op(frame: Frame, forward: Value, backward: Value) -> Value:
    return forward


@models("shapegrad.grad")
def _grad(frame: Frame, f: Value, argnums: Value = 0) -> Value:
    both = _value_and_grad(frame, f, argnums)

    def gradient(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        result = calls.call(frame, both, arguments, keywords)
        return result[1] if type(result) is tuple else UNKNOWN

    return Native(gradient)


@models("shapegrad.value_and_grad")
def _value_and_grad(frame: Frame, f: Value, argnums: Value = 0) -> Value:
    def both(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        def gradient(position: Value) -> Value:
            known = isinstance(position, int) and -len(arguments) <= position < len(arguments)
            return _like(frame, arguments[position]) if known else UNKNOWN

        y = calls.call(frame, f, arguments, keywords)
        tensors.require_scalar(frame, y, "grad", "the function must return a scalar")
        return y, tuple(map(gradient, argnums)) if type(argnums) is tuple else gradient(argnums)

    return Native(both)


def _like(frame: Frame, value: Value, depth: int = 0) -> Value:
    """Return the gradient for a tensor, or for a structure of them."""
    spend(1)
    if depth > _MAX_NESTING:
        return UNKNOWN
    if isinstance(value, Run):
        return Run(tuple([_like(frame, each, depth + 1) for each in value.items]), value.count)
    if isinstance(value, (tuple, List)):
        return type(value)([_like(frame, each, depth + 1) for each in value])
    if isinstance(value, Table):
        return Table({key: _like(frame, each, depth + 1) for key, each in value.items()})
    if isinstance(value, Instance) and value.cls.record == "tuple":
        copy = Instance(value.cls, value.origin)
        copy.attributes.update(_like(frame, value.attributes, depth + 1))
        return copy
    return UNKNOWN if value is UNKNOWN else tensors.from_data(frame, value)


_GRADIENTS = Class(
    "gradients",
    {
        "__getitem__": Native(lambda frame, table, leaf: _like(frame, leaf)),
        "get": Native(lambda frame, table, leaf: Maybe(_like(frame, leaf))),
    },
)
_GRADIENTS.is_open = True


@models("shapegrad.gradients")
def _gradients(frame: Frame, y: Value, dy: Value = None, **options: Value) -> Value:
    tensors.backward(frame, y, dy)
    return Instance(_GRADIENTS, None)


@models("shapegrad.iter_gradients")
def _iter_gradients(frame: Frame, y: Value, dy: Value = None, **options: Value) -> Value:
    tensors.backward(frame, y, dy)
    return List(sequences.any_number_of((Tensor(None), Tensor(None))))


_BATCHES = Class("Batches", {"__iter__": Native(lambda frame, batches: batches.attributes["<items>"])})
_BATCHES.is_open = True


@models("shapegrad.Batches")
def _batches(frame: Frame, *arrays: Value, **options: Value) -> Value:
    rows, batches = symbol("batch", "data"), Instance(_BATCHES, None)
    parts = [x if isinstance(x, Tensor) else Tensor(None) for x in arrays]
    min(symbols_of(rows)).total = next((x.shape[0] for x in parts if x.shape), opaque())
    batch = tuple([Tensor(x.shape and (rows, *x.shape[1:]), x.dtype) for x in parts])
    batches.attributes["<items>"] = (Run((batch,), opaque(least=1)),)
    return batches


@models("shapegrad.reveal_shape")
def _reveal_shape(frame: Frame, x: Value) -> Value:
    frame.path.observations.reveal(frame, present(x))
    return x


@models("shapegrad.assert_shape")
def _assert_shape(frame: Frame, x: Value, shape: Value) -> Value:
    return matching.assert_shape(frame, x, shape) if isinstance(shape, str) else x


@replaces("shapegrad.ops.manipulation.broadcast_shapes")
def _broadcast_shapes(frame: Frame, *shapes: Value) -> Value:
    operands = [Tensor(shape) for shape in shapes]
    if not all(type(shape) is tuple and all(map(is_size, shape)) for shape in shapes):
        return tuple(sequences.any_number_of(SOME_INT))
    try:
        return primitives.solve(frame, "broadcast", operands, lambda sizes: sizes.broadcast(*shapes))
    except UndecidedError:
        return UNKNOWN
