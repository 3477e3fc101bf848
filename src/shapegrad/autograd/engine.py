"""Backward: visits recorded nodes from the latest to the earliest, and frees each as it goes."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from shapegrad.autograd.accumulation import accumulate, add_gradients
from shapegrad.batching.interpreter import Batching
from shapegrad.core.context import GradContext
from shapegrad.core.creation import tensor
from shapegrad.core.graph import LEAF, Edge, Node, announce
from shapegrad.core.hollow import identity
from shapegrad.core.memory import alias, array_of, memory_of
from shapegrad.core.mirrors import is_linked
from shapegrad.core.mode import MODE, Mode, current_mode
from shapegrad.core.samples import whole
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import edge_of
from shapegrad.ops.conversion import astype, copy
from shapegrad.ops.creation import zeros_like
from shapegrad.ops.indexing import Placed
from shapegrad.ops.sparse import SparseGradient
from shapegrad.shapes.errors import DTypeError, ShapeError

T = TypeVar("T")
Target = TypeVar("Target", Tensor, Node)
Seed: TypeAlias = Tensor | complex | None
Seeds: TypeAlias = Sequence[tuple[Edge, Tensor]]
Gradients: TypeAlias = Iterator[tuple[Tensor, Tensor]]

_GRADIENT_TYPES = Tensor, Placed
_UNWRITTEN = Placed, SparseGradient

gradient_filters: list[Callable[..., Gradients]] = []
"""Each `(gradients, leaves, *, accumulating, create_graph)` may change what backward finds, as DataParallel does."""


def backward(y: Tensor, /, dy: Seed = None, *, retain_graph: bool | None = None, create_graph: bool = False) -> None:
    """Add the gradient of `y` to the `.grad` of every leaf that it depends on, in place where there is one.

    `dy` is the gradient of `y` itself, of the same shape; a real scalar needs none. The graph is freed unless
    `retain_graph` is true. With `create_graph`, the gradients can be differentiated in turn. If a gradient rule
    raises, no `.grad` has changed.
    """
    add_to_grads(_leaf_gradients([(y, dy)], retain_graph, create_graph, accumulating=True), create_graph)


def backward_from_all(
    y: Sequence[Tensor], dy: Sequence[Seed] | None, retain_graph: bool | None, create_graph: bool
) -> None:
    """Do `backward` for the sum of several tensors."""
    add_to_grads(_leaf_gradients(_paired(y, dy), retain_graph, create_graph, accumulating=True), create_graph)


def add_to_grads(found: Iterable[tuple[Tensor, Tensor]], create_graph: bool) -> None:
    mode = current_mode()
    if mode.interpreters and any(isinstance(each, Batching) for each in mode.interpreters):
        raise RuntimeError(
            "vmap: backward() adds to `.grad`, and the samples have one that they all share; "
            "use sg.grad or sg.gradients, and return the result"
        )
    token = MODE.set(Mode(create_graph, mode.backend, mode.interpreters))
    try:
        accumulate(list(found))
    finally:
        MODE.reset(token)


def gradients(
    y: Tensor | Sequence[Tensor],
    dy: Seed | Sequence[Seed] = None,
    *,
    inputs: Tensor | Iterable[Tensor] | None = None,
    allow_unused: bool = False,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> dict[Tensor, Tensor]:
    """Return `{leaf: gradient}` for every leaf that requires a gradient and that `y` depends on.

    With `inputs`, return the gradients of those tensors alone, which may be any of the graph. One that `y` does not
    depend on is an error, or with `allow_unused` is left out. Several `y`, each with its `dy`, count as their sum.
    Each gradient has its tensor's shape and dtype, and memory of its own. No `.grad` and no leaf is changed. The other
    arguments are those of `Tensor.backward`.
    """
    outputs = _paired(y, dy)
    if inputs is None:
        return dict(_leaf_gradients(outputs, retain_graph, create_graph))
    wanted = {x: _input_edge(index, x) for index, x in enumerate([inputs] if isinstance(inputs, Tensor) else inputs)}
    seeds = _tracked_seeds(outputs)
    since = min([edge.time if isinstance(edge, Node) else 0 for edge in wanted.values()], default=0)
    nodes = ancestors(seeds, since)
    targets = set(wanted.values()).intersection(_edges(seeds, nodes))
    for index, (x, edge) in enumerate(wanted.items()):
        if edge not in targets and not allow_unused:
            raise RuntimeError(
                f"gradients: `y` does not depend on input {index}, of shape {x.shape}; a slice or reshape that is "
                "taken after `y` was computed is a new tensor. Pass allow_unused=True to leave such inputs out"
            )
    retain = create_graph if retain_graph is None else retain_graph
    found: Any = propagate(seeds, _leading_to(targets, nodes), targets, retain, create_graph)
    leaves = {edge for edge in targets if isinstance(edge, Tensor)}
    by_edge = dict(_filtered(found, leaves, False, create_graph) if leaves else found)
    return {x: by_edge[edge] for x, edge in wanted.items() if edge in by_edge}


def _paired(y: Any, dy: Any) -> list[tuple[Tensor, Seed]]:
    if not isinstance(y, tuple | list):
        return [(y, dy)]
    if dy is not None and not (isinstance(dy, tuple | list) and len(dy) == len(y)):
        raise ValueError(f"gradients: `y` is a sequence of {len(y)} tensors, so `dy` must be one of that length")
    return list(zip(y, dy or [None] * len(y), strict=True))


def _input_edge(index: int, x: Tensor) -> Any:
    if not isinstance(x, Tensor):
        raise TypeError(f"gradients: input {index} is {type(x).__name__}, not a tensor")
    if (edge := edge_of(x)) is None:
        raise RuntimeError(f"gradients: input {index} does not require a gradient; set that before `y` is computed")
    return edge


def iter_gradients(
    y: Tensor, dy: Seed = None, *, retain_graph: bool | None = None, create_graph: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the `(leaf, gradient)` pairs of `sg.gradients`, each as soon as it is final: last layers first.

    Backward advances only as the iterator does. No `.grad` and no leaf is changed.
    """
    return _leaf_gradients([(y, dy)], retain_graph, create_graph)


def watch(x: Tensor) -> tuple[Tensor, Node]:
    """Return `x` behind a fresh node, and that node. No other differentiation knows it, so nested ones stay apart."""
    watched = x.detach()
    watched._node = node = announce(identity(x.shape, x.dtype, edge_of(x)), watched)
    return watched, node


def pull_back(
    outputs: Sequence[tuple[Tensor, Seed]],
    targets: Sequence[Node],
    *,
    retain_graph: bool = False,
    own: Sequence[Node] = (),
) -> list[Tensor]:
    """Return the gradient at each node from `watch`, or zeros, given some tensors each with its own gradient.

    It is recorded only if ops are, and it has a source that someone further out may differentiate for. The nodes in
    `own` are no such source.
    """
    seeds = [(edge_of(y), _seed(y, dy)) for y, dy in outputs]
    nodes = ancestors(seeds, _earliest([*targets, *own]))
    is_nested = any(seed.requires_grad for _, seed in seeds) or _leaves_them(seeds, nodes)
    wanted, is_recorded = set(targets), is_nested and current_mode().recording
    found = dict(propagate(seeds, _leading_to(wanted, nodes), wanted, retain_graph, is_recorded))
    return [found[target] if target in found else zeros_like(target.operation.output) for target in targets]


def has_outer_source(tensors: Sequence[Tensor], targets: Sequence[Node]) -> bool:
    """Tell whether ops record, and `tensors` depend on anything tracked but the nodes from `watch`."""
    seeds = [(edge_of(x), x) for x in tensors]
    return current_mode().recording and _leaves_them(seeds, ancestors(seeds, _earliest(targets)))


def _earliest(nodes: Sequence[Node]) -> int:
    return min([node.time for node in nodes], default=0)


def _leaves_them(seeds: Seeds, nodes: list[Node]) -> bool:
    return not {None, *nodes}.issuperset(_edges(seeds, nodes))


def _leaf_gradients(
    outputs: Sequence[tuple[Tensor, Seed]], retain: bool | None, create_graph: bool, *, accumulating: bool = False
) -> Gradients:
    seeds = _tracked_seeds(outputs)
    nodes = ancestors(seeds)
    leaves = {edge for edge in _edges(seeds, nodes) if isinstance(edge, Tensor) and edge._node is LEAF}
    found = propagate(seeds, nodes, leaves, create_graph if retain is None else retain, create_graph)
    return _filtered(found, leaves, accumulating, create_graph)


def _filtered(found: Gradients, leaves: set[Tensor], accumulating: bool, create_graph: bool) -> Gradients:
    for gradient_filter in gradient_filters:
        found = gradient_filter(found, leaves, accumulating=accumulating, create_graph=create_graph)
    return found


def _tracked_seeds(outputs: Sequence[tuple[Tensor, Seed]]) -> Seeds:
    seeds = []
    for y, dy in outputs:
        seed, root = _seed(y, dy), edge_of(y)
        if root is None:
            raise RuntimeError(
                "backward: the tensor does not require a gradient: none of its inputs did, or it was made under no_grad"
            )
        seeds.append((root, seed))
    return seeds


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


def ancestors(seeds: Seeds, since: int = 0) -> list[Node]:
    """Return the nodes recorded from `since` on that the seeds' edges depend on, each before its inputs."""
    seen = {root for root, _ in seeds if isinstance(root, Node) and root.time >= since}
    nodes = list(seen)
    for node in nodes:
        if node.parents is None:
            raise _freed(node)
        for parent in node.parents:
            if type(parent) is Node and parent not in seen and parent.time >= since:
                seen.add(parent)
                nodes.append(parent)
    nodes.sort(key=operator.attrgetter("time"), reverse=True)
    return nodes


def _edges(seeds: Seeds, nodes: list[Node]) -> list[Edge]:
    return [*[root for root, _ in seeds], *[edge for node in nodes for edge in node.parents or ()]]


def _leading_to(targets: Collection[Edge], nodes: list[Node]) -> list[Node]:
    """Return those of `nodes` that depend on a target, in the same order."""
    reached, found = set(targets), []
    for node in reversed(nodes):
        if not reached.isdisjoint(node.parents or ()):
            reached.add(node)
            found.append(node)
    return found[::-1]


def _freed(node: Node) -> RuntimeError:
    return RuntimeError(
        f"backward: the graph through `{node.operation.name}` was freed by an earlier backward; "
        "pass retain_graph=True to that one, or detach() what is carried from step to step"
    )


def propagate(
    seeds: Seeds, nodes: list[Node], targets: Collection[Target], retain_graph: bool, create_graph: bool
) -> Iterator[tuple[Target, Tensor]]:
    """Run `nodes` in order, and yield each target with its gradient once its last user has run."""
    running = set(nodes)
    live: set[Edge] = {*nodes, *targets}
    last_user = {parent: node for node in nodes for parent in node.parents or () if parent in targets}
    pending: dict[Edge, Tensor | Placed] = {}
    shared = _SharedMemory([seed for _, seed in seeds])
    outer = current_mode()
    inner = Mode(create_graph, outer.backend, outer.interpreters)

    def start(seeds: Seeds) -> list[tuple[Target, Tensor]]:
        for root, seed in seeds:
            if root in live:
                pending[root] = _total(pending[root], seed) if root in pending else seed
        return [finish(root) for root in list(pending) if root in targets and root not in last_user]

    def finish(target: Any) -> tuple[Target, Tensor]:
        gradient = pending.pop(target)
        if type(gradient) is SparseGradient and type(target) is not Node:
            return target, gradient.typed_for(target)
        gradient = _arrived(gradient, target.operation.hooks if type(target) is Node else ())
        if target in running:  # Another target lies behind it.
            pending[target] = gradient
        elif shared.is_exclusive(gradient):
            return target, gradient if create_graph else alias(gradient)
        return target, copy(gradient)

    def visit(node: Node) -> list[tuple[Target, Tensor]]:
        parents = node.parents
        if parents is None:
            raise _freed(node)
        results: list[tuple[int, Tensor]] = []
        if (gradient := pending.pop(node, None)) is not None:  # Otherwise all that use it have omitted theirs.
            if type(gradient) in _UNWRITTEN or (node.operation.hooks and node not in targets):
                gradient = _arrived(gradient, node.operation.hooks)
            results = _differentiate(node, gradient, tuple(map(live.__contains__, parents)), inner)
        if len(results) > 1:
            shared.note(results)
        for index, result in results:
            parent = parents[index]
            pending[parent] = _total(pending[parent], result) if parent in pending else result
        finished: dict[Edge, None] = {}
        for parent in parents:
            if last_user.get(parent) is node and parent in pending:
                finished[parent] = None
        if not (retain_graph or create_graph):
            node.drop_values()
            node.parents = None
        return list(map(finish, finished))

    # The mode is set around each step, and never across a `yield`, where the caller's code runs.
    yield from _in_mode(inner, start, seeds)
    for node in nodes:
        yield from visit(node) if current_mode() == inner else _in_mode(inner, visit, node)


def _arrived(gradient: Tensor | Placed, hooks: Sequence[Callable[[Tensor], Tensor]]) -> Tensor:
    gradient = gradient.written_out() if isinstance(gradient, Placed) else gradient.to_dense()
    for hook in hooks:
        gradient = hook(gradient)
    return gradient


def _total(first: Tensor | Placed, second: Tensor | Placed) -> Tensor | Placed:
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return add_gradients(first, second)
    return Placed.total(first, second)


class _SharedMemory:
    """The memory that several gradients use, as `add` gives both inputs the same one. A leaf gets a copy of such."""

    def __init__(self, seeds: Sequence[Tensor]) -> None:
        self._known = {id(memory): weakref.ref(memory) for memory in [memory_of(seed) for seed in seeds]}

    def note(self, results: list[tuple[int, Tensor]]) -> None:
        seen = set()
        for _, gradient in results:
            if gradient.is_sparse:
                continue
            memory = memory_of(gradient)
            if id(memory) in seen:
                self._known[id(memory)] = weakref.ref(memory)
            seen.add(id(memory))

    def is_exclusive(self, gradient: Tensor) -> bool:
        """Tell whether `gradient` is dense, and all of a block of memory that nothing else uses."""
        array = whole(array_of(gradient))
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


def _differentiate(node: Node, gradient: Any, needed: tuple[bool, ...], mode: Mode) -> list[tuple[int, Tensor]]:
    """Return `(index, gradient)` for each input that needs one, checked against that input."""
    operation = node.operation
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
    return [each for each in results if each[0] not in ctx._omitted] if ctx._omitted else results


def _through_definition(
    unfused: Callable[..., Tensor], ctx: GradContext, indices: list[int]
) -> Iterable[tuple[int, Tensor]]:
    inputs = list(ctx.forward_inputs)
    targets = []
    for index in indices:
        inputs[index], target = watch(inputs[index])
        targets.append(target)
    return zip(indices, pull_back([(unfused(*inputs, **ctx.arguments), ctx.backward_input)], targets), strict=True)


def _wrong_gradient(name: str, index: int, result: object, expected: Tensor) -> Exception:
    subject = f"{name}: the gradient for input {index}"
    if not isinstance(result, Tensor):
        return TypeError(f"{subject} is {type(result).__name__}, not a tensor")
    if result.shape != expected.shape:
        return ShapeError(f"{subject} has shape {result.shape}, but that input has shape {expected.shape}")
    return DTypeError(f"{subject} has dtype {result.dtype}, but that input has dtype {expected.dtype}")
