"""Reads and changes of lists, dicts, sets and arrays. Each depends on as little as it can, so that a list may grow."""

from __future__ import annotations

import gc
import operator
import types
from collections import defaultdict, deque
from numbers import Number
from typing import Any

import numpy as np

from shapegrad.core.callers import user_line
from shapegrad.core.tensor import Tensor
from shapegrad.formulas.environment import leaves
from shapegrad.formulas.numbers import KINDS, environment_of, example, is_number, pinned
from shapegrad.graph.python import _reads
from shapegrad.graph.python.anatomy import (
    ABSENT,
    ATOMS,
    CONTAINERS,
    DICTS,
    contents,
    holds_no_state,
    is_numpys,
    length,
    native_base,
    pairs,
)
from shapegrad.graph.python.attributes import put_item, read_class, read_dict
from shapegrad.graph.python.heap import Effect, Found, Heap

_MANY_ITEMS = 256
"""A longer list is compared as a whole, and its numbers never become symbolic."""
_LARGEST_ARRAY = 1 << 24
"""In bytes. A guard keeps a copy of an array that NumPy has read."""

VIEWS = frozenset(type(view) for kind in DICTS for view in (kind().keys(), kind().values(), kind().items()))


def consume(heap: Heap, value: Any, *, deep: bool = True, seen: set[int] | None = None) -> None:
    """Note that C code may see all that `value` holds, and if `deep`, all that those things hold."""
    kind = type(value)
    if kind in ATOMS or kind in KINDS or issubclass(kind, Tensor):
        return
    read_class(heap, kind)
    base, found = native_base(kind), heap.known.get(id(value))
    is_record = base is types.SimpleNamespace or (base is object and is_numpys(value) and hasattr(value, "__dict__"))
    if base in CONTAINERS or is_record or (found is None and kind in VIEWS):
        if is_record:
            value, found = vars(value), found and read_dict(heap, found)
        if found is not None:
            read_all(heap, found)
        seen = set() if seen is None else seen
        if deep and id(value) not in seen:
            seen.add(id(value))
            for item in pairs(value) if isinstance(value, dict) else contents(value):
                for part in item if isinstance(value, dict) or (kind in VIEWS and type(item) is tuple) else (item,):
                    consume(heap, part, seen=seen)
    elif base is types.MappingProxyType:
        inner = _proxied(value) if found is None else heap.read(_proxied, found, None, found.name, varies=found.varies)
        consume(heap, inner, deep=deep, seen=seen)
    elif base is np.ndarray:
        _read_array(heap, value, found)
    elif found is not None and not holds_no_state(base):
        if hasattr(base, "__next__"):
            advice = "pass them as arguments"
            heap.client.refuse(f"it takes items from the iterator `{found.name}` at {user_line()}; {advice}")
        else:
            heap.client.refuse(f"it uses `{found.name}` at {user_line()}, a {base.__name__} whose state is hidden")


def _proxied(proxy: object, key: None = None) -> object:
    return gc.get_referents(proxy)[0]


def array_values(array: Any, key: None = None) -> object:
    return array.dtype.str, array.shape, array.tobytes()


def _read_array(heap: Heap, array: Any, found: Found | None) -> None:
    heap.client.will_read_array(array)
    if found is None or heap.reads_live is not None:
        return
    if array.nbytes > _LARGEST_ARRAY or array.dtype.hasobject:
        heap.client.refuse(f"it computes with the NumPy array `{found.name}` at {user_line()}; use sg.from_numpy")
    elif found not in heap.arrays:
        heap.arrays[found] = heap.read(array_values, found, None, found.name), user_line()
    else:  # The call may be about to undo a change.
        require_unchanged(heap, found)


def require_unchanged(heap: Heap, array: Found) -> None:
    values, line = heap.arrays[array]
    if array_values(array.value) != values:
        heap.client.refuse(f"it changes the NumPy array `{array.name}`, which it uses at {line}; make that a tensor")


def read_all(heap: Heap, owner: Found, *, can_stand: bool = True) -> None:
    base = native_base(type(owner.value))
    if base is tuple or _is_live(heap, owner) or owner.is_read:
        return
    _pin_keys(owner)
    original = owner.original()
    if base in DICTS:
        if length(original):
            heap.read(_reads.contents, owner, None, f"{owner.name}.keys()", source=original)
        else:
            _pin_length(heap, owner)
        for key in contents(original):
            heap.read(_reads.item, owner, key, _item_name(owner, key), put_item if can_stand else None)
    elif base in (set, frozenset) or length(original) > _MANY_ITEMS:
        heap.read(_reads.contents, owner, None, owner.name, source=original)
    else:
        _pin_length(heap, owner)
        for position in range(length(original)):
            _read_position(heap, owner, position, position)
    owner.is_read = True


def _is_live(heap: Heap, owner: Found) -> bool:
    """Inside code that each replay runs again, only note whether this call has changed the container."""
    if heap.reads_live is not None and any(effect.owner is owner for effect in heap.effects.values()):
        heap.reads_live.append(owner.name)
    return heap.reads_live is not None


def _item_name(owner: Found, key: object) -> str:
    return f"{owner.name}[{example(key)!r}]" if type(example(key)) in ATOMS else f"{owner.name}[...]"


def _pin_length(heap: Heap, owner: Found) -> None:
    pinned(heap.read(_reads.length, owner, None, f"len({owner.name})", source=owner.original()))


def _pin_keys(owner: Found) -> None:
    """What was stored under a symbolic key may be read under any other spelling."""
    if owner.symbolic_keys:
        for key in pinned(owner.symbolic_keys):
            owner.places[_reads.item, key] = None
        owner.symbolic_keys.clear()


def read_length(heap: Heap, owner: Found) -> Any:
    """Return `len` of a container, which is symbolic for one that has been seen to grow."""
    base = native_base(type(owner.value))
    is_changed = any(effect.owner is owner for effect in heap.effects.values())
    if owner.is_read or _is_live(heap, owner) or base is tuple:
        return length(owner.value)
    if is_changed and (base is not list or owner.symbolic_keys):
        read_all(heap, owner)
        return length(owner.value)
    stand_in = heap.read(_reads.length, owner, None, f"len({owner.name})", _leave, source=owner.original())
    return stand_in + owner.appended


def _leave(owner: object, key: object, value: object) -> None:
    """The setter of a place that is only a fact about its owner."""


def read_truth(heap: Heap, owner: Found) -> None:
    if owner.before is None and not owner.is_read and not _is_live(heap, owner):
        heap.read(_reads.is_filled, owner, None, f"bool({owner.name})")
    elif not owner.appended:
        bool(read_length(heap, owner))


def lacks(heap: Heap, container: Any, key: Any) -> bool:
    """Tell whether a symbolic key is missing from a dict or a set, and note no more than that. A hash would pin it."""
    if not environment_of(key) or type(key) not in KINDS or _reads.has(container, example(key)):
        return False
    if (found := heap.known.get(id(container))) is None:
        return length(container) <= _MANY_ITEMS and all(key != each for each in contents(container) if _is_number(each))
    if found.before is None and heap.reads_live is None:
        heap.note(_reads.has, found, key, False, _item_name(found, key), can_stand=False)
    return found.before is None and heap.reads_live is None


def _is_number(value: object) -> bool:
    return isinstance(value, Number | np.bool_)


def read_membership(heap: Heap, owner: Found, key: Any) -> None:
    """Note a dependence on `key in owner`, for a dict or a set."""
    _pin_keys(owner)
    if not (owner.is_read or _is_live(heap, owner) or (_reads.item, pinned(key)) in owner.places):
        source = set(owner.before) if type(owner.before) is list else owner.original()
        heap.read(_reads.has, owner, pinned(key), _item_name(owner, key), source=source)


def item_of(container: Any, key: Any) -> Any:
    if not issubclass(type(container), deque):
        return _reads.item(container, key)
    return deque.__getitem__(container, key) if -length(container) <= key < length(container) else ABSENT


def read_item(heap: Heap, owner: Found, key: Any) -> Any:
    """Note a dependence on `owner[key]`. Return what the call must be given, if not what the place now holds."""
    base = native_base(type(owner.value))
    if base is np.ndarray:
        return _read_part(heap, owner, key)
    if owner.symbolic_keys and key is owner.symbolic_keys[-1] and base in DICTS:
        return item_of(owner.value, example(key))
    if type(key) in KINDS and environment_of(key) and owner.before is None and hasattr(key, "__index__"):
        value = item_of(owner.value, example(key))
        if value is not ABSENT and heap.reads_live is None:
            return heap.note(item_of, owner, key, value, _item_name(owner, key), can_stand=True, varies=True)
    _pin_keys(owner)
    key = pinned(key)
    if owner.is_read or base is tuple:
        return ABSENT
    if base in DICTS:
        heap.read(_reads.item, owner, key, _item_name(owner, key), put_item)
    elif _is_live(heap, owner):
        pass
    elif type(key) is slice and _is_tail(key) and not owner.appended and base is list:
        for index in range(key.start, 0):
            _read_index(heap, owner, index)
    elif hasattr(key, "__index__") and not (base is deque and owner.appended):
        _read_index(heap, owner, operator.index(key))
    else:
        read_all(heap, owner)
    return ABSENT


def _is_tail(key: slice) -> bool:
    return type(key.start) is int and -_MANY_ITEMS <= key.start < 0 and key.stop is None and key.step is None


def _locate(heap: Heap, owner: Found, index: int) -> tuple[int, int] | None:
    """Return the position and the index in the list as it was, or None if that did not have this item."""
    position = index if index >= 0 else index + length(owner.value)
    was_there = 0 <= position < length(owner.original())
    key = index if index >= 0 else index + owner.appended
    # Indices from the front and from the back may meet at one length only.
    mixes = owner.before is not None and any((other < 0) != (key < 0) for other in owner.indices.values())
    if (was_there and owner.indices.setdefault(position, key) != key) or (mixes and _is_assigned(heap, owner)):
        _pin_length(heap, owner)
    if not was_there and not 0 <= position - length(owner.original()) < owner.appended * (index < 0):
        _pin_length(heap, owner)
    return (position, owner.indices[position]) if was_there else None


def _is_assigned(heap: Heap, owner: Found) -> bool:
    return any(effect.owner is owner and effect.function is put_item for effect in heap.effects.values())


def _read_index(heap: Heap, owner: Found, index: int) -> None:
    if (place := _locate(heap, owner, index)) is not None:
        _read_position(heap, owner, *place)


def _read_position(heap: Heap, owner: Found, position: int, key: int) -> None:
    if (_reads.item, position) in owner.places:
        return
    value = item_of(owner.original(), position)
    getter = item_of if isinstance(owner.value, deque) else _reads.item
    given = heap.note(getter, owner, key, value, f"{owner.name}[{key}]", can_stand=True, varies=heap.has_grown(owner))
    owner.places[_reads.item, position] = given
    evicted = length(owner.original()) + owner.appended - length(owner.value)
    if given is not value and position >= evicted:
        owner.will_change()
        put_item(owner.value, position - evicted, given)


def _read_part(heap: Heap, owner: Found, key: Any) -> Any:
    """An element or a part of an array is taken anew for each replay."""
    parts = key if type(key) is tuple else (key,)
    bounds = [each for part in parts for each in (leaves(part) if type(part) is slice else [part])]
    is_known = all(type(each) in ATOMS or type(each) in KINDS or id(each) in heap.known for each in bounds)
    if is_known and not any(isinstance(each, Tensor) for each in bounds):
        return derive(heap, operator.getitem, owner, key, f"{owner.name}[...]")
    consume(heap, (owner.value, key))
    return ABSENT


def derive(heap: Heap, getter: Any, array: Found, key: Any, name: str) -> Any:
    """Return `getter(array, key)`, which each replay works out anew. So the array's values need no guard."""
    heap.client.will_read_array(array.value)
    try:
        value = getter(array.value, example(key))
    except (IndexError, TypeError, ValueError):
        value = ABSENT
    if heap.reads_live is None and (is_number(value) or type(value) in (np.ndarray, np.memmap, np.bool_)):
        return heap.note(getter, array, key, value, name, can_stand=True, varies=True)
    consume(heap, (array.value, pinned(key)))
    return ABSENT


def write_item(heap: Heap, owner: Found, key: Any, value: object) -> Any:
    """Note `owner[key] = value`, or for `ABSENT`, `del owner[key]`. Return the key that the call must use."""
    base = native_base(type(owner.value))
    if base not in (list, *DICTS) or owner.is_rewritten or (base is list and (value is ABSENT or type(key) is slice)):
        rewrite(heap, owner)
    elif type(key) in KINDS and environment_of(key) and value is not ABSENT and not owner.is_read:
        if base is list and not (key >= 0 and key < read_length(heap, owner)):
            return write_item(heap, owner, pinned(key), value)
        owner.will_change()
        owner.symbolic_keys.append(key)
        heap.keep_effects(owner)
        heap.effect(Effect(put_item, (owner.value, key, value), owner))
        return example(key)
    elif base is list:
        _assign_position(heap, owner, operator.index(key), value)
    else:
        _pin_keys(owner)
        if value is ABSENT:
            read_membership(heap, owner, key)
        heap.write(_reads.item, put_item, owner, pinned(key), value)
    return key


def _assign_position(heap: Heap, owner: Found, index: int, value: object) -> None:
    _pin_keys(owner)
    owner.will_change()
    if -length(owner.value) <= index < length(owner.value):
        heap.effect(Effect(put_item, (owner.value, index, value), owner))
    if (place := _locate(heap, owner, index)) is not None:
        owner.places[_reads.item, place[0]] = value
        if not owner.is_read:
            heap.read(_has_index, owner, place[1], f"len({owner.name})", source=owner.original())


def _has_index(container: Any, index: int) -> bool:
    return item_of(container, index) is not ABSENT


def append(heap: Heap, owner: Found, value: object) -> None:
    """Note that `value` is about to join a list, a deque or a set."""
    base = native_base(type(owner.value))
    owner.will_change()
    owner.appended += 1
    if base is set and (owner.is_read or type(value) not in KINDS):
        value = pinned(value)
    elif base is set:
        owner.symbolic_keys.append(value)
    heap.effect(Effect(set.add if base is set else base.append, (owner.value, value), owner))


def rewrite(heap: Heap, owner: Found) -> None:
    """Note a change to a container that may depend on all that it holds."""
    consume(heap, owner.value, deep=False)
    if native_base(type(owner.value)) in CONTAINERS:
        owner.will_change()
        if heap.reads_live is not None:
            heap.reads_live.append(owner.name)
        owner.is_rewritten = True


def has_factory(container: Any) -> bool:
    is_plain = _reads.lookup(type(container), "__missing__") is defaultdict.__missing__
    return is_plain and container.default_factory is not None


def default_for(heap: Heap, container: Any, key: object) -> Any:
    """Return the factory that a `defaultdict` is about to call for `key`, if it is."""
    if not has_factory(container) or _reads.has(container, pinned(key)):
        return None
    if (found := heap.known.get(id(container))) is not None:
        read_factory(heap, found)
    return container.default_factory


def read_factory(heap: Heap, owner: Found) -> None:
    heap.read(_reads.slot, owner, vars(defaultdict)["default_factory"], f"{owner.name}.default_factory")
