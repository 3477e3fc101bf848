"""What all optimisers share: groups, state and its saved form."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

from shapegrad.autograd.accumulation import clear_grad
from shapegrad.core.tensor import Tensor
from shapegrad.data.updates import register
from shapegrad.io.errors import CheckpointError
from shapegrad.io.states import Unshared
from shapegrad.optim.group import ParamGroup
from shapegrad.optim.resuming import note_loaded

Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, object]]
"""Parameters, named or not, or groups of them: dicts with `"params"` and hyper-parameters of their own."""


class OptimizerState(TypedDict):
    """PyTorch's layout: parameters are numbered through all groups, and `state` is keyed by those numbers."""

    state: dict[int, dict[str, Tensor]]
    param_groups: list[dict[str, object]]


class Optimizer:
    """Updates parameters from their gradients. A subclass defines `step`, and keeps what it needs in `state`."""

    def __init__(self, params: Params, defaults: Mapping[str, object]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimiser takes several parameters, not one tensor; put it in a list")
        if hasattr(params, "parameters"):
            raise TypeError("an optimiser takes parameters, not a module; pass model.parameters()")
        listed: list[Any] = _in_order(params)
        if not listed:
            raise ValueError("the optimiser got no parameters; was a generator used up, or are layers in a plain list?")
        self.defaults = dict(defaults)
        self.param_groups: list[ParamGroup] = []
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)
        for group in listed if isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)
        register(self)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)
        register(self)

    def add_param_group(self, param_group: Mapping[str, object]) -> None:
        """Start to optimise more parameters, such as those of a layer that was frozen until now."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('a parameter group is a dict with the key "params"')
        given = param_group["params"]
        parameters = [given] if isinstance(given, Tensor) else _in_order(given)
        if parameters and all(type(each) is tuple and len(each) == 2 for each in parameters):
            param_group = {**param_group, "param_names": [name for name, _ in parameters]}
            parameters = [parameter for _, parameter in parameters]
        seen = set(map(id, self._parameters()))
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"an optimiser takes tensors, not a {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError("a tensor that was computed from others cannot be optimised; detach it first")
            if id(parameter) in seen:
                raise ValueError(f"a parameter of shape {parameter.shape} is listed twice, and would be updated twice")
            seen.add(id(parameter))
        group = ParamGroup({**self.defaults, **param_group, "params": parameters})
        self._require_valid(group)
        self.param_groups.append(group)

    def step(self, gradients: Mapping[Tensor, Tensor] | None = None) -> None:
        """Update each parameter from its `.grad`, or from `gradients`, the dict that `sg.gradients` returns.

        A parameter without a gradient is left alone.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                clear_grad(parameter, set_to_none)

    def state_dict(self) -> OptimizerState:
        """Return the hyper-parameters and each parameter's state, whose tensors are shared and not copied."""
        numbers = {parameter: number for number, parameter in enumerate(self._parameters())}
        return {
            "state": {number: dict(self.state[each]) for each, number in numbers.items() if self.state.get(each)},
            "param_groups": [
                {**group, "params": [numbers[parameter] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` returned. Raises `CheckpointError`, and changes nothing, if it does not fit."""
        try:
            groups, state = self._read(state_dict)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise CheckpointError(f"the state does not fit {type(self).__name__}: {cause}") from error
        for group, saved in zip(self.param_groups, groups, strict=True):
            group.update(saved)
            note_loaded(group)
        self.state.clear()
        self.state.update(state)

    def _read(self, saved: Mapping[str, Any]) -> tuple[list[dict[str, Any]], dict[Tensor, dict[str, Tensor]]]:
        sizes, own_sizes = (
            [len(each["params"]) for each in groups] for groups in (saved["param_groups"], self.param_groups)
        )
        if sizes != own_sizes:
            raise ValueError(f"its groups hold {sizes} parameters, and the optimiser's {own_sizes}")
        groups, state, shared = [], {}, not isinstance(saved, Unshared)
        for own, group in zip(self.param_groups, saved["param_groups"], strict=True):
            # Options were added over the years, so an older state may lack some.
            if absent := [
                name for name, value in self.defaults.items() if not (name in group or isinstance(value, bool | None))
            ]:
                raise ValueError(f"it has no {', '.join(absent)}; is it another optimiser's?")
            groups.append({**own, **group, "params": own["params"]})
            self._require_valid(groups[-1])
            for name, default in self.defaults.items():
                if type(default) is bool and not isinstance(groups[-1][name], int):
                    raise ValueError(f"{name} must be True or False, not {groups[-1][name]!r}")
            for number, parameter in zip(group["params"], own["params"], strict=True):
                if number in saved["state"]:
                    state[parameter] = self._read_state(saved["state"][number], parameter, number, shared=shared)
        return groups, state

    def _read_state(
        self, saved: Mapping[str, Any], parameter: Tensor, number: int, *, shared: bool
    ) -> dict[str, Tensor]:
        return copy.deepcopy(dict(saved)) if shared else dict(saved)

    def _require_valid(self, group: Mapping[str, Any]) -> None:
        """Raise for hyper-parameters that this optimiser cannot use."""

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def __repr__(self) -> str:
        lines = []
        for group in self.param_groups:
            settings = ", ".join(f"{name}={value!r}" for name, value in group.items() if name != "params")
            lines.append(f"  {len(group['params'])} parameters: {settings}\n")
        return f"{type(self).__name__}(\n{''.join(lines)})"


def _in_order(items: Any) -> list[Any]:
    if isinstance(items, set | frozenset):
        raise TypeError("parameters must come in a fixed order for their state to be restored; pass a list, not a set")
    return list(items)
