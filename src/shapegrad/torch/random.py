"""`torch.random`: generators and their states."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from shapegrad.ops import random
from shapegrad.torch._calls import publish, unsupported
from shapegrad.torch._creation import from_numpy
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import CPU, Device, require_cpu

_DEFAULT_SEED = 67280421310721


class Generator(random.Generator):
    device = CPU

    def __init__(self, device: Device = "cpu") -> None:
        require_cpu(device)
        super().__init__(_DEFAULT_SEED)

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def get_state(self) -> Tensor:
        """It is in bytes, which code converts it back to after loading it."""
        return from_numpy(super().get_state().numpy().view("uint8"))

    def set_state(self, new_state: Tensor) -> Self:
        if new_state.dtype != "uint8" or new_state.shape != self.get_state().shape:
            raise unsupported("a generator's state that `get_state` did not give here, such as PyTorch's own")
        return super().set_state(from_numpy(new_state.numpy().copy().view("uint64")))


default_generator = Generator()
default_generator.state = random.default_generator.state  # It is only ever changed in place, so the two stay one.


def manual_seed(seed: int) -> Generator:
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    return default_generator.seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(devices: object = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


__all__ = [
    "Generator",
    "default_generator",
    "fork_rng",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]
publish(__name__)
