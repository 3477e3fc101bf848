"""The full check of one call, and the memo of calls that have passed it."""

from __future__ import annotations

import ast
import inspect
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from jaxtyping import TypeCheckError

from shapegrad.core.guards.bindings import Bindings, Sizes, interpolated_names
from shapegrad.core.guards.expressions import given_sizes, unchecked_message
from shapegrad.core.guards.hints import ANY, Collection, Hint, read_hint
from shapegrad.core.guards.namespace import Namespace
from shapegrad.shapes.annotation import Axis, ShapeStringError, free_names, parse_expression, variables
from shapegrad.shapes.errors import RuleError

__tracebackhide__ = True

MAX_REMEMBERED = 512
"""Keys per memo. A full memo starts again, which bounds memory when shapes never repeat."""

Passed = tuple[Bindings, set[Hashable]]
"""Arguments that passed: their bindings, and the keys of the results that then passed."""


class Signature:
    """A function's hints."""

    def __init__(self, function: Callable[..., object], outer: dict[str, object], *, only_if_shaped: bool) -> None:
        inner = inspect.unwrap(function)
        namespace = Namespace(inner, outer)
        signature = signature_of(function)
        self.name: str = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        self.parameters = signature.parameters
        self.outer = namespace.variables
        self.memo: dict[Hashable, Passed] = {}
        self._function = inner
        self._reported: set[str] = set()

        def read(annotation: object) -> Hint:
            return ANY if annotation is signature.empty else read_hint(annotation, namespace)

        hints = {}
        for name, parameter in self.parameters.items():
            if (hint := read(parameter.annotation)) is not ANY:
                packed = {"VAR_POSITIONAL": tuple, "VAR_KEYWORD": dict}.get(parameter.kind.name)
                hints[name] = Collection(packed, hint) if packed else hint
        result = read(signature.return_annotation)
        if only_if_shaped and not any(hint.is_shaped() for hint in (*hints.values(), result)):
            hints, result = {}, ANY
        # Collections go last, so that their items meet the names that the other arguments bind.
        self.hints = dict(sorted(hints.items(), key=lambda item: isinstance(item[1], Collection)))
        self.result = ANY if inspect.iscoroutinefunction(inner) else result
        try:
            before, after = [axis for hint in hints.values() for axis in hint.axes()], self.result.axes()
        except ShapeStringError as error:
            raise ShapeStringError(f"{self.name}: {error}") from None

        self.free_names = free_names(before + after)
        self._axis_names = {axis.text for axis in before + after if axis.kind == "named" and not axis.variadic}
        self._mentioned = {name for axis in _symbolic(before + after) for name in interpolated_names(axis)}
        # What a constructor's annotations say of its object can be checked only when it has run.
        self._unbuilt = list(self.parameters)[:1] if self.name.endswith(".__init__") else []
        early = _interpolations(before)
        late = [tree for tree in early if not set(self._unbuilt).isdisjoint(variables(tree))]
        self.argument_interpolations = [tree for tree in early if tree not in late]
        self.result_interpolations = late + _interpolations(after)

    def given_sizes(self, arguments: Mapping[str, object]) -> Sizes:
        return given_sizes(self.free_names, arguments, self.outer)

    def check_arguments(self, key: Hashable, arguments: dict[str, object]) -> Passed:
        bindings = Bindings(self._variables(arguments) | dict.fromkeys(self._unbuilt, Any), self.given_sizes(arguments))
        self._check(self._passed_values(arguments), bindings, arguments)
        bindings.variables = {}
        passed: Passed = (bindings, set())
        if key is not None:
            if len(self.memo) >= MAX_REMEMBERED:
                self.memo.clear()
            self.memo[key] = passed
        return passed

    def check_result(self, key: Hashable, arguments: dict[str, object], passed: Passed, result: object) -> None:
        earlier, results = passed
        if result is NotImplemented:
            return
        bindings = earlier.copy(self._variables(arguments))
        self._check([("the result", self.result, result)], bindings, arguments)
        # An argument's expression may have waited for a name that only the result binds, or for the built object.
        waiting = {axis for axis, name in earlier.postponed if name in bindings.sizes or name in self._unbuilt}
        if waiting:
            values = [each for each in self._passed_values(arguments) if waiting & set(_symbolic(each[1].axes()))]
            self._check(values, bindings, arguments)
        if key is not None:
            if len(results) >= MAX_REMEMBERED // 16:
                results.clear()
            results.add(key)

    def _variables(self, arguments: dict[str, object]) -> dict[str, object]:
        return {name: self.outer[name] for name in self._mentioned if name in self.outer} | arguments

    def _passed_values(self, arguments: dict[str, object]) -> list[tuple[str, Hint, object]]:
        return [
            (name, hint, arguments[name])
            for name, hint in self.hints.items()
            if arguments[name] is not self.parameters[name].default
        ]

    def _check(self, values: list[tuple[str, Hint, object]], bindings: Bindings, arguments: dict[str, object]) -> None:
        def check_all() -> None:
            for subject, hint, value in values:
                hint.check(subject, value, bindings)

        try:
            bindings.settle(check_all)
        except TypeCheckError as error:
            owner = arguments.get("self")
            name = self.name if owner is None else f"{type(owner).__name__}.{self.name.rpartition('.')[2]}"
            if isinstance(error, RuleError):
                raise type(error)(f"{name}: {error.cause}", error.detail) from None
            raise TypeCheckError(f"{name}: {error}") from None
        for axis, name in sorted(bindings.postponed):
            # An argument that is None, or a ragged batch, leaves a name unbound with no fault in the annotation.
            is_meant = name in self._axis_names or name in self._unbuilt or arguments.get(name, ...) is None
            if not is_meant and axis not in self._reported:
                self._reported.add(axis)
                self._warn(unchecked_message(axis, name, [*sorted(self._axis_names), *self.parameters]))

    def _warn(self, message: str) -> None:
        code = getattr(self._function, "__code__", None)
        path, line = (code.co_filename, code.co_firstlineno) if code else ("<unknown>", 0)
        warnings.warn_explicit(f"{self.name}: {message}", UserWarning, path, line, self._function.__module__)


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature, even if an annotation names something that is imported only for type checkers."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return inspect.signature(function, **options)


def _symbolic(axes: Iterable[Axis]) -> list[str]:
    return [axis.text for axis in axes if axis.kind == "symbolic"]


def _interpolations(axes: Iterable[Axis]) -> list[ast.expr]:
    """Return each distinct `{...}` of the axes."""
    found = [parse_expression(text).interpolations for text in _symbolic(axes)]
    return list({label: tree for interpolations in found for label, tree in interpolations.items()}.values())
