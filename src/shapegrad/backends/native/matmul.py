"""The lowering of matrix products, with any elementwise work that follows them as an epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import Chain, Term, Value, assemble, dtype_of, evaluate, leaves
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.view import View, common_shape, merge_axes
from shapegrad.shapes.rules.matmul import NEGATIVE_SLOPE

_DEFAULT_SETTINGS = {"leaky_relu": {"negative_slope": NEGATIVE_SLOPE}, "elu": {"alpha": 1.0}}


@lowering("matmul")
def _matmul(program: Builder, results: Results, *inputs: View, **arguments: Any) -> View | None:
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
    epilogue: Callable[[Any], Sequence[Value]] | None = None,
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
    values, bias = _take_bias(values, product) if b.ndim > 1 and columns > 1 else (values, None)
    values, relu = _take_relu(values, product)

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
    outputs, chain = _plan_epilogue(program, values if fuses else [product], product)
    left, right, blocks = _merge_batch(left, right, [as_matrices(view) for view in (product, *chain.operands)])
    if columns == 1:  # The kernel's vectors run along the columns.
        left, right, blocks = right.mT, left.mT, [view.mT for view in blocks]
    operands = [view and _unstrided_if_empty(view) for view in (blocks[0], left, right, bias, *blocks[1:])]
    program.emit("matmul", operands, [relu, *chain.integers], chain.constants, product.dtype)
    return outputs if fuses else evaluate(program, shape, values)


def _sole_user(values: Sequence[Value], product: View) -> Term | None:
    """Return the one term through which `values` depend on `product`, if there is one."""
    users: set[Term] = set()
    seen: set[Term] = set()
    pending = list(values)
    while pending:
        if isinstance(value := pending.pop(), Term) and value not in seen:
            seen.add(value)
            users.update([value] * value.inputs.count(product))
            pending += value.inputs
    return users.pop() if len(users) == 1 and product not in values else None


def _replace(values: Sequence[Value], old: Term, new: View) -> list[Value]:
    replaced: dict[Term, Value] = {old: new}

    def visit(value: Value) -> Value:
        if isinstance(value, Term) and value not in replaced:
            replaced[value] = Term(value.name, tuple(map(visit, value.inputs)), value.dtype, value.arguments)
        return replaced[value] if isinstance(value, Term) else value

    return [visit(value) for value in values]


def _take_bias(values: list[Value], product: View) -> tuple[list[Value], View | None]:
    """If all start by adding one dense row to `product`, return them without that, and the row."""
    user = _sole_user(values, product)
    if user is not None and user.name == "add":
        other = user.inputs[user.inputs[0] == product]
        if isinstance(other, View) and other != product and other.dtype == product.dtype:
            row = other.broadcast(product.shape)
            if row.strides[-1] == 1 and not any(row.strides[:-1]):
                return _replace(values, user, product), row.restride(row.shape[-1:], [1])
    return values, None


def _take_relu(values: list[Value], product: View) -> tuple[list[Value], bool]:
    user = _sole_user(values, product)
    return (_replace(values, user, product), True) if user is not None and user.name == "relu" else (values, False)


def _plan_epilogue(program: Builder, values: list[Value], product: View) -> tuple[tuple[View, ...], Chain]:
    """Return where each value will be, and the chain that puts it there. One takes the place of the product."""
    floats = [index for index, value in enumerate(values) if dtype_of(value) == product.dtype]
    in_place = values.index(product) if product in values else floats[-1] if floats else None
    outputs = tuple(
        product if index == in_place else program.allocate(product.shape, dtype_of(value))
        for index, value in enumerate(values)
    )
    pending = [index for index, value in enumerate(values) if value != outputs[index]]
    if not pending:
        return outputs, Chain([], [], [])
    return outputs, assemble([values[index] for index in pending], [outputs[index] for index in pending])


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
