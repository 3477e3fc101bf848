"""The axes of a model's inputs: which are dynamic, and what each is called."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from shapegrad.core._dispatch import wrap_like
from shapegrad.core.memory import host_values
from shapegrad.core.tensor import Tensor
from shapegrad.graph.signature import Signature
from shapegrad.shapes.annotation import Axis, parse_expression
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, of_atom, symbol, symbols_of

Sizes = dict[Symbol, int]


class Input(NamedTuple):
    """`labels` holds for each axis its name, an expression of names, or None where the size is fixed."""

    name: str
    example: Tensor
    labels: list[str | None]

    def shape(self, sizes: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return the shape, given a number or a polynomial for each name."""
        return tuple(
            size if label is None else sizes[label] if label in sizes else eval(label, {"__builtins__": {}}, sizes)
            for label, size in zip(self.labels, self.example.shape, strict=True)
        )

    def resized(self, shape: tuple[int, ...]) -> Tensor:
        """Return a new tensor that repeats the example's values, so that indices stay in range."""
        array = host_values(self.example)
        if not array.size:
            return wrap_like(np.zeros(shape, array.dtype), self.example)
        for axis, size in enumerate(shape):
            array = array.take(range(size), axis, mode="wrap")
        return wrap_like(array.copy(), self.example)


class Axes:
    def __init__(self, model: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.given: dict[str, int] = {}
        """The example's size for each name."""
        self.guessed: set[str] = set()
        """The names that no annotation gave."""
        self.twins: list[str] = []
        """First axes without a name, which are as large as `batch` in the example, perhaps by chance."""
        self.inputs = [
            Input(name, tensor, self._label(name, tensor.shape, axes))
            for name, tensor, axes, _ in Signature(model).arguments(arguments, {})
        ]
        for _, _, labels in self.inputs:
            labels[:] = [label if label and _names(label) <= self.given.keys() else None for label in labels]
        terms = [symbol(name, "opaque", least=min(size, 1)) for name, size in self.given.items()]
        self.symbols = {each.name: each for term in terms for each in symbols_of(term)}
        """Of the names that are still dynamic."""

    def _label(self, name: str, shape: tuple[int, ...], axes: list[Axis] | None) -> list[str | None]:
        labels: list[str | None] = []
        for position, size in enumerate(shape):
            axis = Axis("fixed" if position else "anonymous", "") if axes is None else axes[position]
            label, own = axis.text if axis.kind != "fixed" else None, f"{name}_{position}"
            if axis.kind == "anonymous":
                label = "batch" if not position and "batch" not in self.given else own
                self.guessed |= {label} - self.given.keys()
                self.twins += [own] if not position and self.given.get("batch") == size else []
            if label and axis.broadcastable and size == 1:
                label = None
            elif label and axis.kind != "symbolic":
                # The items of a list may differ in a name.
                label = label if self.given.get(label, size) == size else own
                self.given[label] = size
            labels.append(label)
        return labels

    def tie(self, name: str, other: str) -> None:
        """Let the axis `name` be the axis `other`."""
        del self.symbols[name], self.given[name]
        for _, _, labels in self.inputs:
            labels[:] = [other if label == name else label for label in labels]

    def example(self) -> Sizes:
        return {each: self.given[name] for name, each in self.symbols.items()}

    def terms(self) -> dict[str, Dim]:
        return {**self.given, **{name: of_atom(each) for name, each in self.symbols.items()}}


def _names(label: str) -> set[str]:
    """Return the names in an axis. One that is more than arithmetic on names gets one that no axis has."""
    if label.isidentifier():
        return {label}
    tree, interpolations = parse_expression(label)
    nodes = [ast.Pass()] if tree is None or interpolations else list(ast.walk(tree))
    plain = ast.Name | ast.BinOp | ast.Constant | ast.Load | ast.Add | ast.Sub | ast.Mult | ast.FloorDiv | ast.Mod
    is_plain = all(isinstance(node, plain) and type(getattr(node, "value", 0)) is int for node in nodes)
    return {node.id for node in nodes if isinstance(node, ast.Name)} if is_plain else {""}
