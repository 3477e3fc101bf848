"""Writes Python functions that work formulas out, since a replay has no time to interpret them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad.formulas.environment import Condition, Definition, Environment, terms_in
from shapegrad.shapes.symbolic.sizes import Atom, Poly, Symbol


class Source:
    """A function's text. Objects enter it by name, so none of a user's text becomes code."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._namespace: dict[str, Any] = {"__name__": __name__}
        self._constants: dict[int, str] = {}
        self._symbols: dict[Symbol, str] = {}
        self._variables = 0

    def constant(self, value: object) -> str:
        if value is None or type(value) is bool or (type(value) is int and 0 <= value < 2**63):
            return repr(value)
        if id(value) not in self._constants:
            self._constants[id(value)] = name = f"c{len(self._constants)}"
            self._namespace[name] = value
        return self._constants[id(value)]

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def variable(self, expression: str | None = None) -> str:
        """Return a new name, which is assigned `expression` if there is one."""
        self._variables += 1
        if expression is not None:
            self.lines.append(f"v{self._variables} = {expression}")
        return f"v{self._variables}"

    def symbol(self, symbol: Symbol) -> str:
        return self._symbols.setdefault(symbol, f"s{len(self._symbols)}")

    def formula(self, tree: Any) -> str:
        """Return the expression of a polynomial, or of tuples, lists and slices that hold some."""
        if type(tree) is Poly:
            products = (
                "*".join([*[str(factor)] * (factor != 1 or not monomial), *map(self._atom, monomial)])
                for monomial, factor in tree.terms.items()
            )
            return f"({' + '.join(products)})"
        if not terms_in(tree):
            return self.constant(tree)
        if type(tree) is slice:
            return self.call(slice, *map(self.formula, (tree.start, tree.stop, tree.step)))
        return self.sequence(type(tree), [self.formula(part) for part in tree])

    def sequence(self, kind: type, items: Sequence[str]) -> str:
        listed = "".join(f"{item}, " for item in items)
        if kind is list or kind is tuple:
            return f"[{listed}]" if kind is list else f"({listed})"
        return self.call(tuple.__new__, self.constant(kind), f"({listed})")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return self.symbol(atom)
        left, right = self.formula(atom.left), self.formula(atom.right)
        return f"min({left}, {right})" if atom.operator == "min" else f"({left} // {right})"

    def check(self, step: Definition | Condition, failure: str) -> None:
        """Append a step of an environment's log, and the statement `failure` for where it does not hold."""
        if isinstance(step, Definition):
            name = self.symbol(step.symbol)
            self.lines.append(f"{name} = {self.call(step.function, *map(self.formula, step.arguments))}")
            holds = f"type({name}) is {self.constant(step.kind)}"
        elif step.relation == "is":
            holds = self.call(_is_spelled_alike, self.formula(step.term), self.constant(step.value))
        else:
            holds = f"{self.formula(step.term)} {step.relation} 0"
        self.lines.append(f"if not {holds}: {failure}")

    def lazily(self, parameters: Sequence[str]) -> Callable[..., Any]:
        """Return the function, which is compiled at its first call."""
        build = functools.cache(functools.partial(self.build, parameters))
        return lambda *arguments: build()(*arguments)

    def build(self, parameters: Sequence[str]) -> Callable[..., Any]:
        text = "\n    ".join([f"def generated({', '.join(parameters)}):", *self.lines])
        made: dict[str, Any] = {}
        exec(compile(text, "<shapegrad replay>", "exec"), self._namespace, made)
        return made["generated"]  # type: ignore[no-any-return]


def _is_spelled_alike(found: Any, expected: Any) -> bool:
    """Unlike `==`, this tells 0.0 from -0.0, and takes NaN for itself."""
    return found is expected or repr(found) == repr(expected)


def evaluator(environment: Environment, symbols: Sequence[Symbol], results: Sequence[Any]) -> Callable[..., Any]:
    """Return a function from the values of `symbols` to those of `results`, or to None where a condition fails."""
    source = Source()
    parameters = [source.symbol(symbol) for symbol in symbols]
    for step in environment.log:
        source.check(step, "return None")
    source.lines.append(f"return {source.sequence(tuple, [source.formula(result) for result in results])}")
    return source.build(parameters)
