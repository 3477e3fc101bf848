"""Decides what goes into the file: which axes stay dynamic, and which of the model's paths."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import onnx

from shapegrad.core.memory import array_of
from shapegrad.export.axes import Axes, Sizes
from shapegrad.export.errors import CannotVary, ExportError
from shapegrad.export.paths import LARGEST_RUN, Exploration, axis_fixed_by, branches, covers, explore, grouped, is_on
from shapegrad.export.rules import RULES
from shapegrad.export.tracing import Path, trace
from shapegrad.export.translation import rehearse, translate
from shapegrad.formulas.solver import BranchlessSolver, TracingSolver
from shapegrad.graph.ir import Op, Value
from shapegrad.nn.module import Module
from shapegrad.ops.manipulation import _RESHAPE
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, of_atom


class Exporter:
    def __init__(self, model: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._model, self._arguments, self._axes = model, arguments, Axes(model, arguments)
        tensors = [*model.named_parameters(), *model.named_buffers()] if isinstance(model, Module) else []
        self._parameters = {id(array_of(tensor)): name for name, tensor in tensors}
        self._notes: list[str] = []

    def export(self) -> tuple[onnx.ModelProto, list[str]]:
        """Return the file's contents, and what the user must be told about them."""
        if self._axes.twins:
            self._tie_twins()
        while True:
            first = self._first_path()
            try:
                _require_free_axes(first)
                self._require_exportable(first)
            except CannotVary as error:
                self._fix(first.graph.environment.sources(error.term), first, str(error))
            else:
                break
        found = explore(first, lambda sizes: self._other_path(first, sizes))
        return self._translate(found), [*dict.fromkeys([*self._notes, *found.omissions.values()])]

    def _tie_twins(self) -> None:
        """Give one name to the first axes that the model takes to be equal. This solver notes broadcasts as such."""
        axes, path = self._axes, None
        symbols = [axes.symbols[name] for name in ("batch", *axes.twins)]
        with contextlib.suppress(Exception):
            path = self._trace(axes.example() | dict.fromkeys(symbols, max(axes.given["batch"], 2)), TracingSolver)
        names: dict[Dim, str] = {}
        for symbol in symbols:
            size = 0 if path is None else path.graph.environment.simplified(of_atom(symbol))
            if (name := names.setdefault(size, symbol.name)) != symbol.name:
                axes.tie(symbol.name, name)

    def _trace(self, sizes: Sizes, solver: type[TracingSolver] = BranchlessSolver) -> Path:
        return trace(self._model, self._arguments, self._axes, sizes, RULES, solver)

    def _try(self, sizes: Sizes) -> Path | None:
        with contextlib.suppress(Exception):  # The model refuses these sizes, in whatever way it likes.
            return self._trace(sizes)
        return None

    def _first_path(self) -> Path:
        path = self._trace(self._axes.example())
        # A size of 1 may take a path of its own, through broadcasting for one.
        for symbol in [symbol for symbol, size in path.sizes.items() if size < 2]:
            path = self._try(path.sizes | {symbol: 2}) or path
        if path.doubt is not None and not covers(path, self._trace(path.sizes)):
            raise ExportError(f"export_onnx: the model differs from call to call, because {path.doubt}")
        return path

    def _other_path(self, first: Path, sizes: Sizes) -> Path:
        path = self._trace(sizes)
        self._restore_axes(path, first)
        if _kinds_of_results(path) != _kinds_of_results(first):
            raise ExportError("the results have other names, dtypes or numbers of axes there")
        self._require_exportable(path)
        return path

    def _restore_axes(self, path: Path, first: Path) -> None:
        """An output has one rank, so it gets back the axes of size 1 that `squeeze()` takes on this path only."""
        graph = path.graph
        for index, (value, model) in enumerate(zip(graph.outputs, first.graph.outputs, strict=False)):
            shape = tuple(map(graph.environment.simplified, model.shape))
            if len(shape) > len(value.shape) and [n for n in shape if n != 1] == [n for n in value.shape if n != 1]:
                graph.outputs[index] = restored = Value(shape, value.dtype)
                restored.view = Op(_RESHAPE, (value,), (restored,), {"shape": shape})
                graph.ops.append(restored.view)
                for condition in branches(first):
                    if condition.relation == "!=" and graph.environment.simplified(condition.term) == 0:
                        where = f"where `{condition._replace(relation='==')}`, which {condition.line} tests"
                        self._notes.append(f"{where}, the file's result has an axis of size 1 that the model's lacks")

    def _require_exportable(self, path: Path) -> None:
        environment = path.graph.environment
        # Sizes mostly become text for a log. Two other sizes, one with more digits, show whether more hangs on it.
        for symbol in path.sizes.keys() & (environment.shown or ()):
            longer = path.sizes[symbol] + 10 ** len(str(path.sizes[symbol]))
            others = self._elsewhere(symbol, path), longer < LARGEST_RUN and self._try(path.sizes | {symbol: longer})
            if any(other and is_on(path, other.sizes) and not covers(path, other) for other in others):
                raise CannotVary(of_atom(symbol), "what the model does depends on a string that holds its size")
        if path.sizes:
            rehearse(self._axes, path)

    def _elsewhere(self, symbol: Symbol, path: Path) -> Path | None:
        """Return a path at another size of one axis, if the model takes any."""
        size = path.sizes[symbol]
        others = (size + 1, 2 * size, size + 2, size + 8, size + 32, max(size // 2, 1))
        return next(filter(None, (self._try(path.sizes | {symbol: each}) for each in others if each != size)), None)

    def _fix(self, symbols: set[Symbol], path: Path, reason: str) -> None:
        """An axis that the model takes at one size only goes without a word, and may be all that was in the way."""
        rigid = {symbol for symbol in symbols if self._elsewhere(symbol, path) is None}
        for name in sorted(symbol.name for symbol in rigid or symbols):
            del self._axes.symbols[name]
            if not rigid:
                self._notes.append(f"axis `{name}` is fixed at {self._axes.given[name]}, because {reason}")

    def _translate(self, found: Exploration) -> onnx.ModelProto:
        title = getattr(self._model, "__name__", type(self._model).__name__)
        return translate(title, self._axes, grouped(found.paths), self._parameters, is_complete=found.is_complete)


def _require_free_axes(path: Path) -> None:
    for condition in path.graph.environment.conditions:
        if condition.kind == "pin" and (symbol := axis_fixed_by(condition, path)) is not None:
            reason = f"Python needs `{condition}` at {condition.line}, as a loop or a NumPy table does"
            raise CannotVary(of_atom(symbol), reason)


def _kinds_of_results(path: Path) -> list[tuple[str, str, int]]:
    pairs = zip(path.results, path.graph.outputs, strict=True)
    return [(result.name, value.dtype, len(value.shape)) for result, value in pairs]
