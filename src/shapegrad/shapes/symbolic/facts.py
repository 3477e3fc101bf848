"""What is known about symbols on one path through a program, and what follows from it."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from shapegrad.shapes.symbolic.sizes import (
    Atom,
    Compound,
    Dim,
    Poly,
    Symbol,
    as_atom,
    atoms_of,
    common_factor,
    floor_divide,
    from_terms,
    minimum,
    of_atom,
    rebuild,
    spend,
    symbol,
    symbols_of,
    terms_of,
)

_FIRST_TO_GO = {"given": 0, "axis": 1, "field": 2}
_RECENT_BOUNDS = 12

Step: TypeAlias = tuple[Literal["solved", "zeros", "nonzeros", "bounds"], Any]
"""One thing learned: a symbol with its value, or a size that is 0, is not 0, or is at least 0."""


class Facts:
    """Never changes: learning something returns new facts, so a branch can be undone by keeping the old ones.

    An equation that can be solved for a symbol eliminates it. Sizes keep their spelling, and `normal` rewrites them.
    """

    __slots__ = ("_learned", "_next", "_normal", "_signs", "bounds", "last", "nonzeros", "parent", "solved", "zeros")

    def __init__(self) -> None:
        self.solved: dict[Symbol, Dim] = {}
        self.zeros: tuple[Dim, ...] = ()
        self.nonzeros: tuple[Dim, ...] = ()
        self.bounds: tuple[Dim, ...] = ()
        """Sizes that are at least 0."""
        self.parent: Facts | None = None
        self.last: Step = ("zeros", 0)
        """What these facts add to their parent's."""
        self._normal: dict[Dim, Dim] = {}
        self._signs: dict[Dim, bool] = {}
        self._learned: frozenset[Step] = frozenset()
        self._next: dict[Step, Facts] = {}

    def extends(self, other: Facts) -> bool:
        """Tell whether these facts hold all of `other`'s."""
        return self is other or other._learned <= self._learned

    def forget_deductions(self) -> None:
        """Free what was worked out from these facts and from those that led to them."""
        facts: Facts | None = self
        while facts is not None:
            facts._normal, facts._signs, facts._next = {}, {}, {}
            facts = facts.parent

    def knows(self, step: Step) -> bool:
        return step in self._learned

    def since(self, earlier: Facts) -> list[Step]:
        """Return what these facts add to `earlier`, in the order in which it was learned."""
        steps, facts = [], self
        while facts is not earlier and facts.parent is not None:
            steps.append(facts.last)
            facts = facts.parent
        return [step for step in reversed(steps) if step not in earlier._learned]

    def with_all(self, other: Facts) -> Facts:
        """Return these facts and `other`'s, which are about other symbols."""
        facts = self
        for step in other.since(self):
            facts = facts._with(*step)
        return facts

    def normal(self, size: Dim) -> Dim:
        """Return `size` in the symbols that are still free."""
        if not isinstance(size, Poly):
            return size
        found = self._normal.get(size)
        if found is None:
            found = self._normal[size] = size  # Deciding a minimum may lead back here.
            if any(atom in self.solved or type(atom) is Compound for monomial in size.terms for atom in monomial):
                found = self._normal[size] = rebuild(size, self._normal_atom)
        return found

    def _normal_atom(self, atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return self.normal(self.solved[atom]) if atom in self.solved else of_atom(atom)
        left, right = self.normal(atom.left), self.normal(atom.right)
        if atom.operator == "min":
            return self.minimum(left, right)
        if right == 0:
            return of_atom(atom)
        quotient = floor_divide(left, right)
        for rest in atoms_of(quotient):
            if isinstance(rest, Compound) and rest.operator == "//" and is_evident(rest.right - _magnitude(rest.left)):
                if is_evident(rest.left) and is_evident(rest.right - rest.left - 1):
                    return quotient - of_atom(rest)
                if is_evident(-rest.left - 1):
                    return quotient - of_atom(rest) - 1
        return quotient

    def minimum(self, left: Dim, right: Dim) -> Dim:
        if self.is_nonnegative(right - left):
            return left
        return right if self.is_nonnegative(left - right) else minimum(left, right)

    def is_equal(self, left: Dim, right: Dim) -> bool:
        if left is right or left == right:
            return True
        if type(left) is int and type(right) is int:
            return False
        if not self.zeros and type(left) is not type(right):
            return self.normal(left) == self.normal(right)
        gap = self.normal(left - right)
        return gap == 0 or (isinstance(gap, Poly) and self._is_among(gap, self.zeros))

    def is_different(self, left: Dim, right: Dim) -> bool:
        gap = self.normal(left - right)
        if isinstance(gap, int):
            return gap != 0
        if self._is_among(gap, self.nonzeros) or self.is_nonnegative(gap - 1) or self.is_nonnegative(-gap - 1):
            return True
        offset = gap.terms.get((), 0)
        (step,) = terms_of(common_factor((gap - offset,))).values()
        return offset % step != 0

    def _is_among(self, gap: Dim, known: Iterable[Dim]) -> bool:
        return any(other != 0 and reduced(other) in (reduced(gap), -reduced(gap)) for other in map(self.normal, known))

    def is_nonnegative(self, size: Dim) -> bool:
        """Tell whether `size >= 0` can be proved."""
        size = self.normal(size)
        if isinstance(size, int):
            return size >= 0
        found = self._signs.get(size)
        if found is None:
            self._signs[size] = False
            found = self._signs[size] = is_evident(size) or self._follows_from_bounds(size) or self._factors(size)
        return found

    def _follows_from_bounds(self, size: Poly) -> bool:
        names = symbols_of(size)
        related = [bound for bound in map(self.normal, self.bounds[-4 * _RECENT_BOUNDS :]) if names & symbols_of(bound)]
        for bound in related[-_RECENT_BOUNDS:]:
            multiples = {
                factor // theirs
                for monomial, theirs in terms_of(bound).items()
                if monomial and (factor := size.terms.get(monomial, 0)) * theirs > 0
            }
            if any(is_evident(size - max(multiple, 1) * bound) for multiple in multiples):
                return True
        return False

    def _factors(self, size: Poly) -> bool:
        """`(heads - i) * d` is not negative if neither factor is."""
        if not self.bounds or len(size.terms) < 2 or () in size.terms:
            return False
        factor = common_factor((size,))
        return isinstance(factor, Poly) and is_evident(factor) and self.is_nonnegative(size // factor)

    def with_bound(self, size: Dim) -> Facts:
        """Return these facts, and `size >= 0`."""
        return self if size in self.bounds else self._with("bounds", size)

    def with_different(self, left: Dim, right: Dim) -> Facts:
        gap = left - right
        for signed in (gap, -gap):
            if self.is_nonnegative(signed):
                return self.with_bound(signed - 1)
        return self._with("nonzeros", gap)

    def with_equal(self, left: Dim, right: Dim) -> Facts:
        gap = self.normal(left - right)
        if isinstance(gap, int):
            return self
        gap = reduced(gap)
        for atom in atoms_of(gap):
            if isinstance(atom, Compound) and atom.operator == "//":
                remainder = reduced(atom.left - atom.right * of_atom(atom))
                if gap in (remainder, -remainder):
                    return self.with_multiple(atom.left, atom.right)
        solutions = [(name, value) for name in symbols_of(gap) if (value := _solve(gap, name)) is not None]
        if not solutions and (ratio := _as_ratio(gap)):  # `4*c = 5*d` makes `d` a multiple of 4.
            return self.with_remainder(*ratio, 0).with_equal(left, right)
        if not solutions:
            return self._with("zeros", gap)
        name, value = min(solutions, key=lambda solution: self._preference(*solution))
        return self.with_value(name, value)

    def _preference(self, name: Symbol, value: Dim) -> tuple[bool, int, str]:
        return not is_evident(value), _FIRST_TO_GO.get(name.kind, -1), name

    def with_multiple(self, total: Dim, part: Dim) -> Facts:
        """Return these facts, and that `part` divides `total`."""
        for atom in atoms_of(self.normal(total // part)):
            if isinstance(atom, Compound) and atom.operator == "//":
                for name in sorted(symbols_of(atom.left) - symbols_of(atom.right)):
                    offset = atom.left - of_atom(name)
                    if name not in symbols_of(offset):
                        return self.with_remainder(name, atom.right, -offset)
        return self._with("zeros", total % part)

    def with_remainder(self, name: Symbol, divisor: Dim, remainder: Dim) -> Facts:
        """Return these facts, and that `name` is a multiple of `divisor` plus `remainder`."""
        spelled = of_atom(name) // divisor if remainder == 0 else (of_atom(name) - remainder) // divisor
        least = int(bool(name.least) and is_evident(-remainder))
        quotient = symbol(str(spelled), name.kind, name.owner, least=least, divisor=divisor, definition=spelled)
        return self.with_value(name, quotient * divisor + remainder)

    def with_value(self, name: Symbol, value: Dim) -> Facts:
        facts = self._with("solved", (name, value))
        return facts if name.least is None or is_evident(value - name.least) else facts.with_bound(value - name.least)

    def is_contradictory(self) -> bool:
        """Tell whether the facts plainly cannot all hold."""
        return (
            any(is_evident(-self.normal(bound) - 1) for bound in self.bounds)
            or any(self.normal(size) == 0 for size in self.nonzeros)
            or any(isinstance(size, int) and size != 0 for size in map(self.normal, self.zeros))
        )

    def readable(self, size: Dim) -> Dim:
        """Return the simplest spelling of `size` in the user's own names."""
        atom = as_atom(size)
        if not isinstance(size, Poly) or isinstance(atom, Symbol):
            return size
        normal = self.normal(size)
        if normal is size and not self.solved:
            return size
        if not isinstance(normal, Poly):
            return normal if atom is None else size
        for name in self.solved:
            if name.divisor is None and name in symbols_of(size) and self.normal(of_atom(name)) == normal:
                return of_atom(name)
        invented = any(name.divisor is not None for name in symbols_of(normal))
        return size if invented or len(str(normal)) >= len(str(size)) else normal

    def _with(self, field: Literal["solved", "zeros", "nonzeros", "bounds"], addition: Any) -> Facts:
        """Paths that learn the same things get the same object, and so share what was worked out from it."""
        step = field, addition
        facts = self._next.get(step)
        if facts is None:
            facts = self._next[step] = Facts()
            facts.parent, facts.last, facts._learned = self, step, self._learned | {step}
            facts.solved, facts.zeros, facts.nonzeros = self.solved, self.zeros, self.nonzeros
            facts.bounds = self.bounds
            if field == "solved":
                facts.solved = dict([*self.solved.items(), addition])
            else:
                setattr(facts, field, (*getattr(self, field), addition))
        spend(len(self._learned) // 4)  # Each holds a copy of all that came before.
        return facts


def _magnitude(size: Dim) -> Dim:
    return size if is_evident(size) else -size


def reduced(gap: Dim) -> Dim:
    """Return `gap` without the factor that all its terms share. Symbols are not 0, so it vanishes where `gap` does."""
    return gap if len(terms_of(gap)) < 2 else floor_divide(gap, common_factor((gap,)))


def _as_ratio(gap: Dim) -> tuple[Symbol, int] | None:
    """For a multiple of one symbol less a multiple of another, return the field among them and what divides it."""
    terms, names = terms_of(gap), sorted(symbols_of(gap), key=lambda name: (name.kind != "field", name))
    if len(names) != 2 or set(terms) != {(name,) for name in names} or terms[names[0],] * terms[names[1],] > 0:
        return None
    return names[0], abs(terms[names[1],])


def _solve(gap: Dim, name: Symbol) -> Dim | None:
    factor = terms_of(gap).get((name,))
    if factor not in (1, -1):
        return None
    value = of_atom(name) - gap * factor
    return None if name in symbols_of(value) else value


@functools.lru_cache(maxsize=4096)
def is_evident(size: Dim, depth: int = 4) -> bool:
    """Tell whether `size >= 0` follows from the least value of each symbol alone."""
    if isinstance(size, int):
        return size >= 0
    atoms = atoms_of(size)
    leasts = {atom: _least(atom) for atom in atoms}
    if None not in leasts.values():
        if all(factor > 0 for factor in size.terms.values()):
            return True
        shifted = rebuild(size, lambda atom: of_atom(atom) + (leasts[atom] or 0))
        if all(factor > 0 for factor in terms_of(shifted).values()):
            return True
    compound = next((atom for atom in atoms if isinstance(atom, Compound)), None)
    return depth > 0 and compound is not None and _is_evident_without(size, compound, depth - 1)


def _is_evident_without(size: Poly, atom: Compound, depth: int) -> bool:
    """Bound a floor or a minimum by its operands."""
    rest = from_terms({monomial: factor for monomial, factor in size.terms.items() if atom not in monomial})
    weight = floor_divide(size - rest, of_atom(atom))
    rising = is_evident(weight, 0)
    if atom in atoms_of(weight) or not (rising or is_evident(-weight, 0)):
        return False
    if atom.operator == "min":
        cases = (is_evident(rest + weight * side, depth) for side in (atom.left, atom.right))
        return all(cases) if rising else any(cases)
    if not is_evident(atom.right - 1, depth):
        return False
    # Sizes are whole, so it is enough that `size > -1`.
    total = atom.left - atom.right + 1 if rising else atom.left
    return is_evident((rest + 1) * atom.right + weight * total - 1, depth)


def _least(atom: Atom) -> int | None:
    if isinstance(atom, Symbol):
        return atom.least
    if not (is_evident(atom.left, 1) and is_evident(atom.right, 1)):
        return None
    return int(atom.operator == "min" and is_evident(atom.left - 1, 1) and is_evident(atom.right - 1, 1))
