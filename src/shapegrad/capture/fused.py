"""Lowerings of the calls that the passes make up."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import Term, Value, evaluate
from shapegrad.backends.native.matmul import multiply
from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture import memory
from shapegrad.capture.graph import Call
from shapegrad.ops.indexing import Key, numpy_key


def lower_fused(
    program: Builder, call: Call, leaf: Callable[[View], Value], operands: Sequence[View], into: Sequence[View]
) -> Sequence[View]:
    """Append one step for all members. `operands` are those of a leading product; a chain's results go `into`."""
    first = call.members[0]

    def values(known: dict[Buffer, Value]) -> list[Value]:
        for member in call.members[len(known) :]:
            inputs = tuple(known[view.buffer] if view.buffer in known else leaf(view) for view in member.inputs)
            (output,) = member.outputs
            known[output.buffer] = Term(
                "astype" if member.name == "copy" else member.name, inputs, output.dtype, member.arguments
            )
        return [known[view.buffer] for view in call.outputs]

    if first.name != "matmul":
        return evaluate(program, first.outputs[0].shape, values({}), into)
    return multiply(
        program, *operands, **first.arguments, epilogue=lambda product: values({first.outputs[0].buffer: product})
    )


def place_slices(program: Builder, result: View, parts: Sequence[View], keys: Sequence[Key]) -> None:
    """Append the steps that make `result` the sum of `parts`, each at its key, and zero elsewhere."""
    filled = memory.laid_out(
        np.zeros(result.shape, np.bool_), View(result.buffer, "bool", result.shape, result.strides)
    )
    places, is_first = [], []
    for key in keys:
        chosen = filled[numpy_key(key)]
        place = memory.describe(chosen, result.buffer, memory.address(filled))
        places.append(result.restride(place.shape, place.strides, place.offset))
        is_first.append("all" if not chosen.any() else "none" if chosen.all() else "some")
        chosen[...] = True
    if "some" in is_first or not filled.all():
        evaluate(program, result.shape, [0.0], [result])
    for part, place, untouched in zip(parts, places, is_first, strict=True):
        if untouched == "all":
            if part != place:
                program.copy(place, part)
        else:
            evaluate(program, place.shape, [Term("add", (place, part))], [place])
