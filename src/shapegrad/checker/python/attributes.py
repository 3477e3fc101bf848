"""Reading and writing attributes."""

from __future__ import annotations

from shapegrad.checker.models import containers, layers, registry, tensors
from shapegrad.checker.modules import Module, Namespace
from shapegrad.checker.path import Frame
from shapegrad.checker.python import calls, classes, names
from shapegrad.checker.typed import inventing, matching
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    OTHER_KEYS,
    SOME_STR,
    UNKNOWN,
    DType,
    Maybe,
    Tensor,
    Value,
    is_guessed,
)
from shapegrad.checker.values.objects import (
    Class,
    Descriptor,
    External,
    Function,
    Host,
    Instance,
    Native,
    Partial,
    Primitive,
    Super,
)
from shapegrad.shapes.symbolic.sizes import Poly, Symbol, as_atom


def read(frame: Frame, owner: Value, name: str) -> Value:
    value = find(frame, owner, name)
    return UNKNOWN if value is MISSING else value


def find(frame: Frame, owner: Value, name: str) -> Value:
    """Return an attribute, or `MISSING` if none is known."""
    kind = type(owner)
    if kind is Instance:
        value = _of_instance(frame, owner, name)
        if type(value) is Poly and owner.cls.record:
            frame.path.derived.add(value)
        return value
    if kind is Tensor:
        return tensors.attribute(frame, owner, name)
    if kind is External and owner.name == "shapegrad.Tensor":
        return tensors.method(frame, name)
    if kind in (Module, External, Host):
        return names.package_attribute(frame, owner, name)
    if kind is Maybe:
        return find(frame, owner.value, name)
    if kind is Class:
        return owner.name if name == "__name__" else _bound(frame, classes.member(frame, owner, name), None, owner)
    if kind is Super:
        cls = owner.instance.cls if isinstance(owner.instance, Instance) else owner.instance
        return _bound(frame, classes.inherited(frame, cls, owner.after, name), owner.instance, cls)
    if kind is DType:
        return tensors.dtype_attribute(owner, name)
    if kind is Primitive and name == "all":
        return Partial(registry.MODELS["shapegrad.Primitive.all"], (owner,))
    if is_guessed(owner) and (atom := as_atom(owner)) is not None and isinstance(atom, Symbol):
        return inventing.guessed(f"{atom.name}.{name}", atom.kind, atom.owner)  # It is a config after all.
    if kind is slice and name in ("start", "stop", "step"):
        return getattr(owner, name)
    if kind is Function and name == "__name__":
        return owner.name
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return registry.from_host(getattr(owner, name))
    if isinstance(owner, (List, Table, tuple, str)) or owner is SOME_STR:
        return containers.method(owner, name)
    return MISSING


def _of_instance(frame: Frame, instance: Instance, name: str) -> Value:
    if name == "training" and layers.MODULE in instance.cls.lineage:
        return layers.is_training(frame, instance)
    value = instance.attributes.get(name, MISSING)
    if value is not MISSING:
        return value
    if name == "__class__":
        return instance.cls
    if name == "__dict__":
        return exposed(frame, instance)
    if name == "_replace" and instance.cls.record == "tuple":
        return Partial(registry.CALLS["dataclasses.replace"], (instance,))
    member = classes.member(frame, instance.cls, name)
    if OTHER_KEYS in instance.attributes and not isinstance(member, (Function, Native, Descriptor)):
        return UNKNOWN
    value = _bound(frame, member, instance, instance.cls)
    if value is MISSING and not name.startswith("__"):
        fallback = classes.member(frame, instance.cls, "__getattr__")
        if isinstance(fallback, Function) and fallback.module.is_library:
            return calls.call(frame, fallback, [instance, name], {})
        return matching.declared_attribute(frame, instance, name)
    return value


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
        tensors.replace_data(frame, owner, value)
    namespace = owner.namespace if isinstance(owner, Module) else owner.members if isinstance(owner, Class) else None
    if isinstance(namespace, Namespace):
        frame.path.overwritten.add((namespace, name))
    if not isinstance(owner, Instance):
        return
    if not frame.module.is_library:
        if isinstance(classes.member(frame, owner.cls, name), Descriptor):
            return classes.set_property(frame, owner, name, value)
        value = matching.assign_attribute(frame, owner, name, value)
        if isinstance(value, Instance) and any(each.name == "Sequential" for each in owner.cls.lineage):
            calls.call(frame, read(frame, owner, "add_module"), [name, value], {})
        elif isinstance(value, (Instance, Tensor)) and any(each.name == "_Dict" for each in owner.cls.lineage):
            calls.call(frame, read(frame, owner, "__setitem__"), [name, value], {})
    if name is OTHER_KEYS and not any(each.function and each.function.name == "__init__" for each in frame.stack()):
        # A constructor adds attributes, but other code may replace any.
        heap.replace(owner.attributes, dict.fromkeys(owner.attributes, UNKNOWN))
    heap.store(owner.attributes, name, value)
    return None
