"""Edits that write shapes into annotations."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shapegrad.checker.frontend.survey import bound_names, is_generator, scope_statements
from shapegrad.checker.report import Array, Expression
from shapegrad.lsp.text import Span, Text
from shapegrad.lsp.workspace import Analysis
from shapegrad.shapes import dtypes

Function = ast.FunctionDef | ast.AsyncFunctionDef
_CATEGORIES = {"float": "Float", "int": "Int", "bool": "Bool", "complex": "Complex"}
_ARRAY = r"(?:\w+\.)?(?:Tensor|ndarray)"
_BARE = re.compile(rf"{_ARRAY}|[tT]uple\[(?:\s*{_ARRAY},?)+\s*\]")
"""The annotations that a shape string takes nothing away from."""
_NAME = re.compile(r"(?<![\w.])[^\W\d][\w.]*")


class Edit(NamedTuple):
    span: Span
    text: str


class ShapeHint(NamedTuple):
    """The parts of `Float[Tensor, "b t"]`."""

    category: ast.expr
    array: ast.expr
    string: ast.Constant

    @property
    def axes(self) -> list[str]:
        return str(self.string.value).split()


def shape_hints(*annotations: ast.expr | None) -> list[ShapeHint]:
    """Return those that annotations spell out, from left to right."""
    found = [
        ShapeHint(node.value, *parts)
        for annotation in filter(None, annotations)
        for node in ast.walk(annotation)
        if isinstance(node, ast.Subscript) and len(parts := getattr(node.slice, "elts", [])) == 2
        if isinstance(getattr(parts[1], "value", None), str)
    ]
    return sorted(found, key=lambda hint: (hint.string.lineno, hint.string.col_offset))


def _parameters(function: Function) -> list[ast.arg]:
    declared = function.args
    return [*declared.posonlyargs, *declared.args, *filter(None, [declared.vararg]), *declared.kwonlyargs]


def signature_hints(function: Function) -> list[ShapeHint]:
    return shape_hints(*[each.annotation for each in _parameters(function)], function.returns)


def respelled(text: Text, hint: ShapeHint, axes: Sequence[str]) -> Edit:
    quote = text.of(hint.string)[-1]
    return Edit(text.span(hint.string), f"{quote}{' '.join(axes)}{quote}")


class Annotator:
    """Spells shapes in the names of one function, or of the top level."""

    def __init__(self, analysis: Analysis, function: Function | None) -> None:
        self._analysis, self._text, self._function = analysis, analysis.text, function
        parameters = _parameters(function) if function else []
        self._given = shape_hints(*[each.annotation for each in parameters])
        words = [axis.replace("#", "").rpartition("=")[2] for hint in self._given for axis in hint.axes]
        self._bound = {word for word in words if word.lstrip("*").isidentifier()}
        self._arguments = {each.arg for each in parameters}

    def corrected(self, annotation: ast.expr, value: Expression, *, of_dtype: bool) -> list[Edit]:
        """Return what makes an annotation say what its value is."""
        hints, arrays = shape_hints(annotation), [*filter(None, value.arrays)]
        if len(hints) != len(arrays) or any(x.sizes is None for x in arrays):
            return []
        pairs = [*zip(hints, arrays, strict=True)]
        if not of_dtype:
            return [respelled(self._text, hint, axes) for hint, x in pairs if (axes := self._axes(x)) != hint.axes]
        edits = [Edit(self._text.span(hint.category), self._category(x, hint)) for hint, x in pairs]
        return [*edits, *self._imports({edit.text for edit in edits})]

    def inferred_result(self) -> list[Edit]:
        """Return what gives the function a shape string for its result, if all its `return`s agree on one."""
        function = self._function
        assert function is not None
        returned = [each.value for each, _ in scope_statements(function.body) if isinstance(each, ast.Return)]
        values = [node and self._analysis.value_of(node) for node in returned]
        arrays = [x for value in values for x in (value.arrays or (None,) if value else (None,))]
        is_bare = function.returns is None or _BARE.fullmatch(self._text.of(function.returns))
        if not arrays or not is_bare or is_generator(function) or any(x is None or x.sizes is None for x in arrays):
            return []
        spelled = {self._annotation(value) for value in values if value}
        if len(spelled) != 1 or (annotation := spelled.pop()) is None:
            return []
        imports = self._imports(set(re.findall(r"(?:^|\[|\], )(\w+)\[", annotation.removeprefix("tuple"))))
        if function.returns is not None:
            return [Edit(self._text.span(function.returns), annotation), *imports]
        end = self._end_of_parameters(function)
        return [Edit(Span(end, end), f" -> {annotation}"), *imports]

    def _annotation(self, value: Expression) -> str | None:
        parts, like = [], self._given[0] if self._given else None
        for x in filter(None, value.arrays):
            if (array := self._array_type(x)) is None:
                return None
            parts.append(f'{self._category(x, like)}[{array}, "{" ".join(self._axes(x))}"]')
        return f"tuple[{', '.join(parts)}]" if value.is_tuple else parts[0]

    def _array_type(self, x: Array) -> str | None:
        """Return the user's own spelling of this kind of array."""
        assert self._function is not None
        for parameter in _parameters(self._function):
            value = self._analysis.values.get(self._text.span(parameter))
            hints = shape_hints(parameter.annotation)
            if value and hints and any(each and each.library == x.library for each in value.arrays):
                return self._text.of(hints[0].array)
        declared = self._function.returns
        is_array = declared is not None and re.fullmatch(_ARRAY, self._text.of(declared))
        return self._text.of(declared) if declared is not None and is_array else None

    def _category(self, x: Array, like: ShapeHint | None) -> str:
        module = self._text.of(like.category).rpartition(".")[0] if like else ""
        name = "UInt" if x.dtype.startswith("uint") else _CATEGORIES.get(dtypes.kind(x.dtype), "Shaped")
        return f"{module}.{name}" if module else name

    def _axes(self, x: Array) -> list[str]:
        return [*map(self._axis, x.sizes or ())]

    def _axis(self, size: str) -> str:
        """A formula may hold only names that a guard can evaluate. Any other size goes unnamed."""
        size = size.replace(" ", "")
        if size.startswith(("*", "...")):
            return size if size in self._bound else "..."
        if _NAME.fullmatch(size):
            return size.rpartition(".")[2]
        free = set(_NAME.findall(size)) - self._bound
        if not re.fullmatch(r"[\w+\-*/()]+", size) or "*" in (size[0], *re.findall(r"[-+*/(](\*)", size)):
            return "_"
        if free <= self._arguments:
            return _NAME.sub(lambda name: f"{{{name[0]}}}" if name[0] in free else name[0], size)
        return "_"

    def _imports(self, categories: set[str]) -> Iterator[Edit]:
        body = self._analysis.tree.body
        bound = {name for statement, _ in scope_statements(body) for name in bound_names(statement)}
        if not (missing := ", ".join(sorted(each for each in categories - bound if "." not in each))):
            return
        imports = [each for each in body if isinstance(each, (ast.Import, ast.ImportFrom))]
        for statement in imports:
            if isinstance(statement, ast.ImportFrom) and statement.module == "jaxtyping":
                if statement.names[-1].name != "*":
                    end = self._text.span(statement.names[-1]).end
                    yield Edit(Span(end, end), f", {missing}")
                return
        first = next((each for each in imports if getattr(each, "module", "") != "__future__"), body[0])
        start, line = self._text.span(first).start, self._text.lines[0]
        yield Edit(Span(start, start), f"from jaxtyping import {missing}{line[len(line.rstrip()) :].lstrip(' ')}")

    def _end_of_parameters(self, function: Function) -> int:
        """Return the offset after the closing bracket. Only commas, markers and comments follow the last node."""
        declared = function.args
        nodes = [*_parameters(function), declared.kwarg, *declared.defaults, *declared.kw_defaults]
        start = max((self._text.span(node).end for node in nodes if node), default=self._text.span(function).start)
        found = re.compile(r"(?:#[^\r\n]*+|[^#])*?\)(?=[\s\\]*:)").match(self._text.source, start)
        assert found is not None
        return found.end()
