"""Numbers that depend on dynamic axes, and the search for a formula that gives them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, combinations_with_replacement, permutations
from typing import Any, NamedTuple, TypeAlias

from shapegrad.export.errors import CannotVary

_LARGEST_DIVISOR = 64
_MOST_CANDIDATES = 24
"""Formulas are tried on the sizes that came first, which keeps the search short in a deep model."""


@dataclass(frozen=True)
class Varying:
    """A number as it was in each trace."""

    values: tuple[Any, ...]


Size: TypeAlias = int | Varying


def merged(values: Sequence[Any]) -> Any:
    """Return what all of `values` are, with a `Varying` for each number in which they differ."""
    first = values[0]
    if all(repr(value) == repr(first) for value in values):
        return first
    if all(type(value) in (int, float) for value in values):
        return Varying(tuple(values))
    if all(isinstance(value, tuple) and len(value) == len(first) for value in values):
        return tuple.__new__(type(first), map(merged, zip(*values, strict=True)))
    raise CannotVary(list(map(repr, values)))


def fixed(value: Any) -> Any:
    """Return `value`, which must not vary."""
    for part in value if isinstance(value, tuple | list) else ():
        fixed(part)
    if isinstance(value, Varying):
        raise CannotVary(value.values)
    return value


class Term(NamedTuple):
    """A product of known sizes, times `factor`."""

    sizes: tuple[Varying, ...]
    factor: int = 1


class Whole(NamedTuple):
    """`(sum of terms + offset) // divisor`."""

    terms: tuple[Term, ...]
    offset: int = 0
    divisor: int = 1


class Real(NamedTuple):
    """`factor * base ** power`, divided by `over` if there is one."""

    factor: float
    base: Whole
    power: float
    over: Whole | None = None


def _products(known: Sequence[Varying]) -> Iterator[tuple[tuple[Varying, ...], list[int]]]:
    for count in (1, 2, 3, 4):
        for sizes in combinations_with_replacement(
            known if count == 1 else known[: _MOST_CANDIDATES // (count - 1)], count
        ):
            yield sizes, [math.prod(column) for column in zip(*(size.values for size in sizes), strict=True)]


def _line(xs: Sequence[int], ys: Sequence[int]) -> tuple[Fraction, Fraction] | None:
    """Return the slope and offset of a line through all points. Two points prove nothing, but for the plainest."""
    other = next((index for index, x in enumerate(xs) if x != xs[0]), None)
    if other is None:
        return None
    slope = Fraction(ys[other] - ys[0], xs[other] - xs[0])
    offset = ys[0] - slope * xs[0]
    is_proven = len(set(xs)) > 2 or not offset or abs(slope) == 1
    return (slope, offset) if is_proven and all(slope * x + offset == y for x, y in zip(xs, ys, strict=True)) else None


def whole_formula(wanted: Varying, known: Sequence[Varying]) -> Whole:
    """Return the simplest formula in the `known` sizes that gives `wanted` in every trace."""
    ys = wanted.values
    if wanted in known:
        return Whole((Term((wanted,)),))
    for sizes, xs in _products(known):
        if (line := _line(xs, ys)) is not None:
            divisor = math.lcm(line[0].denominator, line[1].denominator)
            return Whole((Term(sizes, int(line[0] * divisor)),), int(line[1] * divisor), divisor)
    few = known[:_MOST_CANDIDATES]
    for first, second in combinations(few, 2):
        for sign in (1, -1):
            xs = [a + sign * b for a, b in zip(first.values, second.values, strict=True)]
            if (line := _line(xs, ys)) is not None and line[0].denominator == 1:
                slope = int(line[0])
                return Whole((Term((first,), slope), Term((second,), sign * slope)), int(line[1]))
    for divisor in range(2, _LARGEST_DIVISOR + 1):
        for size in few:
            for offset in (0, divisor - 1):
                for factor in (1, *range(2, divisor)[:3]):
                    if all((factor * x + offset) // divisor == y for x, y in zip(size.values, ys, strict=True)):
                        return Whole((Term((size,), factor),), offset, divisor)
    raise CannotVary(ys)


def real_formula(wanted: Varying, known: Sequence[Varying]) -> Real:
    """The same for a float, such as `1 / n`, `sqrt(n)`, `n / (n - 1)` or `m / n`."""
    ys = wanted.values
    if all(math.isfinite(y) and y == int(y) for y in ys):
        try:
            return Real(1.0, whole_formula(Varying(tuple(map(int, ys))), known), 1.0)
        except CannotVary:
            pass

    def factor(xs: Sequence[float]) -> float | None:
        scale = ys[0] / xs[0]
        return scale if all(math.isclose(scale * x, y, rel_tol=1e-6) for x, y in zip(xs, ys, strict=True)) else None

    for sizes, xs in _products(known):
        base, less_one = Whole((Term(sizes),)), Whole((Term(sizes),), -1)
        if min(xs) < 1:
            continue
        for power in (1.0, -1.0, 0.5, -0.5):
            if scale := factor([x**power for x in xs]):
                return Real(scale, base, power)
            if min(xs) > 1 and (scale := factor([(x - 1) ** power for x in xs])):
                return Real(scale, less_one, power)
        if min(xs) > 1 and (scale := factor([x / (x - 1) for x in xs])):
            return Real(scale, base, 1.0, less_one)
    for top, bottom in permutations(known[:_MOST_CANDIDATES], 2):
        if min(*top.values, *bottom.values) > 0 and (
            scale := factor([a / b for a, b in zip(top.values, bottom.values, strict=True)])
        ):
            return Real(scale, Whole((Term((top,)),)), 1.0, Whole((Term((bottom,)),)))
    raise CannotVary(ys)
