"""Runs a model once, with a symbol for each dynamic axis, and leaves it as it was."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from shapegrad.backends.reference import Array
from shapegrad.core import trees
from shapegrad.core.callers import user_line
from shapegrad.core.memory import array_of
from shapegrad.core.mode import interpreting
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.export.aliasing import branch_on_aliasing
from shapegrad.export.axes import Axes, Sizes
from shapegrad.export.errors import ExportError
from shapegrad.formulas.environment import Condition, evaluate, terms_in
from shapegrad.formulas.solver import TracingSolver
from shapegrad.graph.ir import Graph, Op, Value
from shapegrad.graph.python.anatomy import ATOMS
from shapegrad.graph.python.control import unobserved
from shapegrad.graph.python.heap import Found, Heap
from shapegrad.graph.python.observer import Observer
from shapegrad.graph.python.settling import undo
from shapegrad.graph.signature import Declared, Signature
from shapegrad.graph.tracer import Tracer
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, atoms_of, symbols_of

_LONGEST_SIZE = 400
"""In letters. A longer formula gets a name, or those that are built on it would double in length with each op."""


class Path(NamedTuple):
    """What the model does at `sizes`, and at all others that meet the conditions of the graph."""

    sizes: Sizes
    graph: Graph
    inputs: list[Value]
    results: list[Declared]
    doubt: str | None
    """Why the next call might do something else."""


def trace(
    model: Callable[..., Any],
    arguments: tuple[Any, ...],
    axes: Axes,
    sizes: Sizes,
    translated: Collection[str] | None,
    solver: type[TracingSolver],
) -> Path:
    """A fused primitive whose name is not among the `translated` is traced through its definition. None is all."""
    tracer = _ExportTracer(translated, solver)
    environment, graph = tracer.environment, tracer.graph
    environment.examples |= sizes
    environment.presumed = {symbol for symbol, size in sizes.items() if size}
    environment.ranges |= {symbol: (min(size, 1), float("inf")) for symbol, size in sizes.items()}
    environment.shown = set()
    tensors = []
    for each in axes.inputs:
        shape = each.shape(axes.terms())
        tensors.append(each.resized(tuple(evaluate(size, sizes) for size in shape)))
        tracer.add_input(array_of(tensors[-1]), shape)
    remaining, heap = iter(tensors), Heap(environment, None, tracer)
    given = trees.map_leaves(lambda leaf: next(remaining) if isinstance(leaf, Tensor) else leaf, arguments)
    try:
        for leaf in (model, *trees.leaves(given)):
            if type(leaf) not in ATOMS:
                heap.adopt(leaf, type(leaf).__name__)
        with interpreting(tracer):
            result = Observer(heap).run(model, given, {})
        results = [each for each in Signature(model).results(result) if isinstance(each.value, Tensor)]
        graph.outputs = [tracer.value_of(array_of(each.value)) for each in results]
        branch_on_aliasing(graph)
    finally:
        environment.close()
        undo(heap)
        for array, values in reversed(tracer.overwritten):
            array[...] = values
    if not results:
        raise ExportError(f"export_onnx: the model returns no tensor, but {type(result).__name__}")
    graph.simplify()
    needed = graph.without_dead_code(keeps_errors=False)
    tracer.require_fixed_shapes(needed)
    return Path(sizes, needed, graph.inputs, [each._replace(value=None) for each in results], tracer.doubt)


class _ExportTracer(Tracer):
    def __init__(self, translated: Collection[str] | None, solver: type[TracingSolver]) -> None:
        super().__init__()
        self.solver = solver
        self.overwritten: list[tuple[Array, Array]] = []
        self.doubt: str | None = None
        self._translated = translated
        self._fused_inputs: tuple[Tensor, ...] | None = None
        self._named: dict[Dim, Dim] = {}
        self._counted: dict[Symbol, Op] = {}
        """The sizes that depend on values."""
        self._custom_op: str | None = None

    def refuse(self, reason: str) -> None:
        self.doubt = self.doubt or reason

    postpone = refuse

    def reached(self, tensor: Found) -> None:
        """`value_of` tells state from all else, also where the observer cannot look."""

    def share(self, view: Array, array: Found) -> None:
        """An array from outside is state too."""

    def will_read_array(self, array: Array) -> None:
        """Values get to NumPy only by `will_read`."""

    def created(self, tensor: Tensor) -> None:
        unobserved(super().value_of, array_of(tensor))

    def value_of(self, array: Array) -> Value:
        return self.find(array) or self.add_state(array)

    def will_write(self, array: Array) -> None:
        super().will_write(array)
        if self.value_of(array).root in self.graph.state:
            self.overwritten.append((array, array.copy()))

    def settle_size(self, size: Dim) -> Dim:
        environment = self.environment
        if size not in self._named and sum(map(len, atoms_of(size))) > _LONGEST_SIZE:
            self._named[size] = name = environment.define(operator.pos, (size,), environment.example(size))
            environment.ranges[min(symbols_of(name))] = int(environment.is_certain(size - 1)), float("inf")
        return self._named.get(size, size)

    def refuse_data_dependent(self, op: Op) -> None:
        for value in op.outputs:
            value.shape = tuple(self.environment.new("?", self.environment.example(size), 0) for size in value.shape)
            self._counted |= {symbol: op for size in value.shape for symbol in symbols_of(size)}

    def require_fixed_shapes(self, needed: Graph) -> None:
        """A shape that depends on values does no harm as long as nothing depends on it."""
        environment = self.environment
        decided = [step.term for step in environment.log if type(step) is Condition and step.kind != "requirement"]
        terms = terms_in([[value.shape for value in needed.values()], [*needed.numbers.values()], decided])
        for term in (*terms, *terms_in([[*op.arguments.values()] for op in needed.ops])) if self._counted else ():
            for op in filter(None, map(self._counted.get, environment.sources(term))):
                what = "`index` with a mask" if op.name == "index" else f"`{op.name}`"
                advice = "whose shape depends on values; use sg.where"
                raise ExportError(f"export_onnx: cannot export {what}, {advice}, at {op.line}")

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        results = super().process(primitive, inputs, arguments)
        operands, self._fused_inputs = self._fused_inputs, None
        if operands is None or primitive.unfused is None:
            return results
        with interpreting(self):
            return primitive.unfused(*operands, **arguments), *results[1:]

    def record(
        self, primitive: Primitive, inputs: tuple[Tensor, ...], arguments: dict[str, Any], *, is_data_dependent: bool
    ) -> tuple[Tensor, ...]:
        results = super().record(primitive, inputs, arguments, is_data_dependent=is_data_dependent)
        if primitive.unfused is not None and self._translated is not None and primitive.name not in self._translated:
            self._fused_inputs = inputs
        return results

    def will_read(self, tensor: Tensor, call: str) -> None:
        if call in ("repr()", "str()") or self.value_of(array_of(tensor)).root in self.graph.state:
            return
        culprit = call if self._custom_op is None else f"the custom op `{self._custom_op}`, with {call}"
        raise ExportError(f"export_onnx: {culprit} at {user_line()} reads a tensor's values, which a file cannot do")

    def wrap_user_code(self, name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def named(*arguments: Any) -> Tensor:
            outer, self._custom_op = self._custom_op, name
            try:
                return function(*arguments)
            finally:
                self._custom_op = outer

        return named
