"""Checking one module: all its roots, one error for each cause, and a verdict for each function."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from typing import TypeAlias

from shapegrad.checker import libraries, lints  # noqa: F401  (they register their stubs and listeners)
from shapegrad.checker.contracts import roots, verdicts
from shapegrad.checker.contracts.exploration import Exploration
from shapegrad.checker.contracts.roots import FUNCTIONS, Root
from shapegrad.checker.contracts.store import Store
from shapegrad.checker.contracts.trials import TERMS
from shapegrad.checker.frontend.modules import Module
from shapegrad.checker.frontend.survey import qualified_names, shape_strings
from shapegrad.checker.garbage import uncollected
from shapegrad.checker.interp import hints, losses
from shapegrad.checker.interp.failures import Failure, locate
from shapegrad.checker.interp.losses import Loss
from shapegrad.checker.interp.observations import Observations, spell
from shapegrad.checker.interp.path import Call
from shapegrad.checker.report import CALL, Diagnostic, Location, Note, Report, Status, Verdict
from shapegrad.checker.values.annotations import Signature
from shapegrad.checker.values.objects import Function
from shapegrad.shapes.annotation import ShapeStringError, parse_shape
from shapegrad.shapes.symbolic.sizes import BudgetError, allowance

_RECURSION_LIMIT = 6000
_Proof: TypeAlias = tuple[Loss | None, list[str]]
"""What was not followed, if anything, and the requirements."""


class _Check:
    def __init__(self, store: Store, module: Module, report: Report, *, raise_faults: bool) -> None:
        self.store = store
        self.module = module
        self.report = report
        self.raise_faults = raise_faults
        self.explorations: list[Exploration] = []
        self.aborted: dict[ast.AST, Loss] = {}
        self.called: dict[ast.AST, Call] = {}
        """The helpers that were read at some call."""

    @contextlib.contextmanager
    def guarded(self, node: ast.AST) -> Iterator[None]:
        """A fault of the checker's own costs the verdict on one function."""
        allowance[0] = TERMS
        try:
            yield
        except (BudgetError, RecursionError):
            self.aborted[node] = Loss(node, losses.SPENT)
        except Exception as error:
            if self.raise_faults:
                raise
            reason = f"shapegrad could not check this, by a fault of its own ({type(error).__name__}: {error})"
            if all(loss.reason == losses.SPENT for loss in self.aborted.values()):
                self.report.notes.append(Note(locate(self.module.path, node), reason))
            self.aborted[node] = Loss(node, reason)
        finally:
            allowance[0] = math.inf

    def explore(self, calls: list[ast.expr]) -> None:
        queue: list[tuple[Root, bool]] = []
        with self.guarded(self.module.start):
            self.store.is_annotated(self.module)
            for root in roots.find_roots(frame := self.store.frame(self.module)):
                frame.path.budget, allowance[0] = math.inf, TERMS  # type: ignore[assignment]
                queue.append((root, roots.is_helper(frame, root)))
        queue += [(Root(self.module, call=call), False) for call in calls]
        for root, is_helper in sorted(queue, key=lambda entry: entry[1]):
            if not (is_helper and root.node in self.called):
                with self.guarded(root.node):
                    self._add(self.store.explore(root))

    def _add(self, exploration: Exploration | None) -> None:
        assert exploration is not None
        self.explorations.append(exploration)
        for outcome in exploration.outcomes:
            for node, call in outcome.path.entered.items():
                if node not in self.called or (call.loss is not None and self.called[node].loss is None):
                    self.called[node] = call

    def malformed_strings(self) -> Iterator[Diagnostic]:
        frame = self.store.frame(self.module)
        for node, text in shape_strings(self.module.statements):
            try:
                parse_shape(str(text.value))
            except ShapeStringError as error:
                with self.guarded(node):
                    if hints.category_of(frame, hints.read(frame, node.value)):
                        yield Diagnostic(locate(self.module.path, text), "shape", f"malformed shape string: {error}")

    def errors(self) -> Iterator[tuple[Diagnostic, ast.AST]]:
        """Yield one error for each cause, with its root. One in a callee is the callee's, if its own check finds it."""
        failures = [(failure, each.root.node) for each in self.explorations for failure in each.failures]
        own = {failure.trail for failure, _ in failures}
        seen: set[object] = set()
        for failure, node in sorted(failures, key=lambda pair: len(pair[0].trail)):
            trail, diagnostic = failure.trail, failure.diagnostic
            if any(trail[at:] in own or self._is_callees(failure, at) for at in range(1, len(trail))):
                continue
            if isinstance(node, ast.expr):
                diagnostic = self._at_its_line(failure, node)
            elif trail[0].path != self.module.path:
                continue
            marks = {diagnostic.location, (trail[-1], diagnostic.message), (diagnostic.location.line, diagnostic.code)}
            if seen.isdisjoint(marks):
                yield diagnostic, node
            seen |= marks

    def _is_callees(self, failure: Failure, at: int) -> bool:
        function = failure.functions[at]
        if function is None or function.module is self.module or function.closure is not None:
            return False
        is_constructor = function.name in roots.CONSTRUCTORS
        if not (is_constructor or (function.signature and function.signature.is_shaped)):
            return False
        with self.guarded(self.module.start):
            theirs = self.store.explore(Root(function.module, None if is_constructor else function, function.owner))
            return theirs is not None and any(each.trail == failure.trail[at:] for each in theirs.failures)
        return False

    def _at_its_line(self, failure: Failure, call: ast.expr) -> Diagnostic:
        """A call from the command line has no place in the file, so its error stands at the last line that has one."""
        inside = [location for location in failure.trail[1:] if location.path == self.module.path]
        location = inside[-1] if inside else locate(self.module.path, self.module.start)
        notes = [
            note._replace(location=location) if note.location == failure.trail[0] else note
            for note in failure.diagnostic.notes
        ]
        notes = [
            note
            for note in notes
            if note.location.line and not (note.location == location and note.message.startswith("in `"))
        ]
        return failure.diagnostic._replace(
            location=location, notes=(*notes, Note(location, f"in the call {ast.unparse(call)}"))
        )

    def verdicts(self, wrong: set[ast.AST]) -> Iterator[Verdict]:
        by_node: dict[ast.AST, list[Exploration]] = {}
        nested: dict[ast.AST, list[_Proof]] = {}
        for exploration in self.explorations:
            by_node.setdefault(exploration.root.node, []).append(exploration)
            for root, loss, conditions in (each for outcome in exploration.outcomes for each in outcome.nested):
                nested.setdefault(root.node, []).append((loss, [*verdicts.spell_conditions(conditions)]))
        calls = [(each.root.call, CALL) for each in self.explorations if each.root.call is not None]
        for node, name in (*qualified_names(self.module.tree.body), *calls):
            explorations = by_node.get(node, [])
            signature = self._signature(node, explorations)
            is_annotated = name == CALL or node in nested or (signature is not None and signature.is_shaped)
            is_listed = is_annotated or node in wrong or node in self.aborted
            if (signature and signature.is_stub) or not (
                is_listed or self._uses_tensors(node, signature, explorations)
            ):
                continue
            proofs = [(each.loss, [*each.requirements]) for each in explorations]
            proofs = proofs or nested.get(node) or [self._as_called(node)]
            loss = self.aborted.get(node) or next((loss for loss, _ in proofs if loss is not None), None)
            status: Status = "error" if node in wrong else "proved" if loss is None else "unchecked"
            requires = tuple(dict.fromkeys(text for _, texts in proofs for text in texts))
            location = locate(self.module.path, self.module.start if name == CALL else node)
            location = location._replace(end_line=max(getattr(node, "end_lineno", 1), 1))
            yield Verdict(location, name, status, requires, loss and str(loss), is_annotated)

    def _signature(self, node: ast.AST, explorations: list[Exploration]) -> Signature | None:
        if explorations and explorations[0].signature is not None:
            return explorations[0].signature
        with self.guarded(node):
            if isinstance(node, FUNCTIONS):
                return hints.signature(self.store.frame(self.module), Function(node, self.module, None))
        return None

    def _uses_tensors(self, node: ast.AST, signature: Signature | None, explorations: list[Exploration]) -> bool:
        declared = (*signature.parameters.values(), signature.result) if signature else ()
        return (
            any(map(hints.is_tensor, declared))
            or (node in self.called and self.called[node].has_tensors)
            or any(_has_tensors(each) or each.root.is_forward for each in explorations)
        )

    def _as_called(self, node: ast.AST) -> _Proof:
        """A helper that says nothing of its tensors is judged by the calls at which it was read."""
        if node not in self.called:
            return Loss(node, "nothing that was checked reaches it"), []
        site, loss, _ = self.called[node]
        line = getattr(site, "lineno", 1)
        return loss, [f"the arguments are as in the {f'call on line {line}' if line > 0 else 'given call'}"]

    def fill(self) -> None:
        report, path, observations = self.report, self.module.path, Observations()
        errors = list(self.errors())
        report.errors = sorted([*self.malformed_strings(), *[diagnostic for diagnostic, _ in errors]])
        wrong: set[ast.AST] = {node for _, node in errors if isinstance(node, ast.expr)}
        wrong |= {_holder(self.module, error.location) or self.module.start for error in report.errors}
        report.verdicts = list(self.verdicts(wrong))
        spent = [
            (each.root.node, each.spent) for each in self.explorations if each.spent is not None and _has_tensors(each)
        ]
        spent += [(node, loss) for node, loss in self.aborted.items() if loss.reason == losses.SPENT]
        report.notes += [
            Note(_at(path, loss.line), f"not everything is checked from here on: {loss.reason}") for _, loss in spent
        ]
        for exploration in self.explorations:
            for outcome in exploration.outcomes:
                if outcome.path.observations is not None and not outcome.is_repeat:
                    observations.add(outcome.path.observations)
            if exploration.root.call is not None and exploration.outcomes and not exploration.failures:
                text = f"{ast.unparse(exploration.root.call)} gives {spell(exploration.outcomes[0].result)}"
                caveat = f", but is unchecked: {loss.cause}" if (loss := exploration.loss) else ""
                report.notes.append(Note(_at(path, 1), text + caveat))
        report.notes = sorted({*report.notes, *observations.revealed(path)})
        lost = {note.location.line: note for note in observations.losses(path)}
        for verdict in report.verdicts:
            if verdict.status == "unchecked" and verdict.cause is not None:
                line, _, reason = verdict.cause.removeprefix("line ").partition(": ")
                lost.setdefault(max(int(line), 1), Note(_at(path, int(line)), reason))
        report.losses = sorted(note._replace(message=f"unchecked: {note.message}") for note in lost.values())
        report.observed(
            functools.partial(observations.shapes, path),
            functools.partial(observations.expressions, path),
            functools.partial(_whole_items, self.module, observations),
        )


def _has_tensors(exploration: Exploration) -> bool:
    return exploration.is_shaped or any(outcome.path.ops for outcome in exploration.outcomes)


def _whole_items(module: Module, observations: Observations) -> dict[Location, str]:
    from shapegrad.checker import scalars  # Only the plugin asks.

    return scalars.whole_items(module, observations.items)


def _at(path: str, line: int) -> Location:
    return Location(path, max(line, 1), 0, max(line, 1), 1)


def _holder(module: Module, location: Location) -> ast.AST | None:
    """Return the innermost function in which a place lies."""
    holders = [
        each
        for each in module.statements
        if isinstance(each, FUNCTIONS) and each.lineno <= location.line <= (each.end_lineno or 0)
    ]
    return max(holders, key=lambda each: each.lineno, default=None)


@contextlib.contextmanager
def _room_to_run() -> Iterator[None]:
    """Each call that is followed takes a dozen of Python's frames."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        with uncollected():
            yield
    finally:
        sys.setrecursionlimit(limit)


def fill(report: Report, store: Store, module: Module, calls: list[ast.expr], *, raise_faults: bool) -> None:
    module.tree  # noqa: B018  (a syntax error is the caller's to report)
    with _room_to_run():
        check = _Check(store, module, report, raise_faults=raise_faults)
        check.explore(calls)
        check.fill()
