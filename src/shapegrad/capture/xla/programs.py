"""Compiles a graph for each of its shapes. Numbers that change no shape are inputs of the program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.capture.device.backend import Buffer, Operands, Outcome, Program, Sizes
from shapegrad.capture.errors import warn_at_user
from shapegrad.capture.xla.checks import Checks
from shapegrad.capture.xla.generators import HostPart
from shapegrad.capture.xla.lowerings import LOWERINGS
from shapegrad.capture.xla.target import Target
from shapegrad.capture.xla.translation import Translation
from shapegrad.formulas.environment import evaluate, terms_in, with_terms
from shapegrad.graph.ir import Graph, Value
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, as_atom, symbols_of

QUIET_SIZES = 8
"""For so many sizes a function compiles without a warning."""
_MOST_EMBEDDED = 1024
"""The elements of a constant in a program's text. XLA takes long to fold larger ones, so they are arguments."""


class _Compiled(NamedTuple):
    run: Callable[..., Any]
    errors: list[Callable[[float], Exception]]
    """Of each check."""


class Programs:
    def __init__(self, target: Target, graph: Graph, operands: Operands) -> None:
        self._target, self._graph, self._operands = target, graph, operands
        self._host = HostPart(graph)
        self._symbols = graph.symbols()
        self._numbers = [value for value in operands.host if value in graph.numbers]
        fixed, varying = list[Any](value.shape for value in graph.values()), list[Any]()
        for op in self._host.others:
            names = LOWERINGS[op.name].varying if op.name in LOWERINGS else ()
            for name, argument in op.arguments.items():
                (varying if name in names else fixed).append(argument)
        self._fixed = list(dict.fromkeys(terms_in(fixed)))
        """The terms that XLA must know."""
        known = {as_atom(term) for term in self._fixed}
        terms = dict.fromkeys(terms_in(varying))
        self._varying = [term for term in terms if term not in self._fixed and not known.issuperset(symbols_of(term))]
        self._large = {value: array for value, array in graph.constants.items() if array.size > _MOST_EMBEDDED}
        self._compiled: dict[tuple[Any, ...], _Compiled] = {}

    @functools.cached_property
    def _constants(self) -> list[Buffer]:
        return [self._target.upload(array) for array in self._large.values()]

    def find(self, sizes: Sizes) -> Program:
        values = dict(zip(self._symbols, sizes, strict=True))
        number = functools.partial(evaluate, values=values)
        varying = [np.asarray(number(term)) for term in self._varying]
        key = (*map(number, self._fixed), *(each.dtype for each in varying))
        if (compiled := self._compiled.get(key)) is None:
            if len(self._compiled) == QUIET_SIZES:
                self._warn(key)
            compiled = self._compiled[key] = self._compile(values, varying)
        return functools.partial(self._run, compiled, number, varying)

    def _warn(self, key: tuple[Any, ...]) -> None:
        changed = [term for at, term in enumerate(self._fixed) if any(each[at] != key[at] for each in self._compiled)]
        sources = {symbol.name for term in changed for symbol in self._graph.environment.sources(term)}
        warn_at_user(
            f"compile: XLA compiles anew for each value of {' and '.join(f'`{name}`' for name in sorted(sources))}, "
            f"and has met {QUIET_SIZES + 1}; pad to a few sizes"
        )

    def _compile(self, values: Mapping[Symbol, Any], varying: Sequence[Array]) -> _Compiled:
        graph, operands = self._graph, self._operands
        groups = operands.written, [*operands.read, *self._large], [*self._numbers, *self._host.results]
        errors = []

        def step(written: list[Any], read: list[Any], numbers: list[Any], traced: list[Any]) -> tuple[Any, ...]:
            given = zip((value for group in groups for value in group), (*written, *read, *numbers), strict=True)
            terms, checks = dict[Dim, Any](zip(self._varying, traced, strict=True)), Checks()

            def number(term: Dim) -> Any:
                return terms[term] if term in terms else evaluate(term, values)

            translation = Translation(self._target.name, {**graph.constants, **dict(given)}, operands, number, checks)
            translation.run(self._host.others)
            errors.extend(checks.errors)
            new, outputs = [*map(translation.committed, operands.written)], [*map(translation.read, graph.outputs)]
            return new, outputs, checks.status() if errors else None

        def described(value: Value) -> Any:
            return jax.ShapeDtypeStruct(with_terms(lambda term: evaluate(term, values), value.shape), value.dtype)

        return _Compiled(self._target.compile(step, *[[*map(described, group)] for group in groups], varying), errors)

    def _run(
        self,
        compiled: _Compiled,
        number: Callable[[Dim], Any],
        varying: list[Array],
        written: list[Buffer],
        read: list[Buffer],
        host: list[Array],
    ) -> Outcome:
        arrays = dict(zip(self._operands.host, host, strict=True))
        before = {value: arrays[value].copy() for value in self._host.written}
        numbers = [*map(arrays.get, self._numbers), *self._host.run(arrays, number)]
        new, outputs, status = compiled.run(written, [*read, *self._constants], numbers, varying)

        def check() -> None:
            failed, culprit = np.asarray(status).tolist()
            if failed >= 0:
                for value, old in before.items():
                    arrays[value][...] = old
                raise compiled.errors[int(failed)](culprit)

        return Outcome(outputs, new, None if status is None else check)
