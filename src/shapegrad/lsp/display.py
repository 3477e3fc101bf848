"""Findings as an editor shows them: diagnostics, inlay hints and hovers.

While the text is half-typed, these are the findings on its last whole version, wherever their code still stands.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator

from lsprotocol import types

from shapegrad.checker import Diagnostic, Location, Note, Verdict
from shapegrad.checker.frontend.survey import all_statements, stored_in
from shapegrad.checker.report import Array, Expression
from shapegrad.lsp.text import Drift, Span, Text
from shapegrad.lsp.workspace import Analysis
from shapegrad.shapes import dtypes
from shapegrad.shapes.spec import format_shape

SOURCE = "shapegrad"
_STATEMENT = re.compile(r"[ \t]*([^\r\n]*)")
_HEAD = re.compile(r"(?:async\s+)?(?:def|class)\s+\w+")


class Display:
    """`elsewhere` gives the editor's name for a place in another file."""

    def __init__(self, analysis: Analysis, text: Text, uri: str, elsewhere: Callable[[Location], types.Location]):
        self._analysis, self._text, self._uri, self._elsewhere = analysis, text, uri, elsewhere
        self._drift = Drift(analysis.text, text)

    def diagnostics(self) -> list[types.Diagnostic]:
        findings: list[Diagnostic | Note] = [*self._analysis.errors, *self._analysis.report.notes]
        return [*filter(None, map(self.diagnostic, findings))]

    def diagnostic(self, finding: Diagnostic | Note) -> types.Diagnostic | None:
        if (place := self._range(finding.location)) is None:
            return None
        if isinstance(finding, Note):
            return types.Diagnostic(place, finding.message, types.DiagnosticSeverity.Information, source=SOURCE)
        related = []
        for at, message in finding.notes:
            is_here = at.path == finding.location.path
            location = types.Location(self._uri, self._range(at) or place) if is_here else self._elsewhere(at)
            related.append(types.DiagnosticRelatedInformation(location, message))
        severity = types.DiagnosticSeverity.Error
        return types.Diagnostic(
            place, finding.message, severity, code=finding.code, source=SOURCE, related_information=related
        )

    def _range(self, location: Location) -> types.Range | None:
        span = self._drift.span(_widened(self._analysis.text, location))
        return span and self._text.range(span)

    def inlay_hints(self, within: types.Range) -> list[types.InlayHint]:
        first, last, hints = self._text.offset(within.start), self._text.offset(within.end), []
        for target, annotation in _targets(self._analysis):
            value = self._analysis.value_of(target)
            if value is None or not any(x and x.sizes is not None for x in value.arrays):
                continue
            span = self._drift.span(self._analysis.text.span(annotation or target))
            if span is not None and first <= span.end <= last:
                label, kind = value.text if annotation else f": {value.text}", types.InlayHintKind.Type
                hints.append(types.InlayHint(self._text.position(span.end), label, kind, padding_left=bool(annotation)))
        return sorted(hints, key=lambda hint: hint.position)

    def hover(self, position: types.Position) -> types.Hover | None:
        analysis, offset = self._analysis, self._text.offset(position)
        if (pointed := Drift(self._text, analysis.text).span(Span(offset, offset + 1))) is None:
            return None
        offset = pointed.start
        known: dict[Span, Verdict | Expression] = {
            **analysis.values,
            **{_widened(analysis.text, _start_of(each.location)): each for each in analysis.verdicts},
        }
        span = min((each for each in known if each.start <= offset < each.end), key=_length, default=None)
        if span is None or (not isinstance(found := known[span], Verdict) and _is_in_argument(analysis, span, offset)):
            return None
        text = _verdict(found, analysis) if isinstance(found, Verdict) else _value(found)
        shown = self._drift.span(span)
        return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text), shown and self._text.range(shown))


def _length(span: Span) -> int:
    return span.end - span.start


def _is_in_argument(analysis: Analysis, span: Span, offset: int) -> bool:
    """Tell whether a place lies in a smaller expression of which nothing is known, and not in the name of a call."""
    for node in ast.walk(analysis.tree):
        if isinstance(node, ast.Call) and analysis.text.span(node) == span:
            arguments = map(analysis.text.span, [*node.args, *[each.value for each in node.keywords]])
            return any(start <= offset < end for start, end in arguments)
    return False


def _start_of(location: Location) -> Location:
    return location._replace(end_line=location.line, end_column=location.column + 1)


def _widened(text: Text, location: Location) -> Span:
    """The checker marks a definition or a whole line by its first character. That is too little to point at."""
    span = text.span(location)
    if _length(span) <= 3 and (head := _HEAD.match(text.source, span.start)):
        return Span(*head.span())
    if (location.column, location.end_column) == (0, 1) and (line := _STATEMENT.match(text.source, span.start)):
        return Span(*line.span(1))
    return span


def _targets(analysis: Analysis) -> Iterator[tuple[ast.expr, ast.expr | None]]:
    """Yield what is assigned to, each with its annotation."""
    for statement in all_statements(analysis.tree.body):
        for target in stored_in(statement) if not isinstance(statement, ast.Delete) else ():
            if isinstance(target, (ast.Name, ast.Attribute)):
                yield target, getattr(statement, "annotation", None)
    for node in ast.walk(analysis.tree) if ":=" in analysis.text.source else ():
        if isinstance(node, ast.NamedExpr):
            yield node.target, None


def _value(value: Expression) -> str:
    if not value.arrays:
        return value.text
    return f"[{', '.join(map(_array, value.arrays))}]" if value.is_tuple else _array(value.arrays[0])


def _array(x: Array | None) -> str:
    if x is None:
        return "?"
    shape = "unknown shape" if x.sizes is None else format_shape(x.sizes)
    return shape if x.dtype == dtypes.UNKNOWN else f"{shape} {x.dtype}"


def _verdict(verdict: Verdict, analysis: Analysis) -> str:
    lines = [f"{verdict.name}: {verdict.status}"]
    if verdict.status == "proved":
        lines += [f"requires {each}" for each in verdict.requires]
    elif verdict.status == "error":
        own = [
            each for each in analysis.errors if verdict.location.line <= each.location.line <= verdict.location.end_line
        ]
        lines += [f"line {each.location.line}: {each.message}" for each in own]
    return "\n".join([*lines, *filter(None, [verdict.cause])])
