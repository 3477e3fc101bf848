"""What lets a loader repeat the start of a pass: the random states that its sampler found."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from shapegrad.io import generators


class Origin(NamedTuple):
    seed: int
    """From which the workers' random streams come."""
    states: dict[str, Any]
    """Of the generators, before the sampler drew from them."""
    rank: int
    checksum: int
    """Of the first batch's indices on that rank."""


def states_of(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: generators.get_state(generator) for name, generator in named.items()}


def fingerprints(named: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the states in a form that can be compared."""
    return {name: pickle.dumps(state) for name, state in states_of(named).items()}


def restore(named: Mapping[str, Any], states: Mapping[str, Any]) -> None:
    for name in named.keys() & states.keys():
        generators.set_state(named[name], states[name])


@contextmanager
def rewound(named: Mapping[str, Any], states: Mapping[str, Any]) -> Iterator[None]:
    """Put generators into earlier states, for the length of a block."""
    present = states_of(named)
    try:
        restore(named, states)
        yield
    finally:
        restore(named, present)
