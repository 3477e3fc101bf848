"""The shapes that were seen in the checked file, for editors, `shapegrad shapes`, `--strict` and `reveal_shape`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from shapegrad.checker.interp.failures import locate
from shapegrad.checker.report import Array, Expression, LineShape, Note
from shapegrad.checker.values.kinds import UNKNOWN, Run, Tensor, Value, is_sequence, is_size, present
from shapegrad.shapes import dtypes
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.sizes import Poly

if TYPE_CHECKING:
    from shapegrad.checker.interp.losses import Loss
    from shapegrad.checker.interp.path import Frame
    from shapegrad.shapes.symbolic.facts import Facts

_SHOWN = frozenset({Tensor, tuple, Poly, int})


class Observations:
    """A place keeps the first shape that was known there: that of the default path, or of a helper's first call."""

    def __init__(self) -> None:
        self._bound: dict[ast.AST, tuple[str, Value, Facts]] = {}
        self._values: dict[ast.AST, Value] = {}
        """Those of the expressions, parameters and targets that gave tensors or sizes."""
        self._revealed: dict[ast.AST, list[str]] = {}
        self._losses: dict[int, Loss] = {}
        self.items: dict[ast.AST, set[str]] = {}
        """The kinds of dtype that each call of `item()` was met with."""

    def binding(self, frame: Frame, node: ast.AST, value: Value, name: str = "") -> None:
        value = present(value)
        if not name:
            self.expression(node, value)
        if value is UNKNOWN and getattr(node, "lineno", 0) in self._losses and frame.path.ops:
            value = Tensor(None)
        if _holds_tensor(value):
            self._bind(node, (name, value, frame.path.facts))

    def _bind(self, node: ast.AST, entry: tuple[str, Value, Facts]) -> None:
        if node not in self._bound or not _is_known(self._bound[node][1]):
            self._bound[node] = entry

    def expression(self, node: ast.AST, value: Value) -> None:
        value = present(value)
        if type(value) in _SHOWN and (node not in self._values or not _is_known(self._values[node])):
            self._values[node] = value

    def parameters(self, frame: Frame, declared: ast.arguments) -> None:
        for parameter in (*declared.posonlyargs, *declared.args, *declared.kwonlyargs):
            self.expression(parameter, frame.variables.get(parameter.arg))

    def reveal(self, frame: Frame, value: Value) -> None:
        seen = self._revealed.setdefault(frame.node, [])
        if frame.is_observed and (text := spell(value)) not in seen:
            seen.append(text)

    def item(self, frame: Frame, x: Tensor) -> None:
        self.items.setdefault(frame.node, set()).add(dtypes.kind(x.dtype))

    def lose(self, loss: Loss) -> None:
        self._losses.setdefault(loss.line, loss)

    def add(self, later: Observations) -> None:
        for node, entry in later._bound.items():
            self._bind(node, entry)
        for node, value in later._values.items():
            self.expression(node, value)
        for node, texts in later._revealed.items():
            self._revealed[node] = list(dict.fromkeys([*self._revealed.get(node, ()), *texts]))
        for node, kinds in later.items.items():
            self.items.setdefault(node, set()).update(kinds)
        for loss in later._losses.values():
            self.lose(loss)

    def shapes(self, path: str) -> list[LineShape]:
        entries = sorted(self._bound.items(), key=lambda item: locate(path, item[0]))
        return [
            LineShape(locate(path, node).line, name or ast.unparse(node), spell(value), facts)
            for node, (name, value, facts) in entries
        ]

    def expressions(self, path: str) -> list[Expression]:
        found = (
            Expression(locate(path, node), spell(value), _arrays(value), type(value) is tuple)
            for node, value in self._values.items()
        )
        return sorted((each for each in found if each.arrays or "?" not in each.text), key=lambda each: each.location)

    def revealed(self, path: str) -> list[Note]:
        known = {node: [text for text in texts if text != "?"] for node, texts in self._revealed.items()}
        return [
            Note(locate(path, node), f"Revealed shape is {' or '.join(texts[:4]) or 'unknown'}")
            for node, texts in known.items()
        ]

    def losses(self, path: str) -> list[Note]:
        return [Note(locate(path, loss.node), loss.cause) for loss in self._losses.values()]


def _holds_tensor(value: Value) -> bool:
    return isinstance(value, Tensor) or (type(value) is tuple and any(isinstance(each, Tensor) for each in value))


def _arrays(value: Value) -> tuple[Array | None, ...]:
    items = [*map(present, value)] if type(value) is tuple else [value]
    return tuple(
        Array(None if x.shape is None else tuple(map(str, x.shape)), x.dtype, x.library) if type(x) is Tensor else None
        for x in (items if any(isinstance(each, Tensor) for each in items) else ())
    )


def _is_known(value: Value) -> bool:
    return value.shape is not None if isinstance(value, Tensor) else value is not UNKNOWN


def spell(value: Value, depth: int = 0) -> str:
    value = present(value)
    if isinstance(value, Tensor):
        return "?" if value.shape is None else format_shape(value.shape)
    if isinstance(value, Run):
        return f"{', '.join(spell(item, depth + 1) for item in value.items)}, ..."
    if is_sequence(value) and depth < 3:
        return f"[{', '.join(spell(item, depth + 1) for item in value)}]"
    return str(value) if is_size(value) or value is None else "?"
