"""`torch.optim.lr_scheduler`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from shapegrad.optim import Optimizer
from shapegrad.optim import lr_scheduler as ours
from shapegrad.torch._calls import publish, unsupported


class LRScheduler(ours.LRScheduler):
    """Has the attributes that subclasses of PyTorch's read, and as there, building one calls its `step`."""

    _step_count = 0
    _get_lr_called_within_step = True
    _last_lr: list[float]

    def _take_first_step(self) -> None:
        self._step_count = 0
        self.step()

    def step(self, epoch: float | None = None) -> None:
        self._step_count += 1
        super().step(epoch)
        self._last_lr = self._rates()

    def _restart(self) -> None:
        super()._restart()
        self._last_lr = self._rates()

    def get_last_lr(self) -> list[float]:
        return getattr(self, "_last_lr", None) or self._rates()

    def _require_fit(self, state: Mapping[str, Any]) -> None:
        super()._require_fit({"_step_count": 0, "_last_lr": [], **state})

    def _load(self, state: Mapping[str, Any]) -> None:
        self._last_lr = []
        if type(self).__module__ != __name__:  # A subclass may have gained attributes as it ran.
            vars(self).update({name: state[name] for name in state.keys() - self._unsaved if not hasattr(self, name)})
        super()._load(state)


_LRScheduler = LRScheduler


class ChainedScheduler(ours.ChainedScheduler, LRScheduler): ...


class ConstantLR(ours.ConstantLR, LRScheduler): ...


class CosineAnnealingLR(ours.CosineAnnealingLR, LRScheduler): ...


class CyclicLR(ours.CyclicLR, LRScheduler): ...


class ExponentialLR(ours.ExponentialLR, LRScheduler): ...


class LambdaLR(ours.LambdaLR, LRScheduler): ...


class LinearLR(ours.LinearLR, LRScheduler): ...


class MultiplicativeLR(ours.MultiplicativeLR, LRScheduler): ...


class MultiStepLR(ours.MultiStepLR, LRScheduler): ...


class OneCycleLR(ours.OneCycleLR, LRScheduler): ...


class PolynomialLR(ours.PolynomialLR, LRScheduler): ...


class StepLR(ours.StepLR, LRScheduler): ...


class CosineAnnealingWarmRestarts(ours.CosineAnnealingWarmRestarts, LRScheduler):
    T_cur = property(lambda self: self._in_period()[0])
    T_i = property(lambda self: self._in_period()[1])


class SequentialLR(ours.SequentialLR, LRScheduler):
    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        if last_epoch != -1:
            raise unsupported(
                "`last_epoch` in SequentialLR, with which PyTorch starts its schedules anew; load its state"
            )
        super().__init__(optimizer, schedulers, milestones)


class ReduceLROnPlateau(ours.ReduceLROnPlateau):
    _last_lr = property(ours.ReduceLROnPlateau.get_last_lr)


__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
publish(__name__)
