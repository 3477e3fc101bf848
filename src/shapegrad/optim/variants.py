"""The optimisers that have no kernel in C. Their steps run on NumPy, and compile like the others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from shapegrad.core.tensor import Tensor
from shapegrad.optim import updates
from shapegrad.optim.fused import FusedOptimizer, Recipe, require_no_decay
from shapegrad.optim.optimizer import Params


class Adamax(FusedOptimizer):
    """Adam that divides by a fading maximum of the gradient, and not by its root mean square."""

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "maximize": maximize})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(updates.ADAMAX_UPDATE, ("exp_avg", "exp_inf"), {"maximize": group["maximize"]})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], *group["betas"], group["eps"]


class NAdam(FusedOptimizer):
    """Adam with Nesterov momentum."""

    _not_negative = ("momentum_decay",)

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "momentum_decay": momentum_decay}
        super().__init__(params, {**numbers, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(
            updates.NADAM_UPDATE,
            ("mu_product", "exp_avg", "exp_avg_sq"),
            {"decoupled": group["decoupled_weight_decay"], "maximize": group["maximize"]},
        )

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], *group["betas"], group["eps"], group["momentum_decay"]


class RAdam(FusedOptimizer):
    """Adam that warms itself up: it adapts the rate only as far as it has seen enough gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(
            updates.RADAM_UPDATE,
            ("exp_avg", "exp_avg_sq"),
            {"decoupled": group["decoupled_weight_decay"], "maximize": group["maximize"]},
        )

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], *group["betas"], group["eps"]


class Adagrad(FusedOptimizer):
    """Divides each gradient by the root of the sum of all its squares so far."""

    _not_negative = ("lr_decay", "initial_accumulator_value")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        numbers = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
        }
        super().__init__(params, {**numbers, "maximize": maximize})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(updates.ADAGRAD_UPDATE, ("sum",), {"maximize": group["maximize"]})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], group["lr_decay"], group["initial_accumulator_value"], group["eps"]

    def _accepted(self, gradient: Tensor, group: Mapping[str, Any]) -> Tensor:
        require_no_decay(group)
        return gradient

    def _initial_value(self, name: str, group: Mapping[str, Any]) -> float:
        return float(group["initial_accumulator_value"]) if name == "sum" else 0


class Adadelta(FusedOptimizer):
    """Scales each gradient by the root mean square of the past steps, over that of the past gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "maximize": maximize})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(updates.ADADELTA_UPDATE, ("square_avg", "acc_delta"), {"maximize": group["maximize"]})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], group["rho"], group["eps"]

    def _require_valid(self, group: Mapping[str, Any]) -> None:
        super()._require_valid(group)
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"rho must be from 0 to 1, not {group['rho']}")


class ASGD(FusedOptimizer):
    """SGD that keeps the mean of the weights from step `t0` on, in `state[parameter]["ax"]`."""

    _not_negative = ("lambd",)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "maximize": maximize})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(updates.ASGD_UPDATE, ("eta", "mu", "ax"), {"maximize": group["maximize"]})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], group["weight_decay"], group["lambd"], group["alpha"], group["t0"]


class Rprop(FusedOptimizer):
    """Follows the gradient's sign, in steps that grow while it stays and shrink when it flips. For full batches."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "etas": etas, "step_sizes": step_sizes}
        super().__init__(params, {**numbers, "maximize": maximize})

    def _recipe(self, group: Mapping[str, Any]) -> Recipe:
        return Recipe(updates.RPROP_UPDATE, ("prev", "step_size"), {"maximize": group["maximize"]})

    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        return group["lr"], *group["etas"], *group["step_sizes"]

    def _require_valid(self, group: Mapping[str, Any]) -> None:
        super()._require_valid(group)
        if not 0 < group["etas"][0] < 1 < group["etas"][1]:
            raise ValueError(f"etas must be a factor below 1 and one above it, not {group['etas']}")
