"""What can be told of a polynomial from the ranges of its symbols."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeAlias

from shapegrad.shapes.symbolic.sizes import Atom, Compound, Dim, Symbol, of_atom, terms_of

Range: TypeAlias = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)

_MOST_SPLITS = 4


def range_of(size: Dim, ranges: Mapping[Symbol, Range]) -> Range:
    """Return bounds on `size`, which need not be tight."""
    low: float = 0
    high: float = 0
    for monomial, factor in terms_of(size).items():
        term: Range = (factor, factor)
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in term for b in _range_of_atom(atom, ranges)]
            term = min(corners), max(corners)
        low, high = low + term[0], high + term[1]
    return low, high


def _range_of_atom(atom: Atom, ranges: Mapping[Symbol, Range]) -> Range:
    if isinstance(atom, Symbol):
        return ranges.get(atom, UNBOUNDED)
    (low, high), (other_low, other_high) = range_of(atom.left, ranges), range_of(atom.right, ranges)
    if atom.operator == "min":
        return min(low, other_low), min(high, other_high)
    if other_low < 1:
        return UNBOUNDED
    return _quotient(low, other_high if low >= 0 else other_low), _quotient(
        high, other_low if high >= 0 else other_high
    )


def _quotient(total: float, part: float) -> float:
    return total if total in UNBOUNDED else -(total < 0) if part == math.inf else total // part


def is_nonnegative(size: Dim, ranges: Mapping[Symbol, Range], splits: int = _MOST_SPLITS) -> bool:
    """Tell whether `size >= 0` for certain. Ranges alone miss `n - min(n, 64)` and `n % 64`, so those are opened."""
    if range_of(size, ranges)[0] >= 0:
        return True
    for monomial, factor in terms_of(size).items() if splits else ():
        if len(monomial) != 1 or not isinstance(atom := monomial[0], Compound):
            continue
        rest = size - factor * of_atom(atom)
        if atom.operator == "min":
            sides = (is_nonnegative(rest + factor * side, ranges, splits - 1) for side in (atom.left, atom.right))
            if (all if factor > 0 else any)(sides):
                return True
        elif range_of(atom.right, ranges)[0] >= 1:
            multiple = atom.left - atom.right + 1 if factor > 0 else atom.left
            # A whole number that is above -1 is at least 0.
            if is_nonnegative((rest + 1) * atom.right + factor * multiple - 1, ranges, splits - 1):
                return True
    return False
