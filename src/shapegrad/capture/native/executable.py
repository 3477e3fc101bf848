"""Finds the program that runs a graph at given sizes. One program serves all sizes that its lowering treats alike."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from shapegrad.capture.backend import Executable, Sizes
from shapegrad.capture.cache import WORTHWHILE_USES, Cache
from shapegrad.capture.errors import Miss
from shapegrad.capture.native.buffers import OtherAliasing, assign_buffers
from shapegrad.capture.native.explanation import explain
from shapegrad.capture.native.lowering import Lowered, lower_schedule
from shapegrad.capture.native.passes import optimise
from shapegrad.core.primitive import Primitive
from shapegrad.formulas.environment import Environment
from shapegrad.formulas.numbers import example, from_terms, to_terms
from shapegrad.formulas.source import evaluator
from shapegrad.graph.ir import Graph

_MOST_TEMPLATES, _FREE_LOWERINGS = 64, 16


@dataclass(eq=False, slots=True)
class _Template:
    numbers: Callable[..., tuple[Any, ...] | None]
    """From sizes to the program's numbers, or to None where it does not serve them."""
    program: Callable[..., Any] | Miss
    uses: int = 0


class NativeBackend:
    name = "native"

    def supports(self, primitive: Primitive) -> bool:
        return True

    def compile(self, graph: Graph) -> Executable:
        return NativeExecutable(graph)


class NativeExecutable(Executable):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._templates = Cache[_Template](_MOST_TEMPLATES, _FREE_LOWERINGS)
        self._fixed: set[str] = set()
        self._samples: list[tuple[Lowered, list[int]]] | None = None
        self._shown: tuple[Sizes, Lowered] | None = None

    def find(self, sizes: Sizes) -> Callable[..., Any] | Miss:
        if self._samples is not None:
            with contextlib.suppress(OtherAliasing):
                return functools.partial(_timed, self.lowered(sizes), self._samples)
        if sizes == self.recorded:
            return self.remember(sizes, self._lower(sizes, None).program)
        for template in self._templates.entries:
            if (numbers := template.numbers(*sizes)) is not None:
                template.uses += 1
                self._templates.promote(template)
                return self._bind(template, numbers, sizes)
        if not self._templates.allows_attempt():
            cause = f"each new value of {' and '.join(sorted(self._fixed))} needs a program of its own"
            return Miss(cause if self._templates.denied > _MOST_TEMPLATES else "", is_final=True)
        self._templates.add(template := self._template(sizes))
        return self._bind(template, template.numbers(*sizes) or (), sizes)

    def _bind(self, template: _Template, numbers: tuple[Any, ...], sizes: Sizes) -> Callable[..., Any] | Miss:
        if isinstance(template.program, Miss):
            return template.program
        program = functools.partial(template.program, numbers) if numbers else template.program
        if template.uses >= WORTHWHILE_USES:
            self.remember(sizes, program)
        return program

    def _template(self, sizes: Sizes) -> _Template:
        environment = self._environment(sizes)
        program: Callable[..., Any] | Miss
        try:
            _, program, _, numbers = self._lower(sizes, environment)
        except OtherAliasing as error:
            program, numbers = Miss(str(error)), []
        terms = to_terms(numbers)
        environment.close()
        self._fixed |= {f"`{symbol.name}`" for symbol in environment.fixed()}
        return _Template(evaluator(environment, self.symbols, terms), program)

    def _environment(self, sizes: Sizes) -> Environment:
        return self.graph.environment.at(dict(zip(self.symbols, sizes, strict=True)))

    def _lower(self, sizes: Sizes, environment: Environment | None) -> Lowered:
        """Without an `environment` the program is for the recorded sizes alone, and so has more constants."""
        numbers = self.numbers_at(sizes) if environment is None else functools.partial(from_terms, environment)
        return lower_schedule(optimise(assign_buffers(self.graph, numbers, as_recorded=environment is None)))

    def lowered(self, sizes: Sizes) -> Lowered:
        """Return a program like that which `find` gives, with all that went into it."""
        if self._shown is None or self._shown[0] != sizes:
            environment = self._environment(sizes)
            self._shown = sizes, self._lower(sizes, None if sizes == self.recorded else environment)
            environment.close()
        return self._shown[1]

    def explain(self, name: str, samples: Sequence[tuple[Lowered, list[int]]]) -> str:
        return explain(name, self.graph, self.lowered(self.latest), samples)

    @contextlib.contextmanager
    def profiling(self, samples: list[tuple[Lowered, list[int]]]) -> Iterator[None]:
        """Have each run append its program and the nanoseconds of each step."""
        programs, self._samples = dict(self.programs), samples
        self.programs.clear()
        try:
            yield
        finally:
            self._samples = None
            self.programs.update(programs)


def _timed(lowered: Lowered, samples: list[tuple[Lowered, list[int]]], *arrays: Any) -> Any:
    numbers = [tuple(example(lowered.numbers))] if lowered.numbers else []
    results, nanoseconds = lowered.program.profile(*numbers, *arrays)
    samples.append((lowered, nanoseconds))
    return results
