"""Rules of one recurrent layer's pass over a sequence."""

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.expectation import require_shape
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec

GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}
"""How many blocks of `hidden_size` rows each kind of cell has in its weights."""


def recurrence(
    sizes: Solver, drive: Spec, initial: Spec, weight: Spec, bias: Spec | None = None, *, cell: str, reverse: bool
) -> tuple[Spec, Spec]:
    """The state after every step, `(parts, steps, batch, hidden)`, and each step's product with `weight`."""
    if (drive.ndim, initial.ndim, weight.ndim) != (3, 3, 2):
        raise ShapeError("the input and the state must have 3 axes, and the weight 2")
    steps, batch, width = drive.shape
    parts, states, hidden = initial.shape
    sizes.require_at_least(steps, 1, "the sequence is empty")
    sizes.require_equal(batch, states, "batch sizes of the input and the state", (1, 1))
    sizes.require_equal(hidden, weight.shape[1], "the state's size and hidden_size")
    sizes.require_equal(parts, 2 if cell == "lstm" else 1, "the parts of the state and of the cell")
    sizes.require_equal(width, GATES[cell] * hidden, "sizes of the gates")
    sizes.require_equal(weight.shape[0], width, "sizes of the gates")
    if bias is not None:
        require_shape(sizes, bias, (width,), "the bias", "the gates")
    dtype = sizes.promote(drive, initial, weight, *([] if bias is None else [bias]))
    sizes.require_kind(dtype, ("float",))
    return Spec((parts, steps, batch, hidden), dtype), Spec(drive.shape, dtype)


def recurrence_gradient(
    sizes: Solver,
    gradient: Spec,
    drive: Spec,
    feedback: Spec,
    previous: Spec,
    weight: Spec,
    *,
    cell: str,
    reverse: bool,
) -> tuple[Spec, ...]:
    """The gradients of the initial state and of the drive, and for a GRU that of the feedback, which differs."""
    parts, _, batch, hidden = previous.shape
    of_gates = (Spec(drive.shape, drive.dtype),) * (2 if cell == "gru" else 1)
    return (Spec((parts, batch, hidden), drive.dtype), *of_gates)
