"""Which layer feeds which, and with what shapes, in the names of the model's own axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from shapegrad.core import trees
from shapegrad.core.memory import array_of
from shapegrad.core.mode import Interpreter, interpreting
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.export.axes import Axes
from shapegrad.export.evaluation import evaluating, hooked, suited
from shapegrad.export.tracing import trace
from shapegrad.formulas.numbers import to_terms
from shapegrad.formulas.solver import TracingSolver
from shapegrad.graph.python.control import unobserved
from shapegrad.nn.module import Module
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.sizes import Dim


@dataclass
class Node:
    """An input, the output, one call of a layer that has no parts, or the ops between two such calls."""

    kind: str
    words: list[str] = field(default_factory=list)


class Dataflow(NamedTuple):
    nodes: list[Node]
    """In the order in which they run."""
    edges: dict[tuple[int, int], list[str]]
    """The shapes that pass from one node to another."""
    caveat: str


class _Follower(Interpreter):
    def __init__(self, model: Module, names: list[str]) -> None:
        self._model, self._input_names = model, names
        self._layers = {id(each): name for name, each in model.named_modules() if name and not [*each.children()]}
        self.nodes: list[Node] = []
        self.edges: dict[tuple[int, int], dict[int, tuple[Dim, ...]]] = {}
        self._sources: dict[int, tuple[int, object]] = {}
        """By the `id` of a tensor's array: the node that last gave it, and the array, which keeps that `id` taken."""
        self._depth = 0
        self._is_open = False

    def run(self, *inputs: Tensor) -> Any:
        with interpreting(self):
            unobserved(self._begin, inputs)
            result = self._model(*unobserved(suited, self._model, inputs))
            unobserved(self._add, Node("output", ["output"]), result)
        return result

    @contextmanager
    def following(self) -> Iterator[None]:
        def unseen(hook: Callable[..., None]) -> Callable[..., None]:
            return partial(unobserved, hook)

        with hooked(self._model, unseen(self._enter), unseen(self._leave)), evaluating(self._model):
            yield

    def _begin(self, inputs: Iterable[Tensor]) -> None:
        for name, tensor in zip(self._input_names, inputs, strict=True):
            self._add(Node("input", [name]), ())
            self._gives(tensor)

    def _enter(self, module: Module, arguments: object) -> None:
        self._is_open = False
        if id(module) in self._layers and not self._depth:
            self._add(Node("layer", [f"{self._layers[id(module)]} ({type(module).__name__})"]), arguments)
        self._depth += id(module) in self._layers

    def _leave(self, module: Module, arguments: object, output: object) -> None:
        self._is_open = False
        if id(module) in self._layers:
            self._depth -= 1
            self._gives(output)

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        results = primitive.proceed(inputs, arguments)
        unobserved(self._ran, primitive.name, inputs, results)
        return results

    def _ran(self, name: str, inputs: tuple[Any, ...], results: tuple[Tensor, ...]) -> None:
        if not self._depth:
            if not self._is_open:
                self._add(Node("ops"), ())
            self._is_open = True
            self.nodes[-1].words.append(name)
        self._takes(inputs)
        self._gives(results)

    def _add(self, node: Node, inputs: object) -> None:
        self.nodes.append(node)
        self._takes(inputs)

    def _takes(self, tree: object) -> None:
        last = len(self.nodes) - 1
        for tensor in _tensors(tree):
            if (source := self._sources.get(id(array_of(tensor)), (last,))[0]) != last:
                self.edges.setdefault((source, last), {})[id(array_of(tensor))] = to_terms(tuple(tensor.shape))

    def _gives(self, tree: object) -> None:
        self._sources.update({id(array_of(each)): (len(self.nodes) - 1, array_of(each)) for each in _tensors(tree)})

    def result(self, simplified: Callable[[Dim], Dim], caveat: str = "") -> Dataflow:
        edges = {
            ends: [format_shape(tuple(map(simplified, shape))) for shape in shapes.values()]
            for ends, shapes in self.edges.items()
        }
        return Dataflow(self.nodes, edges, caveat)


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in trees.leaves(tree) if isinstance(leaf, Tensor)]


def dataflow(model: Module, inputs: list[Tensor]) -> Dataflow:
    """Run a model on symbolic sizes. Where that cannot be done, the shapes are those of these inputs."""
    axes = Axes(model, tuple(inputs))
    names = [each.name for each in axes.inputs]
    try:
        with (follower := _Follower(model, names)).following():
            path = trace(follower.run, tuple(inputs), axes, axes.example(), None, TracingSolver)
        return follower.result(path.graph.environment.simplified)
    except Exception as error:
        with (follower := _Follower(model, names)).following():
            follower.run(*inputs)
        cause = str(error).removeprefix("export_onnx: ").partition(", which a file")[0]
        return follower.result(lambda size: size, f"Sizes are those of the given input: {cause}")
