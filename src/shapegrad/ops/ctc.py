"""Connectionist temporal classification: the chance of a target, summed over all its alignments with the steps.

An alignment walks through the target's *states*, which are its labels with a blank before, between and after them. At
each step it stays, moves on by one, or skips the blank between two labels that differ.
"""

import math
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.ops import arange, logsumexp, pad, stack, take_along_axis, where
from shapegrad.shapes.rules import loss as rules

NEVER = -1e30
"""A logarithm of 0 whose higher derivatives are no NaNs."""


def _states(targets: Array, lengths: Array, *, longest: int, blank: int) -> Array:
    positions = np.arange(longest)
    rows, columns = np.nonzero(positions < lengths[:, None])
    labels = targets[rows, columns] if targets.ndim == 2 else targets[(np.cumsum(lengths) - lengths)[rows] + columns]
    states = np.full((len(lengths), 2 * longest + 1), blank, np.int64)
    states[rows, 2 * columns + 1] = labels
    return states


def _require_lengths(lengths: Array, most: int, name: str) -> None:
    if (stray := lengths[(lengths < 0) | (lengths > most)]).size:
        raise ValueError(f"ctc_loss: each of {name} must be from 0 to {most}, not {stray[0]}")


def _checked_states(log_probs: Array, targets: Array, steps: Array, lengths: Array, blank: int) -> Array:
    _require_lengths(steps, len(log_probs), "input_lengths")
    _require_lengths(lengths, targets.shape[-1], "target_lengths")
    if targets.ndim == 1 and lengths.sum() != len(targets):
        raise ValueError(f"ctc_loss: target_lengths add up to {lengths.sum()}, but there are {len(targets)} targets")
    states = _states(targets, lengths, longest=int(lengths.max(initial=0)), blank=blank)
    if (stray := states[(states < 0) | (states >= log_probs.shape[2])]).size:
        raise IndexError(f"ctc_loss: label {stray[0]} is out of range for {log_probs.shape[2]} classes")
    return states


def _arrivals(emitted: Array, states: Array, first: Array, start: Array) -> Array:
    """Return the log-chance of coming to each state at each step. A row begins in state `first`, at step `start`."""
    skips = np.full(states.shape, -np.inf)
    skips[:, 2:][states[:, 2:] != states[:, :-2]] = 0
    arrivals, last = np.empty_like(emitted), np.full((len(states), states.shape[1] + 2), -np.inf)
    for step, emission in enumerate(emitted):
        rows = np.flatnonzero(start == step)
        last[rows] = -np.inf
        last[rows, first[rows] + 2] = 0
        arrivals[step] = np.logaddexp(np.logaddexp(last[:, 2:], last[:, 1:-1]), last[:, :-2] + skips)
        last[:, 2:] = arrivals[step] + emission
    return arrivals


def _ctc(log_probs: Array, targets: Array, steps: Array, lengths: Array, *, blank: int) -> Any:
    states, (most, batch, classes) = _checked_states(log_probs, targets, steps, lengths, blank), log_probs.shape
    is_real = (np.arange(most)[:, None] < steps)[..., None] & (np.arange(states.shape[1]) <= 2 * lengths[:, None])
    emitted = np.where(is_real, np.take_along_axis(log_probs, states[None], axis=2), -np.inf).astype(np.float64)
    zeros = np.zeros_like(steps)
    before = _arrivals(emitted, states, zeros, zeros)
    after = _arrivals(emitted[::-1, :, ::-1], states[:, ::-1], states.shape[1] - 1 - 2 * lengths, most - steps)
    through = before + emitted + after[::-1, :, ::-1]
    total = np.where(steps + lengths == 0, 0, np.logaddexp.reduce(through[:1], axis=(0, 2), initial=-np.inf))
    chances = np.where(is_real & (total != -np.inf)[:, None], np.exp(through - total[:, None]), 0)
    cells = np.arange(most * batch).reshape(most, batch, 1) * classes + states
    return -total, np.bincount(cells.ravel(), chances.ravel(), log_probs.size).reshape(log_probs.shape)


def _ctc_gradient(ctx: GradContext) -> Tensor:
    return -ctx.backward_input[:, None] * ctx.residuals[0]


def _unfused(log_probs: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor, *, blank: int) -> Tensor:
    states = _STATES(targets, lengths, longest=min(targets.shape[-1], log_probs.shape[0]), blank=blank)
    positions = arange(states.shape[1])
    skips = states != pad(states, ((0, 0), (2, 0)))[:, :-2]
    last = where(positions == states * 0, 0, NEVER).astype("float64")
    for step, emission in enumerate(take_along_axis(log_probs, states[None], axis=2).astype("float64")):
        padded, is_real = pad(last, ((0, 0), (2, 0)), constant_values=NEVER), (step < steps)[:, None]
        arrivals = logsumexp(stack([last, padded[:, 1:-1], where(skips, padded[:, :-2], NEVER)]), 0)
        last = where(is_real, arrivals + where(is_real, emission, 0).clip(NEVER), last)
    ends = 2 * lengths[:, None] - positions
    total = logsumexp(where((ends == 0) | (ends == 1), last, NEVER), 1)
    return where(total > NEVER / 2, -total, math.inf).astype(log_probs.dtype)


_STATES = Primitive("ctc_states", rules.ctc_states, _states)
ctc = Primitive("ctc_loss", rules.ctc, _ctc, _ctc_gradient, saves=Saves.SHAPES, unfused=_unfused, may_raise=True)
