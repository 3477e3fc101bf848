"""Averages of a model's weights over its training: plain ones (SWA), and exponential ones (EMA)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypeAlias

from shapegrad.core.creation import require_cpu
from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor
from shapegrad.nn.module import Module
from shapegrad.nn.vision.normalization import _BatchNorm
from shapegrad.ops.assignment import assign_
from shapegrad.ops.creation import zeros
from shapegrad.ops.elementwise import where
from shapegrad.optim.optimizer import Optimizer
from shapegrad.optim.schedules.base import LRScheduler, cosine, linear, not_negative, per_group

__all__ = ["SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "update_bn"]

_Average: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
_AverageAll: TypeAlias = Callable[[list[Tensor], list[Tensor], Tensor], object]


class AveragedModel(Module):
    """A copy of `model`, as `module`, whose parameters are the mean of those that `update_parameters` has been given.

    `avg_fn(average, new, count)` gives another average of one tensor, and `multi_avg_fn` updates lists of them in
    place. Buffers are copied from the model, unless `use_buffers` has them averaged too.
    """

    def __init__(
        self,
        model: Module,
        device: str | None = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        require_cpu(None if device is None else str(device))
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel takes avg_fn or multi_avg_fn, but not both")
        self.module = copy.deepcopy(model)
        self.register_buffer("n_averaged", zeros((), dtype="int64"))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the averaged copy."""
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the model's present weights into the average. This also works in a compiled function."""
        ours, theirs = (
            [each.detach() for each in (*owner.parameters(), *(owner.buffers() if self.use_buffers else ()))]
            for owner in (self.module, model)
        )
        pairs, count = list(zip(ours, theirs, strict=True)), self.n_averaged
        if self.multi_avg_fn is not None:
            self.multi_avg_fn(ours, theirs, count)
        for average, new in pairs:
            updated = average if self.multi_avg_fn else (self.avg_fn or _mean)(average, new, count)
            assign_(average, where(count == 0, new, updated.astype(average.dtype)))
        for buffer, new in () if self.use_buffers else zip(self.module.buffers(), model.buffers(), strict=True):
            assign_(buffer, new)
        assign_(count, count + 1)


def _mean(average: Tensor, new: Tensor, count: Tensor) -> Tensor:
    return average + (new - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """Return the `avg_fn` for an exponential moving average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, not {decay}")
    return lambda average, new, count: decay * average + (1 - decay) * new


def get_ema_multi_avg_fn(decay: float = 0.999) -> _AverageAll:
    """Return the same as a `multi_avg_fn`."""
    average_one = get_ema_avg_fn(decay)

    @no_grad()
    def average_all(averages: list[Tensor], news: list[Tensor], count: Tensor) -> None:
        for average, new in zip(averages, news, strict=True):
            assign_(average, average_one(average, new, count).astype(average.dtype))

    return average_all


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: str | None = None) -> None:
    """Compute the statistics of a model's batch norms anew, over batches that are its input or start with it."""
    require_cpu(None if device is None else str(device))
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    was_training = model.training
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader if momenta else ():
            model(batch[0] if isinstance(batch, list | tuple) else batch)
    finally:
        model.train(was_training)
        for norm, momentum in momenta.items():
            norm.momentum = momentum


class SWALR(LRScheduler):
    """Takes the rate from where it stands to `swa_lr` in `anneal_epochs` steps, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f'anneal_strategy must be "cos" or "linear", not {anneal_strategy!r}')
        self.swa_lrs = per_group(optimizer, swa_lr, "swa_lr")
        self.anneal_epochs, self.anneal_strategy = not_negative("anneal_epochs", anneal_epochs), anneal_strategy
        self.steps_taken = 0
        super().__init__(optimizer, last_epoch)

    def _advance(self) -> None:
        super()._advance()
        self.steps_taken += 1

    def get_lr(self) -> list[float]:
        if self.steps_taken >= self.anneal_epochs:
            return list(self.swa_lrs)
        anneal = cosine if self.anneal_strategy == "cos" else linear
        now, before = (
            anneal(1, 0, max(step, 0) / self.anneal_epochs) for step in (self.steps_taken, self.steps_taken - 1)
        )
        return [end + (rate - end) * now / before for rate, end in zip(self._rates(), self.swa_lrs, strict=True)]
