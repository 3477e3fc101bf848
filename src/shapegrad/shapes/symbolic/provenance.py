"""Sizes that remember where they came from. Each equals the plain size, and rules hand them on untouched."""

from __future__ import annotations

from collections.abc import Sequence

from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Dim, Poly, divide_exactly, is_vague


class InsertedOne(int):
    """The size of an axis that the user asked for: `unsqueeze`, `keepdims`, `reshape`."""


class NewAxis(InsertedOne):
    """The size of an axis that `None` put into an index, which is how all pairs are asked for."""


class MergedInt(int):
    """A constant size with `factors`, as a polynomial may have."""

    factors: tuple[Dim, ...]


def factors_of(size: Dim) -> tuple[Dim, ...]:
    """Return the axes that were merged into this one, outermost first, or nothing."""
    return getattr(size, "factors", ())


def merged(size: Dim, factors: Sequence[Dim]) -> Dim:
    """Return `size` as the product of `factors`, in that order. Without two of them, it forgets any that it had."""
    if len(factors) < 2 and not factors_of(size):
        return size
    if len(factors) < 2 and isinstance(size, int):
        return int(size)
    copy = MergedInt(size) if isinstance(size, int) else Poly(size.terms)
    copy.factors = tuple(factors) if len(factors) > 1 else ()
    return copy


def unmerged(shape: Sequence[Dim]) -> list[Dim]:
    """Return the axes that `shape` had before any were merged, without those of size 1."""
    return [factor for size in shape for factor in factors_of(size) or (size,) if factor != 1]


def regrouped(facts: Facts, old: Sequence[Dim], new: Sequence[Dim]) -> tuple[Dim, ...]:
    """Return the shape `new`, each size with the axes of `old` that a reshape merges into it."""
    pending, shape = unmerged(old)[::-1], []
    for size in new:
        missing, factors = facts.normal(size), []
        while missing != 1 and pending:
            factor = facts.normal(pending[-1])
            if factor == 0 or missing == 0 or is_vague(factor):
                pending.clear()
            elif (rest := divide_exactly(missing, factor)) is not None:
                factors.append(pending.pop())
                missing = rest
            elif (rest := divide_exactly(factor, missing)) is not None:
                factors.append(missing)
                pending[-1], missing = rest, 1
            else:
                pending.clear()
        shape.append(merged(size, factors if missing == 1 else ()))
    return tuple(shape)


def is_reordering(facts: Facts, ours: Sequence[Dim], theirs: Sequence[Dim]) -> bool:
    """Tell whether two lists hold the same sizes in different orders."""
    if len(ours) != len(theirs):
        return False
    first, second = [facts.normal(size) for size in ours], [facts.normal(size) for size in theirs]
    return first != second and all(first.count(size) == second.count(size) for size in first)
