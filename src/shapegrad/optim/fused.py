"""Optimisers whose step is one primitive call per group."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shapegrad.backends.reference import Array
from shapegrad.core.creation import tensor
from shapegrad.core.memory import array_of, host_values
from shapegrad.core.mode import enable_grad
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.graph.python.control import fill_in, is_observed
from shapegrad.io.states import as_array
from shapegrad.ops.assignment import assign_
from shapegrad.ops.conversion import astype
from shapegrad.ops.elementwise import where
from shapegrad.ops.sparse import SparseGradient, put_rows_, take_rows
from shapegrad.optim.group import require_valid
from shapegrad.optim.optimizer import Optimizer, Params
from shapegrad.shapes.errors import ShapeError

_NUMBERS = {"step": "int64", "mu_product": "float64", "eta": "float64", "mu": "float64"}
"""The state that is one number for a whole parameter."""
_MASTER = "master"
"""A narrow parameter's values in float32. In 16 bits, most updates would be rounded away."""


class Recipe(NamedTuple):
    """The part of a group's hyper-parameters that selects the arithmetic. A compiled step is captured for one."""

    update: Primitive
    averages: tuple[str, ...]
    options: dict[str, bool]

    def state_of(self, parameter: Tensor) -> tuple[str, ...]:
        return ("step", *self.averages, _MASTER) if parameter.dtype.itemsize == 2 else ("step", *self.averages)


class FusedOptimizer(Optimizer, ABC):
    _state_type = Tensor
    _not_negative: tuple[str, ...] = ()
    """Its own hyper-parameters that are such numbers."""
    _is_for_sparse = False

    def __init__(self, params: Params, defaults: Mapping[str, object]) -> None:
        super().__init__(params, defaults)
        self._vectors: dict[int, tuple[tuple[float, ...], NDArray[np.float64]]] = {}

    @abstractmethod
    def _recipe(self, group: Mapping[str, Any]) -> Recipe: ...

    @abstractmethod
    def _settings(self, group: Mapping[str, Any]) -> tuple[float, ...]:
        """Return the numbers that may change from step to step, in the order that the update reads them."""

    def step(self, gradients: Mapping[Tensor, Tensor] | Callable[[], object] | None = None) -> Any:
        """Update each parameter from its `.grad`, or from `gradients`, the dict that `sg.gradients` returns.

        A parameter without a gradient is left alone. A function, such as `LBFGS` takes, is called first, and its loss
        is returned.
        """
        if not callable(gradients):
            return self._update(gradients)
        with enable_grad():
            loss = gradients()
        self._update(None)
        return loss

    def _update(self, gradients: Mapping[Tensor, Tensor] | None) -> None:
        if gradients is not None:
            self._require_gradients(gradients)
        if observed := is_observed():
            fill_in(self.state, partial(self._start_all, gradients))
        # Every gradient is accepted before any parameter changes.
        plans = [self._plan(group, gradients) for group in self.param_groups]
        for index, (recipe, tensors, lone_runs) in enumerate(plans):
            if tensors or lone_runs:
                settings = self._traced_settings(self.param_groups[index]) if observed else self._settings_vector(index)
                if tensors:
                    recipe.update.all(settings, *tensors, width=3 + len(recipe.averages), **recipe.options)
                for run in lone_runs:
                    (self._update_rows if isinstance(run[1], SparseGradient) else _update_one)(recipe, settings, *run)

    def _plan(
        self, group: Mapping[str, Any], gradients: Mapping[Tensor, Tensor] | None
    ) -> tuple[Recipe, list[Tensor], list[list[Any]]]:
        """Return a group's recipe, the operands of its dense update, and those of each sparse or narrow one."""
        recipe = self._recipe(group)
        tensors: list[Tensor] = []
        lone_runs: list[list[Any]] = []
        for parameter in group["params"]:
            gradient = parameter.grad if gradients is None else gradients.get(parameter)
            if gradient is None:
                continue
            run = tensors
            if isinstance(gradient, SparseGradient) != self._is_for_sparse:
                gradient = self._accepted(gradient, group)
            names = recipe.state_of(parameter)
            if isinstance(gradient, SparseGradient) or names[-1] == _MASTER:
                lone_runs.append(run := [])
            state = self.state[parameter]
            run += parameter, gradient
            for name in names:
                run.append(state[name] if name in state else self._start(parameter, name, group))
        return recipe, tensors, lone_runs

    def _accepted(self, gradient: Tensor, group: Mapping[str, Any]) -> Tensor:
        """Return what to update from, given a gradient that is not of this optimiser's usual kind."""
        raise RuntimeError(
            f"{type(self).__name__} does not take sparse gradients, as that of a table of shape {gradient.shape} is; "
            "give the table to SparseAdam, SGD or Adagrad, or look it up without sparse=True"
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
        """Run the dense update on a copy of the rows that have a gradient, and put them back."""
        if gradient.shape != table.shape:
            raise ShapeError(f"a parameter of shape {table.shape} has a gradient of shape {gradient.shape}")
        rows = gradient.rows.coalesce()
        wholes = (table, *averages)
        parts = [take_rows(whole, rows.ids) for whole in wholes]
        _update_one(recipe, settings, parts[0], rows.entries, count, *parts[1:])
        for whole, part in zip(wholes, parts, strict=True):
            put_rows_(whole, rows.ids, part)

    def _initial_value(self, name: str, group: Mapping[str, Any]) -> float:
        return 0

    def _start(self, parameter: Tensor, name: str, group: Mapping[str, Any]) -> Tensor:
        # No primitive makes these: a replay would make them anew at every step.
        self.state[parameter][name] = state = wrap(_unfilled(parameter, name), self._state_type)
        host_values(state).fill(self._initial_value(name, group))
        return state

    def _start_all(self, gradients: Mapping[Tensor, Tensor] | None) -> bool:
        """Make the state that this step will find missing. Return whether there was any."""
        missing = [
            (parameter, name, group)
            for group in self.param_groups
            for parameter in group["params"]
            for name in self._recipe(group).state_of(parameter)
            if (parameter._grad if gradients is None else gradients.get(parameter)) is not None
            and name not in self.state[parameter]
        ]
        for parameter, name, group in missing:
            self._start(parameter, name, group)
        return bool(missing)

    def _traced_settings(self, group: Mapping[str, Any]) -> Tensor:
        self._require_valid(group)
        return tensor(self._settings(group), "float64")

    def _settings_vector(self, index: int) -> Tensor:
        group = self.param_groups[index]
        settings = self._settings(group)
        cached = self._vectors.get(index)
        if cached is None or cached[0] != settings:
            self._require_valid(group)
            cached = self._vectors[index] = settings, np.array(settings, np.float64)
        return wrap(cached[1])

    def _require_valid(self, group: Mapping[str, Any]) -> None:
        require_valid(group, *self._not_negative)

    def _require_gradients(self, gradients: object) -> None:
        if not isinstance(gradients, Mapping):
            raise TypeError(
                f"step takes a dict from parameters to gradients, or a closure, not a {type(gradients).__name__}"
            )
        if gradients and not any(parameter in gradients for parameter in self._parameters()):
            raise ValueError("none of the keys of these gradients is a parameter of this optimiser")

    def _read_state(
        self, saved: Mapping[str, Any], parameter: Tensor, number: int, *, shared: bool
    ) -> dict[str, Tensor]:
        state = {}
        # PyTorch's SGD counts no steps, but has a velocity only once it has taken one.
        for name, value in {"step": 1, **saved}.items():
            if value is None:
                continue
            values, array = as_array(value), _unfilled(parameter, name)
            if values.shape != array.shape:
                raise ValueError(f"{name} of parameter {number} has shape {values.shape}, not {array.shape}")
            if name == "step" and not 0 <= values < 2**62:
                raise ValueError(f"parameter {number} has taken {values} steps")
            if shared or values.dtype != array.dtype or values.strides != array.strides:
                np.copyto(array, values, casting="unsafe" if name == "step" else "same_kind")
            else:
                array = values
            state[name] = wrap(array, self._state_type)
        return state


def _update_one(recipe: Recipe, settings: Tensor, parameter: Tensor, gradient: Tensor, *state: Tensor) -> None:
    width = 3 + len(recipe.averages)
    if _MASTER not in recipe.state_of(parameter):
        recipe.update.all(settings, parameter, gradient, *state, width=width, **recipe.options)
        return
    stored, master = parameter.detach(), state[-1]
    # Where the two disagree, the master is new or something else has written to the parameter.
    assign_(master, where(astype(master, stored.dtype) == stored, master, stored))
    recipe.update.all(
        settings, master, astype(gradient.detach(), "float32"), *state[:-1], width=width, **recipe.options
    )
    assign_(stored, master)


def require_no_decay(group: Mapping[str, Any]) -> None:
    if group["weight_decay"]:
        raise RuntimeError(
            "weight_decay changes every row, and so does not go with a sparse gradient; "
            "give the table a group with weight_decay=0, or look it up without sparse=True"
        )


def _unfilled(parameter: Tensor, name: str) -> Array:
    if name in _NUMBERS:
        return np.empty((), _NUMBERS[name])
    # The square of a small gradient is zero in float16, so averages are never that narrow.
    return np.empty_like(array_of(parameter), np.promote_types(parameter.dtype, np.float32))
