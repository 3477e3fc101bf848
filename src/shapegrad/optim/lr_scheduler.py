"""Learning-rate schedules. Call `step()` after the optimiser's: once per batch or once per epoch, as you count."""

from __future__ import annotations

import copy
import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsFloat, TypeVar

from shapegrad.io.errors import CheckpointError
from shapegrad.optim.optimizer import Optimizer
from shapegrad.optim.resuming import Change, provisionally, take_back

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


_T = TypeVar("_T")
_Number = TypeVar("_Number", int, float)


class _Schedule:
    _unsaved: tuple[str, ...] = ("optimizer",)
    _optional: tuple[str, ...] = ()
    """Settings that an older state lacks."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a schedule takes an optimiser, not a {type(optimizer).__name__}")
        self.optimizer = optimizer

    def get_last_lr(self) -> list[float]:
        """Return the learning rate of each group, which the optimiser's next step will use."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, object]:
        """Return the schedule's settings and position. The current rates are part of the optimiser's state."""
        return {name: copy.copy(value) for name, value in vars(self).items() if name not in self._unsaved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` returned. Raises `CheckpointError` if it is another schedule's."""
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


class LRScheduler(_Schedule):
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
                self._advance()

    def get_lr(self) -> list[float]:
        """Return each group's rate for step number `self.last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr")

    def step(self) -> None:
        """Move on by one step, and set the optimiser's rates. This also works inside a compiled function."""
        self._advance()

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
        return [rate * factor for rate in self.get_last_lr()]


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(step)`. Pass one function, or one for each group."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _per_group(optimizer, lr_lambda, "lr_lambda")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [
            base * float(scale(self.last_epoch)) for base, scale in zip(self.base_lrs, self.lr_lambdas, strict=True)
        ]


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size = _positive("step_size", step_size)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self.last_epoch > 0 and self.last_epoch % self.step_size == 0 else 1.0)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = list(milestones)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** self.milestones.count(self.last_epoch))


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    _resumes_in_place = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma if self.last_epoch > 0 else 1.0)


class ConstantLR(LRScheduler):
    """A flat warm-up: the rate times `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self.factor = _positive("factor", factor)
        self.total_iters = _positive("total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled({0: self.factor, self.total_iters: 1 / self.factor}.get(self.last_epoch, 1.0))


class LinearLR(LRScheduler):
    """A linear warm-up or decay: a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    _resumes_in_place = True

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = _positive("start_factor", start_factor)
        self.end_factor = end_factor
        self.total_iters = _positive("total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self._scaled(self.start_factor)
        if self.last_epoch > self.total_iters:
            return self.get_last_lr()
        return self._scaled(self._factor(self.last_epoch) / self._factor(self.last_epoch - 1))

    def _factor(self, step: int) -> float:
        progress = step / self.total_iters
        return self.start_factor * (1 - progress) + self.end_factor * progress


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` steps. After that it rises again."""

    _resumes_in_place = True

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max = _positive("T_max", T_max)
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0:
            return self.get_last_lr()
        now, before = (_cosine(1, 0, step / self.T_max) for step in (self.last_epoch, self.last_epoch - 1))
        if before == 0:
            return [self.eta_min + (base - self.eta_min) * now for base in self.base_lrs]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self.get_last_lr()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine decays to `eta_min`, over and over: the first takes `T_0` steps, and each next `T_mult` times more."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_0 = _positive("T_0", T_0)
        self.T_mult = _positive("T_mult", operator.index(T_mult))
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and step >= period:
            step, period = step - period, period * self.T_mult
        return [_cosine(base, self.eta_min, step % period / period) for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` over the first `pct_start` of the run, then falls far below the start. Momentum mirrors it.

    Give the run's length as `total_steps`, or as `epochs` and `steps_per_epoch`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float = 0.85,
        max_momentum: float = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f'anneal_strategy must be "cos" or "linear", not {anneal_strategy!r}')
        if not 0 <= pct_start < 1:
            raise ValueError(f"pct_start must be at least 0 and below 1, not {pct_start}")
        self.total_steps = _positive("total_steps", total_steps)
        self.peak_step = pct_start * total_steps - 1
        self.anneal_strategy = anneal_strategy
        self.momenta = (max_momentum, base_momentum, max_momentum) if cycle_momentum else None
        self.max_lrs = _per_group(optimizer, max_lr, "max_lr")
        self.final_div_factor = final_div_factor
        for group, peak in zip(optimizer.param_groups, self.max_lrs, strict=True):
            group["initial_lr"] = peak / div_factor
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [self._along(base, peak, base / self.final_div_factor) for base, peak in pairs]

    def _advance(self) -> None:
        if self.last_epoch >= self.total_steps:
            raise ValueError(f"OneCycleLR was stepped more than its {self.total_steps} total_steps")
        super()._advance()
        if self.momenta is not None:
            momentum = self._along(*self.momenta)
            for group in self.optimizer.param_groups:
                group.update({"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum})

    def _along(self, first: float, peak: float, last: float) -> float:
        anneal = _cosine if self.anneal_strategy == "cos" else _linear
        step = min(self.last_epoch, self.total_steps - 1)
        if step < self.peak_step:
            return anneal(first, peak, step / self.peak_step)
        return anneal(peak, last, (step - self.peak_step) / (self.total_steps - 1 - self.peak_step))


class SequentialLR(LRScheduler):
    """Runs `schedulers` one after another, such as a warm-up and a decay. Each milestone starts the next."""

    _unsaved = ("optimizer", "schedulers")

    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]) -> None:
        if len(milestones) != len(schedulers) - 1 or sorted(milestones) != list(milestones):
            raise ValueError(f"{len(schedulers)} schedules need {len(schedulers) - 1} milestones, in rising order")
        if not all(isinstance(scheduler, LRScheduler) for scheduler in schedulers):
            raise TypeError("SequentialLR runs schedules that count steps, which ReduceLROnPlateau does not")
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ValueError("all of the schedules must belong to the same optimiser")
        self.schedulers = list(schedulers)
        self.milestones = list(milestones)
        super().__init__(optimizer)

    def _advance(self) -> None:
        self.last_epoch += 1
        current = self.schedulers[bisect_right(self.milestones, self.last_epoch)]
        if self.last_epoch in (0, *self.milestones):
            current._restart()
        else:
            current._advance()

    def state_dict(self) -> dict[str, object]:
        """Return this schedule's position, and the state of each one in it."""
        return {**super().state_dict(), "schedulers": [scheduler.state_dict() for scheduler in self.schedulers]}

    def _require_fit(self, state: Mapping[str, Any]) -> None:
        super()._require_fit(state)
        if len(state["schedulers"]) != len(self.schedulers):
            raise CheckpointError(f"the state holds {len(state['schedulers'])} schedules, not {len(self.schedulers)}")
        for scheduler, saved in zip(self.schedulers, state["schedulers"], strict=True):
            scheduler._require_fit(saved)

    def _load(self, state: Mapping[str, Any]) -> None:
        super()._load(state)
        for scheduler, saved in zip(self.schedulers, state["schedulers"], strict=True):
            scheduler._load(saved)


class ReduceLROnPlateau(_Schedule):
    """Multiplies the rate by `factor` when a metric has not improved for more than `patience` steps.

    A fall of no more than `eps` is not made.
    """

    _optional = ("eps",)

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError('mode must be "min" or "max", and threshold_mode "rel" or "abs"')
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be at least 0 and below 1, not {factor}")
        self.mode = mode
        self.factor = factor
        self.patience = patience
        self.threshold = threshold
        self.threshold_mode = threshold_mode
        self.cooldown = cooldown
        self.min_lrs = _per_group(optimizer, min_lr, "min_lr")
        self.eps = eps
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = 0
        self.cooldown_counter = 0

    def step(self, metrics: SupportsFloat) -> None:
        """Take note of the latest value of the metric, and lower the rates if it has stalled."""
        value = float(metrics)
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            pairs = zip(self.get_last_lr(), self.min_lrs, strict=False)
            lowered = [(rate, max(rate * self.factor, floor)) for rate, floor in pairs]
            self._set([lower if rate - lower > self.eps else rate for rate, lower in lowered])
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _positive(name: str, value: _Number) -> _Number:
    if not value > 0:
        raise ValueError(f"{name} must be above 0, not {value}")
    return value


def _per_group(optimizer: Optimizer, value: _T | Sequence[_T], name: str) -> list[_T]:
    groups = len(optimizer.param_groups)
    if not isinstance(value, Sequence):
        return [value] * groups
    if len(value) != groups:
        raise ValueError(f"{name} has {len(value)} entries for {groups} parameter groups")
    return list(value)
