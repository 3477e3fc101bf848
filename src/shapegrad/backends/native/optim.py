"""Lowerings of the optimisers and of gradient clipping. Their kernels take many flat vectors in one step."""

from collections.abc import Sequence
from typing import TypeVar

from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.view import Sizes, View

_T = TypeVar("_T")

_VECTORS_PER_STEP = 63
"""A step has at most 64 operands, and the first is not a vector."""


@lowering("sgd_update")
def _sgd(program: Builder, results: Results, *inputs: View, width: int, nesterov: bool, maximize: bool) -> tuple[()]:
    return _update(program, "sgd", inputs, width, (nesterov, maximize))


@lowering("adam_update")
def _adam(program: Builder, results: Results, *inputs: View, width: int, decoupled: bool, maximize: bool) -> tuple[()]:
    return _update(program, "adam", inputs, width, (decoupled, maximize))


@lowering("rmsprop_update")
def _rmsprop(
    program: Builder, results: Results, *inputs: View, width: int, centered: bool, maximize: bool
) -> tuple[()]:
    return _update(program, "rmsprop", inputs, width, (centered, maximize))


def _update(program: Builder, kernel: str, inputs: Sequence[View], width: int, flags: tuple[bool, bool]) -> tuple[()]:
    settings, *tensors = inputs
    if not all_real(*(view for view in tensors if view.dtype != "int64")):
        raise Unsupported("the kernel takes one precision")
    for batch in _batches(tensors, _VECTORS_PER_STEP // width * width):
        operands = [settings]
        for parameter, gradient, count, *averages in _batches(batch, width):
            order = parameter.order
            operands += _flat(parameter, order), _flat(program.dense(gradient, order), order), count
            operands += [_flat(average, order) for average in averages]
        program.emit(kernel, operands, (width, *flags))
    return ()


@lowering("total_norm")
def _total_norm(program: Builder, results: Results, *tensors: View, order: float) -> View | None:
    if order != 2 or not tensors or not all_real(*results, *tensors):
        return None
    batches = _batches(tensors, _VECTORS_PER_STEP)
    norm, sums = program.allocate(()), program.allocate((len(batches),), "float64")
    for index, batch in enumerate(batches):
        vectors = [_flat(program.dense(tensor, tensor.order), tensor.order) for tensor in batch]
        program.emit("sum_squares", [sums.select(0, index), *vectors])
    program.emit("root_of_sum", [norm, sums])
    return norm


@lowering("scale_down")
def _scale_down(program: Builder, results: Results, scale: View, *tensors: View) -> tuple[()] | None:
    if not all_real(scale, *tensors):
        return None
    for batch in _batches(tensors, _VECTORS_PER_STEP):
        program.emit("scale_down", [scale, *(_flat(tensor, tensor.order) for tensor in batch)])
    return ()


def _flat(view: View, order: Sizes) -> View:
    if not view.is_dense(order):
        raise Unsupported("the kernel takes dense vectors")
    return view.restride((view.size,), (1,))


def _batches(items: Sequence[_T], size: int) -> list[Sequence[_T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
