"""What `sg.compile` asks of a back end. NumPy, the C core and each kind of device implement it."""

from __future__ import annotations

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias

from shapegrad.capture.errors import Miss
from shapegrad.capture.tables import Table, count, shapes, table
from shapegrad.core.primitive import Primitive
from shapegrad.formulas.environment import evaluate, with_terms
from shapegrad.graph.ir import Graph

Sizes: TypeAlias = tuple[Any, ...]
"""The value of each of a graph's symbols."""

REMEMBERED_SIZES = 4096


class Backend(Protocol):
    name: str

    def supports(self, primitive: Primitive) -> bool:
        """Tell whether a graph may hold this op. A recording asks before it runs the op."""

    def compile(self, graph: Graph) -> Executable: ...


class Executable(ABC):
    """A graph that is ready to run."""

    uses_host_memory: ClassVar[bool] = True
    """Whether its caller must fetch what it reads, and mark what it writes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.inputs = [*graph.inputs, *graph.numbers]
        self.symbols = graph.symbols()
        self.programs: dict[Sizes, Callable[..., Any]] = {}
        """What `find` has returned, and need not be asked for again."""
        self.recorded = self.latest = tuple(graph.environment.examples[symbol] for symbol in self.symbols)

    @abstractmethod
    def find(self, sizes: Sizes) -> Callable[..., Any] | Miss:
        """Return the function from the arrays of `inputs` to those of the graph's outputs."""

    def remember(self, sizes: Sizes, program: Callable[..., Any]) -> Callable[..., Any]:
        if len(self.programs) >= REMEMBERED_SIZES:
            self.programs.clear()
        return self.programs.setdefault(sizes, program)

    def numbers_at(self, sizes: Sizes) -> Callable[[Any], Any]:
        """Return a function that replaces the polynomials in nested tuples by their values."""
        values = dict(zip(self.symbols, sizes, strict=True))
        return functools.partial(with_terms, lambda term: evaluate(term, values))

    def profiling(self, samples: list[Any]) -> contextlib.AbstractContextManager[None]:
        """Have each run append what `explain` needs to show the time of each step, if steps can be timed."""
        return contextlib.nullcontext()

    def explain(self, name: str, samples: Sequence[Any]) -> str:
        """Return a table of the latest call's work."""
        numbers, rows, total = self.numbers_at(self.latest), [], 0
        for op in (op for op in self.graph.ops if not op.is_view):
            inputs, outputs = ([numbers(value.shape) for value in values] for values in (op.inputs, op.outputs))
            flops = op.primitive.flops(inputs, outputs, **{key: numbers(each) for key, each in op.arguments.items()})
            rows.append([op.name, shapes(inputs), shapes(outputs), count(flops)])
            total += flops
        title = f"{name}: {len(rows)} ops, {count(total)} FLOPs"
        return table(Table, [title], ["Op", "Reads", "Gives", "FLOPs"], rows, [self.remark()], left=3)

    def remark(self) -> str:
        """Return the last line of `explain`."""
        return ""
