"""A search along a line for a step that meets the strong Wolfe conditions.

These are algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization, with cubic interpolation. The
constants and safeguards are those of PyTorch's optimiser, so that both try the same steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from shapegrad.backends.reference import Array

_DECREASE, _FLATNESS = 1e-4, 0.9
"""The loss must fall by this share of what the first slope promises, and the slope must shrink to that share."""
_MARGIN = 0.1
"""The share of a bracket, at either end, in which a trial makes too little progress."""


class Trial(NamedTuple):
    """The objective at a step's length along the direction."""

    length: float
    loss: float
    gradient: Array
    slope: float


def strong_wolfe(
    evaluate: Callable[[float], Trial], start: Trial, length: float, *, resolution: float, retries: int
) -> Trial:
    """Return an acceptable trial, or the best after `1 + retries`, or when lengths differ by less than `resolution`."""

    def overshoots(trial: Trial) -> bool:  # So does a loss that is no number.
        return not trial.loss <= start.loss + _DECREASE * trial.length * start.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_FLATNESS * start.slope

    # Go further until a minimum lies between two trials.
    previous, trial, used = start, evaluate(length), 0
    while True:
        if used >= retries:
            previous = start
            break
        if overshoots(trial) or (used > 1 and trial.loss >= previous.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        nearest = trial.length + 0.01 * (trial.length - previous.length)
        previous, trial = trial, evaluate(_cubic_minimum(previous, trial, nearest, 10 * trial.length))
        used += 1

    # Close in on it.
    best, other = (trial, previous) if trial.loss < previous.loss else (previous, trial)
    was_near_an_end = False
    for _ in range(used, retries):
        low, high = sorted((best.length, other.length))
        if high - low < resolution:
            break
        length, margin = _cubic_minimum(best, other, low, high), _MARGIN * (high - low)
        is_near_an_end = min(high - length, length - low) < margin
        if is_near_an_end and (was_near_an_end or length in (low, high)):
            length, is_near_an_end = min(max(length, low + margin), high - margin), False
        trial, was_near_an_end = evaluate(length), is_near_an_end
        if overshoots(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
    return best


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Return where the cubic through two trials is least, within bounds; or their middle, if it has no minimum."""
    a, b = (a, b) if a.length <= b.length else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        least = b.length - (b.length - a.length) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root))
    except (ValueError, ZeroDivisionError):
        least = math.nan
    return (low + high) / 2 if math.isnan(least) else min(max(least, low), high)
