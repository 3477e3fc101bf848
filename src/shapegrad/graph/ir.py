"""The graph: primitives in the order that they ran, on values whose sizes are polynomials.

A view is an op like any other. A write changes its operand in place, and so every value that shares that memory.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from shapegrad.backends.reference import Array
from shapegrad.core.primitive import Primitive
from shapegrad.formulas.environment import Environment, terms_in, with_terms
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, symbols_of


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, as far as it is the same on every call."""

    shape: tuple[Dim, ...]
    dtype: str
    order: tuple[int, ...] = ()
    """For a result on memory of its own: its axes from the outermost inwards, as eager code laid them out."""
    strides: tuple[Dim, ...] | None = None
    """For an input: in elements."""
    view: Op | None = None
    """The op that made it, if it is a view of that op's first input."""

    @property
    def root(self) -> Value:
        """The value whose memory this one is on."""
        value = self
        while value.view is not None:
            value = value.view.inputs[0]
        return value

    def views(self) -> list[Op]:
        """Return the ops that lead from its root to it."""
        value, steps = self, []
        while value.view is not None:
            steps.append(value.view)
            value = value.view.inputs[0]
        return steps[::-1]


@dataclass(eq=False, slots=True)
class Op:
    """One call of a primitive. Its inputs are already cast, and its arguments hold polynomials where they vary."""

    primitive: Primitive
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    arguments: dict[str, Any]
    writes: tuple[int, ...] = ()
    """Which inputs it changes."""
    line: str = ""
    backend: str = "native"
    """The one that eager code ran it on."""
    is_opaque: bool = False
    """Whether it is a user's Python, which must run as often as in eager code, and may touch any state."""
    is_recomputed: bool = False
    """Whether a checkpoint ran it again on purpose, to save memory."""

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def is_view(self) -> bool:
        return bool(self.outputs) and self.outputs[0].view is self


@dataclass
class Graph:
    environment: Environment
    """The symbols, and the conditions under which this is the graph."""
    inputs: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    state: dict[Value, Array] = field(default_factory=dict)
    """Memory that outlives a call, such as parameters. Anyone may change it between calls."""
    constants: dict[Value, Array] = field(default_factory=dict)
    """Memory that nobody changes."""
    numbers: dict[Value, Any] = field(default_factory=dict)
    """Tensors of Python numbers that vary, as nested polynomials."""
    gradients: set[Value] = field(default_factory=set)
    """The outputs that are left behind as some tensor's `grad`."""

    def values(self) -> list[Value]:
        return [*self.inputs, *self.numbers, *(value for op in self.ops for value in op.outputs)]

    def written(self) -> set[Value]:
        """Return the values whose memory some op changes."""
        return {op.inputs[position].root for op in self.ops for position in op.writes}

    def simplify(self) -> None:
        """Take out the symbols that a later condition has fixed."""
        simplified = self.environment.simplified
        for value in self.values():
            value.shape, value.strides = with_terms(simplified, (value.shape, value.strides))
        for op in self.ops:
            op.arguments = {name: with_terms(simplified, each) for name, each in op.arguments.items()}
        self.numbers = {value: with_terms(simplified, each) for value, each in self.numbers.items()}

    def symbols(self) -> list[Symbol]:
        """Return those in its sizes and arguments, the oldest first."""
        trees = [
            *((value.shape, value.strides) for value in self.values()),
            *([*op.arguments.values()] for op in self.ops),
        ]
        found = {symbol for term in terms_in(trees) for symbol in symbols_of(term)}
        return [symbol for symbol in self.environment.examples if symbol in found]

    def without_dead_code(self, *, keeps_errors: bool = True) -> Graph:
        """Return the graph of all that the outputs and the lasting memory depend on, and of all that may raise."""
        lasting = {*self.inputs, *self.state}
        needed, kept = {value.root for value in self.outputs}, []
        for op in reversed(self.ops):
            written = {op.inputs[position].root for position in op.writes}
            if (
                not needed.isdisjoint([*(value.root for value in op.outputs), *written])
                or not lasting.isdisjoint(written)
                or (keeps_errors and op.primitive.may_raise)
            ):
                kept.append(op)
                needed.update(value.root for value in op.inputs)
        return replace(
            self,
            inputs=[value for value in self.inputs if value in needed],
            ops=kept[::-1],
            state={value: array for value, array in self.state.items() if value in needed},
            constants={value: array for value, array in self.constants.items() if value in needed},
            numbers={value: numbers for value, numbers in self.numbers.items() if value in needed},
        )
