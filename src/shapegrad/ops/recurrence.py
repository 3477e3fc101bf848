"""One recurrent layer in one direction, over a whole sequence.

A step combines its *drive*, the input's part of the gates, which is projected for all steps at once beforehand, with
its *feedback*, `h @ weight.T + bias`. A state is `(parts, batch, hidden)`: `h`, and for an LSTM also `c`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import activation, manipulation, reduction
from shapegrad.shapes.rules import recurrence as rules

_Values = TypeVar("_Values", Array, Tensor)


def _sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


_ON_ARRAYS: dict[str, Callable[[Any], Any]] = {"sigmoid": _sigmoid, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}
_ON_TENSORS: dict[str, Callable[[Any], Any]] = {name: getattr(activation, name) for name in _ON_ARRAYS}


def _blocks(x: _Values, count: int) -> list[_Values]:
    size = x.shape[-1] // count
    return [x[:, index * size : (index + 1) * size] for index in range(count)]


def cell_step(
    cell: str, drive: _Values, feedback: _Values, state: list[_Values], functions: dict[str, Callable[[Any], Any]]
) -> list[_Values]:
    sigmoid, tanh = functions["sigmoid"], functions["tanh"]
    if cell == "lstm":
        write, forget, candidate, show = _blocks(drive + feedback, 4)
        memory = sigmoid(forget) * state[1] + sigmoid(write) * tanh(candidate)
        return [sigmoid(show) * tanh(memory), memory]
    if cell == "gru":
        reset, update, _ = _blocks(drive + feedback, 3)
        new = tanh(_blocks(drive, 3)[2] + sigmoid(reset) * _blocks(feedback, 3)[2])
        return [new + sigmoid(update) * (state[0] - new)]
    return [functions[cell](drive + feedback)]


def _step_gradient(
    cell: str, drive: Array, feedback: Array, state: Array, d_state: Array
) -> tuple[Array, Array, Array]:
    """Return the gradients of the drive, the feedback and the old state, the last without its way through `weight`."""
    gates, d_h, d_old = drive + feedback, d_state[0], np.zeros_like(d_state)
    if cell == "lstm":
        write, forget, _, show = _blocks(_sigmoid(gates), 4)
        candidate = np.tanh(_blocks(gates, 4)[2])
        shown = np.tanh(forget * state[1] + write * candidate)
        d_memory = d_state[1] + d_h * show * (1 - shown**2)
        d_old[1] = d_memory * forget
        d_write, d_forget = d_memory * candidate * write * (1 - write), d_memory * state[1] * forget * (1 - forget)
        d_candidate, d_show = d_memory * write * (1 - candidate**2), d_h * shown * show * (1 - show)
        d_gates = np.hstack([d_write, d_forget, d_candidate, d_show])
    elif cell == "gru":
        reset, update, _ = _blocks(_sigmoid(gates), 3)
        recalled = _blocks(feedback, 3)[2]
        new = np.tanh(_blocks(drive, 3)[2] + reset * recalled)
        d_new = d_h * (1 - update) * (1 - new**2)
        d_old[0] = d_h * update
        shared = [d_new * recalled * reset * (1 - reset), d_h * (state[0] - new) * update * (1 - update)]
        return np.hstack([*shared, d_new]), np.hstack([*shared, d_new * reset]), d_old
    else:
        d_gates = d_h * (1 - np.tanh(gates) ** 2) if cell == "tanh" else np.where(gates > 0, d_h, 0)
    return d_gates, d_gates, d_old


def _order(steps: int, reverse: bool) -> range:
    return range(steps)[:: -1 if reverse else 1]


def _forward(
    drive: Array,
    initial: Array,
    weight: Array,
    bias: Array | int = 0,
    *,
    cell: str,
    reverse: bool,
) -> tuple[Array, Array]:
    states = np.empty((len(initial), len(drive), *initial.shape[1:]), drive.dtype)
    feedback, state = np.empty(drive.shape, drive.dtype), list(initial)
    for t in _order(len(drive), reverse):
        feedback[t] = state[0] @ weight.T + bias
        states[:, t] = state = cell_step(cell, drive[t], feedback[t], state, _ON_ARRAYS)
    return states, feedback


def _backward(
    gradient: Array,
    drive: Array,
    feedback: Array,
    previous: Array,
    weight: Array,
    *,
    cell: str,
    reverse: bool,
) -> tuple[Array, ...]:
    d_drive, d_feedback = np.empty(drive.shape, drive.dtype), np.empty(drive.shape, drive.dtype)
    d_state = np.zeros_like(gradient[:, 0])
    for t in _order(len(drive), not reverse):
        d_state = d_state + gradient[:, t]
        d_drive[t], d_feedback[t], d_state = _step_gradient(cell, drive[t], feedback[t], previous[:, t], d_state)
        d_state[0] += d_feedback[t] @ weight
    return (d_state, d_drive, d_feedback) if cell == "gru" else (d_state, d_drive)


def _unfused(
    drive: Tensor, initial: Tensor, weight: Tensor, bias: Tensor | int = 0, *, cell: str, reverse: bool
) -> Tensor:
    state, states = [initial[part] for part in range(initial.shape[0])], []
    for t in _order(drive.shape[0], reverse):
        state = cell_step(cell, drive[t], state[0] @ weight.T + bias, state, _ON_TENSORS)
        states.append(manipulation.stack(state))
    return manipulation.stack(states[::-1] if reverse else states, axis=1)


def _through_time(ctx: GradContext) -> tuple[Tensor, ...]:
    """Return the gradients of the drive, the feedback and the initial state, then the state before every step."""
    drive, initial, weight = ctx.forward_inputs[:3]
    first, states = initial[:, None], ctx.forward_output
    parts = [states[:, 1:], first] if ctx.arguments["reverse"] else [first, states[:, :-1]]
    previous = manipulation.concat(parts, axis=1)
    found = _RECURRENCE_GRADIENT.all(ctx.backward_input, drive, ctx.residuals[0], previous, weight, **ctx.arguments)
    return found[1], found[-1], found[0], previous


def _gradient(ctx: GradContext) -> Tensor:
    d_drive, d_feedback, d_initial, previous = ctx.once(_through_time)
    if ctx.backward_output_index < 2:
        return (d_drive, d_initial)[ctx.backward_output_index]
    if ctx.backward_output_index == 2:
        return d_feedback.flatten(0, 1).T @ previous[0].flatten(0, 1)
    return reduction.sum(d_feedback, axis=(0, 1))


_RECURRENCE = Primitive(
    "recurrence",
    rules.recurrence,
    _forward,
    _gradient,
    saves=Saves.ALL,
    unfused=_unfused,
    flops=lambda inputs, outputs, **_: 2 * math.prod(inputs[0]) * inputs[2][-1],
)
_RECURRENCE_GRADIENT = Primitive(
    "recurrence_gradient",
    rules.recurrence_gradient,
    _backward,
    flops=lambda inputs, outputs, **_: 2 * math.prod(inputs[1]) * inputs[4][-1],
)


def recurrence(
    drive: Tensor, initial: Tensor, weight: Tensor, bias: Tensor | None, *, cell: str, reverse: bool = False
) -> Tensor:
    """Return the state after each step, `(parts, steps, batch, hidden)`, for a `(steps, batch, gates)` drive.

    `cell` is "tanh", "relu", "gru" or "lstm". With `reverse`, the last step is taken first.
    """
    if bias is None:
        return _RECURRENCE(drive, initial, weight, cell=cell, reverse=reverse)
    return _RECURRENCE(drive, initial, weight, bias, cell=cell, reverse=reverse)
