"""Lowerings of the calls that the passes make up."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import Term, Value, evaluate
from shapegrad.backends.native.matmul import multiply
from shapegrad.backends.native.registry import Result
from shapegrad.backends.native.view import Buffer, View
from shapegrad.backends.native.vision.convolution import convolution
from shapegrad.capture.native.schedule import Call

PRODUCTS = ("matmul", "conv")
"""The calls that can lead a fused one, whose other members are then their epilogue."""


def lower_fused(
    program: Builder, call: Call, leaf: Callable[[View], Value], operands: Sequence[View], into: Sequence[View]
) -> Sequence[View]:
    """Append one step for all members. `operands` are those of a leading product; a chain's results go `into`."""
    first = call.members[0]
    (result,) = first.outputs

    def values(known: dict[Buffer, Value]) -> list[Value]:
        for member in call.members[len(known) :]:
            inputs = tuple(known[view.buffer] if view.buffer in known else leaf(view) for view in member.inputs)
            (output,) = member.outputs
            known[output.buffer] = Term(
                "astype" if member.name == "copy" else member.name, inputs, output.dtype, member.arguments
            )
        return [known[view.buffer] for view in call.outputs]

    def epilogue(product: Value) -> list[Value]:
        return values({result.buffer: product})

    if first.name == "matmul":
        return multiply(program, *operands, **first.arguments, epilogue=epilogue)
    if first.name == "conv":
        with program.computing_in(result.dtype):
            results = (Result(result.shape, result.dtype),)
            return convolution(program, results, *operands, **first.arguments, epilogue=epilogue)
    return evaluate(program, result.shape, values({}), into)
