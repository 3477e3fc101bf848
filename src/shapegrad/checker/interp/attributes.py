"""Reading and writing attributes."""

from __future__ import annotations

import ast

from shapegrad.checker.frontend.modules import Module, Namespace
from shapegrad.checker.interp import arrays, calls, classes, declarations, losses, matching, names, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.kinds import (
    FOREIGN,
    MISSING,
    OTHER_KEYS,
    UNKNOWN,
    Choice,
    Maybe,
    Tensor,
    Value,
    is_guessed,
    scalar_type,
)
from shapegrad.checker.values.objects import (
    Class,
    Descriptor,
    External,
    Function,
    Instance,
    Native,
    Partial,
    Stub,
    Super,
)
from shapegrad.checker.values.walking import in_dialect
from shapegrad.shapes.symbolic.sizes import Symbol, as_atom, symbol


def read(frame: Frame, owner: Value, name: str) -> Value:
    value = find(frame, owner, name)
    if value is MISSING and owner is None:
        calls.raise_on_none(frame)
    return UNKNOWN if value is MISSING else value


def find(frame: Frame, owner: Value, name: str) -> Value:
    """Return an attribute, or `MISSING` if none is known."""
    kind = type(owner)
    if kind is Instance:
        found = _of_instance(frame, owner, name)
        if owner.cls.is_dialect and not frame.is_library and (tagged := in_dialect(found)) is not found:
            if owner.attributes.get(name) is found:  # One of our layers made it, and the dialect's takes it over.
                owner.attributes[name] = tagged
            return tagged
        return found
    if kind is Tensor:
        found = arrays.library_of(frame, owner).attribute(frame, owner, name)
        if found is MISSING and not frame.is_library and isinstance(frame.node, ast.Attribute):
            losses.lose(frame, f"`.{name}` of an array is not followed")
        return found
    if kind is External and owner.name in stubs.ARRAY_TYPES:
        return stubs.ARRAYS[stubs.ARRAY_TYPES[owner.name]].method(frame, name)
    if kind is Module or kind is External:
        return names.package_attribute(frame, owner, name)
    if kind is Maybe:
        return find(frame, owner.value, name)
    if kind is Class:
        return owner.name if name == "__name__" else _bound(frame, classes.member(frame, owner, name), None, owner)
    if kind is Super:
        cls = owner.instance.cls if isinstance(owner.instance, Instance) else owner.instance
        return _bound(frame, classes.inherited(frame, cls, owner.after, name), owner.instance, cls)
    if isinstance(owner, Stub):
        return owner.attribute(frame, name)
    if is_guessed(owner) and isinstance(atom := as_atom(owner), Symbol):  # It is a config after all.
        return symbol(f"{atom.name}.{name}", atom.kind, atom.owner, is_guessed=True)
    if kind is slice and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if kind is Function and name == "__name__":
        return owner.name
    if owner is FOREIGN:
        return owner
    for base in (str,) if scalar_type(owner) is None and getattr(owner, "type", None) == "str" else kind.__mro__:
        if base in stubs.METHODS:
            return stubs.METHODS[base](owner, name)
    return MISSING


def _of_instance(frame: Frame, instance: Instance, name: str) -> Value:
    frame.path.reads.add((id(instance), name))
    value = instance.attributes.get(name, MISSING)
    if type(value) is Choice:
        return chosen(frame, value)
    if value is not MISSING:
        return value
    if name == "__class__":
        return instance.cls
    if name == "__dict__":
        return exposed(frame, instance)
    if name == "_replace" and instance.cls.record == "tuple":
        return Partial(stubs.CALLS["dataclasses.replace"], (instance,))
    member = classes.member(frame, instance.cls, name)
    if OTHER_KEYS in instance.attributes and not isinstance(member, (Function, Native, Descriptor)):
        member = MISSING
    value = _bound(frame, member, instance, instance.cls)
    if value is MISSING and not name.startswith("__"):
        fallback = classes.member(frame, instance.cls, "__getattr__")
        if isinstance(fallback, Function) and fallback.module.is_library:
            return calls.call(frame, fallback, [instance, name], {})
        value = declarations.attribute(frame, instance, name)
        if value is not MISSING:  # The next read must give the same sizes.
            instance.attributes[name] = value
            return chosen(frame, value)
    return UNKNOWN if value is MISSING and OTHER_KEYS in instance.attributes else value


def chosen(frame: Frame, value: Value) -> Value:
    """Return the option that this path takes, if `value` is a choice."""
    if type(value) is not Choice:
        return value
    return value.options[frame.path.decide(value.name, range(len(value.options)), value.spell, selects=value.selects)]


def read_all(frame: Frame, instance: Instance) -> dict[str, Value]:
    """Return every attribute that an instance holds itself."""
    return {name: _of_instance(frame, instance, name) for name in list(instance.attributes)}


def exposed(frame: Frame, owner: Value) -> Value:
    """Return an object's `__dict__`, through which any attribute may be set."""
    if isinstance(owner, Instance):
        frame.path.heap.store(owner.attributes, OTHER_KEYS, UNKNOWN)
    return UNKNOWN


def _bound(frame: Frame, member: Value, instance: Value, cls: Value) -> Value:
    """Apply the descriptor protocol to a class's member."""
    if isinstance(member, (Function, Native)):
        return Partial(member, (instance,)) if isinstance(instance, Instance) else member
    if isinstance(member, Instance) and classes.member(frame, member.cls, "__get__") is not MISSING:
        return UNKNOWN
    if not isinstance(member, Descriptor):
        return member
    if member.kind == "property":
        return calls.call(frame, member.function, [instance], {}) if isinstance(instance, Instance) else UNKNOWN
    return member.function if member.kind == "staticmethod" else Partial(member.function, (cls,))


def write(frame: Frame, owner: Value, name: str, value: Value) -> None:
    owner, heap = owner.value if type(owner) is Maybe else owner, frame.path.heap
    if isinstance(owner, Tensor) and name == "data" and owner.shape is not None:
        joined = frame.path.join.values(owner, value)  # The tensor may be held elsewhere too.
        owner.shape = joined.shape if isinstance(joined, Tensor) else None
    if isinstance(owner, Tensor) and name in ("shape", "dtype"):  # NumPy reshapes in place.
        owner.shape = None
    namespace = owner.namespace if isinstance(owner, Module) else owner.members if isinstance(owner, Class) else None
    if isinstance(namespace, Namespace):
        frame.path.overwritten.add((namespace, name))
    if not isinstance(owner, Instance):
        return
    if not frame.is_library:
        if isinstance(classes.member(frame, owner.cls, name), Descriptor):
            return classes.set_property(frame, owner, name, value)
        value = matching.assign_attribute(frame, owner, name, value)
        if isinstance(hook := classes.member(frame, owner.cls, "__setattr__"), Native):
            calls.call(frame, hook, [owner, name, value], {})
    if name is OTHER_KEYS and not any(each.function and each.function.name == "__init__" for each in frame.stack()):
        # A constructor adds attributes, but other code may replace any.
        heap.replace(owner.attributes, dict.fromkeys(owner.attributes, UNKNOWN))
    heap.store(owner.attributes, name, value)
    return None
