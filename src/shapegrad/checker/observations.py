"""The shapes that were seen in the checked file, for `shapegrad shapes`, `--strict` and `reveal_shape`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from shapegrad.checker import scalars
from shapegrad.checker.failures import locate
from shapegrad.checker.report import LineShape, Note, Report
from shapegrad.checker.values.kinds import UNKNOWN, Run, Tensor, Value, is_sequence, is_size, present
from shapegrad.shapes import dtypes
from shapegrad.shapes.spec import format_shape

if TYPE_CHECKING:
    from shapegrad.checker.modules import Module
    from shapegrad.checker.path import Frame
    from shapegrad.shapes.symbolic.facts import Facts


class Observations:
    """A place keeps the first shape that was known there: that of the default path, or of a helper's first call."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._is_known: dict[ast.AST, bool] = {}
        self._bound: dict[ast.AST, tuple[str, Value]] = {}
        self._facts: dict[ast.AST, Facts] = {}
        self._revealed: dict[ast.AST, list[str]] = {}
        self._losses: dict[ast.AST, str] = {}
        self._items: dict[ast.AST, set[str]] = {}

    def expression(self, node: ast.AST, x: Tensor) -> None:
        self._is_known[node] = x.shape is not None or self._is_known.get(node, False)

    def binding(self, frame: Frame, node: ast.AST, value: Value, name: str = "") -> None:
        value, path = present(value), frame.path
        if path.lost and (value is UNKNOWN or (isinstance(value, Tensor) and value.shape is None)):
            self._losses.setdefault(node, f"the shape is lost: {path.lost}")
            if value is UNKNOWN:
                self._is_known.setdefault(node, False)
            value = Tensor(None)
        if _holds_tensor(value) and not _is_known(self._bound.get(node, ("", UNKNOWN))[1]):
            self._bound[node], self._facts[node] = (name, value), path.facts

    def reveal(self, frame: Frame, value: Value) -> None:
        if frame.module is self.module:
            seen = self._revealed.setdefault(frame.node, [])
            if frame.is_near and frame.path.rank == 1 and (text := _spell(value)) not in seen:
                seen.append(text)

    def item(self, frame: Frame, x: Tensor) -> None:
        if frame.module is self.module:
            self._items.setdefault(frame.node, set()).add(dtypes.kind(x.dtype))

    def lose(self, node: ast.AST, reason: str) -> None:
        self._losses[node] = reason

    def fill(self, report: Report) -> None:
        path = self.module.path
        report.tensor_expressions, report.known_expressions = len(self._is_known), sum(self._is_known.values())
        for node, (name, value) in sorted(self._bound.items(), key=lambda item: locate(path, item[0])):
            line = locate(path, node).line
            report.shapes.append(LineShape(line, name or ast.unparse(node), _spell(value), self._facts[node]))
        for node, texts in self._revealed.items():
            known = [text for text in texts if text != "?"]
            report.notes.append(Note(locate(path, node), f"Revealed shape is {' or '.join(known[:4]) or 'unknown'}"))
        lost = {
            node: why for node, why in self._losses.items() if not _is_known(self._bound.get(node, ("", UNKNOWN))[1])
        }
        report.losses += {locate(path, node).line: Note(locate(path, node), why) for node, why in lost.items()}.values()
        report.whole_items = scalars.whole_items(self.module, self._items)
        report.notes.sort()
        report.losses.sort()


def _holds_tensor(value: Value) -> bool:
    return isinstance(value, Tensor) or (type(value) is tuple and any(isinstance(each, Tensor) for each in value))


def _is_known(value: Value) -> bool:
    return value.shape is not None if isinstance(value, Tensor) else value is not UNKNOWN


def _spell(value: Value, depth: int = 0) -> str:
    value = present(value)
    if isinstance(value, Tensor):
        return "?" if value.shape is None else format_shape(value.shape)
    if isinstance(value, Run):
        return f"{', '.join(_spell(item, depth + 1) for item in value.items)}, ..."
    if is_sequence(value) and depth < 3:
        return f"[{', '.join(_spell(item, depth + 1) for item in value)}]"
    return str(value) if is_size(value) or value is None else "?"
