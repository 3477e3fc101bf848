"""`torch.amp`. As in PyTorch, what is meant for a device that is absent turns itself off, with a warning."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, TypeVar

from shapegrad.torch._calls import publish, unsupported
from shapegrad.torch._types import dtype as DType

_T = TypeVar("_T")


class autocast(ContextDecorator):
    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if enabled and device_type == "cpu" and (dtype is None or dtype != "float32"):
            raise unsupported("autocast on the CPU, where it would be no faster; pass enabled=False")
        if enabled and device_type != "cpu":
            warnings.warn(f"autocast is disabled, because {device_type} is not available", stacklevel=2)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


class GradScaler:
    """Always disabled, so it hands each call on."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and device == "cpu":
            raise unsupported("scaling gradients on the CPU; pass enabled=False")
        if enabled:
            warnings.warn(f"GradScaler is disabled, because {device} is not available", stacklevel=2)

    def scale(self, outputs: _T) -> _T:
        return outputs

    def unscale_(self, optimizer: object) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | None = None) -> None:
        pass

    def get_scale(self) -> float:
        return 1.0

    def is_enabled(self) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str = "cuda", cast_inputs: object = None) -> Any:
    """Outside autocast, it changes nothing."""
    return custom_fwd if fwd is None else fwd


custom_bwd = custom_fwd

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
_SUBMODULES = "autocast_mode grad_scaler"
publish(__name__)
