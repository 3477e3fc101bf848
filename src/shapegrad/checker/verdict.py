"""Checking one module: all its roots, and one error for each cause."""

from __future__ import annotations

import ast
import contextlib
import gc
import math
import re
import sys
from collections.abc import Iterator, Sequence

from shapegrad.checker import roots
from shapegrad.checker.exploration import BUDGET, TERMS, Exploration
from shapegrad.checker.failures import Failure, locate
from shapegrad.checker.memo import Memo
from shapegrad.checker.models import builtins, einops, numbers, stdlib, transforms  # noqa: F401  (they register models)
from shapegrad.checker.modules import Module
from shapegrad.checker.observations import Observations
from shapegrad.checker.path import Frame, Path
from shapegrad.checker.report import Diagnostic, Note, Report
from shapegrad.checker.typed import hints
from shapegrad.shapes.annotation import ShapeStringError, parse_shape
from shapegrad.shapes.symbolic.sizes import BudgetError, allowance

_RECURSION_LIMIT = 4000
_SHAPE_STRING = re.compile(rb"""\w\s*,\s*[rRuU]?(?:"([^"\n]*)"|'([^'\n]*)')[\s,]*\]""")


class _Check:
    def __init__(self, module: Module, *, raise_faults: bool) -> None:
        self.module = module
        self.raise_faults = raise_faults
        self.observations = Observations(module)
        self.memo = Memo()
        self.fault: Note | None = None

    def _scratch_path(self) -> Path:
        return Path({}, 1, BUDGET, self.observations, self.memo)

    @contextlib.contextmanager
    def guarded(self, node: ast.AST) -> Iterator[None]:
        """A fault of the checker's own costs the verdict on one function."""
        allowance[0] = TERMS
        try:
            yield
        except (BudgetError, RecursionError):
            self.observations.lose(node, "shapes are unknown from here on: the checker's budget is spent")
        except Exception as error:
            if self.raise_faults:
                raise
            message = f"shapegrad could not check this, by a fault of its own ({type(error).__name__}: {error})"
            self.fault = self.fault or Note(locate(self.module.path, node), message)
        finally:
            allowance[0] = math.inf

    def failures(self) -> list[Failure]:
        found: list[Failure] = []
        entered: set[ast.AST] = set()
        queue: list[tuple[roots.Root, bool]] = []
        with self.guarded(self.module.start):
            for root in roots.find_roots(finder := self._scratch_path(), self.module):
                finder.budget, allowance[0] = BUDGET, TERMS
                queue.append((root, roots.is_helper(finder, root)))
        steps = 0
        for root, is_helper in sorted(queue, key=lambda entry: entry[1]):
            if not (is_helper and root.node in entered):
                with self.guarded(root.node):
                    exploration = Exploration(root, self.observations, self.memo, entered)
                    found += exploration.failures()
                    steps += BUDGET - exploration.budget
            if steps > BUDGET:  # Collection is off, and finished paths are cycles that would pile up.
                steps = 0
                gc.collect(0)
        return found

    def malformed_strings(self) -> Iterator[Diagnostic]:
        """Walking the tree costs more than all the parsing of strings, so that comes first."""
        texts = {
            (double or single).decode(errors="replace") for double, single in _SHAPE_STRING.findall(self.module.text)
        }
        if not any(map(_complaint, texts)):
            return
        frame = Frame(self._scratch_path(), self.module)
        for node in ast.walk(self.module.tree):
            if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple) and len(node.slice.elts) == 2:
                array, text = node.slice.elts
                if isinstance(text, ast.Constant) and isinstance(text.value, str) and (why := _complaint(text.value)):
                    with self.guarded(node):
                        kind = hints.read(frame, array)
                        if hints.category_of(hints.read(frame, node.value)) and (
                            hints.is_tensor(kind) or hints.is_shaped(kind)
                        ):
                            yield Diagnostic(locate(self.module.path, text), "shape", f"malformed shape string: {why}")


def _complaint(text: str) -> str:
    try:
        parse_shape(text)
    except ShapeStringError as error:
        return str(error)
    return ""


@contextlib.contextmanager
def _room_to_run() -> Iterator[None]:
    """Each call that is followed takes a dozen of Python's frames, and collecting garbage would add a third."""
    limit, was_collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if was_collecting:
            gc.enable()


def fill(report: Report, module: Module, *, raise_faults: bool) -> None:
    module.tree  # noqa: B018  (a syntax error is the caller's to report)
    with _room_to_run():
        check = _Check(module, raise_faults=raise_faults)
        failures = check.failures()
        # An error inside another module's function is that module's, if it shows there too.
        others = {failure.module for failure in failures} - {module}
        elsewhere = [each for other in others for each in _Check(other, raise_faults=raise_faults).failures()]
        report.errors = sorted([*check.malformed_strings(), *_one_per_cause(module, failures, elsewhere)])
        with check.guarded(module.start):
            check.observations.fill(report)
    report.notes[:0] = filter(None, [check.fault])


def _one_per_cause(module: Module, failures: Sequence[Failure], elsewhere: Sequence[Failure]) -> Iterator[Diagnostic]:
    trails = {failure.trail for failure in (*failures, *elsewhere)}
    seen: set[object] = set()
    for failure in sorted(failures, key=lambda failure: len(failure.trail)):
        trail, diagnostic = failure.trail, failure.diagnostic
        if trail[0].path != module.path or any(trail[start:] in trails for start in range(1, len(trail))):
            continue
        marks = {trail[0], (trail[-1], diagnostic.message), (trail[0].line, diagnostic.code)}
        if seen.isdisjoint(marks):
            yield diagnostic
        seen |= marks
