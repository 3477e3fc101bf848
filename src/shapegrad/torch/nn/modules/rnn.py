"""`torch.nn.modules.rnn`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shapegrad import nn as ours
from shapegrad.core.dtypes import DTypeLike
from shapegrad.nn.sequence import cells, recurrent
from shapegrad.ops.manipulation import stack
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import Device, exact, require_cpu
from shapegrad.torch.nn.modules.module import Layer
from shapegrad.torch.nn.parameter import Parameter
from shapegrad.torch.nn.utils.rnn import PackedSequence, packed

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]


_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


class RNNBase(recurrent._Recurrent, Layer):
    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        self.mode = mode
        options = (num_layers, bias, batch_first, dropout, bidirectional, proj_size, exact(dtype))
        recurrent._Recurrent.__init__(self, _CELLS[mode], input_size, hidden_size, *options)

    @property
    def _all_weights(self) -> list[list[str]]:
        kinds = [
            "weight_ih",
            "weight_hh",
            *["bias_ih", "bias_hh"] * bool(self.bias),
            *["weight_hr"] * (self.proj_size > 0),
        ]
        ways = [(layer, direction) for layer in range(self.num_layers) for direction in range(self._directions)]
        return [[kind + recurrent._suffix(*way) for kind in kinds] for way in ways]

    @property
    def all_weights(self) -> list[list[Parameter]]:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights_names(self) -> list[str]:
        return [name for names in self._all_weights for name in names]

    @property
    def _flat_weights(self) -> list[Parameter]:
        return [getattr(self, name) for name in self._flat_weights_names]

    def _run_any(self, input: Any, state: tuple[Tensor, ...] | None) -> tuple[Any, list[Any]]:
        if not isinstance(input, PackedSequence):
            return self._run(input, state)
        output, final = self._run(input._batch, state)
        return packed(output, input.sorted_indices), final

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        output, final = self._run_any(input, None if hx is None else (hx,))
        return output, final[0]

    if TYPE_CHECKING:

        def __call__(self, input: Any, hx: Any = None) -> tuple[Any, Any]: ...


class RNN(RNNBase, ours.RNN):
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
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        mode = "RNN_TANH" if cells.plain_cell(nonlinearity) == "tanh" else "RNN_RELU"
        options = (num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype)
        super().__init__(mode, input_size, hidden_size, *options)
        self.nonlinearity = nonlinearity


class GRU(RNNBase, ours.GRU):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options = (num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype)
        super().__init__("GRU", input_size, hidden_size, *options)


class LSTM(RNNBase, ours.LSTM):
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
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        options = (num_layers, bias, batch_first, dropout, bidirectional, proj_size, device, dtype)
        super().__init__("LSTM", input_size, hidden_size, *options)

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        output, final = self._run_any(input, None if hx is None else (hx[0], hx[1]))
        return output, (final[0], final[1])


class RNNCellBase(Layer):
    weight_ih: Any
    weight_hh: Any
    bias_ih: Any
    bias_hh: Any


class RNNCell(ours.RNNCell, RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        super().__init__(input_size, hidden_size, bias, nonlinearity, dtype=exact(dtype))


class GRUCell(ours.GRUCell, RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        super().__init__(input_size, hidden_size, bias, dtype=exact(dtype))


class LSTMCell(ours.LSTMCell, RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        require_cpu(device)
        super().__init__(input_size, hidden_size, bias, dtype=exact(dtype))

    def forward(self, input: Tensor, hx: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        state = self._step(input, None if hx is None else stack([hx[0], hx[1]]))
        return state[0], state[1]


publish(__name__)
