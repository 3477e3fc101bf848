"""Backward: visits recorded nodes from the latest to the earliest, and frees each as it goes."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from shapegrad.autograd.accumulation import accumulate
from shapegrad.backends.reference import owner
from shapegrad.core.context import GradContext
from shapegrad.core.creation import tensor
from shapegrad.core.graph import LEAF, Edge, Node, Operation
from shapegrad.core.hollow import unsaved
from shapegrad.core.mirrors import is_linked
from shapegrad.core.mode import MODE, Mode, current_mode
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import edge_of
from shapegrad.ops.conversion import astype, copy
from shapegrad.ops.elementwise import add
from shapegrad.ops.indexing import Placed
from shapegrad.shapes.errors import DTypeError, ShapeError

T = TypeVar("T")
Target = TypeVar("Target", Tensor, Node)
Seed: TypeAlias = Tensor | complex | None
Gradients: TypeAlias = Iterator[tuple[Tensor, Tensor]]

_GRADIENT_TYPES = Tensor, Placed

gradient_filters: list[Callable[..., Gradients]] = []
"""Each `(gradients, leaves, *, accumulating, create_graph)` may change what backward finds. DataParallel adds one."""


def backward(y: Tensor, /, dy: Seed = None, *, retain_graph: bool | None = None, create_graph: bool = False) -> None:
    """Add the gradient of `y` to the `.grad` of every leaf that it depends on, in place where there is one.

    `dy` is the gradient of `y` itself, of the same shape; a real scalar needs none. The graph is freed unless
    `retain_graph` is true. With `create_graph`, the gradients can be differentiated in turn. If a gradient rule
    raises, no `.grad` has changed.
    """
    found = _leaf_gradients(y, dy, retain_graph, create_graph, accumulating=True)
    mode = current_mode()
    token = MODE.set(Mode(create_graph, mode.backend, mode.interpreters))
    try:
        accumulate(list(found))
    finally:
        MODE.reset(token)


def gradients(
    y: Tensor, dy: Seed = None, *, retain_graph: bool | None = None, create_graph: bool = False
) -> dict[Tensor, Tensor]:
    """Return `{leaf: gradient}` for every leaf that requires a gradient and that `y` depends on.

    Each gradient has its leaf's shape and dtype, and memory of its own. No `.grad` and no leaf is changed. The
    arguments are those of `Tensor.backward`.
    """
    return dict(_leaf_gradients(y, dy, retain_graph, create_graph))


def iter_gradients(
    y: Tensor, dy: Seed = None, *, retain_graph: bool | None = None, create_graph: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the `(leaf, gradient)` pairs of `sg.gradients`, each as soon as it is final: last layers first.

    Backward advances only as the iterator does. No `.grad` and no leaf is changed.
    """
    return _leaf_gradients(y, dy, retain_graph, create_graph)


def watch(x: Tensor) -> tuple[Tensor, Node]:
    """Return `x` behind a fresh node, and that node. No other differentiation knows it, so nested ones stay apart."""
    hollow = unsaved("input", x.shape, x.dtype)
    operation = Operation("input", operator.attrgetter("backward_input"), {}, (hollow,), hollow)
    watched = x.detach()
    watched._node = node = Node(operation, (edge_of(x),))
    return watched, node


def pull_back(y: Tensor, dy: Seed, targets: Sequence[Node], *, retain_graph: bool = False) -> tuple[list[Tensor], bool]:
    """Return the gradient of `y` at each node from `watch` (zeros if `y` does not depend on it), and if it is recorded.

    It is recorded only if ops are, and `y` also has a source that someone further out may differentiate for.
    """
    seed, root = _seed(y, dy), edge_of(y)
    nodes = ancestors(root, since=min((target.time for target in targets), default=0))
    inside = {None, *nodes}
    nested = current_mode().recording and (seed.requires_grad or not inside.issuperset(_edges(root, nodes)))
    wanted = set(targets)
    found = dict(propagate(root, seed, _leading_to(wanted, nodes), wanted, retain_graph, nested))
    return [found[target] if target in found else _zeros_like(target.operation.output) for target in targets], nested


def _leaf_gradients(
    y: Tensor, dy: Seed, retain: bool | None, create_graph: bool, *, accumulating: bool = False
) -> Gradients:
    seed, root = _seed(y, dy), edge_of(y)
    if root is None:
        raise RuntimeError(
            "backward: the tensor does not require a gradient: none of its inputs did, or it was made under no_grad"
        )
    nodes = ancestors(root)
    leaves = {edge for edge in _edges(root, nodes) if isinstance(edge, Tensor) and edge._node is LEAF}
    found = propagate(root, seed, nodes, leaves, create_graph if retain is None else retain, create_graph)
    for gradient_filter in gradient_filters:
        found = gradient_filter(found, leaves, accumulating=accumulating, create_graph=create_graph)
    return found


def _seed(y: Tensor, dy: Seed) -> Tensor:
    if not isinstance(y, Tensor):
        raise TypeError(f"backward: expected a tensor, not {type(y).__name__}")
    if dy is None:
        if y.numel() != 1:
            raise ShapeError(f"backward: a tensor of shape {y.shape} is no scalar", hint="reduce it, or pass `dy`")
        if y.dtype.kind == "c":
            raise DTypeError("backward: the tensor is complex", hint="take a real loss, or pass `dy`")
        return wrap(np.array(1, y.dtype, ndmin=y.ndim))
    seed = dy if isinstance(dy, Tensor) else tensor(dy, y.dtype)
    if seed.shape != y.shape:
        raise ShapeError(f"backward: shapes differ: the tensor is {y.shape}, `dy` is {seed.shape}")
    if seed.dtype.kind == "c" and y.dtype.kind != "c":
        raise DTypeError("backward: `dy` is complex, but the tensor is real")
    return astype(seed, y.dtype, copy=False)


def _zeros_like(x: Tensor) -> Tensor:
    return copy(wrap(np.broadcast_to(np.zeros((), x.dtype), x.shape)))


def ancestors(root: Edge, since: int = 0) -> list[Node]:
    """Return the nodes recorded from `since` on that `root` depends on, each before its inputs."""
    nodes = [root] if isinstance(root, Node) and root.time >= since else []
    seen = set(nodes)
    for node in nodes:
        if node.parents is None:
            raise _freed(node)
        for parent in node.parents:
            if type(parent) is Node and parent not in seen and parent.time >= since:
                seen.add(parent)
                nodes.append(parent)
    nodes.sort(key=operator.attrgetter("time"), reverse=True)
    return nodes


def _edges(root: Edge, nodes: list[Node]) -> list[Edge]:
    return [root, *[edge for node in nodes for edge in node.parents or ()]]


def _leading_to(targets: Collection[Node], nodes: list[Node]) -> list[Node]:
    """Return those of `nodes` that depend on a target, in the same order."""
    reached: set[Edge] = set(targets)
    for node in reversed(nodes):
        if not reached.isdisjoint(node.parents or ()):
            reached.add(node)
    return [node for node in nodes if node in reached and node not in targets]


def _freed(node: Node) -> RuntimeError:
    return RuntimeError(
        f"backward: the graph through `{node.operation.name}` was freed by an earlier backward; "
        "pass retain_graph=True to that one, or detach() what is carried from step to step"
    )


def propagate(
    root: Edge, seed: Tensor, nodes: list[Node], targets: Collection[Target], retain_graph: bool, create_graph: bool
) -> Iterator[tuple[Target, Tensor]]:
    """Run `nodes` in order, and yield each target with its gradient once its last user has run."""
    live: set[Edge] = {*nodes, *targets}
    last_user = {parent: node for node in nodes for parent in node.parents or () if parent in targets}
    pending: dict[Edge, Tensor | Placed] = {root: seed}
    shared = _SharedMemory(seed)
    outer = current_mode()
    inner = Mode(create_graph, outer.backend, outer.interpreters)

    def finish(target: Any) -> tuple[Target, Tensor]:
        gradient = pending.pop(target)
        if isinstance(gradient, Placed):
            gradient = gradient.written_out()
        if not shared.is_exclusive(gradient):
            return target, copy(gradient)
        return target, gradient if create_graph else wrap(gradient._data)

    def visit(node: Node) -> list[tuple[Target, Tensor]]:
        parents = node.parents
        if parents is None:
            raise _freed(node)
        results = _differentiate(node, pending.pop(node), tuple(map(live.__contains__, parents)), inner)
        if len(results) > 1:
            shared.note(results)
        finished: dict[Edge, None] = {}
        for index, result in results:
            parent = parents[index]
            pending[parent] = _total(pending[parent], result) if parent in pending else result
            if last_user.get(parent) is node:
                finished[parent] = None
        if not (retain_graph or create_graph):
            node.drop_values()
            node.parents = None
        return list(map(finish, finished))

    # The mode is set around each step, and never across a `yield`, where the caller's code runs.
    if root in targets:
        yield _in_mode(inner, finish, root)
    for node in nodes:
        yield from visit(node) if current_mode() == inner else _in_mode(inner, visit, node)


def _total(first: Tensor | Placed, second: Tensor | Placed) -> Tensor | Placed:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return add(first, second)
    return Placed.total(first, second)


class _SharedMemory:
    """The memory that several gradients use, as `add` gives both inputs the same one. A leaf gets a copy of such."""

    def __init__(self, seed: Tensor) -> None:
        memory = owner(seed._data)
        self._known = {id(memory): weakref.ref(memory)}

    def note(self, results: list[tuple[int, Tensor]]) -> None:
        seen = set()
        for _, gradient in results:
            memory = owner(gradient._data)
            if id(memory) in seen:
                self._known[id(memory)] = weakref.ref(memory)
            seen.add(id(memory))

    def is_exclusive(self, gradient: Tensor) -> bool:
        """Tell whether `gradient` is dense, and all of a block of memory that nothing else uses."""
        array = gradient._data
        memory = owner(array)
        known = self._known.get(id(memory))
        is_shared = (known is not None and known() is memory) or is_linked(array)
        return array.flags.carray and array.size == memory.size and not is_shared


def _in_mode(mode: Mode, step: Callable[[Any], T], argument: object) -> T:
    token = MODE.set(mode)
    try:
        return step(argument)
    finally:
        MODE.reset(token)


def _differentiate(
    node: Node, gradient: Tensor | Placed, needed: tuple[bool, ...], mode: Mode
) -> list[tuple[int, Tensor]]:
    """Return `(index, gradient)` for each input that needs one, checked against that input."""
    operation = node.operation
    if isinstance(gradient, Placed):
        gradient = gradient.written_out()
    for hook in operation.hooks:
        gradient = hook(gradient)
    indices = itertools.compress(itertools.count(), needed)
    ctx = GradContext(node if node.recompute is None else node.recompute(), gradient, needed)
    for interpreter in mode.interpreters:
        interpreter.will_differentiate(node)
    results: list[tuple[int, Tensor]] = []
    try:
        if mode.recording and operation.unfused is not None:
            results += _through_definition(operation.unfused, ctx, list(indices))
        else:
            for index in indices:
                ctx.backward_output_index = index
                results.append((index, operation.gradient(ctx)))
    finally:
        for interpreter in mode.interpreters:
            interpreter.differentiated(node, results)
    for index, result in results:
        expected = operation.inputs[index]
        if not isinstance(result, _GRADIENT_TYPES) or result.shape != expected.shape or result.dtype != expected.dtype:
            raise _wrong_gradient(operation.name, index, result, expected)
    return results


def _through_definition(
    unfused: Callable[..., Tensor], ctx: GradContext, indices: list[int]
) -> Iterable[tuple[int, Tensor]]:
    inputs = list(ctx.forward_inputs)
    targets = []
    for index in indices:
        inputs[index], target = watch(inputs[index])
        targets.append(target)
    return zip(indices, pull_back(unfused(*inputs, **ctx.arguments), ctx.backward_input, targets)[0], strict=True)


def _wrong_gradient(name: str, index: int, result: object, expected: Tensor) -> Exception:
    subject = f"{name}: the gradient for input {index}"
    if not isinstance(result, Tensor):
        return TypeError(f"{subject} is {type(result).__name__}, not a tensor")
    if result.shape != expected.shape:
        return ShapeError(f"{subject} has shape {result.shape}, but that input has shape {expected.shape}")
    return DTypeError(f"{subject} has dtype {result.dtype}, but that input has dtype {expected.dtype}")
