"""Defining classes, finding their members, and making instances."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shapegrad.checker.frontend.modules import Namespace
from shapegrad.checker.frontend.survey import at_run_time, only_holds_values
from shapegrad.checker.interp import attributes, calls, declarations, expressions, hints, matching, names, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.annotations import Hint, is_shaped
from shapegrad.checker.values.kinds import MISSING, OTHER_KEYS, UNKNOWN, Value
from shapegrad.checker.values.objects import Class, Descriptor, External, Function, Instance, TypeVariable

_HARMLESS_BASES = ("builtins.object", "abc.ABC")
_MARKERS = ("ClassVar", "KW_ONLY")


class Field(NamedTuple):
    """An annotated name in a class body."""

    name: str
    statement: ast.AnnAssign
    namespace: Namespace

    def hint(self, frame: Frame) -> Value:
        if self.statement not in self.namespace.hints:
            self.namespace.hints[self.statement] = self._read(frame)
        return self.namespace.hints[self.statement]

    def _read(self, frame: Frame) -> Value:
        scope = Frame(frame.path, self.namespace.module)
        scope.parent = self.namespace.closure
        for node in ast.walk(self.statement.annotation):  # A class that is nested beside the field is in sight.
            if isinstance(node, ast.Name) and node.id != self.name and self.namespace.bindings(node.id):
                scope.variables[node.id] = names.member(frame.path, self.namespace, node.id)
        scope.variables.update(self.namespace.type_parameters)
        return hints.read(scope, self.statement.annotation)


class FieldSpecification:
    """What `dataclasses.field` returns."""

    def __init__(self, default: Value, factory: Value, init: Value) -> None:
        self.default = default
        self.factory = factory
        self.init = init


def define(frame: Frame, node: ast.ClassDef, closure: Frame | None) -> Value:
    """Return a class, after its decorators."""
    value = define_plainly(frame, node, closure)
    for decorator in reversed(node.decorator_list):
        value = calls.call(frame, expressions.evaluate(frame, decorator), [value], {})
    return value


def define_plainly(frame: Frame, node: ast.ClassDef, closure: Frame | None) -> Value:
    namespace = Namespace(frame.module, at_run_time(node.body), closure)
    cls = namespace.owner = Class(node.name, namespace)
    cls.node = node
    lineages = []
    namespace.type_parameters = hints.type_parameters(frame, node)
    cls.parameters = tuple(namespace.type_parameters.values())
    for source in node.bases:
        base = expressions.evaluate(frame, source)
        if isinstance(source, ast.Subscript):
            _note_type_arguments(frame, cls, base, source.slice)
        if isinstance(base, Class):
            cls.type_arguments = {**base.type_arguments, **cls.type_arguments}
            cls.is_network |= base.is_network
            cls.is_dtype |= base.is_dtype
            cls.is_dialect |= base.is_dialect
            lineages.append(base.lineage)
            cls.is_open |= base.is_open and not base.is_protocol
            if base.choices is not None:
                return UNKNOWN
            cls.record = cls.record or base.record
        elif isinstance(base, External) and base.name in ("enum.Enum", "enum.StrEnum", "enum.IntEnum"):
            cls.choices, cls.is_open = _enum_members(frame, cls, node), True
        elif isinstance(base, External) and base.name.startswith("enum."):
            return UNKNOWN
        elif isinstance(base, External) and base.name == "typing.TypedDict":
            cls.record = "dict"
        elif isinstance(base, External) and base.name == "typing.NamedTuple":
            cls.record = "tuple"
        elif isinstance(base, External) and base.name == "jaxtyping.AbstractDtype":
            cls.is_dtype = True
        elif isinstance(base, External) and base.name == "typing.Protocol":
            cls.is_protocol = cls.is_open = True
        elif isinstance(base, Hint):
            cls.is_open |= base.origin != "other" and not frame.is_library
        elif not (isinstance(base, External) and base.name in _HARMLESS_BASES):
            cls.is_open = True
    # Keeping each class's last place gives Python's order for all but contrived hierarchies.
    inherited = [each for lineage in lineages for each in lineage]
    cls.lineage += [each for index, each in enumerate(inherited) if each not in inherited[index + 1 :]]
    if closure is frame and frame is frame.path.root:
        frame.path.nested.append(cls)
    return cls


def _note_type_arguments(frame: Frame, cls: Class, base: Value, source: ast.expr) -> None:
    """Note the parameters that `Generic[T]` gives a class, and what `Base[Config]` binds those of its base to."""
    scope = Frame(frame.path, frame.module)
    scope.parent = frame
    scope.variables.update(cls.members.type_parameters if isinstance(cls.members, Namespace) else ())
    arguments = [hints.read(scope, each) for each in (source.elts if isinstance(source, ast.Tuple) else [source])]
    cls.parameters += tuple(
        [each for each in arguments if isinstance(each, TypeVariable) and each not in cls.parameters]
    )
    if isinstance(base, Class):
        pairs = zip(base.parameters, arguments, strict=False)
        cls.type_arguments.update({parameter: each for parameter, each in pairs if each is not parameter})


def _enum_members(frame: Frame, cls: Class, node: ast.ClassDef) -> dict[str, Instance]:
    members: dict[str, Instance] = {}
    for statement in node.body:
        if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
            value = expressions.evaluate(frame, statement.value)
            members[target.id] = Instance(cls, None)
            members[target.id].attributes.update(name=target.id, value=value)
    return members


def is_enum_member(value: Value) -> bool:
    return isinstance(value, Instance) and value.cls.choices is not None and "value" in value.attributes


def member(frame: Frame, cls: Class, name: str) -> Value:
    """Return what a class or its ancestors give a name, or `MISSING`."""
    if cls.choices and name in cls.choices:
        return cls.choices[name]
    value = cls.found.get(name, cls)
    if value is cls:
        value = _first_member(frame, cls.lineage, name)
        if value is MISSING or isinstance(value, (Function, Descriptor)):
            cls.found[name] = value
    return value


def inherited(frame: Frame, cls: Value, after: Class, name: str) -> Value:
    """Return what `super()` finds."""
    lineage = cls.lineage if isinstance(cls, Class) and after in cls.lineage else after.lineage
    return _first_member(frame, lineage[lineage.index(after) + 1 :], name)


def _first_member(frame: Frame, lineage: Sequence[Class], name: str) -> Value:
    for cls in lineage:
        if isinstance(cls.members, dict):
            value = cls.members.get(name, MISSING)
        elif cls.members.module.is_library and (model := stubs.library_method(cls.name, name)):
            value = model
        else:
            value = names.member(frame.path, cls.members, name)
        if value is not MISSING:
            return value
    return MISSING


def fields(cls: Class) -> dict[str, Field]:
    """Return the annotated names of a class and of its ancestors, in a dataclass's order."""
    if cls.fields is None:
        cls.fields = {}
        for each in reversed(cls.lineage):
            if each.node is None or not isinstance(each.members, Namespace) or (each.is_library and not each.record):
                continue
            for statement in each.node.body:
                if isinstance(statement, ast.AnnAssign) and not _is_marker(statement.annotation):
                    name = getattr(statement.target, "id", "")
                    cls.fields[name] = Field(name, statement, each.members)
    return cls.fields


def _is_marker(annotation: ast.expr) -> bool:
    head = annotation.value if isinstance(annotation, ast.Subscript) else annotation
    return getattr(head, "id", None) in _MARKERS or getattr(head, "attr", None) in _MARKERS


def field_default(frame: Frame, field: Field) -> Value:
    value = names.member(frame.path, field.namespace, field.name)
    if not isinstance(value, FieldSpecification):
        return value
    return value.default if value.factory is MISSING else calls.call(frame, value.factory, [], {})


def is_parameter(frame: Frame, field: Field) -> bool:
    value = names.member(frame.path, field.namespace, field.name)
    return not isinstance(value, FieldSpecification) or value.init is not False


def is_config(frame: Frame, cls: Class) -> bool:
    """Tell whether a class only holds values: it is a record, or has no behaviour and builds nothing."""
    if cls.is_network or cls.is_library:
        return False
    if cls.record is not None:
        return True
    if cls.is_inert is None:
        cls.is_inert = all(each.node is not None and only_holds_values(each.node) for each in cls.lineage)
    return cls.is_inert and (bool(fields(cls)) or isinstance(member(frame, cls, "__init__"), Function))


def has_generated_init(frame: Frame, cls: Class) -> bool:
    return cls.record is not None and not isinstance(member(frame, cls, "__init__"), Function)


def instantiate(frame: Frame, cls: Class, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    if cls.record == "dict":
        return calls.call(frame, stubs.external("builtins.dict"), arguments, keywords)
    if cls.choices is not None or isinstance(member(frame, cls, "__new__"), Function):
        return calls.unfollowed(frame, arguments)
    instance = Instance(cls, frame.site())
    if has_generated_init(frame, cls):
        _fill_fields(frame, instance, arguments, keywords)
        finish_record(frame, instance)
        return instance
    initialiser = member(frame, cls, "__init__")
    if initialiser is MISSING and not arguments and is_attribute_dict(frame, cls):
        instance.attributes.update(keywords)
        return instance
    if initialiser is UNKNOWN or (initialiser is MISSING and cls.is_open):
        return calls.unfollowed(frame, [*arguments, *keywords.values()], is_harmless=initialiser is MISSING)
    if initialiser is not MISSING:
        calls.call(frame, initialiser, [instance, *arguments], keywords)
        if frame is frame.path.root and cls.is_network and not cls.is_library and not frame.path.suppressing:
            frame.path.built[instance] = frame.node
    return instance


def is_attribute_dict(frame: Frame, cls: Class) -> bool:
    """Tell whether a class is a dict whose items are read as attributes, as configs often are."""
    is_dict = cls.node is not None and [getattr(base, "id", "") for base in cls.node.bases] == ["dict"]
    return is_dict and member(frame, cls, "__getattr__") is not MISSING


def _fill_fields(frame: Frame, instance: Instance, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> None:
    declared = fields(instance.cls)
    parameters = [name for name, field in declared.items() if is_parameter(frame, field)]
    is_open = OTHER_KEYS in keywords or sequences.has_runs(arguments)
    given = {**dict(zip(parameters, () if sequences.has_runs(arguments) else arguments, strict=False)), **keywords}
    for name, field in declared.items():
        value = given[name] if name in given else UNKNOWN if is_open else field_default(frame, field)
        if value is UNKNOWN and not is_shaped(field.hint(frame)):
            value = declarations.attribute(frame, instance, name)
        if value is not MISSING:
            instance.attributes[name] = value
    matching.match_fields(frame, instance)


def finish_record(frame: Frame, instance: Instance) -> None:
    after = member(frame, instance.cls, "__post_init__")
    if isinstance(after, Function):
        extra = [instance.attributes.get(parameter.arg, UNKNOWN) for parameter in after.node.args.args[1:]]
        calls.call(frame, after, [instance, *extra], {})


def as_tuple(frame: Frame, instance: Instance) -> tuple[Value, ...]:
    return tuple([attributes.read(frame, instance, name) for name in fields(instance.cls)])


def set_property(frame: Frame, instance: Instance, name: str, value: Value) -> None:
    for cls in instance.cls.lineage:
        if isinstance(cls.members, Namespace) and len(definitions := cls.members.bindings(name)) > 1:
            if isinstance(setter := definitions[1], ast.FunctionDef):
                calls.call(frame, Function(setter, cls.members.module, cls.members.closure, cls), [instance, value], {})
            return
    frame.path.heap.store(instance.attributes, name, value)
