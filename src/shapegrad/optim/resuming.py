"""Lets a schedule be built before or after its optimiser is loaded.

Building a schedule sets the rates of step 0, over any that were loaded. Loading the schedule takes that back.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from shapegrad.optim.group import ParamGroup

_SCHEDULED = ("lr", "momentum", "betas")
_CHAINS = "_changes_since_load"


@dataclass(eq=False)
class Change:
    """What building a schedule did to one setting of a loaded group."""

    group: ParamGroup
    name: str
    before: Any
    after: Any


def note_loaded(group: ParamGroup) -> None:
    # Only a group that was saved under a schedule has an initial rate.
    if isinstance(group, ParamGroup) and "initial_lr" in group:
        vars(group)[_CHAINS] = {name: [] for name in _SCHEDULED if name in group}


def _chains(group: ParamGroup) -> dict[str, list[Change]]:
    """Return each loaded setting's changes, in order. They stay with the group, which optimisers may share."""
    return getattr(group, _CHAINS, {})


@contextmanager
def provisionally(groups: Sequence[ParamGroup]) -> Iterator[list[Change]]:
    """Yield a list that is filled with the changes that the block makes to loaded settings."""
    before = [(group, name, group[name]) for group in groups for name in _chains(group)]
    made: list[Change] = []
    yield made
    for group, name, value in before:
        if group[name] != value:
            chain = _chains(group)[name]
            if chain and chain[-1].after != value:
                chain.clear()
            made.append(Change(group, name, value, group[name]))
            chain.append(made[-1])


def take_back(changes: Iterable[Change]) -> None:
    """Undo `changes`, but not where the setting has been loaded or assigned since."""
    for change in changes:
        chain = _chains(change.group).get(change.name, [])
        if change not in chain or change.group[change.name] != chain[-1].after:
            continue
        value = chain[0].before
        chain.remove(change)
        # Schedules on one optimiser multiply, so the factors of those that are not loaded yet stay.
        for other in chain:
            factor_stays = change.name == "lr" and other.before
            other.before, other.after = value, value * other.after / other.before if factor_stays else other.after
            value = other.after
        change.group[change.name] = value
