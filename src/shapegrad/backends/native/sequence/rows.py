"""Lowerings of the ops that work row by row: softmax, cross-entropy, the norms and dropout."""

from functools import partial

import numpy as np

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.sequence.layout import as_rows, flat, order_with_last
from shapegrad.backends.native.view import Sizes, View
from shapegrad.formulas.numbers import maximum, minimum
from shapegrad.shapes.rules.cross_entropy import class_axis

# A norm's parameter gradients are summed in parts. Each is worth a task, and adding them up stays cheap.
_PART_ELEMENTS = 8 * 1024
_PART_ROWS = 32
_MAX_PARTS = 256


def _softmax(kernel: str, logarithm: bool, program: Builder, results: Results, *inputs: View, axis: int) -> View | None:
    if not all_real(*inputs) or inputs[0].ndim == 0:
        return None
    order = order_with_last(inputs[-1], axis)
    result = program.allocate(results[0].shape, order=order)
    program.emit(kernel, [as_rows(program, view.permute(order)) for view in (result, *inputs)], [logarithm])
    return result


lowering("softmax")(partial(_softmax, "softmax", False))
lowering("log_softmax")(partial(_softmax, "softmax", True))
lowering("softmax_gradient")(partial(_softmax, "softmax_gradient", False))
lowering("log_softmax_gradient")(partial(_softmax, "softmax_gradient", True))


def _classes_last(ndim: int) -> Sizes:
    axis = class_axis(ndim)
    return (*range(axis), *range(axis + 1, ndim), axis)


def _classification(program: Builder, logits: View, target: View, weight: View | None) -> list[View | None]:
    """The operands that both cross-entropy kernels end with."""
    order = _classes_last(logits.ndim)
    labelled = target.dtype == "int64"
    return [
        as_rows(program, logits.permute(order)),
        flat(program, target) if labelled else None,
        None if labelled else as_rows(program, target.permute(order)),
        weight and program.dense(weight),
    ]


@lowering("cross_entropy")
def _cross_entropy(
    program: Builder,
    results: Results,
    logits: View,
    target: View,
    weight: View | None = None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> View | None:
    if not all_real(logits):
        return None
    losses = program.allocate(logits.permute(_classes_last(logits.ndim)).shape[:-1])
    reduced = None if reduction == "none" else program.allocate(())
    operands = [reduced, flat(program, losses), *_classification(program, logits, target, weight)]
    program.emit("cross_entropy", operands, [ignore_index, reduction == "mean"], [label_smoothing])
    return reduced or losses


@lowering("cross_entropy_gradient")
def _cross_entropy_gradient(
    program: Builder,
    results: Results,
    gradient: View,
    logits: View,
    target: View,
    weight: View | None = None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> View | None:
    if not all_real(gradient, logits):
        return None
    order = _classes_last(logits.ndim)
    result = program.allocate(logits.shape, order=order)
    rows = as_rows(program, result.permute(order))
    d_losses = program.reshape(gradient, (gradient.size,)).broadcast(rows.shape[:1])
    operands = [rows, d_losses, *_classification(program, logits, target, weight)]
    program.emit("cross_entropy_gradient", operands, [ignore_index, reduction == "mean"], [label_smoothing])
    return result


def _epsilon(x: View, eps: float | None) -> float:
    return float(np.finfo(x.dtype).eps) if eps is None else eps


def _sample_order(x: View, axes: int) -> Sizes:
    """The nesting of the axes of `x` in memory, but with the last `axes` innermost and in C order."""
    samples = x.ndim - axes
    return (*(axis for axis in x.order if axis < samples), *range(samples, x.ndim))


def _norm(
    centered: bool,
    program: Builder,
    results: Results,
    x: View,
    weight: View | None = None,
    bias: View | None = None,
    *,
    shape: Sizes,
    eps: float | None,
) -> View | None:
    if not all_real(x):
        return None
    order = _sample_order(x, len(shape))
    result = program.allocate(x.shape, order=order)
    matrices = [as_rows(program, view.permute(order), len(shape)) for view in (result, x)]
    parameters = [view and flat(program, view) for view in (weight, bias)]
    program.emit("row_norm", [*matrices, *parameters], [centered], [_epsilon(x, eps)])
    return result


def _norm_gradient(
    centered: bool,
    program: Builder,
    results: Results,
    gradient: View,
    x: View,
    *extras: View,
    shape: Sizes,
    eps: float | None,
    added: bool = False,
) -> tuple[View, ...] | None:
    """`extras` are the weight, if any, and then, if a compiled graph says `added`, what to add to the first result."""
    if not all_real(gradient, x, *extras):
        return None
    weight, addend = extras[0] if len(results) > 1 else None, extras[-1] if added else None
    order = _sample_order(x, len(shape))
    result = program.allocate(x.shape, order=order)
    dx, dy, rows = (as_rows(program, view.permute(order), len(shape)) for view in (result, gradient, x))
    of_parameters = [program.allocate(shape) for _ in results[1:]]
    sums: list[View | None] = [None] * 3
    if of_parameters:
        parts = maximum(1, minimum(rows.size // _PART_ELEMENTS, rows.shape[0] // _PART_ROWS, _MAX_PARTS))
        sums = [*(flat(program, view) for view in of_parameters), program.allocate((parts, 2, rows.shape[1]))]
    addend = addend and as_rows(program, program.dense(addend, order).permute(order), len(shape))
    operands = [dx, *sums, dy, rows, weight and flat(program, weight), addend]
    program.emit("row_norm_gradient", operands, [centered], [_epsilon(x, eps)])
    return (result, *of_parameters)


lowering("layer_norm")(partial(_norm, True))
lowering("rms_norm")(partial(_norm, False))
lowering("layer_norm_gradient")(partial(_norm_gradient, True))
lowering("rms_norm_gradient")(partial(_norm_gradient, False))


@lowering("dropout")
def _dropout(program: Builder, results: Results, x: View, key: View, *, p: float) -> tuple[View, View] | None:
    if not all_real(x):
        return None
    result, kept_key = program.allocate(x.shape), program.duplicate(key)
    program.emit("dropout", [flat(program, result), flat(program, x), kept_key], reals=[p])
    return result, kept_key
