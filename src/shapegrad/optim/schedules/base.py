"""What all schedules share."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from shapegrad.io.errors import CheckpointError
from shapegrad.optim.optimizer import Optimizer
from shapegrad.optim.resuming import Change, provisionally, take_back

_T = TypeVar("_T")
_Number = TypeVar("_Number", int, float)


class Schedule:
    _unsaved: tuple[str, ...] = ("optimizer",)
    _optional: tuple[str, ...] = ()
    """Settings that an older state lacks, or PyTorch's."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a schedule takes an optimiser, not a {type(optimizer).__name__}")
        self.optimizer = optimizer

    def get_last_lr(self) -> list[float]:
        """Return the learning rate of each group, which the optimiser's next step will use."""
        return self._rates()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, object]:
        """Return the schedule's settings and position. The current rates are part of the optimiser's state."""
        return {name: copy.copy(value) for name, value in vars(self).items() if name not in self._unsaved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` returned, here or in PyTorch. Raises `CheckpointError` if it does not fit."""
        self._require_fit(state_dict)
        self._load(state_dict)

    def _require_fit(self, state: Mapping[str, Any]) -> None:
        if absent := [name for name in self.state_dict() if name not in state and name not in self._optional]:
            raise CheckpointError(f"the state does not fit {type(self).__name__}: it has no {', '.join(absent)}")

    def _load(self, state: Mapping[str, Any]) -> None:
        vars(self).update({name: copy.copy(state[name]) for name in vars(self).keys() - self._unsaved if name in state})

    def _set(self, rates: Sequence[float]) -> None:
        if len(rates) != len(self.optimizer.param_groups):
            raise ValueError("the optimiser has gained a parameter group since this schedule was made; make a new one")
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate


class LRScheduler(Schedule):
    """The base of the schedules. A subclass sets its attributes, calls this constructor and defines `get_lr`."""

    __slots__ = ("_first_changes",)  # Out of `vars`, which is the state.
    _first_changes: list[Change]

    _resumes_in_place = False
    """Whether, given a `last_epoch`, the optimiser's rates are taken to be those of the next step already."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        self.base_lrs: list[float] = [group.setdefault("initial_lr", group["lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        with provisionally(optimizer.param_groups) as self._first_changes:
            if last_epoch >= 0 and self._resumes_in_place:
                self.last_epoch += 1
            else:
                self._take_first_step()

    def get_lr(self) -> list[float]:
        """Return each group's rate for step number `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr")

    def step(self, epoch: float | None = None) -> None:
        """Move on by one step, or go to step `epoch`, and set the rates. This also works in a compiled function."""
        if epoch is None:
            self._advance()
        else:
            self._go_to(epoch)

    def _take_first_step(self) -> None:
        self._advance()

    def _go_to(self, epoch: Any) -> None:
        self.last_epoch = epoch
        self._set(self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> list[float]:
        """Return the rates of this step without regard to those of the last."""
        return self.get_lr()

    def _from_base(self, factor: float) -> list[float]:
        return [base * factor for base in self.base_lrs]

    def _advance(self) -> None:
        self.last_epoch += 1
        self._set(self.get_lr())

    def _load(self, state: Mapping[str, Any]) -> None:
        super()._load(state)
        take_back(getattr(self, "_first_changes", ()))

    def _restart(self) -> None:
        self._set(self.base_lrs)
        self.last_epoch = -1
        self._advance()

    def _scaled(self, factor: float) -> list[float]:
        """Scale the current rates and not the first ones, so that several schedules on one optimiser multiply."""
        return [rate * factor for rate in self._rates()]


def cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def positive(name: str, value: _Number) -> _Number:
    if not value > 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return value


def not_negative(name: str, value: _Number) -> _Number:
    if not value >= 0:
        raise ValueError(f"{name} must be at least 0, not {value}")
    return value


def per_group(optimizer: Optimizer, value: _T | Sequence[_T], name: str) -> list[_T]:
    groups = len(optimizer.param_groups)
    if not isinstance(value, Sequence):
        return [value] * groups
    if len(value) != groups:
        raise ValueError(f"{name} has {len(value)} entries for {groups} parameter groups")
    return list(value)
