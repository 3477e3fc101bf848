"""A selective state-space block, a hand-written LSTM cell, and a Fourier layer."""

from dataclasses import dataclass

from jaxtyping import Complex, Float

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

State = tuple[Float[Tensor, "b hidden"], Float[Tensor, "b hidden"]]


@dataclass
class MambaArgs:
    d_model: int
    d_state: int = 16
    expand: int = 2
    d_conv: int = 4

    def __post_init__(self) -> None:
        self.d_inner = self.expand * self.d_model
        self.dt_rank = -(-self.d_model // 16)


class MambaBlock(nn.Module):
    def __init__(self, args: MambaArgs) -> None:
        super().__init__()
        self.args = args
        self.in_proj = nn.Linear(args.d_model, args.d_inner * 2)
        self.conv1d = nn.Conv1d(args.d_inner, args.d_inner, args.d_conv, groups=args.d_inner, padding=args.d_conv - 1)
        self.x_proj = nn.Linear(args.d_inner, args.dt_rank + args.d_state * 2)
        self.dt_proj = nn.Linear(args.dt_rank, args.d_inner)
        self.A_log = nn.Parameter(sg.zeros(args.d_inner, args.d_state))
        self.D = nn.Parameter(sg.ones(args.d_inner))
        self.out_proj = nn.Linear(args.d_inner, args.d_model)

    def forward(self, x: Float[Tensor, "b length d"]) -> Float[Tensor, "b length d"]:
        length = x.shape[1]
        x, res = self.in_proj(x).split([self.args.d_inner, self.args.d_inner], axis=-1)
        x = F.silu(self.conv1d(x.mT)[:, :, :length].mT)
        n = self.A_log.shape[1]
        delta, B, C = self.x_proj(x).split([self.args.dt_rank, n, n], axis=-1)
        y = self.scan(x, F.softplus(self.dt_proj(delta)), -self.A_log.exp(), B, C)
        return self.out_proj((y + x * self.D) * F.silu(res))

    @staticmethod
    def scan(
        u: Float[Tensor, "b t d"],
        delta: Float[Tensor, "b t d"],
        A: Float[Tensor, "d n"],
        B: Float[Tensor, "b t n"],
        C: Float[Tensor, "b t n"],
    ) -> Float[Tensor, "b t d"]:
        decay = sg.exp(delta.unsqueeze(-1) * A)
        drive = sg.einsum("btd,btn,btd->btdn", delta, B, u)
        state = u.new_zeros((u.shape[0], *A.shape))
        ys = []
        for i in range(u.shape[1]):
            state = decay[:, i] * state + drive[:, i]
            ys.append((state @ C[:, i, :, None]).squeeze(-1))
        return sg.stack(ys, axis=1)


class Cell(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.gates = nn.Linear(inputs + hidden, 4 * hidden)

    def step(self, x: Float[Tensor, "b i"], state: State) -> State:
        h, c = state
        z = self.gates(sg.concat([x, h], axis=1))
        n = self.hidden
        i, f, g, o = z[:, :n], z[:, n : 2 * n], z[:, 2 * n : 3 * n], z[:, 3 * n :]
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c

    def forward(self, xs: Float[Tensor, "b t i"], state: State | None = None) -> Float[Tensor, "b t hidden"]:
        if state is None:
            zeros = sg.zeros(xs.shape[0], self.hidden)
            state = (zeros, zeros)
        outputs = []
        for x in xs.unbind(1):
            state = self.step(x, state)
            outputs.append(state[0].unsqueeze(1))
        return sg.concat(outputs, axis=1)


class SpectralConv(nn.Module):
    def __init__(self, cin: int, cout: int, modes: int) -> None:
        super().__init__()
        self.cout, self.modes = cout, modes
        self.weight = nn.Parameter(sg.randn(cin, cout, modes, dtype=sg.complex64))

    def mix(self, low: Complex[Tensor, "b cin modes"]) -> Complex[Tensor, "b cout modes"]:
        return sg.einsum("bix,iox->box", low, self.weight)

    def forward(self, x: Float[Tensor, "b cin n"]) -> Float[Tensor, "b {self.cout} n"]:
        spectrum = sg.fft.rfft(x)
        out = sg.zeros(x.shape[0], self.cout, x.shape[-1] // 2 + 1, dtype=sg.complex64)
        out[:, :, : self.modes] = self.mix(spectrum[:, :, : self.modes])
        return sg.fft.irfft(out, n=x.shape[-1])


if __name__ == "__main__":
    MambaBlock(MambaArgs(19, d_state=11))(sg.randn(3, 7, 19)).sum().backward()
    Cell(11, 13)(sg.randn(3, 5, 11))
    SpectralConv(5, 7, 11)(sg.randn(3, 5, 37))
