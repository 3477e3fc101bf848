"""The methods of lists, dicts, tuples and strings."""

from __future__ import annotations

from collections.abc import Callable

from shapegrad.checker.interp import calls, items, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.libraries.python import builtins
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    FOREIGN,
    MISSING,
    OTHER_KEYS,
    SOME_STR,
    UNKNOWN,
    OpenOption,
    Option,
    Run,
    Unknown,
    Value,
    bounded_text,
    is_constant,
)
from shapegrad.checker.values.objects import Native, Partial
from shapegrad.shapes.symbolic.sizes import opaque

_GROWING = ("center", "ljust", "rjust", "zfill", "expandtabs", "format", "format_map", "replace")


def method(owner: Value, name: str) -> Value:
    """Return a bound method, or `MISSING`."""
    if isinstance(owner, (str, Unknown)):
        return Partial(Native(_of_string), (owner, name)) if hasattr("", name) else MISSING
    if name in getattr(owner, "_fields", ()):  # A rule's record, such as an einsum's equation.
        return getattr(owner, name)
    if name == "numel" and type(owner) is tuple:  # It is a `torch.Size`.
        return Partial(stubs.external("math.prod"), (owner,))
    function = (_OF_DICTS if isinstance(owner, Table) else _OF_LISTS).get(name)
    if function is None or (type(owner) is tuple and name not in ("index", "count")):
        return MISSING
    return Partial(Native(function, takes_runs=name == "update"), (owner,))


def _of_string(frame: Frame, text: Value, name: str, *arguments: Value) -> Value:
    plain = tuple(tuple(each) if isinstance(each, List) else each for each in arguments)
    if type(text) in (Option, OpenOption) and name in ("lower", "strip"):
        return text
    if is_constant((text, plain)) and (name not in _GROWING or all(len(str(each)) < 4 for each in plain)):
        try:
            result = getattr(text, name)(*plain)
            return (
                List(result)
                if isinstance(result, list)
                else bounded_text(result)
                if isinstance(result, str)
                else result
            )
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            pass
    return SOME_STR if name in (*_GROWING, "join", "lower", "upper", "strip") else FOREIGN


def _append(frame: Frame, owner: List, value: Value) -> None:
    frame.path.heap.touch(owner)
    owner.append(value)


def _extend(frame: Frame, owner: List, values: Value) -> None:
    frame.path.heap.replace(owner, [*owner, *items.entries(frame, values)])
    frame.path.spend(len(owner) // 8)


def _insert(frame: Frame, owner: List, index: Value, value: Value) -> None:
    if isinstance(index, int) and (index == 0 or not sequences.has_runs(owner)):
        frame.path.heap.replace(owner, [*owner[:index], value, *owner[index:]])
    else:
        frame.path.heap.replace(owner, builtins.in_some_order(frame, (*owner, value), key=UNKNOWN))


def _pop(frame: Frame, owner: List, index: Value = -1) -> Value:
    found = items.read(frame, owner, index)
    if index == -1 and owner and type(owner[-1]) is not Run:
        frame.path.heap.replace(owner, owner[:-1])
    else:
        items.delete(frame, owner, index)
    return found


def _sort(frame: Frame, owner: List, **options: Value) -> None:
    frame.path.heap.replace(
        owner, builtins.in_some_order(frame, owner, key=options.get("key"), reverse=options.get("reverse", False))
    )


def _index(frame: Frame, owner: Value, value: Value) -> Value:
    return owner.index(value) if is_constant((*owner, value)) and value in owner else opaque()


def _count(frame: Frame, owner: Value, value: Value) -> Value:
    return owner.count(value) if is_constant((*owner, value)) else opaque()


def _get(frame: Frame, owner: Table, key: Value, default: Value = None) -> Value:
    found = items.look_up(frame, owner, key)
    if found is MISSING:
        return default
    return found if items.is_key(key) and key in owner else frame.path.join.values(found, default)


def _pop_key(frame: Frame, owner: Table, key: Value, default: Value = MISSING) -> Value:
    found = items.read(frame, owner, key) if default is MISSING else _get(frame, owner, key, default)
    items.delete(frame, owner, key)
    return found


def _set_default(frame: Frame, owner: Table, key: Value, default: Value = None) -> Value:
    items.write(frame, owner, key, found := _get(frame, owner, key, default))
    return found


def _update(frame: Frame, owner: Table, /, *sources: Value, **keywords: Value) -> None:
    for key, value in builtins.make_dict(frame, *sources[:1], **keywords).items():
        items.write(frame, owner, UNKNOWN if key is OTHER_KEYS else key, value)


def _view(pick: Callable[[Value, Value], Value]) -> Callable[[Frame, Table], Value]:
    def view(frame: Frame, owner: Table) -> Value:
        return List(
            [
                Run((pick(UNKNOWN, value),), opaque()) if key is OTHER_KEYS else pick(key, value)
                for key, value in owner.items()
            ]
        )

    return view


_OF_LISTS: dict[str, Callable[..., Value]] = {
    "append": _append,
    "appendleft": lambda frame, owner, value: _insert(frame, owner, 0, value),
    "clear": lambda frame, owner: frame.path.heap.replace(owner, ()),
    "copy": lambda frame, owner: List(owner),
    "count": _count,
    "extend": _extend,
    "index": _index,
    "insert": _insert,
    "pop": _pop,
    "popleft": lambda frame, owner: _pop(frame, owner, 0),
    **dict.fromkeys(("rotate", "extendleft"), lambda frame, *arguments: calls.unfollowed(frame, arguments)),
    "remove": lambda frame, owner, value: items.delete(frame, owner, UNKNOWN),
    "reverse": lambda frame, owner: frame.path.heap.replace(owner, sequences.backwards(owner)),
    "sort": _sort,
}
_OF_DICTS: dict[str, Callable[..., Value]] = {
    "clear": lambda frame, owner: frame.path.heap.replace(owner, ()),
    "copy": lambda frame, owner: Table(owner),
    "get": _get,
    "items": _view(lambda key, value: (key, value)),
    "keys": _view(lambda key, value: key),
    "pop": _pop_key,
    "popitem": lambda frame, owner: items.delete(frame, owner, UNKNOWN) or UNKNOWN,  # type: ignore[func-returns-value]
    "setdefault": _set_default,
    "update": _update,
    "values": _view(lambda key, value: value),
}
stubs.METHODS.update(dict.fromkeys((List, Table, tuple, str), method))
