"""The lowering of matrix products, with any elementwise work that follows them as an epilogue."""

from __future__ import annotations

from typing import Any

from shapegrad.backends.native import machine
from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import Term, Value, dtype_of, evaluate, leaves
from shapegrad.backends.native.epilogue import Epilogue, plan_epilogue, take_activation, take_addend
from shapegrad.backends.native.narrow_matmul import multiply_by_narrow
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.view import View, common_shape, merge_axes
from shapegrad.formulas.numbers import example, is_symbolic
from shapegrad.shapes.dtypes import NARROW
from shapegrad.shapes.rules.matmul import NEGATIVE_SLOPE

_DEFAULT_SETTINGS = {"leaky_relu": {"negative_slope": NEGATIVE_SLOPE}, "elu": {"alpha": 1.0}}
_PACKED_COLUMNS = 64
"""As in csrc/basic/matmul.c."""
_PACKED_ROWS, _LEAST_PACKED_SIZE = range(13, 1024), 16 * 1024
"""With fewer rows the kernel packs nothing. With more, or with smaller weights, packing takes no time to speak of."""


@lowering("matmul", "mixed_matmul")
def _matmul(program: Builder, results: Results, *inputs: View, **arguments: Any) -> View | None:
    if any(view.dtype in NARROW for view in inputs):
        return multiply_by_narrow(program, results, *inputs, **arguments)
    return multiply(program, *inputs, **arguments)[0] if all_real(*results) else None


def multiply(
    program: Builder,
    a: View,
    b: View,
    bias: View | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: str | None = None,
    epilogue: Epilogue | None = None,
) -> tuple[View, ...]:
    """Append `activation(a @ b + bias)` and return it, or else the values that `epilogue` makes of it."""
    left = a.unsqueeze(0) if a.ndim == 1 else a.mT if transpose_a else a
    right = b.unsqueeze(1) if b.ndim == 1 else b.mT if transpose_b else b
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    rows, columns = left.shape[-2], right.shape[-1]
    shape = (*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1))
    product = program.allocate(shape, a.dtype)

    result: Value = product if bias is None else Term("add", (product, bias))
    if activation is not None:
        result = Term(activation, (result,), arguments=_DEFAULT_SETTINGS.get(activation, {}))
    values = [result] if epilogue is None else list(epilogue(result))
    if not product.size:
        return tuple(program.allocate(shape, dtype_of(value)) for value in values)
    values, bias = take_addend(values, product, _is_row) if b.ndim > 1 and columns > 1 else (values, None)
    bias = bias and bias.restride((columns,), (1,))
    values, relu = take_activation(values, product, ["relu"])

    def as_matrices(view: View) -> View:
        view = view.broadcast(shape)
        view = view.unsqueeze(-1) if b.ndim == 1 else view
        return view.unsqueeze(-2) if a.ndim == 1 else view

    left, right = (view.broadcast((*batch, *view.shape[-2:])) for view in (left, right))
    is_scattered = batch and not left.is_dense() and not any(right.strides[:-2])
    if is_scattered and rows < columns and _merge_batch(left, right, [as_matrices(product)])[0].ndim > 2:
        left = program.dense(left)  # Then the batch is one product, and the right side is packed once.
    # A leaf that would keep the batch from merging would slow the product and change its bits, so it waits for a step
    # of its own.
    *_, (merged,) = _merge_batch(left, right, [as_matrices(product)])
    fuses = _merge_batch(left, right, [*map(as_matrices, (product, *leaves(values)))])[2][0].shape == merged.shape
    outputs, chain = plan_epilogue(program, values if fuses else [product], product)
    left, right, blocks = _merge_batch(left, right, [as_matrices(view) for view in (product, *chain.operands)])
    if columns == 1:  # The kernel's vectors run along the columns.
        left, right, blocks = right.mT, left.mT, [view.mT for view in blocks]
    packed = _packed(program, right, left.shape[-2])
    operands = [view and _unstrided_if_empty(view) for view in (blocks[0], left, right, packed, bias, *blocks[1:])]
    program.emit("matmul", operands, [bool(relu), *chain.integers], chain.constants, product.dtype)
    return outputs if fuses else evaluate(program, shape, values)


def _packed(program: Builder, right: View, rows: int) -> View | None:
    """Return weights as the kernel would pack them, if that is worth keeping. No result depends on this choice."""
    if right.buffer.kind != "constant" or right.ndim != 2 or example(right.size) < _LEAST_PACKED_SIZE:
        return None
    # csrc/basic/swapped.c is as fast without a copy, on a linear layer's weights and a batch of whole tiles.
    tile = 64 if machine.info().instruction_set == "avx512" else 16
    is_swapped = not is_symbolic(rows) and rows <= 256 and rows % tile == 0 and example(right.strides[0]) == 1
    if is_swapped or example(rows) not in _PACKED_ROWS:
        return None
    depth, columns = right.shape
    packed = program.allocate((depth * (columns + -columns % _PACKED_COLUMNS),), right.dtype)
    with program.deriving(packed, only_if_kept=True):
        program.emit("matmul_pack", (packed, right))
    return packed


def _is_row(view: View) -> bool:
    return view.strides[-1] == 1 and not any(view.strides[:-1])


def _merge_batch(left: View, right: View, blocks: list[View]) -> tuple[View, View, list[View]]:
    """Return the operands with as few batch axes as will do. Matrices that share their right side become one."""
    shape = blocks[0].shape
    # For a moment, all have the rows of the product, and no columns.
    along_rows = [view.restride(shape[:-1], view.strides[:-1]) for view in (left, *blocks)]
    shared = right.restride(shape[:-1], (*right.strides[:-2], 0))
    merged = merge_axes([shared, *along_rows])
    if merged[0].ndim == 0 or merged[0].strides[-1]:
        merged = [view.unsqueeze(-1) for view in merged]
    left, *blocks = (
        rows.restride((*rows.shape, view.shape[-1]), (*rows.strides, view.strides[-1]))
        for rows, view in zip(merged[1:], (left, *blocks), strict=True)
    )
    right = right.restride((*merged[0].shape[:-1], *right.shape[-2:]), (*merged[0].strides[:-1], *right.strides[-2:]))
    return left, right, blocks


def _unstrided_if_empty(view: View) -> View:
    return view if view.size else view.restride(view.shape, [0] * view.ndim)
