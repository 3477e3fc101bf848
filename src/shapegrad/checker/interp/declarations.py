"""Declared types are trusted where the value is unknown."""

from __future__ import annotations

import ast

from shapegrad.checker.frontend.modules import Namespace
from shapegrad.checker.interp import attributes, classes, hints, stubs
from shapegrad.checker.interp.bindings import Bindings
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.annotations import Hint, Shaped, is_shaped
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import blurred, forgotten
from shapegrad.checker.values.kinds import (
    FOREIGN,
    MISSING,
    OTHER_KEYS,
    SOME_BOOL,
    SOME_FLOAT,
    SOME_STR,
    UNKNOWN,
    Choice,
    Maybe,
    Tensor,
    Value,
    is_constant,
    present,
)
from shapegrad.checker.values.objects import Class, External, Instance
from shapegrad.shapes.symbolic.sizes import Dim, tick

_SOME = {"bool": SOME_BOOL, "float": SOME_FLOAT, "str": SOME_STR}
_HARMLESS = ("pathlib.", "logging.")
_MAX_NESTING = 3


def label_of_call(frame: Frame, name: str) -> str:
    """Return the label for what a declaration promises at one place in the source."""
    return f"{name}@{frame.module.name}:{getattr(frame.node, 'lineno', 0)}:{getattr(frame.node, 'col_offset', 0)}"


def promised(hint: Value, bindings: Bindings, depth: int = 0) -> Value:
    """Return what an annotation alone tells of a value."""
    frame = bindings.scope
    if isinstance(hint, Shaped):
        return hint.array(bindings.shape_of(hint.axes))
    if isinstance(hint, Class):
        return _instance(hint, bindings, depth) if depth < _MAX_NESTING else UNKNOWN
    if not isinstance(hint, Hint):
        is_count = hints.builtin_name(hint) == "int"
        return bindings.free_size("" if bindings.label else "?", least=None) if is_count else plain(hint)
    if hint.origin == "union":
        options = [promised(option, bindings.copy(), depth) for option in hint.arguments if option is not None]
        value = frame.path.join.all(options)
        return Maybe(value) if None in hint.arguments and value is not UNKNOWN else value
    if hint.origin == "literal":
        return frame.path.join.all(hint.arguments) if is_constant(hint.arguments) else UNKNOWN
    if hint.origin == "tuple" and Ellipsis not in hint.arguments:
        return tuple(
            [promised(each, _part(bindings, each, f"[{at}]"), depth) for at, each in enumerate(hint.arguments)]
        )
    if not hint.is_shaped or hint.origin not in ("tuple", "list", "dict"):
        return UNKNOWN
    since, of_item = tick(), bindings.copy()
    of_item.label = ""  # Each item may have sizes of its own.
    item = blurred(promised(hint.arguments[-1 if hint.origin == "dict" else 0], of_item, depth), since)
    if hint.origin == "dict":
        return Table({OTHER_KEYS: item})
    return (tuple if hint.origin == "tuple" else List)(sequences.any_number_of(item))


def plain(hint: Value) -> Value:
    """Return what a type without sizes tells of a value."""
    if hints.is_tensor(hint):
        return Tensor(None, library=stubs.ARRAY_TYPES[hint.name])
    if isinstance(hint, External) and hint.name in ("builtins.dict", "typing.Dict"):
        return Table({OTHER_KEYS: UNKNOWN})
    if isinstance(hint, External) and hint.name.startswith(_HARMLESS):
        return FOREIGN
    return _SOME.get(hints.builtin_name(hint), UNKNOWN)


def _part(bindings: Bindings, hint: Value, suffix: str) -> Bindings:
    """Shape strings share their names. Any other part of a value gets a label of its own."""
    if is_shaped(hint) or not bindings.label:
        return bindings
    part = bindings.copy()
    part.label = bindings.label.replace("@", f"{suffix}@", 1)
    return part


def _instance(cls: Class, bindings: Bindings, depth: int) -> Value:
    frame = bindings.scope
    fields = {name: field.hint(frame) for name, field in classes.fields(cls).items()}
    if cls.record is None or not any(map(is_shaped, fields.values())):
        return frame.path.contracts.declared(frame, cls, bindings.label) if bindings.label else UNKNOWN
    instance = Instance(cls, None)
    for name, hint in fields.items():
        instance.attributes[name] = promised(hint, _part(bindings, hint, f".{name}"), depth + 1)
    return instance.attributes if cls.record == "dict" else instance


def axes_of_record(frame: Frame, instance: Instance) -> dict[str, Dim]:
    """Return the size that each name in the annotations of a record's fields has."""
    sizes: dict[str, Dim] = {}
    for name, field in classes.fields(instance.cls).items() if instance.cls.record else ():
        hint = field.hint(frame)
        x = present(attributes.read(frame, instance, name)) if isinstance(hint, Shaped) else None
        if type(x) is Tensor and x.shape and len(x.shape) == len(hint.axes) and not any(a.variadic for a in hint.axes):
            named = zip(hint.axes, x.shape, strict=True)
            sizes = {**{axis.text: size for axis, size in named if axis.kind == "named"}, **sizes}
    return sizes


def field_bindings(frame: Frame, instance: Instance, label: str = "") -> Bindings:
    scope = Frame(frame.path, frame.module)
    scope.variables.update(instance.arguments or {})
    scope.variables.update(instance.attributes, self=instance)
    return Bindings(scope, label)


def attribute(frame: Frame, instance: Instance, name: str) -> Value:
    """Return what the class declares of an attribute whose value is unknown, or `MISSING`."""
    hint = hints.specialised(_declared_type(frame, instance.cls, name), instance.cls)
    if hint is MISSING:
        return hint
    owner = f"{instance.cls.name}:{instance.origin and getattr(instance.origin.node, 'lineno', 0)}"
    label = f"{'' if is_shaped(hint) else name}@{owner}"
    value = promised(hint, field_bindings(frame, instance, label))
    if isinstance(hint, Hint) and hint.origin == "union" and None in hint.arguments:
        return or_none(instance, name, present(value))
    return value


def forget_changes(callee: Frame) -> None:
    """Forget what a function that is not read may have changed: its arguments' attributes, and globals."""
    path, module = callee.path, callee.module
    for value in callee.variables.values():
        if type(value) is Instance:
            path.contracts.age(callee, value)
    root = path.root
    if root is not None and root.function is None and root.module is module:
        for name in module.changed_in_functions & root.variables.keys():
            path.heap.store(root.variables, name, forgotten(root.variables[name]))


def or_none(instance: Instance, name: str, value: Value) -> Choice:
    """Return an attribute that is None on one path, so that what is unknown of `value` hides nothing there."""

    def spell(option: int, holds: bool) -> str:
        return f"self.{name} is {'' if (option == 0) == holds else 'not '}None"

    return Choice(f"{instance.cls.name}:self.{name}", (None, value), spell, selects=False)


def _declared_type(frame: Frame, cls: Class, name: str) -> Value:
    if name in classes.fields(cls):
        return classes.fields(cls)[name].hint(frame)
    for each in cls.lineage:
        if each.node is None or each.is_library or not isinstance(each.members, Namespace):
            continue
        for method in each.node.body:
            if isinstance(method, ast.FunctionDef) and name in (
                found := each.members.module.changes_in(method).declared
            ):
                return hints.read(Frame(frame.path, each.members.module), found[name])
    return MISSING
