"""Our functions that take functions or speak to the checker: `compile`, `assert_shape` and their kin."""

from __future__ import annotations

from shapegrad.checker.interp import arrays, calls, matching
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import replaces, stub
from shapegrad.checker.libraries.python.stdlib import unchanged
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import (
    FOREIGN,
    SOME_BOOL,
    SOME_INT,
    UNKNOWN,
    Tensor,
    Value,
    is_size,
    present,
)
from shapegrad.checker.values.objects import Native
from shapegrad.shapes.symbolic.sizes import UndecidedError

_SETTINGS = (
    *("clip_grad_norm_", "clip_grad_value_", "set_grad_enabled", "set_num_threads", "save", "save_checkpoint"),
    "set_default_dtype",
)
"""These take tensors of any shape, and give none."""


stub("shapegrad.checked", "shapegrad.compile", "shapegrad.DataParallel")(unchanged)


@stub(
    "shapegrad.no_grad",
    "shapegrad.inference_mode",
    "shapegrad.enable_grad",
    "shapegrad.use_backend",
    "shapegrad.detect_anomaly",
)
@stub("functools.wraps")
def _decorator(frame: Frame, *arguments: Value, **options: Value) -> Value:
    return Native(unchanged)


@stub(*[f"shapegrad.{name}" for name in _SETTINGS])
def _setting(frame: Frame, /, *arguments: Value, **options: Value) -> Value:
    return FOREIGN


@stub("shapegrad.is_grad_enabled")
def _is_grad_enabled(frame: Frame) -> Value:
    return frame.is_library or SOME_BOOL


@stub("shapegrad.checkpoint", takes_runs=True)
def _checkpoint(frame: Frame, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return calls.call(frame, function, arguments, keywords)


@stub("shapegrad.custom_op")
def _custom_op(frame: Frame, forward: Value, backward: Value) -> Value:
    return forward


@replaces("shapegrad.ops.fusing.fused")
def _fused(frame: Frame, definition: Value) -> Value:
    return definition


@stub("shapegrad.reveal_shape")
def _reveal_shape(frame: Frame, x: Value) -> Value:
    if frame.module is frame.path.module and frame.path.observations is not None:
        frame.path.observations.reveal(frame, present(x))
    return x


@stub("shapegrad.assert_shape")
def _assert_shape(frame: Frame, x: Value, shape: Value) -> Value:
    return matching.assert_shape(frame, x, shape) if isinstance(shape, str) else x


@replaces("shapegrad.ops.manipulation.broadcast_shapes")
def _broadcast_shapes(frame: Frame, *shapes: Value) -> Value:
    operands = [Tensor(shape) for shape in shapes]
    if not all(type(shape) is tuple and all(map(is_size, shape)) for shape in shapes):
        return tuple(sequences.any_number_of(SOME_INT))
    try:
        return arrays.solve(frame, "broadcast", operands, lambda sizes: sizes.broadcast(*shapes))
    except UndecidedError:
        return UNKNOWN
