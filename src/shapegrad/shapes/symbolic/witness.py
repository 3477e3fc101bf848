"""Finding sizes that satisfy everything known, and for which two sizes differ."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Atom, Dim, Symbol, of_atom, spend, symbols_of, terms_of

Witness: TypeAlias = dict[Symbol, int]
_Condition: TypeAlias = tuple[Dim, Callable[[int], bool]]

_STARTS = ((2, 3, 5, 7, 11, 13, 17, 19), (7, 5, 3, 2, 4, 6, 9, 8), (32, 48, 16, 64, 24, 8, 40, 56), (2,), (1,))
_TRIED = (*range(2, 66), 1, *range(72, 257, 8), 384, 512, 768, 784, 1024, 2048, 4096)


def find_witness(facts: Facts, gap: Dim, shown: Iterable[Dim]) -> Witness | None:
    """Return a value for each symbol in `shown` at which `gap` is not 0, or None if the search finds none."""
    names = {name for size in shown for name in symbols_of(size)}
    conditions: list[_Condition] = [
        *[(facts.normal(size), lambda value: value == 0) for size in facts.zeros],
        *[(facts.normal(size), lambda value: value >= 0) for size in facts.bounds],
        *[(facts.normal(size), lambda value: value != 0) for size in (*facts.nonzeros, gap)],
    ]
    free = {other for name in names for other in symbols_of(facts.normal(of_atom(name)))}
    free |= symbols_of(facts.normal(gap))
    while linked := {name for size, _ in conditions if free & symbols_of(size) for name in symbols_of(size)} - free:
        free |= linked
    conditions = [condition for condition in conditions if symbols_of(condition[0]) <= free]

    for start in _STARTS:
        values = {name: start[index % len(start)] for index, name in enumerate(sorted(free))}
        if _repair(values, conditions):
            return {name: evaluate(facts.normal(of_atom(name)), values) for name in sorted(names)}
    return None


def evaluate(size: Dim, values: Witness) -> int:
    total = 0
    for monomial, factor in terms_of(size).items():
        for atom in monomial:
            factor *= _evaluate_atom(atom, values)
        total += factor
    return total


def _evaluate_atom(atom: Atom, values: Witness) -> int:
    if isinstance(atom, Symbol):
        return values[atom]
    left, right = evaluate(atom.left, values), evaluate(atom.right, values)
    return min(left, right) if atom.operator == "min" else left // (right or 1)


def _repair(values: Witness, conditions: list[_Condition]) -> bool:
    """Meet the conditions in turn, each by changing one symbol in a way that keeps those before it."""
    for count, (size, holds) in enumerate(conditions, 1):
        if holds(evaluate(size, values)):
            continue
        trials = ({**values, name: value} for name in sorted(symbols_of(size)) for value in _TRIED)
        met = conditions[:count][::-1]
        spend(count * len(symbols_of(size)))
        found = next((trial for trial in trials if all(test(evaluate(each, trial)) for each, test in met)), None)
        if found is None:
            return False
        values.update(found)
    return True
