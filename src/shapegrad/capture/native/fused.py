"""Lowerings of the calls that the passes make up."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import Term, Value, evaluate
from shapegrad.backends.native.matmul import multiply
from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture.native.schedule import Call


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
