"""Lowerings of a recurrent layer's pass through time."""

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.sequence.layout import inner
from shapegrad.backends.native.view import View

_CELLS = ("tanh", "relu", "gru", "lstm")
_WIDEST_PANEL = 64


def _packing_space(program: Builder, steps: int, right: View) -> View | None:
    """Room to pack the right side of each step's product, if there are several steps to use it."""
    depth, width = right.shape
    return program.allocate((depth * (width + -width % _WIDEST_PANEL),)) if steps > 1 else None


@lowering("recurrence")
def _recurrence(
    program: Builder,
    results: Results,
    drive: View,
    initial: View,
    weight: View,
    bias: View | None = None,
    *,
    cell: str,
    reverse: bool,
) -> tuple[View, View] | None:
    if not all_real(drive):
        return None
    states, feedback = (program.allocate(result.shape) for result in results)
    shared = [inner(program, drive), weight, _packing_space(program, drive.shape[0], weight.mT), feedback]
    operands = [*shared, states, program.dense(initial).unsqueeze(1), bias and program.dense(bias)]
    program.emit("recurrence", operands, [_CELLS.index(cell), reverse])
    return states, feedback


@lowering("recurrence_gradient")
def _recurrence_gradient(
    program: Builder,
    results: Results,
    gradient: View,
    drive: View,
    feedback: View,
    previous: View,
    weight: View,
    *,
    cell: str,
    reverse: bool,
) -> tuple[View, ...] | None:
    if not all_real(drive):
        return None
    d_initial, *of_gates = (program.allocate(result.shape) for result in results)
    shared = [inner(program, drive), weight, _packing_space(program, drive.shape[0], weight), inner(program, feedback)]
    states = [inner(program, previous), inner(program, gradient)]
    operands = [*shared, *states, of_gates[0], of_gates[-1], d_initial.unsqueeze(1)]
    program.emit("recurrence_gradient", operands, [_CELLS.index(cell), reverse])
    return (d_initial, *of_gates)
