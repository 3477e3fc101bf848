"""The divisibility and the bounds that would rid an equation of its floors and minima."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import islice

from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Compound, Dim, Poly, Symbol, atoms_of, symbols_of, terms_of

_MAX_TRIALS = 48
_MAX_NESTING = 8


def has_rounding(size: Dim) -> bool:
    return any(type(atom) is Compound for monomial in terms_of(size) for atom in monomial)


def exact_forms(facts: Facts, left: Dim, right: Dim) -> Iterator[Facts]:
    """Yield `facts` with each set of assumptions that makes `left - right` exact, likeliest first."""
    shared = symbols_of(facts.normal(left)) & symbols_of(facts.normal(right))
    return islice(_roundings(facts, left - right, shared, _MAX_NESTING), _MAX_TRIALS)


def _roundings(facts: Facts, gap: Dim, shared: Collection[Symbol], depth: int) -> Iterator[Facts]:
    atom = _innermost(facts.normal(gap))
    trials = list(_cases(facts, atom, shared)) if atom is not None and depth else []
    if not trials:
        yield facts
    for trial in trials:
        yield from _roundings(trial, gap, shared, depth - 1)


def _cases(facts: Facts, atom: Compound, shared: Collection[Symbol]) -> Iterator[Facts]:
    """`shared` holds the symbols that both sizes have: an image is not required to be odd, but a kernel is."""
    if atom.operator == "min":
        for small, large in sorted(((atom.left, atom.right), (atom.right, atom.left)), key=_is_axis_first):
            yield facts.with_bound(large - small)
        return
    names = sorted(symbols_of(atom.left) - symbols_of(atom.right), key=lambda name: (name.kind == "axis", name))
    divisor = atom.right
    if isinstance(divisor, Poly) and len(names) == 1 and len(terms_of(atom.left)) > 1:
        yield facts.with_remainder(names[0], divisor, 0)
        yield facts.with_multiple(atom.left, divisor)
        return
    for name in names:
        yield facts.with_remainder(name, divisor, 0)
    if isinstance(divisor, int):
        for name in names:
            if name.kind != "axis" or (divisor == 2 and shared and name not in shared):
                yield facts.with_remainder(name, divisor, 1)
        if divisor > 2 and len(terms_of(atom.left)) > 1:
            yield facts.with_multiple(atom.left, divisor)


def _is_axis_first(pair: tuple[Dim, Dim]) -> bool:
    return any(name.kind == "axis" for name in symbols_of(pair[0]))


def _innermost(size: Dim) -> Compound | None:
    """Return a floor or a minimum that holds no other."""
    for atom in atoms_of(size):
        if isinstance(atom, Compound):
            return _innermost(atom.left) or _innermost(atom.right) or atom
    return None
