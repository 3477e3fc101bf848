"""Reads and changes of attributes, by Python's own rules of lookup."""

from __future__ import annotations

import operator
import threading
import types
import weakref
from collections import namedtuple
from typing import Any

import numpy as np

from shapegrad.core.callers import user_line
from shapegrad.core.tensor import Tensor
from shapegrad.graph.python import _reads
from shapegrad.graph.python.anatomy import ABSENT, ATOMS, Hinted, is_immutable, is_python, native_base
from shapegrad.graph.python.heap import Found, Heap

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or".split()
_SPECIAL = tuple(
    f"__{name}__"
    for name in (
        *"getattribute getattr setattr delattr get set delete new init call hash bool len index int float".split(),
        *"getitem setitem delitem missing contains iter next reversed enter exit repr str format round".split(),
        *"eq ne lt le gt ge neg pos abs invert instancecheck subclasscheck array".split(),
        *(prefix + each for each in _OPERATORS for prefix in ("", "r", "i")),
    )
)
_FIELD = type(vars(namedtuple("_Pair", "field"))["field"])
_UNBOUND_IN_C = (types.BuiltinFunctionType, types.MethodWrapperType, operator.attrgetter, operator.itemgetter)
_ITEM_ACCESS = {
    "__getattr__": (dict.__getitem__, dict.get),
    "__setattr__": (dict.__setitem__,),
    "__delattr__": (dict.__delitem__,),
}
_TRANSPARENT = (type, types.ModuleType, types.MethodType, types.GenericAlias, threading.local)
"""Their `__getattribute__` looks nowhere else than where this module does."""


def special_methods(kind: type, key: None = None) -> tuple[object, ...]:
    return kind.__mro__, *[_reads.lookup(kind, name) for name in _SPECIAL]


def definer(kind: type, name: str) -> type:
    return next((base for base in kind.__mro__ if name in vars(base)), kind)


def put_item(owner: Any, key: Any, value: object) -> None:
    base = native_base(type(owner))
    if value is not ABSENT:
        base.__setitem__(owner, key, value)
    elif base.__contains__(owner, key):
        base.__delitem__(owner, key)


def put_slot(owner: object, descriptor: Any, value: object) -> None:
    if value is not ABSENT:
        descriptor.__set__(owner, value)
    elif _reads.slot(owner, descriptor) is not ABSENT:
        descriptor.__delete__(owner)


def put_cell(cell: types.CellType, key: None, value: object) -> None:
    if value is not ABSENT:
        cell.cell_contents = value
    elif _reads.cell(cell, None) is not ABSENT:
        del cell.cell_contents


def put_in_class(kind: type, name: str, value: object) -> None:
    if value is not ABSENT:
        type.__setattr__(kind, name, value)
    elif name in vars(kind):
        type.__delattr__(kind, name)


def read_class(heap: Heap, kind: type) -> None:
    """Note a dependence on the methods that Python calls without naming them, such as `__call__`."""
    if not is_immutable(kind):
        owner = heap.adopt(kind, kind.__name__)
        if (special_methods, None) not in owner.places and heap.reads_live is None:
            owner.places[special_methods, None] = None
            heap.require(special_methods, owner, None, kind.__name__)
            for name in _SPECIAL:
                if _is_borrowed(name, _reads.lookup(kind, name)) and not is_item_access(kind, name):
                    heap.client.refuse(f"`{kind.__name__}.{name}`, which it may call at {user_line()}, is in C")


def _is_borrowed(name: str, method: Any) -> bool:
    """Tell whether a class has given a function in C a special name, under which Python calls it unseen."""
    if name in ("__new__", "__hash__", "__repr__", "__str__", "__format__"):
        return False
    is_native = type(method) in (types.WrapperDescriptorType, types.MethodDescriptorType)
    return method.__name__ != name if is_native else type(method) in _UNBOUND_IN_C


def is_item_access(kind: type, name: str) -> bool:
    """Tell whether a dict's attributes are its items, by `__getattr__ = dict.__getitem__` and the like."""
    method = _reads.lookup(kind, name)
    return any(method is each for each in _ITEM_ACCESS.get(name, ()))


def read_class_attribute(heap: Heap, kind: type, name: str) -> Any:
    if is_immutable(kind):
        return _reads.lookup(kind, name)
    base = definer(kind, name)
    if base is not kind:
        heap.read(definer, heap.adopt(kind, kind.__name__), name, f"{kind.__name__}.{name}")
    if is_immutable(base):
        return _reads.lookup(kind, name)
    return heap.read(_reads.lookup, heap.adopt(base, base.__name__), name, f"{base.__name__}.{name}", put_in_class)


def read_dict(heap: Heap, owner: Found) -> Found | None:
    """Return an instance's `__dict__`."""
    if isinstance(owner.value, types.ModuleType):
        return heap.adopt(vars(owner.value), owner.name)
    if issubclass(type(owner.value), threading.local):
        found = heap.read(threading.local.__getattribute__, owner, "__dict__", owner.name)
    else:
        found = heap.read(_reads.attributes, owner, None, owner.name, varies=owner.varies)
    return heap.known.get(id(found))


def _owner(heap: Heap, value: Any) -> Found | None:
    if issubclass(type(value), type | types.ModuleType):
        return heap.adopt(value, getattr(value, "__name__", "module"))
    return heap.known.get(id(value))


def read_attribute(heap: Heap, value: Any, name: str, *, by_object: bool = False) -> None:
    """Note what `value.name` is about to read. `by_object` says that a class's own `__getattribute__` is passed by."""
    kind = type(value)
    if kind in ATOMS:
        return
    if kind is Hinted:
        value, kind = value.__wrapped__, types.FunctionType
    if kind is super:
        _read_inherited(heap, value, name)
        return
    read_class(heap, kind)
    getter, owner = _reads.lookup(kind, "__getattribute__"), _owner(heap, value)
    if is_python(getter) and not by_object:
        return
    if not (is_python(getter) or _reads.is_generic_getattr(getter) or issubclass(kind, _TRANSPARENT)):
        if owner is not None or kind in weakref.ProxyTypes:
            heap.client.refuse(f"it reads `{name}` of a {kind.__name__} at {user_line()}, whose state is hidden")
        return
    descriptor = read_class_attribute(heap, kind, name)
    if _reads.lookup(type(descriptor), "__set__") is not ABSENT:
        _read_through(heap, value, owner, name, descriptor)
    elif issubclass(kind, type):
        read_class_attribute(heap, value, name)
    elif kind is types.MethodType:
        read_attribute(heap, value.__func__, name)
    elif owner is not None and (attributes := read_dict(heap, owner)) is not None:
        if issubclass(kind, types.ModuleType) and name not in attributes.value:
            _load_lazily(value, name)
        heap.read(_reads.item, attributes, name, f"{owner.name}.{name}", put_item)


def _load_lazily(module: types.ModuleType, name: str) -> None:
    if module.__name__.partition(".")[0] in ("shapegrad", "numpy"):
        getattr(module, name, None)


def _read_inherited(heap: Heap, proxy: Any, name: str) -> None:
    if (kind := proxy.__self_class__) is not None:
        read_class(heap, kind)
        read_after(heap, kind, proxy.__thisclass__, name)


def read_after(heap: Heap, kind: type, start: type, name: str) -> None:
    """Note what `super()` finds among the bases of `kind` that follow `start`."""
    bases = kind.__mro__
    for base in bases[bases.index(start) + 1 :] if start in bases else ():
        read_class_attribute(heap, base, name)
        if name in vars(base):
            break


def _read_through(heap: Heap, value: Any, owner: Found | None, name: str, descriptor: Any) -> None:
    kind = type(descriptor)
    if isinstance(value, Tensor) and name in ("_array", "_data"):
        tuple(map(int, value.shape))  # The array's own sizes are not symbolic.
    elif kind is property:
        if not is_python(descriptor.fget) and not isinstance(value, Tensor) and descriptor.fget is not None:
            heap.client.refuse(f"it reads the property `{name}` at {user_line()}, which is not written in Python")
    elif owner is None or kind is _FIELD or not is_immutable(kind) or name == "__class__":
        return
    elif issubclass(type(value), type):
        if name == "__dict__" and not is_immutable(value):
            heap.read(_own_names, owner, None, f"vars({owner.name})")
            for each in _own_names(value):
                read_class_attribute(heap, value, each)
    elif name == "__dict__":
        read_dict(heap, owner)
    elif kind is types.MemberDescriptorType:
        setter = None if is_immutable(descriptor.__objclass__) else put_slot
        heap.read(_reads.slot, owner, descriptor, f"{owner.name}.{name}", setter)
    elif not isinstance(value, np.dtype):
        heap.read(getattr, owner, name, f"{owner.name}.{name}")


def _own_names(kind: type, key: None = None) -> tuple[str, ...]:
    return tuple(vars(kind))


def write_attribute(heap: Heap, value: Any, name: str, new: object, *, by_object: bool = False) -> None:
    """Note that `value.name` is about to become `new`, or for `ABSENT`, to be deleted."""
    kind = type(value)
    read_class(heap, kind)
    owner = _owner(heap, value)
    if is_python(_reads.lookup(kind, "__delattr__" if new is ABSENT else "__setattr__")) and not by_object:
        return
    descriptor = read_class_attribute(heap, kind, name)
    is_data = _reads.lookup(type(descriptor), "__set__") is not ABSENT
    if kind in weakref.ProxyTypes:
        heap.client.refuse(f"it assigns `{name}` through a weak proxy at {user_line()}")
    if owner is None or (is_data and (type(descriptor) is property or not is_immutable(type(descriptor)))):
        return
    if new is ABSENT:
        read_attribute(heap, value, name, by_object=True)
    if type(descriptor) is types.MemberDescriptorType and not is_immutable(descriptor.__objclass__):
        heap.write(_reads.slot, put_slot, owner, descriptor, new)
    elif not is_data and issubclass(kind, type):
        heap.write(_reads.lookup, put_in_class, owner, name, new)
    elif not is_data and (attributes := read_dict(heap, owner)) is not None:
        heap.write(_reads.item, put_item, attributes, name, new)
    else:
        heap.client.refuse(f"it assigns `{owner.name}.{name}` at {user_line()}, which no replay would")
