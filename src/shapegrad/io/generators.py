"""The states of random generators: ours, NumPy's and Python's. The modules `np.random` and `random` count as ones."""

import random
from typing import Any

import numpy as np

from shapegrad.ops.random import Generator, default_generator

_KINDS = (Generator, np.random.Generator, np.random.RandomState, random.Random)
GLOBAL: dict[str, Any] = {"random.shapegrad": default_generator, "random.numpy": np.random, "random.python": random}


def get_state(generator: Any) -> object:
    if isinstance(generator, Generator):
        return generator.get_state()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(legacy=False)


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, Generator):
        generator.set_state(state)
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    # NumPy takes a generator's position on trust, and would read outside its buffer.
    elif not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("the generator's position is out of range")
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def has_state(candidate: object) -> bool:
    return isinstance(candidate, _KINDS) and not isinstance(candidate, random.SystemRandom)
