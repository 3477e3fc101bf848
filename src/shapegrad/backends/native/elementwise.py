"""Lowerings of the ops that work on each element by itself."""

from __future__ import annotations

from functools import partial
from typing import Any

from shapegrad.backends.native import chain
from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, lowering
from shapegrad.backends.native.view import View


def _elementwise(name: str, program: Builder, results: Results, *inputs: View, **arguments: Any) -> View | None:
    ((shape, dtype),) = results
    if name == "astype" and inputs[0].dtype == dtype:
        return program.duplicate(inputs[0], inputs[0].order)
    if chain.is_elementwise(name, [view.dtype for view in inputs], dtype):
        return chain.evaluate(program, shape, [chain.Term(name, inputs, dtype, arguments)])[0]
    return None


for _name in chain.PRIMITIVES:
    lowering(_name)(partial(_elementwise, _name))
