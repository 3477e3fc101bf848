"""`torch.optim.Optimizer`, and what PyTorch's own optimisers add to ours."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from shapegrad.core import tensor
from shapegrad.optim import fused, optimizer
from shapegrad.torch._calls import unsupported
from shapegrad.torch._tensor import Tensor, adopt, adopt_all


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required: Any = _Required()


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
        for name, value in state.items() if parameter.dtype.kind == "f" else ():
            if name != "step" and isinstance(value, Tensor) and value.dtype.kind == "f":
                state[name] = value.to(parameter.dtype)
        return state

    def register_step_pre_hook(self, *args: object, **kwargs: object) -> NoReturn:
        raise unsupported("hooks on an optimiser")

    register_step_post_hook = register_state_dict_pre_hook = register_state_dict_post_hook = register_step_pre_hook
    register_load_state_dict_pre_hook = register_load_state_dict_post_hook = register_step_pre_hook


class Fused(fused.FusedOptimizer, Optimizer):
    _state_type = Tensor
    _switches = "foreach capturable differentiable"
    """The options that choose among PyTorch's implementations. It looks for them in a saved group."""
    _counts_steps = True

    if not TYPE_CHECKING:

        def __init__(self, params, *args, **options):
            switches = {name: options.pop(name, _SWITCHES[name]) for name in self._switches.split()}
            if switches["differentiable"]:
                raise unsupported("differentiable=True in an optimiser")
            super().__init__(params, *args, **options)
            for settings in (self.defaults, *self.param_groups):
                settings.update(switches | settings)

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


_SWITCHES = {"foreach": None, "fused": None, "capturable": False, "differentiable": False}
