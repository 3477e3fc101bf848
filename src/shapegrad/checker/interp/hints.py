"""Annotations. They are evaluated like any expression, so aliases and every style of import work."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from shapegrad.checker.frontend.survey import is_generator, is_stub
from shapegrad.checker.interp import classes, expressions, functions, stubs
from shapegrad.checker.interp.path import Frame, RaisedError
from shapegrad.checker.values.annotations import (
    ANY_ARRAY,
    UNREAD,
    AnyIterable,
    Category,
    Hint,
    Shaped,
    Signature,
    is_shaped,
)
from shapegrad.checker.values.kinds import UNKNOWN, Value, is_sequence
from shapegrad.checker.values.objects import Class, External, Function, TypeVariable
from shapegrad.shapes.annotation import CATEGORIES, ShapeStringError

_TENSOR = External("shapegrad.Tensor")
_MAX_GENERATIONS = 16
_TRANSPARENT = ("Annotated", "Final", "ClassVar", "InitVar", "Required", "NotRequired")
_ORIGINS = {
    **dict.fromkeys(("tuple", "Tuple"), "tuple"),
    **dict.fromkeys(("list", "List", "Sequence", "MutableSequence", "Iterable", "Iterator", "Collection"), "list"),
    **dict.fromkeys(("deque", "Deque", "Generator"), "list"),
    **dict.fromkeys(("dict", "Dict", "Mapping", "MutableMapping", "OrderedDict"), "dict"),
    **dict.fromkeys(("type", "Type"), "type"),
    "Literal": "literal",
    "Callable": "callable",
}


_PLAIN = Signature({}, UNKNOWN, False, False, False)


def is_tensor(hint: Value) -> bool:
    return isinstance(hint, External) and hint.name in stubs.ARRAY_TYPES


def builtin_name(hint: Value) -> str:
    """Return such as "int" for a built-in class, and otherwise an empty string."""
    return hint.name[9:] if isinstance(hint, External) and hint.name.startswith("builtins.") else ""


def category_of(frame: Frame, value: Value) -> Category | None:
    """Return one of jaxtyping's dtypes, if `value` is one."""
    if isinstance(value, Class) and value.is_dtype:
        listed = classes.member(frame, value, "dtypes")
        listed = listed if is_sequence(listed) else (listed,)
        is_known = all(isinstance(each, str) for each in listed)  # It may also list patterns.
        return Category(value.name, CATEGORIES["Shaped"].intersection(listed) if is_known else CATEGORIES["Shaped"])
    name = value.name.removeprefix("jaxtyping.") if isinstance(value, External) else ""
    return Category(name, CATEGORIES[name]) if name in CATEGORIES else None


def type_parameters(frame: Frame, node: ast.AST) -> dict[str, TypeVariable]:
    """Return those of `def f[T]` or `class C[T]`."""
    found = {}
    for parameter in getattr(node, "type_params", ()):
        bound = read(frame, parameter.bound) if getattr(parameter, "bound", None) else ()
        found[parameter.name] = TypeVariable(bound if type(bound) is tuple else (bound,))
    return found


def specialised(hint: Value, cls: Class | None) -> Value:
    """Return what a type variable stands for in a class, or else its bound."""
    for _ in range(_MAX_GENERATIONS):
        if not isinstance(hint, TypeVariable):
            return hint
        if cls is None or hint not in cls.type_arguments:
            return hint.bounds[0] if len(hint.bounds) == 1 else UNKNOWN
        hint = cls.type_arguments[hint]
    return UNKNOWN


def read(frame: Frame, node: ast.expr) -> Value:
    path, current = frame.path, frame.node
    path.suppressing += 1
    path.quiet += 1
    try:
        return resolved(frame, expressions.evaluate(frame, node))
    except RaisedError:
        return UNKNOWN
    finally:
        path.suppressing -= 1
        path.quiet -= 1
        frame.node = current


def resolved(frame: Frame, hint: Value) -> Value:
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


def subscript(frame: Frame, owner: External | Class, key: Value) -> Value:
    arguments = key if type(key) is tuple else (key,)
    if category := category_of(frame, owner):
        return _shaped(frame, category, *arguments) if len(arguments) == 2 else UNKNOWN
    if isinstance(owner, Class) or is_tensor(owner):
        return owner
    module, _, name = owner.name.rpartition(".")
    if module not in ("typing", "builtins", "collections", "dataclasses"):
        return UNKNOWN
    if name in _TRANSPARENT:
        return resolved(frame, arguments[0]) if arguments else UNKNOWN
    if name in ("Optional", "Union"):
        return union(frame, (*arguments, None) if name == "Optional" else arguments)
    if name != "Literal":
        arguments = tuple([resolved(frame, argument) for argument in arguments])
    return (AnyIterable if name in ("Iterable", "Collection") else Hint)(_ORIGINS.get(name, "other"), arguments)


def _shaped(frame: Frame, category: Category, array: Value, text: Value) -> Value:
    array = resolved(frame, array)
    options = array.bounds if isinstance(array, TypeVariable) else ()
    options = array.arguments if isinstance(array, Hint) and array.origin == "union" else options
    if options:
        shaped = [_shaped(frame, category, option, text) for option in options]
        return shaped[0] if len(shaped) == 1 else union(frame, shaped)
    if not isinstance(text, str):
        return array if is_tensor(array) else UNKNOWN
    try:
        if isinstance(array, Shaped):
            narrower = Category(category.name, category.members & array.category.members)
            inner = array.category if category.name == "Shaped" else narrower
            return Shaped(inner, f"{text} {array.text}", array.library)
        if builtin_name(array) in ("int", "float", "bool", "complex"):
            return array  # jaxtyping takes a Python number for an array without axes.
        if isinstance(array, TypeVariable) or (isinstance(array, External) and array.name == "typing.Any"):
            return Shaped(category, text, ANY_ARRAY)
        return Shaped(category, text, stubs.ARRAY_TYPES[array.name] if is_tensor(array) else UNREAD)
    except ShapeStringError:  # It is reported where it is written.
        return array if is_tensor(array) else UNKNOWN


def union(frame: Frame, hints: Iterable[Value]) -> Value:
    options: list[Value] = []
    for hint in hints:
        hint = resolved(frame, hint)
        options += hint.arguments if isinstance(hint, Hint) and hint.origin == "union" else [hint]
    if not any(isinstance(option, (Hint, External, Class, TypeVariable)) for option in options):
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
        result = _TENSOR if isinstance(node.returns, ast.Name) and node.returns.id == "Tensor" else UNKNOWN
        return Signature({}, result, False, is_generator(node), False)
    scope = functions.defining_frame(frame, function)
    declared = node.args
    listed = [*declared.posonlyargs, *declared.args, *filter(None, [declared.vararg]), *declared.kwonlyargs]
    parameters = {each.arg: read(scope, each.annotation) for each in listed if each.annotation is not None}
    if declared.vararg and declared.vararg.arg in parameters:
        parameters[declared.vararg.arg] = Hint("tuple", (parameters[declared.vararg.arg], Ellipsis))
    result = UNKNOWN if node.returns is None else read(scope, node.returns)
    shaped = is_shaped(result) or any(map(is_shaped, parameters.values()))
    return Signature(parameters, result, shaped, is_generator(node), is_stub(node))
