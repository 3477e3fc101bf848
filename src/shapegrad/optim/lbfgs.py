"""Limited-memory BFGS. It works on all parameters as one NumPy vector, since it branches on their values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsFloat, TypeVar

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.memory import host_values
from shapegrad.core.mode import enable_grad
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.io.states import as_array
from shapegrad.ops.assignment import assign_
from shapegrad.optim.group import require_valid
from shapegrad.optim.line_search import Trial, strong_wolfe
from shapegrad.optim.optimizer import Optimizer, Params

_Loss = TypeVar("_Loss", bound=SupportsFloat)

_LEAST_CURVATURE = 1e-10
"""A step along which the gradient grew by less would make the estimate of the Hessian singular."""
_NUMBERS = {"func_evals": int, "n_iter": int, "t": float, "H_diag": float, "prev_loss": float}


class LBFGS(Optimizer):
    """A quasi-Newton method for full batches. Each `step(closure)` makes up to `max_iter` iterations.

    It keeps `2 * history_size` copies of the parameters. Without `line_search_fn="strong_wolfe"`, steps are `lr` long.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe"] | None = None,
    ) -> None:
        limits = {"max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        others = {"history_size": history_size, "line_search_fn": line_search_fn}
        super().__init__(params, {"lr": lr, **limits, **tolerances, **others})

    def add_param_group(self, param_group: Mapping[str, object]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS treats all parameters as one vector, so it takes only one parameter group")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], _Loss]) -> _Loss:  # type: ignore[override]
        """Minimise `closure`, which clears the gradients, calls backward and returns the loss. Return its first loss.

        The closure may be compiled. This method cannot be, since it branches on the loss.
        """
        if not callable(closure):
            raise TypeError(
                "LBFGS.step takes a function that clears the gradients, calls backward and returns the loss"
            )
        group = self.param_groups[0]
        self._require_valid(group)
        state: dict[str, Any] = self.state[group["params"][0]]
        objective = _Objective(closure, group["params"])
        first: _Loss
        first, loss, gradient = objective.evaluate()
        for name, value in {
            "func_evals": 0,
            "n_iter": 0,
            "H_diag": 1.0,
            "old_dirs": [],
            "old_stps": [],
            "ro": [],
        }.items():
            state.setdefault(name, value)
        try:
            _iterate(objective, loss, gradient, group, state)
        finally:
            state["func_evals"] += objective.evaluations
        return first

    def _require_valid(self, group: Mapping[str, Any]) -> None:
        require_valid(group)
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(f'line_search_fn must be "strong_wolfe" or None, not {group["line_search_fn"]!r}')
        if not group["history_size"] >= 1:
            raise ValueError(f"history_size must be at least 1, not {group['history_size']}")

    def _read_state(self, saved: Mapping[str, Any], parameter: Tensor, number: int, *, shared: bool) -> dict[str, Any]:
        flat = _flatten(host_values(each) for each in self._parameters())

        def vector(value: object) -> Tensor:
            if (values := as_array(value)).shape != flat.shape:
                raise ValueError(f"it has a vector of shape {values.shape}, and the parameters make {flat.shape}")
            return wrap(values.astype(flat.dtype, copy=shared))

        state: dict[str, Any] = {
            name: kind(saved[name]) for name, kind in _NUMBERS.items() if saved.get(name) is not None
        }
        if state.get("n_iter"):
            state |= {name: vector(saved[name]) for name in ("d", "prev_flat_grad")}
            state |= {name: list(map(vector, saved[name])) for name in ("old_dirs", "old_stps")}
            state |= {"ro": list(map(float, saved["ro"])), "t": float(saved["t"])}
        return state


class _Objective:
    """The closure, as a function of the vector of all parameters."""

    def __init__(self, closure: Callable[[], Any], parameters: Sequence[Tensor]) -> None:
        self._closure, self._parameters = closure, parameters
        self.evaluations = 0

    def evaluate(self) -> tuple[Any, float, Array]:
        """Return the closure's result, that as a number, and the gradient."""
        with enable_grad():
            result = self._closure()
        if result is None:
            raise TypeError("the closure of LBFGS.step must return the loss")
        if all(each.grad is None for each in self._parameters):
            raise RuntimeError("the closure of LBFGS.step gave no parameter a gradient; call backward() in it")
        self.evaluations += 1
        gradients = (
            np.zeros_like(host_values(each)) if each.grad is None else each.grad._read("LBFGS.step()")
            for each in self._parameters
        )
        gradient = _flatten(gradients)
        return result, float(result), gradient

    def position(self) -> Array:
        return _flatten(host_values(each) for each in self._parameters)

    def move_to(self, position: Array) -> None:
        start = 0
        for parameter in self._parameters:
            is_complex = parameter.dtype.kind == "c"
            part = position[start : start + parameter.numel() * (1 + is_complex)]
            values = part.view(np.promote_types(part.dtype, np.complex64)) if is_complex else part
            assign_(parameter.detach(), wrap(values.reshape(parameter.shape).astype(parameter.dtype, copy=False)))
            start += len(part)

    def search(self, start: Trial, direction: Array, length: float, *, resolution: float, retries: int) -> Trial:
        """Move to a point that meets the strong Wolfe conditions. If the closure raises, stay."""
        origin, found = self.position(), start

        def evaluate(length: float) -> Trial:
            self.move_to(origin + length * direction)
            _, loss, gradient = self.evaluate()
            return Trial(length, loss, gradient, _slope(gradient, direction))

        try:
            found = strong_wolfe(evaluate, start, length, resolution=resolution, retries=retries)
        finally:
            self.move_to(origin + found.length * direction)
        return found


def _flatten(arrays: Iterable[Array]) -> Array:
    """Join arrays into a real vector of at least single precision."""
    vectors = [np.ascontiguousarray(each).reshape(-1).view(each.real.dtype) for each in arrays]
    return np.concatenate(vectors, dtype=np.result_type(np.float32, *{each.dtype for each in vectors}))


def _iterate(
    objective: _Objective, loss: float, gradient: Array, group: Mapping[str, Any], state: dict[str, Any]
) -> None:
    """`state` has PyTorch's keys: `d` and `t` are the latest step's direction and length."""
    tolerance = group["tolerance_change"]
    for iteration in range(1, int(group["max_iter"]) + 1):
        if not group["tolerance_grad"] < _largest(gradient) < np.inf:  # From a NaN, no direction leads anywhere.
            return
        length = group["lr"]
        if state["n_iter"]:
            step, change = host_values(state["d"]) * state["t"], gradient - host_values(state["prev_flat_grad"])
            _remember(state, step, change, group["history_size"])
        else:
            length *= min(1.0, 1 / float(np.abs(gradient).sum()))
        direction = _direction(state, gradient)
        start = Trial(0.0, loss, gradient, _slope(gradient, direction))
        state.update(
            n_iter=state["n_iter"] + 1, d=wrap(direction), t=length, prev_flat_grad=wrap(gradient), prev_loss=loss
        )
        if start.slope > -tolerance:
            return
        if group["line_search_fn"]:
            resolution, retries = 1e-9 / (_largest(direction) or 1), int(group["max_eval"]) - objective.evaluations
            state["t"], loss, gradient, _ = objective.search(
                start, direction, length, resolution=resolution, retries=retries
            )
        else:
            objective.move_to(objective.position() + length * direction)
            if iteration < group["max_iter"]:
                _, loss, gradient = objective.evaluate()
        has_stalled = _largest(direction) * state["t"] <= tolerance or abs(loss - start.loss) < tolerance
        if has_stalled or objective.evaluations >= group["max_eval"]:
            return


@np.errstate(all="ignore")
def _remember(state: dict[str, Any], step: Array, change: Array, most: int) -> None:
    """Keep a step, and the change of the gradient along it."""
    if (curvature := float(change @ step)) > _LEAST_CURVATURE:
        for name, value in (("old_dirs", wrap(change)), ("old_stps", wrap(step)), ("ro", 1 / curvature)):
            state[name] = [*state[name], value][-most:]
        state["H_diag"] = curvature / float(change @ change)


@np.errstate(all="ignore")
def _direction(state: Mapping[str, Any], gradient: Array) -> Array:
    """Return the estimated inverse Hessian times `-gradient`, by the two-loop recursion."""
    history = [*zip(state["old_stps"], state["old_dirs"], state["ro"], strict=True)]
    direction: Array = np.negative(gradient)
    weights = []
    for step, change, scale in reversed(history):
        weights.append(float(host_values(step) @ direction) * scale)
        direction -= weights[-1] * host_values(change)
    direction *= state["H_diag"]
    for step, change, scale in history:
        direction += (weights.pop() - float(host_values(change) @ direction) * scale) * host_values(step)
    return direction


@np.errstate(all="ignore")
def _slope(gradient: Array, direction: Array) -> float:
    return float(gradient @ direction)


def _largest(vector: Array) -> float:
    return float(np.abs(vector).max(initial=0))
