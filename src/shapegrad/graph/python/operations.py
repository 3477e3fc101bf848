"""Python's operators on objects that may be from outside, whether an instruction or a function applies them."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from types import FunctionType, MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from shapegrad.core.tensor import Tensor
from shapegrad.formulas.numbers import KINDS, apply, example, pinned
from shapegrad.graph.python import _reads, containers
from shapegrad.graph.python.anatomy import ABSENT, CONTAINERS, DICTS, contents, is_python, native_base
from shapegrad.graph.python.attributes import is_item_access, read_attribute, read_class, write_attribute
from shapegrad.graph.python.containers import consume
from shapegrad.graph.python.control import intercepted
from shapegrad.graph.python.heap import Heap

_EMPTY_FACTORIES = (list, dict, set, deque, int, float, str, bool, tuple)


class Later(NamedTuple):
    """An answer that is worked out when the instruction runs, since that takes the program's own code."""

    compute: Callable[[], object]


def _is_overridden(heap: Heap, value: object, name: str) -> bool:
    """Tell whether Python code serves an operator. Its instructions are then seen one by one."""
    read_class(heap, type(value))
    return is_python(_reads.lookup(type(value), name))


def attribute(heap: Heap, owner: Any, name: str, *, by_object: bool = False) -> Any:
    """Note `owner.name`. Return what the call must be given in its place, or `ABSENT`."""
    if not issubclass(type(owner), np.ndarray):
        read_attribute(heap, owner, name, by_object=by_object)
        if id(owner) in heap.known and is_item_access(type(owner), "__getattr__"):
            containers.read_item(heap, heap.known[id(owner)], name)
    elif (found := heap.known.get(id(owner))) is not None and not callable(_reads.lookup(type(owner), name)):
        if name in ("T", "mT"):
            return containers.derive(heap, getattr, found, name, f"{found.name}.{name}")
        if name in ("shape", "ndim", "size", "dtype", "strides", "itemsize", "nbytes"):
            return heap.read(getattr, found, name, f"{found.name}.{name}", varies=found.varies)
        consume(heap, owner)
    return ABSENT


def set_attribute(heap: Heap, owner: Any, name: str, value: object, *, by_object: bool = False) -> None:
    """Note `owner.name = value`, or for `ABSENT`, the deletion."""
    if by_object or not is_item_access(type(owner), "__delattr__" if value is ABSENT else "__setattr__"):
        write_attribute(heap, owner, name, value, by_object=by_object)
    else:
        read_class(heap, type(owner))
        store(heap, owner, name, value, native=True)


def subscript(heap: Heap, container: Any, key: Any, *, native: bool = False) -> Any:
    """Note `container[key]`. Return what the call must be given in its place, or `ABSENT`."""
    if not native and _is_overridden(heap, container, "__getitem__"):
        return ABSENT
    found, base = heap.known.get(id(container)), native_base(type(container))
    if found and containers.has_factory(container) and containers.lacks(heap, container, key):
        containers.read_factory(heap, found)
        return Later(lambda: _fill_default(container, key))
    if found is None or not (base in CONTAINERS or base is np.ndarray):
        consume(heap, container, deep=False)
        if base is np.ndarray:
            consume(heap, key)
    elif (value := containers.read_item(heap, found, key)) is not ABSENT:
        return value
    factory = containers.default_for(heap, container, key)
    if factory is None or (found is None and (factory in _EMPTY_FACTORIES or type(factory) is FunctionType)):
        return ABSENT
    return Later(lambda: _fill_default(container, pinned(key)))


def _fill_default(container: Any, key: object) -> object:
    value = intercepted(container.default_factory)
    intercepted(dict.__setitem__, container, key, value)
    return value


def store(heap: Heap, container: Any, key: Any, value: object, *, native: bool = False) -> Any:
    """Note `container[key] = value`, or for `ABSENT`, the deletion. Return the key that the call must use."""
    if not native and _is_overridden(heap, container, "__delitem__" if value is ABSENT else "__setitem__"):
        return key
    found = heap.known.get(id(container))
    if type(key) is slice or issubclass(type(container), np.ndarray):
        consume(heap, (key, value))
    if found is not None and native_base(type(container)) in CONTAINERS:
        return containers.write_item(heap, found, key, value)
    consume(heap, container, deep=False)
    return key


def contains(heap: Heap, container: Any, item: Any, *, native: bool = False) -> Any:
    """Note `item in container`. Return the item that the call must use."""
    if not native and _is_overridden(heap, container, "__contains__"):
        return item
    if type(container) is range and type(item) in KINDS:
        apply(operator.contains, container, item)
        return example(item)
    if native_base(type(container)) not in (*DICTS, set, frozenset):
        consume(heap, container, deep=type(container) is not MappingProxyType)
        consume(heap, item)
    elif containers.lacks(heap, container, item):
        return example(item)
    elif (found := heap.known.get(id(container))) is not None:
        containers.read_membership(heap, found, item)
    return item


def truth(heap: Heap, value: Any) -> None:
    found = heap.known.get(id(value))
    if found is not None and native_base(type(value)) in CONTAINERS:
        read_class(heap, type(value))
        containers.read_truth(heap, found)
    elif issubclass(type(value), np.ndarray) or native_base(type(value)) is object or found is not None:
        consume(heap, value, deep=False)


def extend(heap: Heap, container: Any, items: Any) -> None:
    """Note that a list, a deque or a set is about to gain `items`."""
    consume(heap, items, deep=False)
    if (found := heap.known.get(id(container))) is None:
        return
    if type(items) in (list, tuple) and items is not container:
        for item in contents(items):
            containers.append(heap, found, item)
    else:
        containers.rewrite(heap, found)


def combine(heap: Heap, symbol: str, left: Any, right: Any) -> None:
    """Note a binary operator, such as `+` or `|=`."""
    writes_array = symbol.endswith("=") and issubclass(type(left), np.ndarray)
    if (issubclass(type(left), Tensor) or issubclass(type(right), Tensor)) and not writes_array:
        read_class(heap, type(left))
        read_class(heap, type(right))
        return
    base, found = native_base(type(left)), heap.known.get(id(left))
    if symbol == "+=" and base in (list, deque):
        read_class(heap, type(left))
        extend(heap, left, right)
    elif symbol.endswith("=") and found is not None and base in CONTAINERS and base not in (tuple, frozenset):
        containers.rewrite(heap, found)
        consume(heap, right, deep=False)
    else:
        # Joining containers only moves their items. NumPy and `%` on a string look into them.
        deep = any(issubclass(type(each), np.ndarray | np.generic | str) for each in (left, right))
        consume(heap, left, deep=deep)
        consume(heap, right, deep=deep)


def compare(heap: Heap, left: Any, right: Any) -> None:
    for value, other in ((left, right), (right, left)):
        is_trivial = other is None and native_base(type(value)) in CONTAINERS
        is_operand = issubclass(type(other), Tensor) and issubclass(type(value), np.ndarray)
        if not is_trivial and not is_operand:
            consume(heap, value)
