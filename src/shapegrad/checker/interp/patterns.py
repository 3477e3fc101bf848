"""The `match` statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from shapegrad.checker.interp import attributes, branches, calls, comparisons, expressions, names, statements, stubs
from shapegrad.checker.interp.path import Exit, Frame, RaisedError
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List
from shapegrad.checker.values.kinds import SOME_BOOL, UNKNOWN, OpenOption, Tensor, Value, is_constant, is_sequence


def execute_match(frame: Frame, statement: ast.Match) -> Exit | None:
    subject = expressions.evaluate(frame, statement.subject)

    def from_case(index: int) -> Exit | None:
        if index == len(statement.cases):
            if type(subject) is OpenOption:
                raise RaisedError  # The caller must choose one of the cases.
            return None
        case = statement.cases[index]
        test = _matches(frame, case.pattern, subject)
        if case.guard is not None and test is not False:
            test = _all(frame, (test, expressions.evaluate(frame, case.guard)))
        return branches.branch(frame, test, lambda: statements.execute(frame, case.body), lambda: from_case(index + 1))

    return from_case(0)


def _matches(frame: Frame, pattern: ast.pattern, subject: Value) -> Value:
    """Bind the pattern's names, and return whether it matches."""
    if isinstance(pattern, ast.MatchValue):
        return comparisons.equal(frame, subject, expressions.evaluate(frame, pattern.value))
    if isinstance(pattern, ast.MatchSingleton):
        return comparisons.compare(frame, ast.Is, subject, pattern.value)
    if isinstance(pattern, ast.MatchAs):
        if pattern.name:
            names.write(frame, pattern.name, subject)
        return pattern.pattern is None or _matches(frame, pattern.pattern, subject)
    if isinstance(pattern, ast.MatchOr):
        misses = (branches.negation(frame, _matches(frame, each, subject)) for each in pattern.patterns)
        return branches.negation(frame, _all(frame, misses))
    if isinstance(pattern, ast.MatchSequence):
        if is_sequence(subject) and not sequences.has_runs(subject):
            return _matches_sequence(frame, pattern.patterns, subject)
        if is_constant(subject) or isinstance(subject, Tensor):
            return False
    if isinstance(pattern, ast.MatchClass) and not pattern.patterns:
        cls = expressions.evaluate(frame, pattern.cls)
        fits = calls.call(frame, stubs.external("builtins.isinstance"), [subject, cls], {})
        fields = zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True)
        tests = (_matches(frame, each, attributes.read(frame, subject, name)) for name, each in fields)
        return fits is not False and _all(frame, (fits, *tests))
    for node in ast.walk(pattern):
        if name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.write(frame, name, UNKNOWN)
    return SOME_BOOL


def _matches_sequence(frame: Frame, patterns: list[ast.pattern], subject: Value) -> Value:
    parts = list(subject)
    star = next((each for each in patterns if isinstance(each, ast.MatchStar)), None)
    if star is not None:
        start, spare = patterns.index(star), len(parts) - len(patterns) + 1
        if star.name:
            names.write(frame, star.name, List(parts[start : start + spare]))
        del parts[start : start + max(spare, 0)]
        patterns = [each for each in patterns if each is not star]
    if len(parts) != len(patterns):
        return False
    return _all(frame, (_matches(frame, each, part) for each, part in zip(patterns, parts, strict=True)))


def _all(frame: Frame, tests: Iterable[Value]) -> Value:
    certain = True
    for test in tests:
        holds = branches.truth(frame, test)
        if holds is False:
            return False
        certain = certain and holds is True
    return certain or SOME_BOOL
