"""Schedules whose rate rises again."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from shapegrad.optim.optimizer import Optimizer
from shapegrad.optim.schedules.base import LRScheduler, cosine, linear, not_negative, per_group, positive


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine decays to `eta_min`, over and over: the first takes `T_0` steps, and each next `T_mult` times more.

    `step(epoch)` takes a fraction of an epoch too.
    """

    _optional = ("fraction",)

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_0 = positive("T_0", T_0)
        self.T_mult = positive("T_mult", operator.index(T_mult))
        self.eta_min = eta_min
        self.fraction = 0.0
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, period = self._in_period()
        return [cosine(base, self.eta_min, step / period) for base in self.base_lrs]

    def _in_period(self) -> tuple[float, int]:
        """Return the steps since the last restart, and those between that and the next."""
        step, period = self.last_epoch + self.fraction, self.T_0
        while self.T_mult > 1 and step >= period:
            step, period = step - period, period * self.T_mult
        return step % period, period

    def _go_to(self, epoch: float) -> None:
        self.fraction = not_negative("epoch", epoch) % 1
        super()._go_to(math.floor(epoch))

    def _load(self, state: Mapping[str, Any]) -> None:
        super()._load({"fraction": state.get("T_cur", 0.0) % 1, **state})


class _WithMomentum(LRScheduler):
    """Its momentum, which for Adam is the first of `betas`, falls as its rate rises."""

    def _momenta(self) -> list[float]:
        """Return each group's for this step, or none if it is left alone."""
        raise NotImplementedError

    def _set(self, rates: Sequence[float]) -> None:
        super()._set(rates)
        for group, momentum in zip(self.optimizer.param_groups, self._momenta(), strict=False):
            group.update({"betas": (momentum, *group["betas"][1:])} if "betas" in group else {"momentum": momentum})


class CyclicLR(_WithMomentum):
    """Goes from `base_lr` to `max_lr` and back in straight lines, over and over. Momentum mirrors it.

    The height halves with each cycle for `"triangular2"`, and shrinks by `gamma` at each step for `"exp_range"`. Or
    else `scale_fn` gives it, from the cycle's number or with `scale_mode="iterations"` from the step's.
    """

    _unsaved = ("optimizer", "scale_fn")
    _optional = ("base_momentums", "max_momentums")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: Literal["triangular", "triangular2", "exp_range"] = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: Literal["cycle", "iterations"] = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f'mode must be "triangular", "triangular2" or "exp_range", not {mode!r}')
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False")
        down = step_size_up if step_size_down is None else not_negative("step_size_down", step_size_down)
        self.total_size = positive("step_size_up", step_size_up) + down
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.max_lrs = per_group(optimizer, max_lr, "max_lr")
        self.base_momentums = per_group(optimizer, base_momentum, "base_momentum") if cycle_momentum else []
        self.max_momentums = per_group(optimizer, max_momentum, "max_momentum") if cycle_momentum else []
        for group, rate in zip(optimizer.param_groups, per_group(optimizer, base_lr, "base_lr"), strict=True):
            group["initial_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [linear(*ends, self._height()) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

    def _momenta(self) -> list[float]:
        return [linear(*ends, self._height()) for ends in zip(self.max_momentums, self.base_momentums, strict=True)]

    def _height(self) -> float:
        cycles, progress = self.last_epoch // self.total_size, self.last_epoch % self.total_size / self.total_size
        height = progress / self.step_ratio if progress <= self.step_ratio else (1 - progress) / (1 - self.step_ratio)
        if self.scale_fn is not None:
            return height * float(self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch))
        if self.mode == "triangular":
            return height
        return height * (0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch)


class OneCycleLR(_WithMomentum):
    """Rises to `max_lr` over the first `pct_start` of the run, then falls far below the start. Momentum mirrors it.

    Give the run's length as `total_steps`, or as `epochs` and `steps_per_epoch`. With `three_phase` it first falls back
    to the start, as quickly as it rose.
    """

    _optional = ("three_phase", "peak_step", "anneal_strategy", "momenta", "max_lrs", "final_div_factor")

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
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f'anneal_strategy must be "cos" or "linear", not {anneal_strategy!r}')
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be from 0 to 1, not {pct_start}")
        self.total_steps = positive("total_steps", total_steps)
        self.peak_step = pct_start * total_steps - 1
        self.anneal_strategy, self.three_phase = anneal_strategy, three_phase
        self.momenta = (max_momentum, base_momentum, max_momentum) if cycle_momentum else None
        self.max_lrs = per_group(optimizer, max_lr, "max_lr")
        self.final_div_factor = final_div_factor
        for group, peak in zip(optimizer.param_groups, self.max_lrs, strict=True):
            group["initial_lr"] = peak / div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [self._along(base, peak, base / self.final_div_factor) for base, peak in pairs]

    def _momenta(self) -> list[float]:
        columns = [per_group(self.optimizer, each, "a momentum") for each in self.momenta or ()]
        return [self._along(*values) for values in zip(*columns, strict=True)]

    def _advance(self) -> None:
        if self.last_epoch >= self.total_steps:
            raise ValueError(f"OneCycleLR was stepped more than its {self.total_steps} total_steps")
        super()._advance()

    def _along(self, first: float, peak: float, last: float) -> float:
        anneal = cosine if self.anneal_strategy == "cos" else linear
        step, start = min(self.last_epoch, self.total_steps - 1), self.peak_step
        if step <= start:
            return anneal(first, peak, step / start) if start else peak
        if self.three_phase and step <= 2 * start:
            return anneal(peak, first, step / start - 1)
        value, start = (first, 2 * start) if self.three_phase else (peak, start)
        return anneal(value, last, (step - start) / (self.total_steps - 1 - start))
