"""Single steps of the recurrent layers."""

import math

from jaxtyping import Float

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.nn import init
from shapegrad.nn.functional.linear import linear
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.ops.creation import zeros
from shapegrad.ops.manipulation import stack
from shapegrad.ops.recurrence import recurrence
from shapegrad.shapes.axes import require_rank
from shapegrad.shapes.rules.recurrence import GATES


def plain_cell(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return nonlinearity


class _Cell(Module):
    def __init__(self, cell: str, input_size: int, hidden_size: int, bias: bool, dtype: DTypeLike | None) -> None:
        super().__init__()
        self._cell = cell
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias
        gates = GATES[cell] * hidden_size
        self.weight_ih = Parameter(zeros((gates, input_size), dtype=dtype))
        self.weight_hh = Parameter(zeros((gates, hidden_size), dtype=dtype))
        self.bias_ih = Parameter(zeros((gates,), dtype=dtype)) if bias else None
        self.bias_hh = Parameter(zeros((gates,), dtype=dtype)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw every parameter anew, uniformly within `1 / sqrt(hidden_size)` of 0."""
        bound = 1 / math.sqrt(max(self.hidden_size, 1))
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _step(self, x: Tensor, state: Tensor | None) -> Tensor:
        """Return the next state, `(parts, *batch, hidden_size)`."""
        require_rank(x.ndim, (1, 2), "the input")
        drive = linear(x, self.weight_ih, self.bias_ih)
        if state is None:
            state = zeros((2 if self._cell == "lstm" else 1, *x.shape[:-1], self.hidden_size), dtype=drive.dtype)
        if x.ndim == 1:
            drive, state = drive[None], state[:, None]
        state = recurrence(drive[None], state, self.weight_hh, self.bias_hh, cell=self._cell)[:, 0]
        return state[:, 0] if x.ndim == 1 else state

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + ("" if self.bias else ", bias=False")


class _SingleStateCell(_Cell):
    def forward(
        self,
        input: Float[Tensor, "*batch {self.input_size}"],
        hx: Float[Tensor, "*batch {self.hidden_size}"] | None = None,
    ) -> Float[Tensor, "*batch {self.hidden_size}"]:
        return self._step(input, None if hx is None else hx[None])[0]


class RNNCell(_SingleStateCell):
    """One step of `RNN`: from `(batch, input_size)` and a state, by default zeros, to `(batch, hidden_size)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(plain_cell(nonlinearity), input_size, hidden_size, bias, dtype)
        self.nonlinearity = nonlinearity


class GRUCell(_SingleStateCell):
    """One step of `GRU`: from `(batch, input_size)` and a state, by default zeros, to `(batch, hidden_size)`."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: DTypeLike | None = None) -> None:
        super().__init__("gru", input_size, hidden_size, bias, dtype)


class LSTMCell(_Cell):
    """One step of `LSTM`: from `(batch, input_size)` and `(h, c)` to the next `(h, c)`, each `(batch, hidden_size)`."""

    def __init__(self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: DTypeLike | None = None) -> None:
        super().__init__("lstm", input_size, hidden_size, bias, dtype)

    def forward(
        self,
        input: Float[Tensor, "*batch {self.input_size}"],
        hx: tuple[Float[Tensor, "*batch {self.hidden_size}"], Float[Tensor, "*batch {self.hidden_size}"]] | None = None,
    ) -> tuple[Float[Tensor, "*batch {self.hidden_size}"], Float[Tensor, "*batch {self.hidden_size}"]]:
        state = self._step(input, None if hx is None else stack(hx))
        return state[0], state[1]
