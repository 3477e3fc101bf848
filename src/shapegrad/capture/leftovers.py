"""Writes the part of a replay that makes again all that a call leaves behind: objects, tensors, and their history.

Results get the very nodes that eager code would have recorded, on the replay's memory. So a later backward, of any
order and with all of its checks, is ordinary backward.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.capture.guards import Guards
from shapegrad.capture.recorder import Recorder
from shapegrad.core import _dispatch
from shapegrad.core.clock import written_since
from shapegrad.core.context import saved_inputs
from shapegrad.core.deferred import Deferred
from shapegrad.core.graph import LEAF, Edge, Node, Operation
from shapegrad.core.hollow import Hollow, changed
from shapegrad.core.memory import array_of, is_written_since, memory_of, move
from shapegrad.core.mode import enable_grad, no_grad
from shapegrad.core.primitive import Primitive
from shapegrad.core.row_major import is_noted, note_exception
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import Window, edge_of
from shapegrad.formulas.environment import terms_in, with_terms
from shapegrad.formulas.numbers import KINDS, to_terms
from shapegrad.formulas.source import Source
from shapegrad.graph.ir import Value
from shapegrad.graph.python import _reads
from shapegrad.graph.python.anatomy import (
    ABSENT,
    ATOMS,
    DICTS,
    contents,
    filled_slots,
    holds_no_state,
    native_base,
    pairs,
    refill,
)
from shapegrad.graph.python.attributes import put_cell
from shapegrad.shapes.symbolic.sizes import symbols_of

_REMEMBERED_SIZES = 64


class CannotRebuild(Exception):
    """The message follows "because"."""


class Objects:
    """Gives the expression of any object that the call made or reached. Each that it made is made once."""

    def __init__(self, source: Source, recorder: Recorder, guards: Guards, inputs: dict[Value, str]) -> None:
        self.source, self.recorder, self.guards = source, recorder, guards
        self.tensors: list[Tensor] = []
        """Those that the call made, as they are met."""
        self._made: dict[int, tuple[object, str]] = {}
        self._arrays = dict(inputs)

    def is_made(self, value: object) -> bool:
        return id(value) in self._made

    def formula(self, tree: Any) -> str:
        return self.source.formula(with_terms(self.recorder.environment.simplified, to_terms(tree)))

    def of(self, value: Any) -> str:
        kind, source, heap = type(value), self.source, self.recorder.heap
        if kind in KINDS or kind is slice:
            return self.formula(value)
        if kind in ATOMS or value is ABSENT or kind is Primitive:
            return source.constant(value)
        if issubclass(kind, Tensor) and id(value) in heap.originals:
            value = heap.originals[id(value)][1]
        if (found := heap.known.get(id(value))) is not None:
            return self.guards.name(found)
        if issubclass(kind, Tensor):
            return self.tensor(value)
        if issubclass(kind, tuple) and _reads.attributes(value, None) is ABSENT:
            return source.sequence(kind, [self.of(item) for item in contents(value)])
        return self._made[id(value)][1] if self.is_made(value) else self._make(value)

    def _remember(self, value: object, expression: str) -> str:
        self._made[id(value)] = value, self.source.variable(expression)
        return self._made[id(value)][1]

    def _make(self, value: Any) -> str:
        kind, source = type(value), self.source
        base, constant = native_base(kind), source.constant(kind)
        if kind is Node:  # In a window among an op's arguments, where nothing reads it.
            return "None"
        if kind is np.ndarray:
            if self.recorder.is_shared(value) or id(owner(value)) in self.recorder.heap.known or value.dtype.hasobject:
                raise CannotRebuild("it leaves behind a NumPy array that shares its memory with another, or a tensor")
            return self._remember(value, source.call(value.copy("K").copy, '"K"'))
        if id(value) in self.recorder.heap.generators:
            return self._remember(value, source.call(copy.deepcopy, source.constant(copy.deepcopy(value))))
        if kind is types.MethodType:
            return source.call(kind, self.of(value.__func__), self.of(value.__self__))
        if kind is functools.partial:
            return f"{constant}({self.of(value.func)}, *{self.of(value.args)}, **{self.of(value.keywords)})"
        if kind is weakref.ref and value() is not None:
            return source.call(kind, self.of(value()))
        if kind is types.FunctionType and self.recorder.observer.is_own(value):
            return self._make_function(value)
        if kind is types.CellType:
            name = self._remember(value, source.call(kind))
            source.lines.append(source.call(put_cell, name, "None", self.of(_reads.cell(value, None))))
            return name
        if base in (tuple, frozenset):
            name = self._remember(value, source.call(base.__new__, constant, self.of(list(contents(value)))))
        elif base in (*DICTS, list, set, deque, object, types.SimpleNamespace):
            empty = "[]" if kind is list else "{}" if kind is dict else source.call(base.__new__, constant)
            name = self._remember(value, empty)
            self._fill(name, value, base)
        elif holds_no_state(base) and not isinstance(value, BaseException) and not _is_bound(value):
            return constant if value is kind else source.constant(value)
        else:
            what = "an iterator" if isinstance(value, Iterator) else f"a {kind.__name__}"
            raise CannotRebuild(f"it returns or keeps {what}, which a replay cannot make")
        self._set_attributes(name, value)
        return name

    def _fill(self, name: str, value: Any, base: type) -> None:
        source = self.source
        if base is deque:
            source.lines.append(source.call(deque.__init__, name, "()", source.constant(value.maxlen)))
        if base is defaultdict:
            source.lines.append(f"{name}.default_factory = {self.of(value.default_factory)}")
        if type(value) is dict:
            items = ", ".join(f"{self.of(key)}: {self.of(item)}" for key, item in pairs(value))
            source.lines.append(f"{name} |= {{{items}}}")
        elif type(value) is list:
            source.lines.append(f"{name} += {self.of(tuple(value))}")
        elif base not in (object, types.SimpleNamespace):
            source.lines.append(source.call(refill, name, self.contents(value)))

    def contents(self, container: Any) -> str:
        """Return the expression of what `refill` takes."""
        return self.of(tuple(pairs(container)) if isinstance(container, dict) else contents(container))

    def _set_attributes(self, name: str, value: object) -> None:
        source = self.source
        if (attributes := _reads.attributes(value, None)) is not ABSENT and attributes:
            source.lines.append(f"{source.call(_reads.attributes, name, 'None')}.update({self.contents(attributes)})")
        for descriptor, part in () if isinstance(value, Tensor) else filled_slots(value):
            source.lines.append(source.call(descriptor.__set__, name, self.of(part)))

    def _make_function(self, function: types.FunctionType) -> str:
        code, namespace = map(self.source.constant, (function.__code__, function.__globals__))
        parts = map(self.of, (function.__name__, function.__defaults__, function.__closure__))
        name = self._remember(function, self.source.call(types.FunctionType, code, namespace, *parts))
        self.source.lines.append(f"{name}.__kwdefaults__ = {self.of(function.__kwdefaults__)}")
        self._set_attributes(name, function)
        return name

    def tensor(self, tensor: Tensor) -> str:
        """Its history comes later."""
        source, found = self.source, self.recorder.heap.known.get(id(tensor))
        if found is not None:
            return self.guards.name(found)
        if self.is_made(tensor):
            return self._made[id(tensor)][1]
        if type(tensor) is Hollow:
            return hollow_expression(source, tensor, self.formula(tensor.shape))
        if isinstance(tensor, Deferred):
            return self._remember(tensor, source.call(type(tensor)._of, *map(self.of, tensor._parts)))
        array = self.array(array_of(tensor))
        kind = type(tensor)
        made = source.call(_dispatch.wrap, array) if kind is Tensor else source.call(wrap, array, source.constant(kind))
        name = self._remember(tensor, made)
        self.tensors.append(tensor)
        self._set_attributes(name, tensor)
        if tensor._grad is not None:
            source.lines.append(f"{name}._grad = {self.tensor(tensor._grad)}")
        return name

    def array(self, array: Array) -> str:
        value = self.recorder.value_of(array)
        is_new = value.root not in self._arrays
        name = self._value(value)
        if is_new and value.root in self.recorder.graph.outputs and is_noted(array):
            self.source.lines.append(self.source.call(note_exception, self._value(value.root)))
        return name

    def _value(self, value: Value) -> str:
        graph, source = self.recorder.graph, self.source
        if value not in self._arrays:
            if value.view is not None:
                arguments = "".join(f", {name}={self.formula(each)}" for name, each in value.view.arguments.items())
                view = source.call(value.view.primitive.forward, self._value(value.view.inputs[0]) + arguments)
                self._arrays[value] = source.variable(view)
            elif value in graph.state or value in graph.constants:
                self._arrays[value] = source.constant((graph.state if value in graph.state else graph.constants)[value])
            else:
                self._arrays[value] = f"outputs[{len(graph.outputs)}]"
                graph.outputs.append(value)
        return self._arrays[value]


def _is_bound(value: object) -> bool:
    return type(value) is types.BuiltinMethodType and not isinstance(value.__self__, types.ModuleType | type)


def hollow_expression(source: Source, hollow: Hollow, shape: str) -> str:
    return source.call(Hollow, shape, source.constant(hollow.dtype), source.constant(hollow._reason))


class Nodes:
    """Gives the tensors that `objects` has made their nodes, and tells the views among them what they are views of."""

    def __init__(self, objects: Objects) -> None:
        self._objects, self._source, self._recorder = objects, objects.source, objects.recorder
        self._outer_edges = {edge: found for found, edge, _ in self._recorder.tensors if type(edge) is Node}
        self._nodes: dict[Node, str] = {}
        self._pending: list[Node] = []
        self._sized = Source()
        self._operations: list[str] = []
        """Those that differ only by their sizes. They are made once for each set of sizes."""
        self._symbols: dict[Any, None] = {}

    def write(self) -> None:
        objects, source = self._objects, self._source
        aliases = [line for tensor in list(objects.tensors) if (line := self._alias(tensor))]
        made: list[tuple[int, str]] = []
        links: list[str] = []
        linked = 0
        while linked < len(objects.tensors) or self._pending:
            for tensor in objects.tensors[linked:]:
                linked += 1
                if (edge := edge_of(tensor)) is not None:
                    history = source.constant(LEAF) if edge is tensor else self._edge(edge)
                    links.append(f"{objects.tensor(tensor)}._node = {history}")
            if self._pending:
                node = self._pending.pop()
                made.append((node.time, f"{self._nodes[node]} = {self._node(node)}"))
        if self._operations:
            self._sized.lines.append(f"return {source.sequence(tuple, self._operations)}")
            make = self._sized.lazily([self._sized.symbol(symbol) for symbol in self._symbols])
            remembered = functools.lru_cache(_REMEMBERED_SIZES)(make)
            source.lines.append(f"operations = {source.call(remembered, *map(source.symbol, self._symbols))}")
        source.lines += [line for _, line in sorted(made)] + links + aliases

    def _edge(self, edge: Edge) -> str:
        source = self._source
        if edge is None or isinstance(edge, Tensor):
            return "None" if edge is None else self._objects.tensor(edge)
        if edge.time < self._recorder.start:
            if edge not in self._outer_edges:
                raise CannotRebuild("its result has a history from before the call, by a way that cannot be followed")
            return source.call(edge_of, self._objects.guards.name(self._outer_edges[edge]))
        if edge.parents is None:
            # A freed node only names its op, in an error. Its arguments might hold tensors.
            freed = Node(dataclasses.replace(edge.operation, arguments={}, hooks=()), ())
            freed.parents = None
            return source.constant(freed)
        if edge not in self._nodes:
            self._nodes[edge] = source.variable()
            self._pending.append(edge)
        return self._nodes[edge]

    def _node(self, node: Node) -> str:
        objects, source, operation = self._objects, self._source, node.operation
        if node.recompute is not None:
            raise CannotRebuild("it returns the history of a checkpoint; compile the backward pass with it")
        output = inputs = arrays = "None"
        if node.output is not None and written_since(node.output, node.time):
            operation = dataclasses.replace(operation, output=changed(operation.name, "output", operation.output))
        elif node.output is not None:
            output = objects.array(node.output)
        if node.inputs is not None:
            saved = [(objects.tensor(value), type(value) is Hollow) for value in saved_inputs(node)]
            inputs = source.sequence(tuple, [name for name, _ in saved])
            arrays = source.sequence(
                tuple, ["None" if is_hollow else source.call(array_of, name) for name, is_hollow in saved]
            )
        lost = functools.partial(changed, operation.name, "second result")
        residuals = [lost(each) if is_written_since(each, node.time) else each for each in node.residuals]
        kept = source.sequence(tuple, list(map(objects.tensor, residuals)))
        parents = source.sequence(tuple, [self._edge(parent) for parent in node.parents or ()])
        return source.call(Node, self._operation(operation), parents, inputs, output, kept, arrays)

    def _operation(self, operation: Operation) -> str:
        objects, source, gradient = self._objects, self._source, operation.gradient
        is_own = self._recorder.observer.is_own(gradient) if type(gradient) is types.FunctionType else False
        is_own = is_own or getattr(self._recorder.heap.known.get(id(gradient)), "varies", False)
        if not (operation.hooks or is_own or _holds_objects(tuple(operation.arguments.values()))):
            return self._shared_operation(operation)
        parts = map(objects.of, (dict(operation.arguments), operation.inputs, operation.output))
        name, unfused = map(source.constant, (operation.name, operation.unfused))
        rule = objects.of(gradient) if is_own else source.constant(gradient)
        return source.call(Operation, name, rule, *parts, unfused, objects.of(operation.hooks))

    def _shared_operation(self, operation: Operation) -> str:
        sized = self._sized

        def formula(tree: Any) -> str:
            terms = with_terms(self._recorder.environment.simplified, to_terms(tree))
            self._symbols |= {symbol: None for term in terms_in(terms) for symbol in symbols_of(term)}
            return sized.formula(terms)

        hollows: Sequence[Any] = (*operation.inputs, operation.output)
        *inputs, output = (hollow_expression(sized, each, formula(each.shape)) for each in hollows)
        arguments = sized.call(dict, formula([*operation.arguments.items()]))
        name, rule, unfused = map(sized.constant, (operation.name, operation.gradient, operation.unfused))
        made = sized.call(Operation, name, rule, arguments, sized.sequence(tuple, inputs), output, unfused)
        self._operations.append(made)
        return f"operations[{len(self._operations) - 1}]"

    def _alias(self, tensor: Tensor) -> str | None:
        """A view of another tensor that the caller has must know it, for writes to be tracked."""
        objects, recorder = self._objects, self._recorder
        windows = {id(found.value._window): found.value for found, _, _ in recorder.tensors if found.value._window}
        steps, step = [], tensor._window
        while step is not None and id(step) not in windows:
            steps.append(step)
            step = step.previous
        if not steps or not steps[0].is_attached():
            return None
        root = steps[0].root if step is None else windows[id(step)]
        is_mirror = memory_of(tensor) is not memory_of(root)
        is_reachable = id(root) in recorder.heap.known or objects.is_made(root)
        if not is_reachable and not (
            is_mirror and recorder.value_of(array_of(root)).root in (*recorder.sources, *recorder.graph.state)
        ):
            return None
        taken = [
            objects.of((each.primitive, each.recorded, each.operands, dict(each.arguments))) for each in steps[::-1]
        ]
        return self._source.call(_take_again, objects.tensor(tensor), objects.tensor(root), *taken)


def _holds_objects(tree: Any) -> bool:
    if isinstance(tree, tuple):
        return any(map(_holds_objects, tree))
    return type(tree) not in ATOMS and type(tree) not in KINDS


def _take_again(
    tensor: Tensor, view: Tensor, *steps: tuple[Primitive, bool, tuple[Tensor, ...], dict[str, Any]]
) -> None:
    for primitive, is_recorded, operands, arguments in steps:
        with enable_grad() if is_recorded else no_grad():
            view = Window(view, None, is_recorded, 0, primitive, operands, arguments, None).take(view)
    move(tensor, array_of(view))
    tensor._window = view._window
