"""Schedules that are made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from shapegrad.io.errors import CheckpointError
from shapegrad.optim.optimizer import Optimizer
from shapegrad.optim.schedules.base import LRScheduler
from shapegrad.optim.schedules.plateau import ReduceLROnPlateau


class _Combined(LRScheduler):
    _unsaved = ("optimizer", "schedulers")
    _optional: tuple[str, ...] = ("base_lrs",)

    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        if not all(isinstance(each, LRScheduler) and not isinstance(each, ReduceLROnPlateau) for each in schedulers):
            raise TypeError(f"{type(self).__name__} runs schedules that count steps, which ReduceLROnPlateau does not")
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ValueError("all of the schedules must belong to the same optimiser")
        self.schedulers = list(schedulers)
        super().__init__(optimizer)

    def _go_to(self, epoch: int) -> None:
        self._restart()
        for _ in range(epoch):
            self._advance()

    def state_dict(self) -> dict[str, object]:
        """Return this schedule's position, and the state of each one in it."""
        return {**super().state_dict(), "schedulers": [scheduler.state_dict() for scheduler in self.schedulers]}

    def _require_fit(self, state: Mapping[str, Any]) -> None:
        super()._require_fit(state := _respelled(state))
        if len(state["schedulers"]) != len(self.schedulers):
            raise CheckpointError(f"the state holds {len(state['schedulers'])} schedules, not {len(self.schedulers)}")
        for scheduler, saved in zip(self.schedulers, state["schedulers"], strict=True):
            scheduler._require_fit(saved)

    def _load(self, state: Mapping[str, Any]) -> None:
        super()._load(state := _respelled(state))
        for scheduler, saved in zip(self.schedulers, state["schedulers"], strict=True):
            scheduler._load(saved)


def _respelled(state: Mapping[str, Any]) -> dict[str, Any]:
    """PyTorch's names start with an underscore."""
    return {**{name: state[f"_{name}"] for name in ("schedulers", "milestones") if f"_{name}" in state}, **state}


class SequentialLR(_Combined):
    """Runs `schedulers` one after another, such as a warm-up and a decay. Each milestone starts the next."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or sorted(milestones) != list(milestones):
            raise ValueError(f"{len(schedulers)} schedules need {len(schedulers) - 1} milestones, in rising order")
        self.milestones = list(milestones)
        super().__init__(optimizer, schedulers)
        for _ in range(last_epoch + 1):
            self._advance()

    def _advance(self) -> None:
        self.last_epoch += 1
        current = self.schedulers[bisect_right(self.milestones, self.last_epoch)]
        if self.last_epoch in (0, *self.milestones):
            current._restart()
        else:
            current.step()


class ChainedScheduler(_Combined):
    """Steps all of `schedulers` together, so that their factors multiply."""

    _optional = ("base_lrs", "last_epoch")

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        if not schedulers:
            raise ValueError("ChainedScheduler needs at least one schedule")
        super().__init__(optimizer or schedulers[0].optimizer, schedulers)

    def _take_first_step(self) -> None:
        self.last_epoch = 0  # Building each schedule took it.

    def _advance(self) -> None:
        self.last_epoch += 1
        for scheduler in self.schedulers:
            if not self.last_epoch:
                scheduler.last_epoch = -1
            scheduler.step()
