"""`torch.optim.Optimizer`, and what PyTorch's own optimisers add to ours."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from shapegrad.core import tensor
from shapegrad.core.dtypes import kind_of
from shapegrad.optim import fused, optimizer
from shapegrad.torch._calls import unsupported
from shapegrad.torch._tensor import Tensor, adopt, adopt_all


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required: Any = _Required()
_SWITCHES = {"foreach": None, "fused": None, "capturable": False, "differentiable": False}


class Optimizer(optimizer.Optimizer):
    __module__ = "shapegrad.torch.optim"

    state: dict[Any, Any]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return super().step()

    def _require_valid(self, group: Mapping[str, Any]) -> None:
        for name, value in group.items():
            if value is required:
                raise ValueError(f"a parameter group has no value for {name}, which is required")

    def state_dict(self) -> dict[str, Any]:
        return adopt_all(dict(super().state_dict()))

    def _read_state(self, saved: Mapping[str, Any], parameter: tensor.Tensor, number: int, *, shared: bool) -> Any:
        state = adopt_all(super()._read_state(saved, parameter, number, shared=shared))
        for name, value in state.items() if kind_of(parameter.dtype) == "f" else ():
            if name != "step" and isinstance(value, Tensor) and kind_of(value.dtype) == "f":
                state[name] = value.to(parameter.dtype)
        return state

    def register_step_pre_hook(self, *args: object, **kwargs: object) -> NoReturn:
        raise unsupported("hooks on an optimiser")

    register_step_post_hook = register_state_dict_pre_hook = register_state_dict_post_hook = register_step_pre_hook
    register_load_state_dict_pre_hook = register_load_state_dict_post_hook = register_step_pre_hook


class Fused(fused.FusedOptimizer, Optimizer):
    _state_type = Tensor
    _counts_steps = True

    def __init_subclass__(cls, switches: str = "") -> None:
        """`switches` choose among PyTorch's implementations. Programs look for them in signatures and saved groups."""
        if switches:
            cls.__init__ = _with_switches(cls.__bases__[-1].__init__, switches.split())  # type: ignore[misc]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        return super().step(closure)

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        for number, state in list(saved["state"].items()):
            if not self._counts_steps:
                state.pop("step", None)
            elif isinstance(state.get("step"), tensor.Tensor):
                state["step"] = adopt(state["step"].astype("float32"))
            if not state:
                del saved["state"][number]
        return saved


def _with_switches(initialize: Callable[..., None], names: list[str]) -> Callable[..., None]:
    def __init__(self: Optimizer, /, *args: Any, **options: Any) -> None:
        switches = {name: options.pop(name, _SWITCHES[name]) for name in names}
        if switches["differentiable"]:
            raise unsupported("differentiable=True in an optimiser")
        initialize(self, *args, **options)
        for settings in (self.defaults, *self.param_groups):
            settings.update(switches | settings)

    signature = inspect.signature(initialize)
    added = {name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_SWITCHES[name]) for name in names}
    vars(__init__)["__signature__"] = signature.replace(parameters=[*{**signature.parameters, **added}.values()])
    return __init__
