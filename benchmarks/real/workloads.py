"""The sizes, inputs and weights of each workload, in NumPy alone, so that every library gets the same."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

Arrays = tuple[np.ndarray, ...]

LEARNING_RATE = 1e-3
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Workload:
    trains: ClassVar[bool] = False
    dtype: ClassVar[str] = "float32"
    steps: ClassVar[int] = 0
    """How many steps make a round, where each has a new size. Otherwise each step is timed alone."""

    def inputs(self, step: int) -> Arrays:
        return self._draw(np.random.default_rng(step), step)

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        raise NotImplementedError


@dataclass(frozen=True)
class Bert(Workload):
    batch: int
    length: int
    width: int = 384
    depth: int = 6
    heads: int = 12
    vocabulary: int = 30522

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        lengths = random.integers(self.length // 2, self.length + 1, (self.batch, 1))
        return random.integers(self.vocabulary, size=(self.batch, self.length)), np.arange(self.length) < lengths


@dataclass(frozen=True)
class Images(Workload):
    batch: int = 1
    image: int = 224

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        return (random.standard_normal((self.batch, 3, self.image, self.image), np.float32),)


@dataclass(frozen=True)
class ViT(Images):
    width: int = 384
    depth: int = 12
    heads: int = 6
    patch: int = 16


@dataclass(frozen=True)
class ResNet50(Images):
    stages: ClassVar = ((64, 3), (128, 4), (256, 6), (512, 3))


@dataclass(frozen=True)
class MobileNetV2(Images):
    stages: ClassVar = (
        (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1),
    )  # fmt: skip
    """Expansion, channels, blocks and stride."""


@dataclass(frozen=True)
class Llama(Workload):
    batch: int = 1
    length: int = 128
    width: int = 576
    depth: int = 30
    heads: int = 9
    kv_heads: int = 3
    hidden: int = 1536
    vocabulary: int = 49152
    longest: ClassVar[int] = 512

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        return random.integers(self.vocabulary, size=(self.batch, self.length)), np.arange(self.length)


@dataclass(frozen=True)
class Decode(Llama):
    """Step 0 reads a prompt of `length` tokens. Each later step reads one more, so no cache has a size twice."""

    length: int = 32
    steps: ClassVar[int] = 8

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        if step == 0:
            return super()._draw(random, step)
        return random.integers(self.vocabulary, size=(self.batch, 1)), np.array([self.length + step - 1])


@dataclass(frozen=True)
class LlamaBlock(Llama):
    trains: ClassVar[bool] = True
    batch: int = 4
    width: int = 512
    heads: int = 8
    kv_heads: int = 4
    hidden: int = 1376

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        return tuple(random.standard_normal((2, self.batch, self.length, self.width), np.float32))


@dataclass(frozen=True)
class Varying(Workload):
    """A small GPT. Each round has one new length from each eighth of the range, and the same sum of lengths."""

    trains: ClassVar[bool] = True
    steps: ClassVar[int] = 8
    batch: int = 8
    longest: int = 208
    width: int = 128
    depth: int = 2
    heads: int = 4
    vocabulary: int = 1000

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        turn, part = divmod(step, self.steps)
        span = (self.longest - 8) // self.steps
        shift = 7 * (turn + part // 2) % span
        length = 9 + part * span + (shift if part % 2 else span - 1 - shift)
        return tuple(random.integers(self.vocabulary, size=(2, self.batch, length)))


@dataclass(frozen=True)
class Lstm(Workload):
    trains: ClassVar[bool] = True
    batch: int = 32
    length: int = 64
    width: int = 256
    depth: int = 2
    vocabulary: int = 128

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        return tuple(random.integers(self.vocabulary, size=(2, self.batch, self.length)))


@dataclass(frozen=True)
class Attention(Workload):
    trains: ClassVar[bool] = True
    batch: int = 4
    length: int = 512
    width: int = 256
    heads: int = 4

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        return tuple(random.standard_normal((2, self.batch, self.length, self.width), np.float32))


@dataclass(frozen=True)
class GraphNetwork(Workload):
    trains: ClassVar[bool] = True
    nodes: int = 10_000
    edges: int = 100_000
    width: int = 64
    depth: int = 3
    classes: int = 10

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        features = random.standard_normal((self.nodes, self.width), np.float32)
        ends = random.integers(self.nodes, size=(2, self.edges))
        return features, *ends, random.integers(self.classes, size=self.nodes)


@dataclass(frozen=True)
class Recommender(Workload):
    trains: ClassVar[bool] = True
    sparse: bool = False
    rows: int = 500_000
    width: int = 32
    batch: int = 4096

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        return *random.integers(self.rows, size=(2, self.batch)), random.random(self.batch, np.float32).round()


@dataclass(frozen=True)
class Pinn(Workload):
    """Burgers' equation."""

    trains: ClassVar[bool] = True
    dtype: ClassVar[str] = "float64"
    points: int = 2000
    width: int = 64
    depth: int = 4

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        return random.uniform(-1, 1, (self.points, 2)), random.uniform(-1, 1, (self.points // 10, 2))


@dataclass(frozen=True)
class GaussianProcess(Workload):
    trains: ClassVar[bool] = True
    dtype: ClassVar[str] = "float64"
    points: int = 1000
    features: int = 4

    def _draw(self, random: np.random.Generator, step: int) -> Arrays:
        x = random.standard_normal((self.points, self.features))
        return x, np.sin(x.sum(1, keepdims=True)) + 0.1 * random.standard_normal((self.points, 1))


class Row(NamedTuple):
    workload: Workload
    target: float
    """The most that our time may be, over the fastest peer's."""
    ours: str = "compiled"


ROWS = {
    "bert-1x32": Row(Bert(1, 32), 0.95),
    "bert-16x128": Row(Bert(16, 128), 0.95),
    "vit": Row(ViT(), 0.95),
    "prefill": Row(Llama(), 0.95),
    "resnet50": Row(ResNet50(), 0.9),
    "mobilenetv2": Row(MobileNetV2(), 1.0),
    "decode": Row(Decode(), 1.0),
    "decode-eager": Row(Decode(), 1.2, "eager"),
    "varying": Row(Varying(), 0.75),
    "llama-block": Row(LlamaBlock(), 0.8),
    "lstm": Row(Lstm(), 0.8),
    "attention": Row(Attention(), 0.55),
    "graph": Row(GraphNetwork(), 0.7),
    "recommender": Row(Recommender(), 1.0),
    "recommender-sparse": Row(Recommender(sparse=True), 0.6),
    "pinn": Row(Pinn(), 0.8),
    "gaussian-process": Row(GaussianProcess(), 1.0),
}


def random_weight(name: str, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Yield a weight's elements in short runs, so that drawing them adds nothing to a process's peak memory."""
    random, size = np.random.default_rng(zlib.crc32(name.encode())), math.prod(shape)
    is_scale = len(shape) == 1 and name.endswith(("weight", "running_var"))
    spread = math.sqrt(3 * shape[0] / size) if len(shape) > 1 else 0.1
    for start in range(0, size, _CHUNK):
        yield (random.random(min(_CHUNK, size - start), np.float32) * 2 - 1) * spread + is_scale
