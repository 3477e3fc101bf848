"""What is legal, but almost surely wrong."""

import itertools
from collections.abc import Sequence

from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Atom, Dim, Symbol, divide_exactly, is_vague, of_atom, terms_of


class InsertedOne(int):
    """The size of an axis that the user asked for: `None`, `unsqueeze`, `keepdims`, `reshape`."""


class CreatedOne(InsertedOne):
    """A 1 in the shape given to `zeros` and its kin. As a weight's size, it says nothing about broadcasting."""


INSERTED_ONE = InsertedOne(1)
CREATED_ONE = CreatedOne(1)


def is_column_against_vector(facts: Facts, column: Sequence[Dim], vector: Sequence[Dim]) -> bool:
    """Tell whether these are `(n, 1)` and `(n,)`, with a 1 that nobody inserted."""
    if len(column) != 2 or len(vector) != 1 or column[1] != 1 or isinstance(column[1], InsertedOne):
        return False
    return facts.is_equal(column[0], vector[0]) and not facts.is_equal(vector[0], 1)


def reordered_axis(facts: Facts, old: Sequence[Dim], new: Sequence[Dim]) -> Dim | None:
    """Return a named size that a reshape from `old` to `new` moves past another, if there is one."""
    before, after = [facts.normal(size) for size in old], [facts.normal(size) for size in new]
    if any(is_vague(size) or size == 0 for size in (*before, *after)):
        return None
    was, now = _places(before), _places(after)
    moved = [atom for atom in was if atom in now and isinstance(atom, Symbol)]

    def spelled(atom: Atom) -> Dim:
        return new[now[atom]] if after[now[atom]] == of_atom(atom) else old[was[atom]]

    for first, second in itertools.permutations(moved, 2):
        if was[first] < was[second] and now[first] > now[second]:
            return spelled(second)
    if any(
        len(terms_of(size)) > 1 or not all(isinstance(a, Symbol) for m in terms_of(size) for a in m) for size in after
    ):
        return None
    for atom in moved:
        # Constants have no identity, but the number of elements in front of a name must still be possible.
        if after[now[atom]] == of_atom(atom):
            if not _lies_within(_product(after[: now[atom]]), before, was[atom], atom):
                return spelled(atom)
            continue
        is_merged = before[was[atom]] == of_atom(atom) and set(terms_of(after[now[atom]]).values()) == {1}
        if is_merged and not _lies_within(_product(before[: was[atom]]), after, now[atom], atom):
            return spelled(atom)
    return None


def _places(shape: Sequence[Dim]) -> dict[Atom, int]:
    """Return the axis of each atom that is a factor of exactly one."""
    found = [(atom, axis) for axis, size in enumerate(shape) for monomial in terms_of(size) for atom in monomial]
    atoms = [atom for atom, _ in found]
    return {atom: axis for atom, axis in found if atoms.count(atom) == 1 and len(terms_of(shape[axis])) == 1}


def _lies_within(leading: Dim, shape: Sequence[Dim], axis: int, atom: Atom) -> bool:
    least = _product(shape[:axis])
    most = least * (shape[axis] // of_atom(atom))
    if any(not isinstance(each, Symbol) for monomial in terms_of(most) for each in monomial):
        return True
    return divide_exactly(leading, least) is not None and divide_exactly(most, leading) is not None


def _product(sizes: Sequence[Dim]) -> Dim:
    total: Dim = 1
    for size in sizes:
        total = total * size
    return total
