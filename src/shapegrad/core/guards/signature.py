"""The full check of one call, and the memo of calls that have passed it."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from jaxtyping import TypeCheckError

from shapegrad.core.guards.bindings import Bindings, Groups, Sizes
from shapegrad.core.guards.hints import ANY, Array, Collection, Hint, read_hint
from shapegrad.core.guards.namespace import Namespace
from shapegrad.shapes.annotation import ShapeStringError, parse_expression, parse_shape
from shapegrad.shapes.errors import RuleError

__tracebackhide__ = True

MAX_REMEMBERED = 512
"""Keys per memo. A full memo starts again, which bounds memory when shapes never repeat."""

Passed = tuple[Sizes, Groups, set[Hashable], Bindings]
"""Arguments that passed: their bindings, unpacked for the wrapper, and the keys of the results that then passed."""


class Signature:
    """A function's hints."""

    def __init__(self, function: Callable[..., object], outer: dict[str, object]) -> None:
        inner = inspect.unwrap(function)
        namespace = Namespace(inner, outer)
        signature = signature_of(function)
        self.name: str = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        self.parameters = signature.parameters
        self.memo: dict[Hashable, Passed] = {}

        def read(annotation: object) -> Hint:
            return ANY if annotation is signature.empty else read_hint(annotation, namespace)

        hints = {}
        for name, parameter in self.parameters.items():
            if (hint := read(parameter.annotation)) is not ANY:
                packed = {"VAR_POSITIONAL": tuple, "VAR_KEYWORD": dict}.get(parameter.kind.name)
                hints[name] = Collection(packed, hint) if packed else hint
        # Collections go last, so that their items meet the names that the other arguments bind.
        self.hints = dict(sorted(hints.items(), key=lambda item: isinstance(item[1], Collection)))
        self.result = ANY if inspect.iscoroutinefunction(inner) else read(signature.return_annotation)
        try:
            self.argument_interpolations = _interpolations(self.hints.values())
            self.result_interpolations = _interpolations([self.result])
        except ShapeStringError as error:
            raise ShapeStringError(f"{self.name}: {error}") from None

    def check_arguments(self, key: Hashable, arguments: dict[str, object]) -> Passed:
        given = [
            (name, hint, arguments[name])
            for name, hint in self.hints.items()
            if arguments[name] is not self.parameters[name].default
        ]
        bindings = Bindings(arguments)
        self._check(given, bindings)
        bindings.arguments = {}
        passed: Passed = (bindings.sizes, bindings.groups, set(), bindings)
        if key is not None:
            if len(self.memo) >= MAX_REMEMBERED:
                self.memo.clear()
            self.memo[key] = passed
        return passed

    def check_result(self, key: Hashable, arguments: dict[str, object], passed: Passed, result: object) -> None:
        _, _, results, bindings = passed
        if result is NotImplemented:
            return
        self._check([("the result", self.result, result)], bindings.copy(arguments))
        if key is not None:
            if len(results) >= MAX_REMEMBERED // 16:
                results.clear()
            results.add(key)

    def _check(self, values: list[tuple[str, Hint, object]], bindings: Bindings) -> None:
        try:
            # An expression may use a name that a later axis binds, and then needs a second pass.
            for _ in range(2):
                for subject, hint, value in values:
                    hint.check(subject, value, bindings)
                if not bindings.postponed:
                    break
        except TypeCheckError as error:
            owner = bindings.arguments.get("self")
            name = self.name if owner is None else f"{type(owner).__name__}.{self.name.rpartition('.')[2]}"
            if isinstance(error, RuleError):
                raise type(error)(f"{name}: {error.cause}", error.detail) from None
            raise TypeCheckError(f"{name}: {error}") from None


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """Return the signature, even if an annotation names something that is imported only for type checkers."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return inspect.signature(function, **options)


def _interpolations(hints: Iterable[Hint]) -> list[str]:
    """Return the source of each `{...}` in the hints' shape strings."""
    texts = [part.text for hint in hints for part in hint.walk() if isinstance(part, Array)]
    symbolic = [axis.text for text in texts for axis in parse_shape(text) if axis.kind == "symbolic"]
    trees = [tree for text in symbolic for tree in parse_expression(text).interpolations.values()]
    return list(dict.fromkeys(map(ast.unparse, trees)))
