"""Norms over the last axes, and recurrent layers. Attention and the losses go through their unfused definitions."""

from collections.abc import Sequence

import numpy as np

from shapegrad.export.rules.arithmetic import activated
from shapegrad.export.rules.table import rule
from shapegrad.export.sizes import Size
from shapegrad.export.writer import Value


@rule("layer_norm")
def _layer_norm(result: Value, x: Value, *parameters: Value, shape: Sequence[Size], eps: float | None) -> Value:
    parameters = parameters or (x.like(1).op("Expand", shape),)
    epsilon = np.finfo(np.result_type(x.dtype, np.float32)).eps if eps is None else eps
    return x.op("LayerNormalization", *parameters, axis=-len(shape), epsilon=float(epsilon))


@rule("recurrence")
def _recurrence(
    result: Value, drive: Value, initial: Value, weight: Value, bias: Value | None = None, *, cell: str, reverse: bool
) -> Value:
    """A Scan, since ONNX's LSTM gives only the last step's memory, and projects the input itself."""
    writer, parts, transposed = drive.writer, 2 if cell == "lstm" else 1, weight.transpose([1, 0])

    def step(*values: Value) -> list[Value]:
        *state, driven = values
        feedback = state[0] @ transposed
        state = _next_state(cell, driven, feedback if bias is None else feedback + bias, state)
        return state + state

    first = [initial.op("Gather", writer.scalar(part, "int64")) for part in range(parts)]
    states = writer.several(
        "Scan",
        2 * parts,
        *first,
        drive,
        body=writer.subgraph(step, [drive.dtype] * (parts + 1)),
        num_scan_inputs=1,
        scan_input_directions=[int(reverse)],
        scan_output_directions=[int(reverse)] * parts,
    )
    return writer.node("Concat", *(each.op("Unsqueeze", [0]) for each in states[parts:]), axis=0)


def _next_state(cell: str, drive: Value, feedback: Value, state: list[Value]) -> list[Value]:
    def blocks(x: Value, count: int) -> list[Value]:
        return x.writer.several("Split", count, x, axis=-1, num_outputs=count)

    if cell == "lstm":
        write, forget, candidate, show = blocks(drive + feedback, 4)
        memory = forget.op("Sigmoid") * state[1] + write.op("Sigmoid") * candidate.op("Tanh")
        return [show.op("Sigmoid") * memory.op("Tanh"), memory]
    if cell == "gru":
        driven, recalled = blocks(drive, 3), blocks(feedback, 3)
        reset, update = ((driven[gate] + recalled[gate]).op("Sigmoid") for gate in (0, 1))
        new = (driven[2] + reset * recalled[2]).op("Tanh")
        return [new + update * (state[0] - new)]
    return [activated(drive + feedback, cell)]
