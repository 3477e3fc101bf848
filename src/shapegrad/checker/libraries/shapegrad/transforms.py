"""Our functions that take functions or speak to the checker: `compile`, `assert_shape` and their kin."""

from __future__ import annotations

from shapegrad.checker.interp import arrays, attributes, branches, calls, matching
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import VALUES, replaces, stub
from shapegrad.checker.libraries.python.stdlib import unchanged
from shapegrad.checker.libraries.shapegrad import tensors
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import (
    FOREIGN,
    SOME_BOOL,
    SOME_INT,
    UNKNOWN,
    Run,
    Tensor,
    Value,
    is_size,
    present,
)
from shapegrad.checker.values.objects import Class, Function, Instance, Native, Partial
from shapegrad.shapes.symbolic.sizes import UndecidedError, opaque
from shapegrad.shapes.symbolic.solver import SymbolicSolver

_OPTIMIZERS = (
    *("Optimizer", "SGD", "Adam", "AdamW", "RMSprop", "LRScheduler", "LambdaLR", "StepLR", "MultiStepLR", "LinearLR"),
    *("ConstantLR", "ExponentialLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "OneCycleLR", "SequentialLR"),
    *("ReduceLROnPlateau", "MultiplicativeLR", "PolynomialLR", "CyclicLR", "ChainedScheduler"),
    *("LBFGS", "Adamax", "NAdam", "RAdam", "Adagrad", "Adadelta", "ASGD", "Rprop"),
)
"""With their schedules. None has any bearing on shapes."""
_OPTIMIZER_METHODS = ("__init__", "zero_grad", "state_dict", "load_state_dict", "get_last_lr")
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


def _step(frame: Frame, optimizer: Value, /, *arguments: Value, **options: Value) -> Value:
    """Given a closure, a step returns its loss."""
    for given in (*arguments, *options.values()):
        if isinstance(given, (Function, Partial)):
            return calls.call(frame, given, (), {})
    return FOREIGN


_OPTIMIZER = Class(
    "Optimizer", {**dict.fromkeys(_OPTIMIZER_METHODS, Native(_setting, takes_runs=True)), "step": Native(_step)}
)
_OPTIMIZER.is_open = True
VALUES.update(dict.fromkeys([f"shapegrad.{name}" for name in _OPTIMIZERS], _OPTIMIZER))


@stub("shapegrad.is_grad_enabled")
def _is_grad_enabled(frame: Frame) -> Value:
    return frame.is_library or SOME_BOOL


@stub("shapegrad.checkpoint", takes_runs=True)
def _checkpoint(frame: Frame, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return calls.call(frame, function, arguments, keywords)


@stub("shapegrad.custom_op")
def _custom_op(frame: Frame, forward: Value, backward: Value) -> Value:
    return forward


_BATCHES = Class(
    "Batches",
    {
        "__iter__": Native(lambda frame, batches: attributes.read(frame, batches, "<items>")),
        "set_epoch": Native(_setting),
        "__len__": Native(lambda frame, batches: opaque(least=1)),
    },
)
_BATCHES.is_open = True


@stub("shapegrad.Batches")
def _batches(frame: Frame, *sources: Value, batch_size: Value, drop_last: Value = False, **options: Value) -> Value:
    parts, batches = [tensors.from_data(frame, each) for each in sources], Instance(_BATCHES, None)
    lengths = [x.shape[0] for x in parts if x.shape]

    def rule(sizes: SymbolicSolver) -> Value:
        for length in lengths[1:]:
            sizes.require_equal(lengths[0], length, "numbers of rows")
        if not is_size(batch_size) or options.get("world_size", 1) != 1:
            return opaque(least=1)
        return (
            batch_size
            if branches.settled(frame, drop_last) is True
            else sizes.batch([*lengths, opaque()][0], batch_size)
        )

    rows = arrays.recovering(arrays.solve)(frame, "Batches", parts, rule)
    batch = tuple([Tensor(x.shape and (rows, *x.shape[1:]) if is_size(rows) else None, x.dtype) for x in parts])
    batches.attributes["<items>"] = (Run((batch,), opaque(least=1)),)
    return batches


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
