from dataclasses import dataclass
from typing import Final

from jaxtyping import Float

from shapegrad import Tensor

N_MELS: Final = 23

Mel = Float[Tensor, "batch 23 frames"]


@dataclass(frozen=True)
class Dims:
    audio_state: int
    text_state: int
    heads: int
    vocab: int
    context: int

    def __post_init__(self) -> None:
        assert self.audio_state == self.text_state
