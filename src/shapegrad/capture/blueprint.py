"""The tensors that a call leaves behind, with their history, described so that a replay can make them again.

Results get the very graph that eager code would have recorded, on the replay's memory. So a later backward, of any
order and with all of its checks, is ordinary backward.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from shapegrad.backends.native.view import Buffer, View
from shapegrad.backends.reference import Array, owner
from shapegrad.capture import _loops, memory, trees
from shapegrad.capture.recorder import Recorder
from shapegrad.capture.trees import Slot
from shapegrad.core.clock import written_since
from shapegrad.core.context import saved_inputs
from shapegrad.core.graph import LEAF, Edge, Node, Operation
from shapegrad.core.hollow import Hollow, changed
from shapegrad.core.mode import enable_grad, no_grad
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import Window, edge_of

Link: TypeAlias = Slot | int | Node | None
"""An edge: that of the tensor in a slot, a new node by its number, or one that is the same on every call."""

_Recipe: TypeAlias = Tensor | tuple[int | Array, View | None, type[Tensor], Node | None]
"""A tensor that lives on, or how to make one: its array or that array's position, its part of it, its type and node."""


_UNBOUND: dict[str, Any] = {"root": None, "root_node": None, "operands": (), "previous": None}


class _Tensor(NamedTuple):
    original: weakref.ref[Tensor]
    kind: type[Tensor]
    view: View
    node: Link


class _Node(NamedTuple):
    operation: Operation
    arguments: Callable[[list[Tensor]], Any] | None
    """Builds the operation's arguments, where those hold tensors."""
    parents: tuple[Link, ...]
    inputs: tuple[Slot | Tensor, ...] | None
    output: Slot | None
    residuals: tuple[Slot | Tensor, ...]


class _Alias(NamedTuple):
    """A result that is a view of another tensor that the caller has, and must know it for writes to be tracked."""

    slot: int
    root: int
    steps: list[tuple[Window, list[Slot]]]
    """Each with the slots of its operands."""


class Draft:
    """Numbers tensors and nodes while the originals are alive. The first slots are those of the given tensors."""

    def __init__(self, recorder: Recorder, given: Sequence[Tensor]) -> None:
        self._recorder = recorder
        self._given = given
        self._slots = {id(tensor): slot for slot, tensor in enumerate(given)}
        self._given_edges = {tensor._node: Slot(slot) for slot, tensor in enumerate(given)}
        self._originals: list[Tensor] = []
        self._numbers: dict[Node, int] = {}
        self._pending: list[Node] = []
        self.tensors: list[_Tensor] = []
        self.nodes: list[tuple[int, _Node]] = []
        self.aliases: list[_Alias] = []
        self.held: dict[Buffer, Array] = {}
        """The computed memory that the tensors are on."""

    def template(self, tree: Any) -> Any:
        """Return a copy of `tree` with a slot for each tensor."""
        return trees.map_leaves(lambda leaf: self.slot(leaf) if _has_values(leaf) else leaf, tree)

    def knows(self, tensor: Tensor) -> bool:
        return id(tensor) in self._slots

    def slot(self, tensor: Tensor) -> Slot:
        if id(tensor) not in self._slots:
            view, edge = self._recorder.view_of(tensor._data), edge_of(tensor)
            if view.buffer in self._recorder.made:
                self.held[view.buffer] = owner(tensor._data)
            elif view.buffer in self._recorder.outside:
                self._recorder.sight(tensor)
            node = LEAF if edge is tensor else self._link(edge)
            self._slots[id(tensor)] = len(self._given) + len(self.tensors)
            self._originals.append(tensor)
            self.tensors.append(_Tensor(weakref.ref(tensor), type(tensor), view, node))
        return Slot(self._slots[id(tensor)])

    def note_aliases(self) -> None:
        """Call this once all that the caller can reach has a slot, and before the history is followed."""
        windows = {id(tensor._window): tensor for tensor in self._given if tensor._window is not None}
        for tensor in list(self._originals):
            steps, step = [], tensor._window
            while step is not None and id(step) not in windows:
                steps.append(step)
                step = step.previous
            if not steps or not steps[0].is_attached():
                continue
            root = steps[0].root if step is None else windows[id(step)]
            is_mirror = owner(tensor._data) is not owner(root._data)
            if self.knows(root) or (
                (is_mirror or root._node is not None)
                and self._recorder.view_of(root._data).buffer not in self._recorder.made
            ):
                bare = [(each._replace(**_UNBOUND), list(map(self.slot, each.operands))) for each in steps[::-1]]
                self.aliases.append(_Alias(self.slot(tensor).position, self.slot(root).position, bare))

    def follow_history(self) -> None:
        for node in self._pending:
            self.nodes.append((node.time, self._describe(node)))

    def release(self) -> None:
        """Let go of the originals."""
        self._given, self._originals, self._pending, self._numbers = (), [], [], {}

    def _link(self, edge: Edge) -> Link:
        if edge is None:
            return None
        if isinstance(edge, Tensor):
            return self.slot(edge)
        if edge.time < self._recorder.start:
            return self._given_edges.get(edge, edge)
        if edge.parents is None:
            # A freed node only names its op, in an error. Its arguments might hold tensors.
            freed = Node(dataclasses.replace(edge.operation, arguments={}), ())
            freed.parents = None
            return freed
        if edge not in self._numbers:
            self._numbers[edge] = len(self._pending)
            self._pending.append(edge)
        return self._numbers[edge]

    def _describe(self, node: Node) -> _Node:
        operation, arguments = node.operation, None
        if node.recompute is not None:
            self._recorder.refuse("it returns the history of a checkpoint; compile the backward pass with it")
        if any(isinstance(leaf, Tensor | Node) for leaf in trees.leaves(operation.arguments)):
            without_nodes = trees.map_leaves(lambda leaf: None if type(leaf) is Node else leaf, operation.arguments)
            arguments = trees.filler(self.template(without_nodes))
            operation = dataclasses.replace(operation, arguments={})

        def saved(value: Tensor, what: str) -> Slot | Tensor:
            return changed(operation.name, what, value) if written_since(value._data, node.time) else self.slot(value)

        inputs = None
        if node.inputs is not None:
            inputs = tuple(self.template(saved_inputs(node)))
        output = None if node.output is None else saved(wrap(node.output), "output")
        if isinstance(output, Tensor):
            operation, output = dataclasses.replace(operation, output=output), None
        residuals = tuple(saved(value, "second result") for value in node.residuals)
        return _Node(operation, arguments, tuple(map(self._link, node.parents or ())), inputs, output, residuals)


def _has_values(leaf: object) -> bool:
    return isinstance(leaf, Tensor) and not isinstance(leaf, Hollow)


def _as_plain(recipe: _Recipe) -> tuple[int, Node | None] | None:
    """Return the position and the node, if the recipe is for an ordinary tensor on the whole of an array."""
    if isinstance(recipe, Tensor):
        return None
    source, view, kind, node = recipe
    return (source, node) if isinstance(source, int) and view is None and kind is Tensor else None


class Blueprint:
    """A finished draft. `arrays` says which of the arrays that `build` takes is each buffer's, and in what layout."""

    def __init__(self, draft: Draft, arrays: Sequence[View], state: dict[Buffer, Array]) -> None:
        positions = {view.buffer: position for position, view in enumerate(arrays)}
        self._recipes: list[_Recipe] = []
        self._links: list[tuple[int, Link]] = []
        first = len(draft._slots) - len(draft.tensors)
        for slot, (original, kind, view, link) in enumerate(draft.tensors, first):
            if (survivor := original()) is not None:
                self._recipes.append(survivor)
                continue
            source = positions[view.buffer] if view.buffer in positions else state[view.buffer]
            whole = isinstance(source, int) and arrays[source] == view
            fixed = link if isinstance(link, Node) else None
            self._recipes.append((source, None if whole else view, kind, fixed))
            if link is not fixed:
                self._links.append((slot, link))
        self._nodes = sorted(enumerate(draft.nodes), key=lambda entry: entry[1][0])
        self._aliases = [alias for alias in draft.aliases if not isinstance(self._recipes[alias.slot - first], Tensor)]
        plain = [_as_plain(recipe) for recipe in self._recipes]
        self._plain = None if None in plain else tuple(filter(None, plain))

    def build(self, tensors: list[Tensor], arrays: list[Array], data: Sequence[tuple[Tensor | int, int]]) -> None:
        """Fill the slots that follow those of the given `tensors`, and give each subject in `data` that of a slot."""
        if self._plain is None:
            self._build_tensors(tensors, arrays)
        else:
            _loops.append_wrapped(tensors, arrays, self._plain)
        for subject, slot in data:
            (tensors[subject] if isinstance(subject, int) else subject).data = tensors[slot]
        if self._links or self._aliases:
            self._build_history(tensors)

    def _build_tensors(self, tensors: list[Tensor], arrays: Sequence[Array]) -> None:
        for recipe in self._recipes:
            if type(recipe) is not tuple:
                tensors.append(recipe)  # type: ignore[arg-type]
                continue
            source, view, kind, node = recipe
            array = arrays[source] if type(source) is int else source
            tensor = wrap(array if view is None else memory.window(array, view), kind)  # type: ignore[arg-type]
            tensor._node = node
            tensors.append(tensor)

    def _build_history(self, tensors: list[Tensor]) -> None:
        nodes: list[Any] = [None] * len(self._nodes)

        def edge(link: Link) -> Any:
            if type(link) is int:
                return nodes[link]
            return edge_of(tensors[link.position]) if type(link) is Slot else link

        def saved(values: Sequence[Any]) -> tuple[Tensor, ...]:
            return tuple([tensors[value.position] if type(value) is Slot else value for value in values])

        for number, (_, (operation, arguments, parents, inputs, output, residuals)) in self._nodes:
            if arguments is not None:
                operation = dataclasses.replace(operation, arguments=arguments(tensors))
            array = None if output is None else tensors[output.position]._data
            values = None if inputs is None else saved(inputs)
            held = tuple([None if type(value) is Hollow else value._data for value in values or ()])
            nodes[number] = Node(operation, tuple(map(edge, parents)), values, array, saved(residuals), held)
        for slot, link in self._links:
            tensors[slot]._node = edge(link)
        for slot, root, steps in self._aliases:
            view = tensors[root]
            for step, operands in steps:
                with enable_grad() if step.recorded else no_grad():
                    view = step._replace(operands=saved(operands)).take(view)
            tensors[slot]._data, tensors[slot]._window = view._data, view._window
