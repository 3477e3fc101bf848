"""The symbols of one trace, and the conditions under which all that was decided about them stays the same."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from shapegrad.formulas.bounds import UNBOUNDED, Range, is_nonnegative
from shapegrad.shapes.symbolic import sizes
from shapegrad.shapes.symbolic.sizes import Atom, Dim, Poly, Symbol, symbols_of, terms_of

Relation = Literal[">=", "==", "!=", "is"]
Kind = Literal["branch", "nonempty", "requirement", "pin"]
"""Where a condition does not hold, the code takes its other path, or that for a size of 0, or raises, or goes on with
another plain number."""


class Definition(NamedTuple):
    """`symbol = function(*arguments)`, for what no polynomial says. Polynomials stand anywhere in the arguments."""

    symbol: Symbol
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    kind: type
    line: str


class Condition(NamedTuple):
    """`term relation value`. Only "is" takes another value than 0."""

    term: Poly
    relation: Relation
    value: object
    line: str
    kind: Kind

    def __str__(self) -> str:
        if self.relation == "is":
            return f"{self.term} is {self.value}"
        left = sizes.from_terms({each: factor for each, factor in self.term.terms.items() if factor > 0})
        if isinstance(left, Poly):
            return f"{left} {self.relation} {left - self.term}"
        return f"{left - self.term} {self.relation.replace('>', '<')} {left}"


class Environment:
    """Answers each question about symbols as their examples do, and notes the answer as a condition."""

    def __init__(self, locate: Callable[[], str] = str) -> None:
        self.examples: dict[Symbol, Any] = {}
        self.ranges: dict[Symbol, Range] = {}
        self.definitions: dict[Symbol, Definition] = {}
        self.log: list[Any] = []
        """The definitions and conditions in order, among which the owner may put steps of its own."""
        self.thread: int | None = threading.get_ident()
        """On any other thread, or once this is None, a symbolic number is just its example."""
        self.memo: dict[object, Any] = {}
        self.locate = locate
        self.shown: set[Symbol] | None = None
        """If this is a set, the symbols that became text go there, and are not pinned."""
        self.presumed: set[Symbol] = set()
        """Sizes whose range starts at 1 only to keep formulas simple. Python code that asks about 0 gets a branch."""
        self._replacements: dict[Symbol, Dim] = {}
        self._facts: set[tuple[Poly, Relation]] = set()

    def close(self) -> None:
        self.thread, self.locate = None, str
        self.memo.clear()

    def at(self, examples: Mapping[Symbol, Any]) -> Environment:
        """Return a new environment with the same symbols, for other examples that meet this one's conditions."""
        other = Environment()
        other.examples, other.ranges, other._facts = dict(examples), dict(self.ranges), set(self._facts)
        return other

    def new(self, name: str, example: object, least: int | None = None) -> Poly:
        """Return a new symbol. It takes part in polynomials only if it stands for an `int`."""
        term = sizes.symbol(name, "opaque", least=least)
        (symbol,) = symbols_of(term)
        self.examples[symbol] = example
        self.ranges[symbol] = UNBOUNDED if least is None else (least, math.inf)
        return term

    def define(self, function: Callable[..., Any], arguments: tuple[Any, ...], example: object) -> Poly:
        name = getattr(function, "__name__", "?")
        term = self.new(f"{name}({', '.join(map(str, arguments))})"[:200], example)
        (symbol,) = symbols_of(term)
        self.definitions[symbol] = Definition(symbol, function, arguments, type(example), self.locate())
        self.log.append(self.definitions[symbol])
        return term

    @property
    def conditions(self) -> list[Condition]:
        return [entry for entry in self.log if type(entry) is Condition]

    def example(self, term: Dim) -> Any:
        return evaluate(term, self.examples)

    def sources(self, term: Dim) -> set[Symbol]:
        """Return the symbols that `term` is computed from, and that have no definition."""
        found: set[Symbol] = set()
        for symbol in symbols_of(term):
            definition = self.definitions.get(symbol)
            found |= {symbol} if definition is None else set().union(*map(self.sources, terms_in(definition.arguments)))
        return found

    def simplified(self, term: Dim) -> Dim:
        """Return `term` without the symbols that a condition has fixed."""
        while not self._replacements.keys().isdisjoint(symbols_of(term)):
            term = sizes.substitute(term, self._replacements)
        return term

    def fixed(self) -> set[Symbol]:
        """Return the symbols that a condition ties to one value, or to other symbols."""
        ties = (each.term for each in self.conditions if each.relation in ("==", "is"))
        return set().union(*map(self.sources, ties))

    def is_certain(self, term: Dim) -> bool:
        """Tell whether `term >= 0` follows from what is known."""
        term = self.simplified(term)
        return (term, ">=") in self._facts or is_nonnegative(term, self.ranges)

    def is_nonnegative(self, term: Dim, *, required: bool = False) -> bool:
        term = self.simplified(term)
        holds: bool = self.example(term) >= 0
        self._note(term if holds else -term - 1, ">=", "requirement" if required and holds else "branch")
        return holds

    def is_zero(self, term: Dim, *, required: bool = False) -> bool:
        term = self.simplified(term)
        example: int = self.example(term)
        if example:
            positive = term if example > 0 else -term
            if not self.is_certain(positive - 1):
                self._note(positive, "!=", "branch")
        else:
            self._note(term, "==", "requirement" if required else "branch")
        return not example

    def turning_at_zero(self, term: Dim, test: Callable[[Any, int], bool]) -> list[Symbol]:
        """Return the presumed sizes at whose 0 `test(term, 0)` has another answer than at 1 and at the example."""

        def answer(sizes: Mapping[Symbol, int]) -> bool | None:
            try:
                return test(evaluate(term, self.examples | dict(sizes)), 0)
            except ZeroDivisionError:
                return None

        candidates = sorted(self.presumed & symbols_of(term))
        return [
            each for each in candidates if answer({each: 1}) == answer({}) and answer({each: 0}) is (not answer({}))
        ]

    def branch_on_zero(self, symbol: Symbol) -> None:
        self.presumed.remove(symbol)
        self.log.append(Condition(sizes.of_atom(symbol) - 1, ">=", 0, self.locate(), "nonempty"))  # type: ignore[arg-type]

    def pin(self, term: Dim) -> Any:
        """Return the example of `term`, and make it a condition."""
        example = self.example(term)
        if type(example) is int:
            self._note(self.simplified(term - example), "==", "pin")
        elif isinstance(term, Poly) and (term, "is") not in self._facts:
            self._facts.add((term, "is"))
            is_truth = type(example).__name__ == "bool"  # NumPy has one too.
            self.log.append(Condition(term, "is", example, self.locate(), "branch" if is_truth else "pin"))
        return example

    def show(self, term: Dim) -> Any:
        """Return the example of `term`, which is about to become text."""
        if self.shown is None:
            return self.pin(term)
        self.shown |= self.sources(term)
        return self.example(term)

    def _note(self, term: Dim, relation: Relation, kind: Kind) -> None:
        if not isinstance(term, Poly) or (relation == ">=" and self.is_certain(term)):
            return
        term = _reduced(term, relation)
        if (term, relation) in self._facts:
            return
        self._facts.add((term, relation))
        self.log.append(Condition(term, relation, 0, self.locate(), kind))
        if relation == "==":
            self._solve(term)
        elif relation == ">=":
            self._narrow(term)

    def _linear(self, term: Poly) -> Iterator[tuple[Symbol, int, Dim]]:
        """Yield each way to write `term` as `factor * symbol + rest`, the latest symbol first."""
        for symbol in sorted(symbols_of(term), key=lambda each: -each.born):
            factor = terms_of(term).get((symbol,), 0)
            rest = term - factor * sizes.of_atom(symbol)
            if symbol not in symbols_of(rest):
                yield symbol, factor, rest

    def _solve(self, term: Poly) -> None:
        for symbol, factor, rest in self._linear(term):
            if abs(factor) == 1 or isinstance(rest, int):
                self._replacements[symbol] = -rest // factor
                return

    def _narrow(self, term: Poly) -> None:
        for symbol, factor, rest in self._linear(term):
            if isinstance(rest, int):
                low, high = self.ranges[symbol]
                bound = -(rest // factor) if factor > 0 else rest // -factor
                self.ranges[symbol] = (max(low, bound), high) if factor > 0 else (low, min(high, bound))


def _reduced(term: Poly, relation: Relation) -> Poly:
    """Return the term of the same condition, with the smallest factors."""
    common = math.gcd(*(factor for monomial, factor in term.terms.items() if monomial))
    if common == 1 or (relation != ">=" and term.terms.get((), 0) % common):
        return term
    return Poly({monomial: factor // common for monomial, factor in term.terms.items() if factor // common})


def evaluate(term: Dim, values: Mapping[Symbol, Any]) -> Any:
    if not isinstance(term, Poly):
        return term
    if (atom := sizes.as_atom(term)) is not None:
        return _evaluate_atom(atom, values)
    return sum(
        factor * math.prod([_evaluate_atom(atom, values) for atom in monomial])
        for monomial, factor in term.terms.items()
    )


def _evaluate_atom(atom: Atom, values: Mapping[Symbol, Any]) -> Any:
    if isinstance(atom, Symbol):
        return values[atom]
    left, right = evaluate(atom.left, values), evaluate(atom.right, values)
    return min(left, right) if atom.operator == "min" else left // right


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return nested tuples, lists and slices with `function` applied to all else. What stays is not copied."""
    kind: Any = type(tree)
    if kind is slice:
        return slice(*mapped(function, (tree.start, tree.stop, tree.step)))
    if kind is not list and not issubclass(kind, tuple):
        return function(tree)
    parts = [function(part) if type(part) is int else mapped(function, part) for part in tree]
    if all(map(operator.is_, parts, tree)):
        return tree
    return parts if kind is list else tuple.__new__(kind, parts)


def leaves(tree: Any) -> list[Any]:
    """Return all that `mapped` applies its function to."""
    kind = type(tree)
    if kind is slice:
        return leaves((tree.start, tree.stop, tree.step))
    return [leaf for part in tree for leaf in leaves(part)] if kind is list or issubclass(kind, tuple) else [tree]


def terms_in(tree: Any) -> list[Poly]:
    return [leaf for leaf in leaves(tree) if type(leaf) is Poly]


def with_terms(function: Callable[[Poly], Any], tree: Any) -> Any:
    """Return `tree` with `function` applied to each polynomial in it."""
    return mapped(lambda leaf: function(leaf) if type(leaf) is Poly else leaf, tree)
