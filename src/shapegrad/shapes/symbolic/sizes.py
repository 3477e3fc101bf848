"""Symbolic sizes: polynomials with integer coefficients over symbols, floor divisions and minima.

A size without symbols is always a plain `int`, and equal polynomials are spelled alike.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn, TypeAlias

Kind: TypeAlias = Literal["axis", "field", "given", "data", "index", "opaque"]

tick = itertools.count(1).__next__
"""One clock for symbols and the checker's heap, which tells what was made during a loop or a branch."""

MAX_TERMS = 64


class UndecidedError(Exception):
    """Symbols leave the answer open, so whatever needed it is unknown."""


class BudgetError(Exception):
    """Checking has taken more work than it is allowed."""


allowance = [math.inf]
"""How many terms the algebra may still build. One rule on large sizes can outweigh thousands of statements."""


class Symbol(str):
    """A size with a name. Its value as a string is only a key, which makes hashing and sorting cheap.

    | `kind` | Stands for |
    |---|---|
    | `"axis"` | a name in a shape string |
    | `"field"` | a constructor argument, a config field or an int parameter |
    | `"given"` | a size that someone else may have chosen to fit: one of a model that is passed in, or of `...` |
    | `"data"` | a size that a tensor's values decide |
    | `"index"` | a loop's counter |
    | `"opaque"` | a size that could not be followed |

    The axes or the fields of one `owner` make a scope, whose names are held to be different sizes.
    """

    name: str
    kind: Kind
    owner: str
    least: int | None
    default: int | None
    born: int
    divisor: Dim | None = None
    """Set on the quotient that stands for an exact division."""
    definition: Dim | None = None
    """The same quotient as a floor division."""
    is_guessed = False
    """Set on an argument without annotation, which is only presumed to be an integer."""
    is_optional = False
    """Set on such an argument if its default is None."""
    total: Dim | None = None
    """Set on a count: how many elements it was counted among."""
    most: Dim | None = None
    """Set on the length of a batch: that of all but the last."""
    is_ragged = False
    """Set on an axis of a collection's items, which may differ from one item to the next."""
    is_fraction = False
    """Set on a float argument, which is never a size by itself."""
    turns: Dim | None = None
    """Set on a loop's counter: how many turns the loop has."""
    is_exhaustive = False
    """Set on the counter of a loop whose every line runs at every turn."""
    may_stop_early = False
    """Set on the counter of a loop that may end before its last turn."""

    @property
    def is_named(self) -> bool:
        """Whether the user gave this size a name of its own in the code that is being checked."""
        return self.kind in ("axis", "field")


class Compound(str):
    """`left // right`, or `min(left, right)`."""

    operator: Literal["//", "min"]
    left: Dim
    right: Dim


Atom: TypeAlias = Symbol | Compound
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Poly:
    """A size that holds at least one symbol."""

    __slots__ = ("_hash", "_is_vague", "_symbols", "_text", "factors", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.factors: tuple[Dim, ...] = ()
        """The axes that a reshape merged into this one. They play no part in its value."""
        self._hash = 0
        self._text = ""
        self._is_vague: bool | None = None
        self._symbols: frozenset[Symbol] | None = None

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Poly and self.terms == other.terms)

    def __index__(self) -> NoReturn:
        raise UndecidedError(f"{self} is not a constant")

    def __add__(self, other: Any) -> Dim:
        if type(other) is int and other == 0:
            return self
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + factor
        return from_terms(terms)

    def __mul__(self, other: Any) -> Dim:
        if type(other) is int:
            return (
                self
                if other == 1
                else from_terms({monomial: factor * other for monomial, factor in self.terms.items()})
            )
        terms: Terms = {}
        for theirs, their_factor in terms_of(other).items():
            for ours, factor in self.terms.items():
                monomial = tuple(sorted(ours + theirs))
                terms[monomial] = terms.get(monomial, 0) + factor * their_factor
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Any) -> Dim:
        if type(other) is int:
            return self + -other
        terms = dict(self.terms)
        for monomial, factor in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) - factor
        return from_terms(terms)

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Any) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - floor_divide(self, other) * other

    def __rmod__(self, other: int) -> Dim:
        return other - floor_divide(other, self) * self

    def __repr__(self) -> str:
        self._text = self._text or self._spell()
        return self._text

    def _spell(self) -> str:
        if any(symbol.name == "?" for symbol in symbols_of(self)):
            return "?"
        ordered = sorted(self.terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0]))
        text = "".join(_spell_term(*term, leads=term is ordered[0]) for term in ordered)
        return text.removeprefix("+")


Dim: TypeAlias = int | Poly


def symbol(
    name: str, kind: Kind, owner: str = "", *, least: int | None = 1, default: int | None = None, **traits: Any
) -> Poly:
    """Return the size with this name. Axes, fields and given sizes are the same size whenever they are asked for.

    `traits` are further attributes of the `Symbol`.
    """
    born = tick()
    if kind in ("axis", "field", "given"):
        marks = [key if type(trait) is bool else _key(trait) for key, trait in traits.items()]
        atom = Symbol(f"{name}:{kind}:{owner}:{least}:{default}:{','.join(marks)}")
    else:
        atom = Symbol(f"{name}:{born:012}")
    vars(atom).update(traits, name=name, kind=kind, owner=owner, least=least, default=default, born=born)
    return Poly({(atom,): 1})


def batch_length(total: Dim, most: Dim) -> Poly:
    """Return the length of any one batch out of `total` rows. It is the same size whenever it is asked for."""
    atom = Symbol(f"rows:{_key(total)}:{_key(most)}")
    vars(atom).update(name="rows", kind="data", owner="", least=1, default=None, born=0, total=total, most=most)
    return of_atom(atom)


def opaque(name: str = "?", *, least: int | None = 0) -> Poly:
    """Return a new size that clashes with no other."""
    return symbol(name, "opaque", least=least)


def unknown_function_of(sizes: Sequence[Dim | None]) -> Poly:
    """Return an opaque size that is the same whenever it is asked for with these sizes."""
    born = max((name.born for size in sizes for name in symbols_of(size or 0)), default=0)
    atom = Symbol("?:" + ":".join("" if size is None else f"({_key(size)})" for size in sizes))
    vars(atom).update(name="?", kind="opaque", owner="", least=0, default=None, born=born)
    return of_atom(atom) if len(atom) < 4000 else opaque()


def spend(terms: int) -> None:
    allowance[0] -= terms
    if allowance[0] < 0:
        raise BudgetError


def terms_of(size: Dim) -> Terms:
    if type(size) is Poly:
        return size.terms
    if isinstance(size, int):
        return {(): int(size)} if size else {}
    raise UndecidedError("a size is unknown")


def from_terms(terms: Terms) -> Dim:
    spend(len(terms))
    if 0 in terms.values():
        terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    return Poly(terms) if sum(map(len, terms)) <= 4 * MAX_TERMS else opaque(least=None)


def of_atom(atom: Atom) -> Poly:
    return Poly({(atom,): 1})


def as_atom(size: Dim) -> Atom | None:
    """Return the atom that is the whole of `size`, if one is."""
    if isinstance(size, Poly) and len(size.terms) == 1:
        ((monomial, factor),) = size.terms.items()
        if factor == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def atoms_of(size: Dim) -> list[Atom]:
    return sorted({atom for monomial in terms_of(size) for atom in monomial})


def symbols_of(size: Dim) -> frozenset[Symbol]:
    if not isinstance(size, Poly):
        return frozenset()
    if size._symbols is None:
        found: set[Symbol] = set()
        for monomial in size.terms:
            for atom in monomial:
                found |= {atom} if isinstance(atom, Symbol) else symbols_of(atom.left) | symbols_of(atom.right)
        size._symbols = frozenset(found)
    return size._symbols


def is_vague(size: Dim) -> bool:
    """Tell whether `size` depends on something other than the names that a caller chooses."""
    if not isinstance(size, Poly):
        return False
    if size._is_vague is None:
        size._is_vague = any(symbol.kind in ("opaque", "index", "data") for symbol in symbols_of(size))
    return size._is_vague


def rebuild(size: Dim, replace: Callable[[Atom], Dim]) -> Dim:
    """Return `size` with each of its outermost atoms replaced."""
    total: Dim = 0
    for monomial, factor in terms_of(size).items():
        term: Dim = factor
        for atom in monomial:
            term = term * replace(atom)
        total = total + term
    return total


def substitute(size: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    def replace(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return values[atom] if atom in values else of_atom(atom)
        combine = floor_divide if atom.operator == "//" else minimum
        return combine(substitute(atom.left, values), substitute(atom.right, values))

    return size if isinstance(size, int) else rebuild(size, replace)


def in_names(size: Dim) -> Dim:
    """Return `size` with each exact quotient spelled as a division."""
    quotients = {name: in_names(name.definition) for name in symbols_of(size) if name.definition is not None}
    return substitute(size, quotients) if quotients else size


def minimum(left: Dim, right: Dim) -> Dim:
    gap = left - right
    if isinstance(gap, int):
        return right if gap > 0 else left
    return _compound("min", *sorted((left, right), key=_key))


def floor_divide(total: Dim, part: Dim) -> Dim:
    if part == 1:
        return total
    if part == 0:
        raise UndecidedError("a size is divided by zero")
    if isinstance(total, int) and isinstance(part, int):
        return total // part
    exact = divide_exactly(total, part)
    if exact is not None:
        return exact
    if isinstance(part, int) and part < 0:
        return floor_divide(-total, -part)
    if isinstance(total, Poly) and _is_falling(total) and _is_positive(part):
        return -floor_divide(part - 1 - total, part)  # `-(-n // 4)` is `(n + 3) // 4`.
    whole: Terms = {}
    rest = dict(terms_of(total))
    for monomial, factor in terms_of(total).items():
        share = divide_exactly(from_terms({monomial: factor}), part)
        if share is not None:
            whole.update(terms_of(share))
            del rest[monomial]
    if isinstance(part, int):
        carried, rest[()] = divmod(rest.get((), 0), part)
        whole[()] = whole.get((), 0) + carried
    return from_terms(whole) + _floor_of_rest(from_terms(rest), part)


def _is_falling(size: Poly) -> bool:
    return all(factor < 0 for monomial, factor in size.terms.items() if monomial)


def _is_positive(size: Dim) -> bool:
    terms = terms_of(size)
    return all(factor > 0 for factor in terms.values()) and all(getattr(atom, "least", 0) for atom in atoms_of(size))


def _floor_of_rest(total: Dim, part: Dim) -> Dim:
    if isinstance(total, int) and isinstance(part, int):
        return total // part
    common = common_factor((total, part))
    if common != 1:
        return floor_divide(floor_divide(total, common), floor_divide(part, common))
    offset = terms_of(total).get((), 0)
    inner = as_atom(total - offset)
    if isinstance(inner, Compound) and inner.operator == "//":
        return floor_divide(inner.left + offset * inner.right, inner.right * part)
    return _compound("//", total, part)


def divide_exactly(total: Dim, part: Dim) -> Dim | None:
    """Return the polynomial that gives `total` when multiplied by `part`, if there is one."""
    if len(terms_of(part)) == 1:
        ((divisor, scale),) = terms_of(part).items()
        shares = {_without(monomial, divisor): divmod(factor, scale) for monomial, factor in terms_of(total).items()}
        if None in shares or any(remainder for _, remainder in shares.values()):
            return None
        return from_terms({monomial or (): share for monomial, (share, _) in shares.items()})
    leading, leading_factor = max(terms_of(part).items(), key=_degree)
    quotient: Dim = 0
    for _ in range(MAX_TERMS):
        if total == 0:
            return quotient
        monomial, factor = max(terms_of(total).items(), key=_degree)
        rest = _without(monomial, leading)
        if rest is None or factor % leading_factor:
            return None
        term = from_terms({rest: factor // leading_factor})
        quotient, total = quotient + term, total - term * part
    return None


def common_factor(sizes: Iterable[Dim]) -> Dim:
    """Return the greatest single term that divides every term of `sizes`."""
    terms = [term for size in sizes for term in terms_of(size).items()]
    shared: Monomial = ()
    for atom in terms[0][0]:
        if all(_without(monomial, (*shared, atom)) is not None for monomial, _ in terms):
            shared = (*shared, atom)
    return from_terms({shared: math.gcd(*[factor for _, factor in terms])})


def _without(monomial: Monomial, atoms: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in atoms:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def _key(size: Dim) -> str:
    return "+".join(f"{factor}*{'*'.join(monomial)}" for monomial, factor in sorted(terms_of(size).items()))


def _compound(operator: Literal["//", "min"], left: Dim, right: Dim) -> Poly:
    atom = Compound(f"~{operator}({_key(left)},{_key(right)})")
    atom.operator, atom.left, atom.right = operator, left, right
    return of_atom(atom) if len(atom) < 4000 else opaque(least=None)


def _spell_term(monomial: Monomial, factor: int, *, leads: bool) -> str:
    alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and not leads))
    words = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
    words += [_spell_atom(atom, alone=alone) for atom in monomial]
    return ("-" if factor < 0 else "+") + "*".join(words)


def _spell_atom(atom: Atom, *, alone: bool) -> str:
    if isinstance(atom, Symbol):
        return atom.name if alone or atom.divisor is None else f"({atom.name})"
    if atom.operator == "min":
        return f"min({atom.left}, {atom.right})"
    left = str(atom.left) if len(terms_of(atom.left)) == 1 else f"({atom.left})"
    simple = isinstance(atom.right, int) or isinstance(as_atom(atom.right), Symbol)
    text = f"{left}//{atom.right}" if simple else f"{left}//({atom.right})"
    return text if alone else f"({text})"
