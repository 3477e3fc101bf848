"""The optimisers, with PyTorch's arguments, defaults and arithmetic.

`foreach` and `fused` are accepted for ported code, and change nothing: every step is fused.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from shapegrad.core.tensor import Tensor
from shapegrad.ops.manipulation import concat
from shapegrad.ops.sparse import SparseGradient
from shapegrad.optim.fused import FusedOptimizer, Recipe, require_no_decay
from shapegrad.optim.optimizer import Params
from shapegrad.optim.updates import ADAM_UPDATE, RMSPROP_UPDATE, SGD_UPDATE


class SGD(FusedOptimizer):
    """Stochastic gradient descent, with optional classical or Nesterov momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "nesterov": nesterov, "maximize": maximize})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        averages = ("momentum_buffer",) if group["momentum"] else ()
        return Recipe(SGD_UPDATE, averages, {"nesterov": group["nesterov"], "maximize": group["maximize"]})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], group["momentum"], group["dampening"]

    def _accepted(self, gradient: Tensor, group: Mapping[str, Any]) -> Tensor:
        require_no_decay(group)
        return gradient.to_dense() if group["momentum"] else gradient  # A velocity moves the other rows too.

    def _require_valid(self, group: Mapping[str, Any]) -> None:
        super()._require_valid(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("Nesterov momentum needs a momentum above 0, and no dampening")


class Adam(FusedOptimizer):
    """Adam. Its weight decay is added to the gradient; `AdamW` applies it to the weights instead."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, {**numbers, **flags})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        averages = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq") if group["amsgrad"] else ("exp_avg", "exp_avg_sq")
        return Recipe(
            ADAM_UPDATE, averages, {"decoupled": group["decoupled_weight_decay"], "maximize": group["maximize"]}
        )

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], *group["betas"], group["eps"]


class AdamW(Adam):
    """Adam with decoupled weight decay: each step first shrinks the weights by `lr * weight_decay`."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True)


class SparseAdam(FusedOptimizer):
    """Adam for the tables of `nn.Embedding(sparse=True)`: only rows with a gradient, and their averages, change."""

    _is_for_sparse = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(ADAM_UPDATE, ("exp_avg", "exp_avg_sq"), {"decoupled": False, "maximize": group["maximize"]})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], 0.0, *group["betas"], group["eps"]

    def _accepted(self, gradient: Tensor, group: Mapping[str, Any]) -> Tensor:
        raise RuntimeError(
            f"SparseAdam takes only sparse gradients, and that of a parameter of shape {gradient.shape} is dense; give "
            "it to Adam. A table's gradient is sparse if all its uses are lookups with sparse=True, without "
            "DataParallel or create_graph"
        )

    def _update_rows(
        self,
        recipe: Recipe,
        settings: Tensor,
        table: Tensor,
        gradient: SparseGradient,
        count: Tensor,
        *averages: Tensor,
    ) -> None:
        # It adds `eps` before it corrects the bias of the squares, and Adam does so after.
        beta2, eps = settings[3:4], settings[4:]
        settings = concat([settings[:4], eps / (1 - beta2 ** (count.astype("float64") + 1)).sqrt()])
        super()._update_rows(recipe, settings, table, gradient, count, *averages)


class RMSprop(FusedOptimizer):
    """Divides each gradient by the root of its running mean square, or of its variance if `centered`."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, {**numbers, "centered": centered, "maximize": maximize})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        averages: tuple[str, ...] = ("square_avg", "grad_avg") if group["centered"] else ("square_avg",)
        if group["momentum"]:
            averages += ("momentum_buffer",)
        return Recipe(RMSPROP_UPDATE, averages, {"centered": group["centered"], "maximize": group["maximize"]})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], group["alpha"], group["eps"], group["momentum"]
