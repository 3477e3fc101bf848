"""Parameters that share their hyper-parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, overload

from shapegrad.core.tensor import Tensor

_NumberKey = Literal["lr", "initial_lr", "weight_decay", "momentum", "dampening", "eps", "alpha"]
_FlagKey = Literal["nesterov", "amsgrad", "centered", "maximize", "decoupled_weight_decay"]


class ParamGroup(dict[str, Any]):
    """A dict of `"params"` and hyper-parameters. Assigning to one takes effect at the next step, compiled or not."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: Literal["params"]) -> list[Tensor]: ...
        @overload
        def __getitem__(self, key: Literal["betas"]) -> tuple[float, float]: ...
        @overload
        def __getitem__(self, key: _NumberKey) -> float: ...
        @overload
        def __getitem__(self, key: _FlagKey) -> bool: ...
        @overload
        def __getitem__(self, key: str) -> Any: ...
        def __getitem__(self, key: str) -> Any: ...

    else:

        def get(self, key, default=None):
            return super().get(key, default)

    def __setitem__(self, key: str, value: object) -> None:
        if isinstance(value, Tensor) and value.ndim == 0:
            value = value.item()
        super().__setitem__(key, value)


def require_valid(group: Mapping[str, Any], *more: str) -> None:
    """Refuse hyper-parameters that no optimiser can use. `more` are further ones that must not be negative."""
    for name in ("lr", "weight_decay", "momentum", "dampening", "eps", "alpha", *more):
        if name in group:
            _require_within(name, group[name], math.inf)
    if "betas" in group:
        if not isinstance(group["betas"], tuple | list) or len(group["betas"]) != 2:
            raise ValueError(f"betas must be two numbers, not {group['betas']!r}")
        for beta in group["betas"]:
            _require_within("each of betas", beta, 1)


def _require_within(name: str, value: object, limit: float) -> None:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < limit:
        bound = "finite" if limit == math.inf else f"below {limit}"
        raise ValueError(f"{name} must be at least 0 and {bound}, not {value}")
