"""The models' sizes, and the weights and batches that every library starts from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

LEARNING_RATE = 1e-3
BATCHES = 8
"""A run cycles through this many batches."""

Shapes: TypeAlias = Iterator[tuple[str, tuple[int, ...]]]


def _layer(name: str, *shape: int) -> Shapes:
    yield f"{name}.weight", shape
    yield f"{name}.bias", shape[:1]


def _training_flops(products: list[int]) -> int:
    """Each layer multiplies forward, for its weight's gradient and, but for the first, for its input's."""
    return 2 * (3 * sum(products) - products[0])


@dataclass(frozen=True)
class MLP:
    batch: int = 128
    features: int = 784
    width: int = 512
    depth: int = 2
    classes: int = 10

    @property
    def layers(self) -> list[tuple[int, int]]:
        return list(pairwise([self.features, *[self.width] * self.depth, self.classes]))

    def shapes(self) -> Shapes:
        for index, (inputs, outputs) in enumerate(self.layers):
            yield from _layer(f"layers.{2 * index}", outputs, inputs)

    def draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = random.standard_normal((self.batch, self.features), np.float32)
        return x, random.integers(self.classes, size=self.batch)

    def flops(self) -> int:
        return self.batch * _training_flops([inputs * outputs for inputs, outputs in self.layers])


@dataclass(frozen=True)
class CNN:
    """Two stages of `depth` 3x3 convolutions and a pooling each, then two linear layers."""

    batch: int = 64
    image: int = 28
    colours: int = 1
    channels: int = 32
    depth: int = 1
    width: int = 128
    classes: int = 10

    @property
    def stages(self) -> list[list[tuple[int, int]]]:
        return [
            list(pairwise([inputs, *[outputs] * self.depth]))
            for inputs, outputs in pairwise([self.colours, self.channels, 2 * self.channels])
        ]

    @property
    def features(self) -> int:
        return 2 * self.channels * (self.image // 4) ** 2

    def shapes(self) -> Shapes:
        for stage, convolutions in enumerate(self.stages):
            for index, (inputs, outputs) in enumerate(convolutions):
                yield from _layer(f"stages.{stage}.{2 * index}", outputs, inputs, 3, 3)
        yield from _layer("hidden", self.width, self.features)
        yield from _layer("head", self.classes, self.width)

    def draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = random.standard_normal((self.batch, self.colours, self.image, self.image), np.float32)
        return x, random.integers(self.classes, size=self.batch)

    def flops(self) -> int:
        products = [
            9 * inputs * outputs * (self.image >> stage) ** 2
            for stage, convolutions in enumerate(self.stages)
            for inputs, outputs in convolutions
        ]
        return self.batch * _training_flops([*products, self.features * self.width, self.width * self.classes])


@dataclass(frozen=True)
class GPT:
    batch: int = 12
    context: int = 64
    width: int = 128
    heads: int = 4
    depth: int = 4
    vocabulary: int = 65

    def shapes(self) -> Shapes:
        yield "tokens.weight", (self.vocabulary, self.width)
        yield "positions.weight", (self.context, self.width)
        for index in range(self.depth):
            yield from _layer(f"blocks.{index}.attention_norm", self.width)
            yield from _layer(f"blocks.{index}.qkv", 3 * self.width, self.width)
            yield from _layer(f"blocks.{index}.project", self.width, self.width)
            yield from _layer(f"blocks.{index}.mlp_norm", self.width)
            yield from _layer(f"blocks.{index}.expand", 4 * self.width, self.width)
            yield from _layer(f"blocks.{index}.contract", self.width, 4 * self.width)
        yield from _layer("norm", self.width)
        yield from _layer("head", self.vocabulary, self.width)

    def draw(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        text = random.integers(self.vocabulary, size=(self.batch, self.context + 1))
        return text[:, :-1].copy(), text[:, 1:].copy()

    def flops(self) -> int:
        attention = (self.context + 1) * self.width  # two products, of which causality needs half
        per_token = self.depth * (12 * self.width**2 + attention) + self.width * self.vocabulary
        return 6 * self.batch * self.context * per_token


Workload: TypeAlias = MLP | CNN | GPT

WORKLOADS: dict[str, Workload] = {
    "tiny": MLP(batch=32, features=64, width=32, depth=1),
    "mlp": MLP(),
    "cnn": CNN(),
    "gpt": GPT(),
}


def initial_weights(workload: Workload) -> dict[str, np.ndarray]:
    """Return a `state_dict` in PyTorch's layout, the same in every process."""
    random = np.random.default_rng(0)
    weights = {}
    for name, shape in workload.shapes():
        if len(shape) == 1:
            weights[name] = np.full(shape, name.endswith("norm.weight"), np.float32)
        else:
            weights[name] = random.standard_normal(shape, np.float32) / np.float32(math.sqrt(math.prod(shape[1:])))
    return weights


def batches(workload: Workload) -> list[tuple[np.ndarray, np.ndarray]]:
    random = np.random.default_rng(1)
    return [workload.draw(random) for _ in range(BATCHES)]
