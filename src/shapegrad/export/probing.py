"""Traces a model at several sizes of its dynamic axes. What differs between the traces depends on those axes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from shapegrad.capture import trees
from shapegrad.core.tensor import Tensor
from shapegrad.export.errors import ExportError
from shapegrad.export.signature import declared
from shapegrad.export.trace import Trace, named_tensors, resized, trace
from shapegrad.shapes.annotation import Axis, parse_expression
from shapegrad.shapes.rules.indexing import Slice

Sizes = dict[str, int]

_LARGEST_LIMIT = 4096
_MOST_LIMITS = 4
"""Each costs two runs of the model at about that size."""


class Input(NamedTuple):
    """`axes` holds for each axis its name, an expression of names, or None where the size is fixed."""

    name: str
    example: Tensor
    axes: list[str | None]


class Probe(NamedTuple):
    sizes: Sizes
    trace: Trace


class Prober:
    def __init__(self, model: Callable[..., Any], arguments: tuple[Any, ...], translated: Collection[str]) -> None:
        self._model, self._arguments, self._translated = model, arguments, translated
        self.inputs: list[Input] = []
        self.example: Sizes = {}
        self.guessed: set[str] = set()
        """The names that no annotation gave."""
        self.pinned: dict[str, str] = {}
        """The names that must keep the example's size, each with the reason."""
        for argument, declaration in zip(arguments, declared(model, len(arguments))[0], strict=True):
            for name, tensor in named_tensors(argument, declaration.name):
                axes = declaration.axes_at(tensor.ndim) if tensor is argument else None
                self.inputs.append(Input(name, tensor, self._name_axes(name, tensor.shape, axes)))
        for _, _, labels in self.inputs:
            labels[:] = [label if label and _names(label) <= self.example.keys() else None for label in labels]

    def _name_axes(self, name: str, shape: tuple[int, ...], axes: list[Axis] | None) -> list[str | None]:
        labels: list[str | None] = []
        for position, size in enumerate(shape):
            axis = Axis("fixed" if position else "anonymous", "") if axes is None else axes[position]
            label = axis.text if axis.kind != "fixed" else None
            if axis.kind == "anonymous":
                label = "batch" if not position and self.example.get("batch", size) == size else f"{name}_{position}"
                self.guessed |= {label} - self.example.keys()
            if label and axis.kind != "symbolic":
                is_stretched = axis.broadcastable and size == 1
                label = label if not is_stretched and self.example.setdefault(label, size) == size else None
            labels.append(label)
        return labels

    def _trace(self, sizes: Sizes) -> Trace:
        tensors = (
            resized(
                example,
                [
                    size if label is None else _size(label, sizes)
                    for label, size in zip(labels, example.shape, strict=True)
                ],
            )
            for _, example, labels in self.inputs
        )
        arguments = trees.map_leaves(lambda leaf: next(tensors) if isinstance(leaf, Tensor) else leaf, self._arguments)
        return trace(self._model, arguments, self._translated)

    def _try(self, sizes: Sizes) -> Trace | None:
        try:
            return self._trace(sizes)
        except ExportError:
            raise
        except Exception:  # the model refuses these sizes, in whatever way it likes
            return None

    def probe(self) -> list[Probe]:
        """Return traces with one outline. Each but the first and the last changes one name's size from the first's."""
        given = base = Probe(self.example, self._trace(self.example))
        # A size of 1 may take a path of its own, through broadcasting for one.
        for name in [name for name, size in self.example.items() if size == 1 and name not in self.pinned]:
            sizes = base.sizes | {name: 2}
            if (found := self._try(sizes)) is not None:
                base = Probe(sizes, found)
        outline = base.trace.outline()
        probes, joint = [base], dict(base.sizes)
        for name in [name for name in self.example if name not in self.pinned]:
            for choices in _other_sizes(base.sizes[name], _limits(probes)):
                attempts = (base.sizes | {name: size} for size in choices)
                tried = [probe.sizes for probe in probes]
                found_probes = (
                    Probe(sizes, found) for sizes in attempts if sizes not in tried and (found := self._try(sizes))
                )
                if (probe := next(found_probes, None)) is None:
                    continue
                if probe.trace.outline() != outline:
                    self.pinned[name] = "the model runs other ops at other sizes, as a Python loop over it does"
                    return self.probe()
                probes.append(probe)
                joint[name] = probe.sizes[name] if joint[name] == base.sizes[name] else joint[name]
        is_new = joint not in [probe.sizes for probe in probes]
        if is_new and (found := self._try(joint)) is not None and found.outline() == outline:
            probes.append(Probe(joint, found))
        if given is not base and given.trace.outline() == outline:
            probes.append(given)
        return probes


def _limits(probes: list[Probe]) -> Iterator[int]:
    """Yield the fixed bounds of slices of an axis that varies in `probes`, as those are when first asked.

    The size of `x[:, -64:]` seems to be that of `x`, or else to be 64, until sizes on both sides have been seen.
    """
    first, other = probes[0].trace, probes[-1].trace
    limits: set[int] = set()
    for op, twin in zip(first.ops, other.ops, strict=True):
        if op.name in ("slice", "index") and first.shapes[op.inputs[0]] != other.shapes[op.inputs[0]]:
            key, shapes = op.arguments["key"], (first.shapes[op.inputs[0]], other.shapes[op.inputs[0]])
            for axis, item in _sliced_axes(key, len(shapes[0])):
                if item in twin.arguments["key"] and shapes[0][axis] != shapes[1][axis]:
                    limits |= {abs(bound) for bound in (item.start, item.stop) if isinstance(bound, int)}
    yield from sorted(limit for limit in limits if 2 < limit <= _LARGEST_LIMIT)[:_MOST_LIMITS]


def _sliced_axes(key: Sequence[object], rank: int) -> Iterator[tuple[int, Slice]]:
    items, axis = [item for item in key if item is not None], 0
    for item in items:
        if isinstance(item, Slice):
            yield axis, item
        axis += rank - len(items) + 1 if item is ... else 1


def _other_sizes(size: int, limits: Iterable[int]) -> Iterator[list[int]]:
    """Yield sizes near, far above, below and across each limit, each with others to try if the model refuses it."""
    groups = [
        [size + 1, size + 2, size + 4, size - 1, size + 8, size + 16, size + 32],
        [2 * size + 3, 2 * size, 3 * size, size - 2],
        [size // 2 + 1, size // 2, size + 5, 3 * size],
    ]
    yield from ([each for each in group if each > 1] for group in groups)
    for limit in limits:
        yield [limit + 3, 2 * limit]
        yield [limit - 1, max(limit // 2, 2)]


def _tree(label: str) -> ast.expr | None:
    tree, interpolations = parse_expression(label)
    return None if interpolations else tree


def _names(label: str) -> set[str]:
    """Return the names in an axis. One that is more than arithmetic on names gets one that no axis has."""
    if label.isidentifier():
        return {label}
    tree = _tree(label)
    nodes = list(ast.walk(tree)) if tree is not None else [ast.Pass()]
    plain = all(isinstance(node, ast.Name | ast.BinOp | ast.Constant | ast.operator | ast.Load) for node in nodes)
    return {node.id for node in nodes if isinstance(node, ast.Name)} if plain else {""}


def _size(label: str, sizes: Sizes) -> int:
    return sizes[label] if label in sizes else int(eval(label, {"__builtins__": {}}, dict(sizes)))


def causes(probes: Sequence[Probe], values: Sequence[object]) -> set[str]:
    """Return the names that `values`, one for each probe, depend on."""
    differing = [
        {name for name, size in probe.sizes.items() if size != probes[0].sizes[name]}
        for probe, value in zip(probes, values, strict=True)
        if value != values[0]
    ]
    return {name for names in differing if len(names) == 1 for name in names} or set().union(*differing)


def is_free(label: str | None, pinned: Collection[str]) -> bool:
    return label is not None and bool(_names(label) - set(pinned))
