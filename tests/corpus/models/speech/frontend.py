from jaxtyping import Float

import shapegrad as sg
import speech.config
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


class Gated(nn.Module):
    def __init__(self, channels: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.reach = (kernel - 1) * dilation
        self.conv = nn.Conv1d(channels, 2 * channels, kernel, dilation=dilation)
        self.out = nn.Conv1d(channels, channels, 1)

    def forward(self, x: Float[Tensor, "b c t"]) -> Float[Tensor, "b c t"]:
        signal, gate = self.conv(F.pad(x, (self.reach, 0))).chunk(2, axis=1)
        return x + self.out(sg.tanh(signal) * sg.sigmoid(gate))


class Frontend(nn.Module):
    def __init__(self, state: int, depth: int = 2) -> None:
        super().__init__()
        self.conv = nn.Conv1d(speech.config.N_MELS, state, kernel_size=3, stride=2, padding=1)
        self.stack = nn.Sequential(*[Gated(state, 2, 2**i) for i in range(depth)])

    def forward(self, mel: speech.config.Mel) -> Float[Tensor, "batch (frames+1)//2 state"]:
        return self.stack(F.gelu(self.conv(mel))).permute(0, 2, 1)
