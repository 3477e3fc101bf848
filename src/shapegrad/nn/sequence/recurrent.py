"""Recurrent layers over whole sequences."""

import math
from typing import TYPE_CHECKING, overload

from jaxtyping import Float

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.nn import init
from shapegrad.nn.functional.linear import linear
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.nn.sequence.cells import plain_cell
from shapegrad.nn.utils.rnn import PackedSequence, fill_past_ends
from shapegrad.ops.creation import arange, zeros
from shapegrad.ops.dropout import dropout
from shapegrad.ops.elementwise import where
from shapegrad.ops.expectation import expect_shape
from shapegrad.ops.manipulation import concat, stack
from shapegrad.ops.recurrence import recurrence
from shapegrad.ops.shorthands import contiguous
from shapegrad.shapes.axes import require_rank
from shapegrad.shapes.rules.dropout import require_probability
from shapegrad.shapes.rules.recurrence import GATES

_Pair = tuple[Tensor, Tensor]


def _suffix(layer: int, direction: int) -> str:
    return f"_l{layer}_reverse" if direction else f"_l{layer}"


def _mirrored(x: Tensor, lengths: Tensor) -> Tensor:
    """Return `(steps, batch, size)` sequences each reversed within its own length."""
    steps = arange(x.shape[0])[:, None]
    return x[where(steps < lengths, lengths - 1 - steps, steps), arange(x.shape[1])]


class _Recurrent(Module):
    def __init__(
        self,
        cell: str,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        proj_size: int,
        dtype: DTypeLike | None,
    ) -> None:
        super().__init__()
        if hidden_size < 1 or num_layers < 1:
            raise ValueError(f"hidden_size and num_layers must be at least 1, not {hidden_size} and {num_layers}")
        if not 0 <= proj_size < hidden_size:
            raise ValueError(f"proj_size must be at least 0 and less than hidden_size, not {proj_size}")
        require_probability(dropout, "the dropout probability")
        self._cell = cell
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        self._directions = 2 if bidirectional else 1
        self._state_size = proj_size if proj_size > 0 else hidden_size
        self.output_size = self._directions * self._state_size
        for layer in range(num_layers):
            for direction in range(self._directions):
                self._add_parameters(_suffix(layer, direction), self.output_size if layer else input_size, dtype)
        self.reset_parameters()

    def _add_parameters(self, suffix: str, width: int, dtype: DTypeLike | None) -> None:
        gates = GATES[self._cell] * self.hidden_size
        setattr(self, f"weight_ih{suffix}", Parameter(zeros((gates, width), dtype=dtype)))
        setattr(self, f"weight_hh{suffix}", Parameter(zeros((gates, self._state_size), dtype=dtype)))
        if self.bias:
            setattr(self, f"bias_ih{suffix}", Parameter(zeros((gates,), dtype=dtype)))
            setattr(self, f"bias_hh{suffix}", Parameter(zeros((gates,), dtype=dtype)))
        if self.proj_size > 0:
            setattr(self, f"weight_hr{suffix}", Parameter(zeros((self.proj_size, self.hidden_size), dtype=dtype)))

    def reset_parameters(self) -> None:
        """Draw every parameter anew, uniformly within `1 / sqrt(hidden_size)` of 0."""
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Do nothing: ported code calls this for the sake of a GPU."""

    def _run(
        self, input: Tensor | PackedSequence, given: tuple[Tensor, ...] | None
    ) -> tuple[Tensor | PackedSequence, list[Tensor]]:
        """Return the output and the parts of the final state, in the caller's layout."""
        if isinstance(input, Tensor):
            return self._run_tensor(input, given, self.batch_first, None)
        require_rank(input.padded.ndim, (3,), "the padded input")
        padded = expect_shape(input.padded, (*input.padded.shape[:2], self.input_size), "the padded input")
        output, final = self._run_tensor(padded, given, False, input.lengths)
        return PackedSequence(padded=fill_past_ends(output, input.lengths), lengths=input.lengths), final

    def _run_tensor(
        self, input: Tensor, given: tuple[Tensor, ...] | None, batch_first: bool, lengths: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        require_rank(input.ndim, (2, 3), "the input")
        batched = input.ndim == 3
        x = input if not batched or not batch_first else input.transpose(0, 1)
        sizes = (self._state_size, self.hidden_size) if self._cell == "lstm" else (self._state_size,)
        shapes = [(self.num_layers * self._directions, *x.shape[1:-1], size) for size in sizes]
        if given is None:
            initial = [zeros(shape, dtype=x.dtype) for shape in shapes]
        else:
            hint = "a state is (layers * directions, batch, size), even with batch_first" if batched else ""
            initial = [expect_shape(part, shapes[index], "the initial state", hint) for index, part in enumerate(given)]
        if batched:
            x, final = self._layers(x, initial, lengths)
        else:
            x, final = self._layers(x[:, None], [part[:, None] for part in initial], None)
        output = x.transpose(0, 1) if batched and batch_first else x
        # These drop the batch axis that an unbatched input was lent, and state each shape for any number of layers.
        output = output.reshape(*input.shape[:-1], self.output_size)
        return output, [final[index].reshape(shape) for index, shape in enumerate(shapes)]

    def _layers(self, x: Tensor, initial: list[Tensor], lengths: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        # With its rows in time order, the input is projected by one product, not one for each step.
        x, finals = contiguous(x), []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for direction in range(self._directions):
                state = [part[layer * self._directions + direction] for part in initial]
                output, final = self._one_way(x, state, _suffix(layer, direction), direction == 1, lengths)
                outputs.append(output)
                finals.append(final)
            x = concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        return x, [stack([final[index] for final in finals]) for index in range(len(initial))]

    def _one_way(
        self, x: Tensor, state: list[Tensor], suffix: str, reverse: bool, lengths: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the output and the final state of one layer in one direction."""
        if lengths is None:
            states = self._scan(x, state, suffix, reverse)
            return states[0], [part[0 if reverse else -1] for part in states]
        # The padding always comes last, where it changes nothing that is kept.
        states = self._scan(_mirrored(x, lengths) if reverse else x, state, suffix, reverse=False)
        final = [part[lengths - 1, arange(x.shape[1])] for part in states]
        return _mirrored(states[0], lengths) if reverse else states[0], final

    def _scan(self, x: Tensor, state: list[Tensor], suffix: str, reverse: bool) -> list[Tensor]:
        """Return each part of the state after every step of one layer in one direction, as `(steps, batch, size)`."""
        drive = linear(x, getattr(self, f"weight_ih{suffix}"), getattr(self, f"bias_ih{suffix}") if self.bias else None)
        weight, bias = getattr(self, f"weight_hh{suffix}"), getattr(self, f"bias_hh{suffix}") if self.bias else None
        if self.proj_size == 0:
            states = recurrence(drive, stack(state), weight, bias, cell=self._cell, reverse=reverse)
            return [states[part] for part in range(len(state))]
        # The projection is folded into the weight. The given h is projected already, so it joins the first drive.
        projection, (h, c) = getattr(self, f"weight_hr{suffix}"), state
        start = linear(h, weight)
        drive = concat([drive[:-1], drive[-1:] + start] if reverse else [drive[:1] + start, drive[1:]])
        blank = stack([zeros(c.shape, dtype=c.dtype), c])
        states = recurrence(drive, blank, weight @ projection, bias, cell=self._cell, reverse=reverse)
        return [linear(states[0], projection), states[1]]

    def extra_repr(self) -> str:
        defaults = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0, "bidirectional": False}
        changed = [name for name, default in {"proj_size": 0, **defaults}.items() if getattr(self, name) != default]
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *(f"{n}={getattr(self, n)}" for n in changed)])


class _SingleState(_Recurrent):
    def forward(
        self,
        input: Float[Tensor, "*sequence {self.input_size}"] | PackedSequence,
        hx: Float[Tensor, "..."] | None = None,
    ) -> tuple[Float[Tensor, "*sequence {self.output_size}"] | PackedSequence, Float[Tensor, "..."]]:
        output, final = self._run(input, None if hx is None else (hx,))
        return output, final[0]

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __call__(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]: ...
        @overload
        def __call__(self, input: PackedSequence, hx: Tensor | None = None) -> tuple[PackedSequence, Tensor]: ...


class RNN(_SingleState):
    """Elman's recurrent network. Returns the last layer's output at every step, and each layer's final state.

    The input is `(steps, batch, input_size)`, or `(batch, steps, input_size)` with `batch_first`, or
    `(steps, input_size)`. The output is laid out alike, with `directions * hidden_size` features. A state is
    `(num_layers * directions, batch, hidden_size)` whatever `batch_first` says, and starts as zeros by default.
    `dropout` applies between layers. A `PackedSequence` gives another, and the state at each sequence's own end.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        cell = plain_cell(nonlinearity)
        super().__init__(cell, input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, dtype)
        self.nonlinearity = nonlinearity


class GRU(_SingleState):
    """Gated recurrent units. Returns the output at every step and each layer's final state, shaped as for `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            "gru", input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, dtype
        )


class LSTM(_Recurrent):
    """Long short-term memory. Returns the output at every step and the final `(h, c)`, each shaped as for `RNN`.

    With `proj_size`, `h` and the output have that many features per direction instead of `hidden_size`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            "lstm", input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, proj_size, dtype
        )

    def forward(
        self,
        input: Float[Tensor, "*sequence {self.input_size}"] | PackedSequence,
        hx: tuple[Float[Tensor, "..."], Float[Tensor, "..."]] | None = None,
    ) -> tuple[
        Float[Tensor, "*sequence {self.output_size}"] | PackedSequence,
        tuple[Float[Tensor, "..."], Float[Tensor, "... {self.hidden_size}"]],
    ]:
        output, final = self._run(input, hx)
        return output, (final[0], final[1])

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __call__(self, input: Tensor, hx: _Pair | None = None) -> tuple[Tensor, _Pair]: ...
        @overload
        def __call__(self, input: PackedSequence, hx: _Pair | None = None) -> tuple[PackedSequence, _Pair]: ...
