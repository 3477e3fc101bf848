"""Quick fixes. Each is tried on a copy of the file, and offered only if the checker then finds the error gone."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from shapegrad.checker import Diagnostic, Note
from shapegrad.checker.frontend.survey import all_statements, qualified_names, scope_statements
from shapegrad.lsp.annotations import Annotator, Edit, Function, respelled, shape_hints, signature_hints
from shapegrad.lsp.text import Span, Text
from shapegrad.lsp.workspace import Analysis

_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript)
_MAX_SWAPPED_RANK = 5


class Fix(NamedTuple):
    title: str
    edits: Sequence[Edit]
    error: Diagnostic | None = None


class _Site(NamedTuple):
    """An error, with the code that it stands at."""

    analysis: Analysis
    error: Diagnostic
    node: ast.AST | None
    function: Function | None

    def says(self, pattern: str) -> re.Match[str] | None:
        return next(filter(None, (re.search(pattern, note.message) for note in self.error.notes)), None)

    def followed_by(self, operand: ast.expr, suffix: str) -> list[Edit]:
        start, end = self.analysis.text.span(operand)
        if isinstance(operand, _ATOMS):
            return [Edit(Span(end, end), suffix)]
        source = self.analysis.text.source
        is_bracketed = source[start - 1] + source[end : end + 1] == "()" and isinstance(self.node, ast.BinOp)
        if is_bracketed:
            return [Edit(Span(end + 1, end + 1), suffix)]
        return [Edit(Span(start, start), "("), Edit(Span(end, end), f"){suffix}")]

    def operands(self) -> list[ast.expr]:
        """Return the tensors that the failing operator or call is given."""
        node = self.node
        if isinstance(node, ast.Call):
            candidates = [*([node.func.value] if isinstance(node.func, ast.Attribute) else []), *node.args]
        else:
            candidates = [node.left, node.right] if isinstance(node, ast.BinOp) else []
        return [each for each in candidates if self.sizes_of(each) is not None]

    def sizes_of(self, node: ast.expr) -> tuple[str, ...] | None:
        value = self.analysis.value_of(node)
        x = value.arrays[0] if value and value.arrays and not value.is_tuple else None
        return x and x.sizes


def fixes(analysis: Analysis, within: Span, try_out: Callable[[Text], Analysis | None]) -> Iterator[Fix]:
    """Yield the fixes for the lines that a span touches. `try_out` gives the findings on another text."""
    text = analysis.text
    lines = range(text.position(within.start).line + 1, text.position(within.end).line + 2)
    functions = [each for each in all_statements(analysis.tree.body) if isinstance(each, Function)]

    def works(fix: Fix, function: Function | None) -> bool:
        edited = text
        for span, replacement in sorted(fix.edits, reverse=True):
            edited = edited.replaced(span, replacement)
        return bool(fix.edits) and _is_better(analysis, try_out(edited), function, fix.error)

    for error in analysis.errors:
        if error.location.line <= lines[-1] and lines[0] <= error.location.end_line:
            holders = [each for each in functions if each.lineno <= error.location.line <= (each.end_lineno or 0)]
            span = text.span(error.location)
            nodes = (each for each in ast.walk(analysis.tree) if getattr(each, "lineno", 0) == error.location.line)
            node = next((each for each in nodes if isinstance(each, ast.expr) and text.span(each) == span), None)
            site = _Site(analysis, error, node, max(holders, key=lambda each: each.lineno, default=None))
            for propose in _CURES:
                working = [fix for each in propose(site) if works(fix := each._replace(error=error), site.function)]
                yield from working if len(working) == 1 else ()  # With two, neither is certain.
    for function in functions:
        returns = [each.lineno for each, _ in scope_statements(function.body) if isinstance(each, ast.Return)]
        head = range(function.lineno, max(function.body[0].lineno, function.lineno + 1))
        if any(line in lines for line in (*head, *returns)):
            edits = Annotator(analysis, function).inferred_result()
            if edits and works(
                fix := Fix(f"Annotate the result as {edits[0].text.removeprefix(' -> ')}", edits), function
            ):
                yield fix


def _is_better(before: Analysis, after: Analysis | None, function: Function | None, error: Diagnostic | None) -> bool:
    """An error that is gone because the checker has lost sight of the code is not cured.

    A cure may bring to light an error in another function. A fix that cures nothing may not.
    """
    if after is None:
        return False
    index = [node for node, _ in qualified_names(before.tree.body)].index(function) if function and error else None

    def count(analysis: Analysis, findings: Sequence[Diagnostic | Note]) -> int:
        if index is None:
            return len(findings)
        node = [node for node, _ in qualified_names(analysis.tree.body)][index]
        return sum(node.lineno <= each.location.line <= (node.end_lineno or 0) for each in findings)

    is_followed = count(after, after.report.losses) <= count(before, before.report.losses)
    return is_followed and count(after, after.errors) <= count(before, before.errors) - (error is not None)


def _transposed_operand(site: _Site) -> Iterator[Fix]:
    if (hint := site.says(r"`(\.m?T)` on the (left|right) operand")) and len(operands := site.operands()) == 2:
        operand = operands[hint[2] == "right"]
        if isinstance(operand, ast.Attribute) and f".{operand.attr}" == hint[1]:
            end = site.analysis.text.span(operand).end
            yield Fix(f"Remove `{hint[1]}` from the {hint[2]} operand", [Edit(Span(end - len(hint[1]), end), "")])
        else:
            yield Fix(f"Add `{hint[1]}` to the {hint[2]} operand", site.followed_by(operand, hint[1]))


def _elementwise_product(site: _Site) -> Iterator[Fix]:
    if site.says(r"did you mean `\*`") and isinstance(site.node, ast.BinOp):
        text = site.analysis.text
        if (at := text.source.find("@", text.span(site.node.left).end, text.span(site.node.right).start)) >= 0:
            yield Fix("Multiply with `*`", [Edit(Span(at, at + 1), "*")])


def _channels_first(site: _Site) -> Iterator[Fix]:
    if (hint := site.says(r"did you mean `permute(\(.*\))`")) and (operands := site.operands()):
        yield Fix(f"Move the channels with `permute{hint[1]}`", site.followed_by(operands[0], f".permute{hint[1]}"))


def _squeezed_column(site: _Site) -> Iterator[Fix]:
    for operand in site.operands() if site.says("squeeze the column") else ():
        if (site.sizes_of(operand) or ())[1:] == ("1",):
            yield Fix("Squeeze the column", site.followed_by(operand, ".squeeze(-1)"))


def _values_alone(site: _Site) -> Iterator[Fix]:
    if site.says(r"drop the `\[0\]`") and isinstance(site.node, ast.Subscript) and "`[0]`" in site.error.message:
        text = site.analysis.text
        yield Fix("Remove the `[0]`", [Edit(Span(text.span(site.node.value).end, text.span(site.node).end), "")])


def _swapped_axes(site: _Site) -> Iterator[Fix]:
    """A `view` of a transposed tensor raises in PyTorch, so only a `reshape` gets this."""
    is_reshape = isinstance(site.node, ast.Call) and getattr(site.node.func, "attr", "") == "reshape"
    for operand in site.operands()[:1] if is_reshape and site.says("transpose the axes") else ():
        value, rank = site.analysis.value_of(operand), len(site.sizes_of(operand) or ())
        method = "swapaxes" if value and value.arrays[0] and value.arrays[0].library == "numpy" else "transpose"
        for pair in combinations(range(rank), 2) if rank <= _MAX_SWAPPED_RANK else ():
            yield Fix(f"Call `{method}{pair}` first", site.followed_by(operand, f".{method}{pair}"))


def _misspelled_axis(site: _Site) -> Iterator[Fix]:
    wrong, right = re.match(r"nothing binds `(\w+)`", site.error.message), site.says(r"did you mean `(\w+)`")
    if wrong and right:
        yield Fix(f"Change `{wrong[1]}` to `{right[1]}`", _renamed(site, rf"\b{wrong[1]}\b", right[1]))


def _narrowed_axis(site: _Site) -> Iterator[Fix]:
    """The hint gives one parameter's annotation. The name changes throughout the signature."""
    if hint := site.says(r"only (\w+)=(\d+) works: annotate"):
        yield Fix(f"Annotate `{hint[1]}` as {hint[2]}", _renamed(site, rf"(?<![\w{{.])#?{hint[1]}\b", hint[2]))
    elif hint := site.says(r"`\*(\w+)` works only as (one axis|(\d+) axes)"):
        axes = " ".join(f"{hint[1]}{at}" for at in range(int(hint[3]))) if hint[3] else hint[1]
        yield Fix(f'Annotate `*{hint[1]}` as "{axes}"', _renamed(site, rf"^#?\*#?{hint[1]}$", axes))


def _renamed(site: _Site, pattern: str, replacement: str) -> list[Edit]:
    if site.function is None:
        return []
    inner = [each.annotation for each, _ in scope_statements(site.function.body) if isinstance(each, ast.AnnAssign)]
    return [
        respelled(site.analysis.text, hint, axes)
        for hint in (*signature_hints(site.function), *shape_hints(*inner))
        if (axes := [re.sub(pattern, replacement, axis) for axis in hint.axes]) != hint.axes
    ]


def _corrected_annotation(site: _Site) -> Iterator[Fix]:
    if not isinstance(site.node, ast.expr) or (value := site.analysis.value_of(site.node)) is None:
        return
    statement = next(
        (each for each in all_statements(site.analysis.tree.body) if getattr(each, "value", None) is site.node), None
    )
    is_result = isinstance(statement, ast.Return) and site.function is not None
    annotation = getattr(site.function, "returns", None) if is_result else getattr(statement, "annotation", None)
    if annotation is not None and re.search(r" has (shape|dtype) .*, expected ", site.error.message):
        of_dtype = site.error.code == "shape-dtype"
        if edits := Annotator(site.analysis, site.function).corrected(annotation, value, of_dtype=of_dtype):
            new = ", ".join(edit.text for edit in edits if edit.span.start != edit.span.end)
            yield Fix(f"Change the {'result' if is_result else 'variable'}'s annotation to {new}", edits)


_CURES = (
    _transposed_operand,
    _elementwise_product,
    _channels_first,
    _squeezed_column,
    _values_alone,
    _swapped_axes,
    _misspelled_axis,
    _narrowed_axis,
    _corrected_annotation,
)
