"""Lowerings of the ops that work on each element by itself."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from shapegrad.backends.native import chain
from shapegrad.backends.native.builder import PRECISIONS, Builder
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import Sizes, View, memory_order, merge_axes
from shapegrad.formulas.numbers import is_symbolic
from shapegrad.shapes.dtypes import NARROW, widened

INTEGRAL = frozenset({"bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"})
"""The dtypes whose values int64 holds."""

_INTEGER_OPERATIONS = (
    *("astype", "add", "subtract", "multiply", "negative", "abs", "floor_divide", "remainder", "maximum", "minimum"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "where", "class_indices"),
)
"""In the order of integers.c."""
_SYNONYMS = {"clip_below": "maximum", "clip_above": "minimum"}


def _elementwise(name: str, program: Builder, results: Results, *inputs: View, **arguments: Any) -> View | None:
    ((shape, dtype),) = results
    dtypes = [view.dtype for view in inputs]
    if name == "astype" and dtypes == [dtype]:
        return program.duplicate(inputs[0], inputs[0].order)
    narrows = name == "astype" and dtypes == ["float64"] and dtype in NARROW
    if narrows or chain.is_elementwise(name, dtypes, dtype):
        return chain.evaluate(program, shape, [chain.Term(name, inputs, dtype, arguments)])[0]
    name = _SYNONYMS.get(name, name)
    widens = name == "astype" and widened(dtypes[0]) in (*INTEGRAL, *PRECISIONS) and dtype == "int64"
    if widens or (name in _INTEGER_OPERATIONS and INTEGRAL.issuperset([*dtypes, dtype])):
        return compute_integers(program, name, shape, dtype, *inputs)
    return None


for _name in {*chain.PRIMITIVES, *_INTEGER_OPERATIONS} - {"class_indices"}:
    lowering(_name)(partial(_elementwise, _name))


@lowering("add_to")
def _add_to(program: Builder, results: Results, x: View, value: View) -> tuple[()] | None:
    if widened(x.dtype) not in PRECISIONS:
        return None
    chain.evaluate(program, x.shape, [chain.Term("add", (x, value), x.dtype, {})], [x])
    return ()


def _scalar(program: Builder, number: int) -> View:
    if not is_symbolic(number):
        return program.constant(np.array(number, np.int64))
    scalar = program.allocate((), "int64")
    program.call(np.ndarray.fill, [scalar], [], [number])
    return scalar


def compute_integers(program: Builder, name: str, shape: Sizes, dtype: str, *inputs: View | int) -> View:
    """Append one operation of the integer kernel, and return its result."""
    views = [each if isinstance(each, View) else _scalar(program, each) for each in inputs]
    order = memory_order(shape, views)
    result = program.allocate(shape, dtype, order)
    merged = merge_axes([view.broadcast(shape).permute(order) for view in (result, *views)])
    operands = [view if view.ndim else view.unsqueeze(0) for view in merged]
    program.emit("integers", [*operands, None, None][:4], [_INTEGER_OPERATIONS.index(name)])
    return result


@lowering("class_indices")
def _class_indices(program: Builder, results: Results, labels: View, *, classes: int, ignore_index: int | None) -> View:
    shape = labels.shape
    if ignore_index is not None:
        ignored = compute_integers(program, "equal", shape, "bool", labels, ignore_index)
        labels = compute_integers(program, "where", shape, "int64", ignored, 0, labels)
    return compute_integers(program, "class_indices", shape, "int64", labels, classes)


@lowering("next_key")
def _next_key(program: Builder, results: Results, state: View) -> View:
    key, draws = program.duplicate(state), state.select(0, 1)
    program.copy(draws, compute_integers(program, "add", (), state.dtype, draws, 1))
    return key
