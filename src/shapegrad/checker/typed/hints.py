"""Annotations. They are evaluated like any expression, so aliases and every style of import work."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import NamedTuple

from shapegrad.checker.path import Frame, RaisedError
from shapegrad.checker.python import expressions, functions
from shapegrad.checker.survey import is_generator, is_stub
from shapegrad.checker.values.kinds import UNKNOWN, Value
from shapegrad.checker.values.objects import Class, External, Function
from shapegrad.shapes.annotation import CATEGORIES, Axis, ShapeStringError, parse_shape

_TENSORS = ("shapegrad.Tensor", "shapegrad.Parameter", "shapegrad.Buffer")
_MAX_PARTS = 500
"""Aliases of aliases can make a hint of any size."""
_TRANSPARENT = ("Annotated", "Final", "ClassVar", "InitVar", "Required", "NotRequired")
_ORIGINS = {
    **dict.fromkeys(("tuple", "Tuple"), "tuple"),
    **dict.fromkeys(("list", "List", "Sequence", "MutableSequence", "Iterable", "Iterator", "Collection"), "list"),
    **dict.fromkeys(("dict", "Dict", "Mapping", "MutableMapping", "OrderedDict"), "dict"),
    **dict.fromkeys(("type", "Type"), "type"),
    "Literal": "literal",
    "Callable": "callable",
}


class Hint:
    """A subscripted type or a union. Other annotations stand for themselves: a class, an external or None."""

    __slots__ = ("arguments", "is_shaped", "origin", "parts")

    def __init__(self, origin: str, arguments: tuple[Value, ...]) -> None:
        self.origin = origin
        self.parts: int = 1 + sum(each.parts for each in arguments if isinstance(each, Hint))
        self.arguments = arguments if self.parts <= _MAX_PARTS else (UNKNOWN,) * len(arguments)
        self.is_shaped: bool = origin != "callable" and any(map(is_shaped, self.arguments))


class Shaped(Hint):
    """Such as `Float[Tensor, "b t"]`."""

    __slots__ = ("axes", "category", "text")

    def __init__(self, category: str, text: str) -> None:
        super().__init__("shaped", ())
        self.is_shaped = True
        self.category = category
        self.text = " ".join(text.split())
        self.axes: tuple[Axis, ...] = parse_shape(text)


class Signature(NamedTuple):
    parameters: dict[str, Value]
    """The annotation of each parameter that has one."""
    result: Value
    is_shaped: bool
    is_generator: bool
    is_stub: bool
    """Whether the body only stands in for that of a subclass."""


_PLAIN = Signature({}, UNKNOWN, False, False, False)


def is_shaped(hint: Value) -> bool:
    return isinstance(hint, Hint) and hint.is_shaped


def is_tensor(hint: Value) -> bool:
    return isinstance(hint, External) and hint.name in _TENSORS


def builtin_name(hint: Value) -> str:
    """Return such as "int" for a built-in class, and otherwise an empty string."""
    return hint.name[9:] if isinstance(hint, External) and hint.name.startswith("builtins.") else ""


def category_of(value: Value) -> str | None:
    """Return the name of one of jaxtyping's dtypes, if `value` is one."""
    name = value.name.removeprefix("jaxtyping.") if isinstance(value, External) else None
    return name if name in CATEGORIES else None


def read(frame: Frame, node: ast.expr) -> Value:
    path, current = frame.path, frame.node
    path.doubt += 1
    try:
        return _resolved(frame, expressions.evaluate(frame, node))
    except RaisedError:
        return UNKNOWN
    finally:
        path.doubt -= 1
        frame.node = current


def _resolved(frame: Frame, hint: Value) -> Value:
    """Evaluate an annotation that is written as a string."""
    if not isinstance(hint, str):
        return hint
    if hint in frame.path.resolving:
        return UNKNOWN  # An alias mentions itself.
    frame.path.resolving.add(hint)
    try:
        return read(frame, ast.parse(hint.strip(), mode="eval").body)
    except (SyntaxError, ValueError):
        return UNKNOWN
    finally:
        frame.path.resolving.discard(hint)


def subscript(frame: Frame, owner: External, key: Value) -> Value:
    arguments = key if type(key) is tuple else (key,)
    if category := category_of(owner):
        return _shaped(frame, category, *arguments) if len(arguments) == 2 else UNKNOWN
    module, _, name = owner.name.rpartition(".")
    if module not in ("typing", "builtins", "collections", "dataclasses"):
        return UNKNOWN
    if name in _TRANSPARENT:
        return _resolved(frame, arguments[0]) if arguments else UNKNOWN
    if name in ("Optional", "Union"):
        return union(frame, (*arguments, None) if name == "Optional" else arguments)
    if name != "Literal":
        arguments = tuple([_resolved(frame, argument) for argument in arguments])
    return Hint(_ORIGINS.get(name, "other"), arguments)


def _shaped(frame: Frame, category: str, array: Value, text: Value) -> Value:
    array = _resolved(frame, array)
    if not (is_tensor(array) or isinstance(array, Shaped)):
        return UNKNOWN
    try:
        if isinstance(array, Shaped) and isinstance(text, str):
            return Shaped(array.category if category == "Shaped" else category, f"{text} {array.text}")
        return Shaped(category, text) if isinstance(text, str) else External(_TENSORS[0])
    except ShapeStringError:  # It is reported where it is written.
        return External(_TENSORS[0])


def union(frame: Frame, hints: Iterable[Value]) -> Value:
    options: list[Value] = []
    for hint in hints:
        hint = _resolved(frame, hint)
        options += hint.arguments if isinstance(hint, Hint) and hint.origin == "union" else [hint]
    if not any(isinstance(option, (Hint, External, Class)) for option in options):
        return UNKNOWN  # These are sets, arrays or the like.
    return Hint("union", tuple(options))


def signature(frame: Frame, function: Function) -> Signature:
    if function.signature is None:
        function.signature = _PLAIN  # An annotation may call the function itself.
        if not isinstance(function.node, ast.Lambda):
            function.signature = _read_signature(frame, function, function.node)
    return function.signature


def _read_signature(frame: Frame, function: Function, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Signature:
    if function.module.is_library and node.name != "forward":
        # Only a layer's `forward` has shape strings. What a function returns tells what to go on with after an error.
        result = (
            External(_TENSORS[0]) if isinstance(node.returns, ast.Name) and node.returns.id == "Tensor" else UNKNOWN
        )
        return Signature({}, result, False, b"yield " in function.module.text and is_generator(node), False)
    scope = functions.defining_frame(frame, function)
    declared = node.args
    listed = [*declared.posonlyargs, *declared.args, *filter(None, [declared.vararg]), *declared.kwonlyargs]
    parameters = {each.arg: read(scope, each.annotation) for each in listed if each.annotation is not None}
    if declared.vararg and declared.vararg.arg in parameters:
        parameters[declared.vararg.arg] = Hint("tuple", (parameters[declared.vararg.arg], Ellipsis))
    result = UNKNOWN if node.returns is None else read(scope, node.returns)
    shaped = is_shaped(result) or any(map(is_shaped, parameters.values()))
    return Signature(parameters, result, shaped, b"yield" in function.module.text and is_generator(node), is_stub(node))
