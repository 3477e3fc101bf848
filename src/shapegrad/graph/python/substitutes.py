"""The functions written in C that need more than a word in the table of purities.

Each substitute takes the heap and the call. It returns the call to make, or None to leave it to that table.
"""

from __future__ import annotations

import copyreg
import functools
import operator
import re
import sys
from collections.abc import Callable, Iterable
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from shapegrad.core.callers import user_line
from shapegrad.core.memory import array_of
from shapegrad.core.mode import Scope
from shapegrad.core.tensor import Tensor
from shapegrad.formulas import numbers
from shapegrad.formulas.environment import mapped
from shapegrad.formulas.numbers import KINDS, apply, environment_of, example, is_number, pinned
from shapegrad.graph.python import _reads, attributes, containers, operations
from shapegrad.graph.python.anatomy import ABSENT, ATOMS, CONTAINERS, filled_slots, native_base, pairs
from shapegrad.graph.python.containers import consume
from shapegrad.graph.python.control import intercepted, unobserved
from shapegrad.graph.python.heap import Heap, is_plain_array
from shapegrad.ops.conversion import copy
from shapegrad.ops.manipulation import broadcast_shapes

Call: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
Substitute: TypeAlias = Callable[[Heap, Any, tuple[Any, ...], dict[str, Any]], Call | None]

SUBSTITUTES: dict[tuple[str, str], Substitute] = {}

_IN_PLACE = {"iadd": "+=", "isub": "-=", "imul": "*=", "itruediv": "/=", "ior": "|=", "iand": "&="}
uninterpreted = Scope(lambda mode: mode._replace(interpreters=()))


def given_call(value: object) -> Call:
    return operator.getitem, ((value,), 0), {}


def serves(owners: str, names: str, *counts: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register `(heap, function, *args, **kwargs)` for calls with one of `counts` arguments, or with any number.

    Where it returns `ABSENT` the call is made as it stands.
    """

    def register(serve: Callable[..., Any]) -> Callable[..., Any]:
        def substitute(heap: Heap, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
            if counts and (kwargs or len(args) not in counts):
                return None
            call = serve(heap, function, *args, **kwargs)
            return (function, args, kwargs) if call is ABSENT else call

        SUBSTITUTES.update({(owner, name): substitute for owner in owners.split() for name in names.split()})
        return serve

    return register


def objects_in(tree: Any) -> list[Any]:
    """Return what nested tuples and lists hold, other than numbers, strings, types and dtypes."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return [each for part in tree for each in objects_in(part)]
    return [] if kind in ATOMS or kind in KINDS or issubclass(kind, type | np.dtype) else [tree]


def copied(tree: Any) -> Any:
    """Return nested lists as they are now, for a formula to keep."""
    return type(tree)(map(copied, tree)) if type(tree) in (tuple, list) else tree


def _or_given(value: Any) -> Any:
    if type(value) is operations.Later:
        return value.compute, (), {}
    return ABSENT if value is ABSENT else given_call(value)


# Attributes


@serves("builtins", "getattr hasattr", 2, 3)
@serves("object type module", "__getattribute__", 2)
def _getattr(heap: Heap, function: Any, owner: Any, name: str, *default: object) -> Any:
    if type(owner) in KINDS or type(name) is not str:
        return ABSENT
    value = operations.attribute(heap, owner, name, by_object=function not in (getattr, hasattr))
    return ABSENT if function is hasattr else _or_given(value)


@serves("builtins", "setattr delattr", 2, 3)
@serves("object type", "__setattr__ __delattr__", 2, 3)
def _setattr(heap: Heap, function: Any, owner: Any, name: str, value: object = ABSENT) -> Any:
    operations.set_attribute(heap, owner, name, value, by_object=function not in (setattr, delattr))
    return ABSENT


@serves("builtins", "vars", 1)
def _vars(heap: Heap, function: Any, owner: Any) -> Any:
    attributes.read_attribute(heap, owner, "__dict__")
    return ABSENT


@serves("builtins", "globals", 0)
def _globals(heap: Heap, function: Any) -> Any:
    heap.adopt(calling_frame().f_globals, "globals()")
    return ABSENT


def calling_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(__package__):
        frame = frame.f_back
    return frame


@serves("object", "__reduce_ex__ __reduce__ __getstate__", 1, 2)
def _reduce(heap: Heap, function: Any, owner: Any, *protocol: object) -> Any:
    if native_base(type(owner)) not in (object, SimpleNamespace, *CONTAINERS):
        return None
    copyreg._slotnames(type(owner))  # type: ignore[attr-defined]  # It keeps its result in the class.
    consume(heap, owner, deep=False)
    for descriptor, _ in filled_slots(owner):
        attributes.read_attribute(heap, owner, descriptor.__name__)
    if (found := heap.known.get(id(owner))) is not None and (own := attributes.read_dict(heap, found)) is not None:
        containers.read_all(heap, own)
    return ABSENT


def get_attributes(heap: Heap, getter: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    def get(owner: object) -> object:
        follow = functools.partial(intercepted, getattr)
        values = [functools.reduce(follow, path.split("."), owner) for path in getter.__reduce__()[1]]
        return values[0] if len(values) == 1 else tuple(values)

    return get, args, kwargs


def get_items(heap: Heap, getter: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    def get(owner: object) -> object:
        values = [intercepted(operator.getitem, owner, key) for key in getter.__reduce__()[1]]
        return values[0] if len(values) == 1 else tuple(values)

    return get, args, kwargs


def call_method(heap: Heap, caller: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    build, given = caller.__reduce__()
    name, *rest = getattr(build, "args", given)
    named = getattr(build, "keywords", {})
    if id(caller) in heap.known and not ATOMS.issuperset(map(type, (*rest, *named.values()))):
        heap.client.refuse(f"it calls a methodcaller that holds objects at {user_line()}")
    return lambda owner: intercepted(intercepted(getattr, owner, name), *rest, **named), args, kwargs


# Identity and indirection


@serves("_operator", "call")
def _call(heap: Heap, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return intercepted, args, kwargs


@serves("builtins", "id", 1)
@serves("object", "__hash__ __repr__", 1)
def _identity(heap: Heap, function: Any, value: Any) -> Any:
    if (found := heap.known.get(id(value))) is not None and found.varies:
        heap.require(_itself, found, None, f"id({found.name})")
    return ABSENT


@serves("builtins", "hash", 1)
def _hash(heap: Heap, function: Any, value: Any) -> Any:
    mapped(functools.partial(_identity, heap, function), value)
    return ABSENT


def _itself(value: object, key: None) -> object:
    return value


@serves("builtins", "type", 1)
def _type(heap: Heap, function: Any, value: Any) -> Any:
    return given_call(type(example(value))) if type(value) in KINDS and function is type else ABSENT


@serves("builtins", "isinstance callable", 1, 2)
def _ask_class(heap: Heap, function: Any, value: Any, *kinds: Any) -> Any:
    attributes.read_class(heap, type(value))
    return ABSENT


@serves("_abc", "_abc_instancecheck", 2)
def _ask_abstract_class(heap: Heap, function: Any, abstract: Any, value: Any) -> Any:
    """A class may be registered with it later."""
    if abstract.__module__.partition(".")[0] not in sys.stdlib_module_names:
        pair = heap.adopt((type(value), abstract), abstract.__name__)
        heap.require(_is_subclass, pair, None, pair.name)
    return ABSENT


def _is_subclass(pair: tuple[type, type], key: None) -> bool:
    return issubclass(*pair)


@serves("str", "format format_map")
def _format(heap: Heap, function: Any, text: str, /, *values: Any, **named: Any) -> None:
    if re.search(r"\{[^{}:]*\.[^{}]*\}", text) and objects_in((values, [*named.values()])):
        heap.client.refuse(f"it reads attributes through `str.format` at {user_line()}; use an f-string")


def _referent(reference: Any, key: None) -> object:
    return reference()


def dereference(heap: Heap, reference: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if (found := heap.known.get(id(reference))) is not None:
        heap.read(_referent, found, None, f"{found.name}()", varies=True)  # A constant would be kept alive.


@serves("ContextVar", "get", 1, 2)
def _context_value(heap: Heap, function: Any, variable: Any, *default: object) -> Any:
    if (found := heap.known.get(id(variable))) is not None:
        heap.read(_value_in_context, found, None, found.name)
    return ABSENT


def _value_in_context(variable: Any, key: None) -> object:
    try:
        return variable.get()
    except LookupError:
        return ABSENT


# Containers


@serves("builtins", "len", 1)
@serves("dict list set", "__len__", 1)
def _len(heap: Heap, function: Any, value: Any) -> Any:
    attributes.read_class(heap, type(value))
    method, found = _reads.lookup(type(value), "__len__"), heap.known.get(id(value))
    if function is len and type(method) is FunctionType:
        return _checked_length, (method, value), {}
    if found is not None and native_base(type(value)) in CONTAINERS:
        return given_call(containers.read_length(heap, found))
    if found is not None and is_plain_array(value) and value.ndim:
        return given_call(operations.attribute(heap, value, "shape")[0])
    if found is not None:
        consume(heap, value, deep=False)
    return ABSENT


def _checked_length(method: Callable[[Any], Any], value: object) -> object:
    """`len` would make a plain `int` of a size."""
    size = method(value)
    return size if type(size) in KINDS and size >= 0 else len(range(size))


@serves("dict list", "__getitem__", 2)
@serves("operator _operator", "getitem", 2)
def _getitem(heap: Heap, function: Any, container: Any, key: Any) -> Any:
    return _or_given(operations.subscript(heap, container, key, native=function is not operator.getitem))


@serves("dict list", "__setitem__ __delitem__", 2, 3)
@serves("operator _operator", "setitem delitem", 2, 3)
def _setitem(heap: Heap, function: Any, container: Any, key: Any, *value: object) -> Any:
    native = function not in (operator.setitem, operator.delitem)
    key = operations.store(heap, container, key, value[0] if value else ABSENT, native=native)
    return function, (container, key, *value), {}


@serves("dict set", "__contains__", 2)
@serves("operator _operator", "contains", 2)
def _contains(heap: Heap, function: Any, container: Any, key: Any) -> Any:
    key = operations.contains(heap, container, key, native=function is not operator.contains)
    return function, (container, key), {}


@serves("operator _operator", " ".join(_IN_PLACE), 2)
def _in_place(heap: Heap, function: Any, left: Any, right: Any) -> Any:
    operations.combine(heap, _IN_PLACE[function.__name__], left, right)
    return ABSENT


@serves("builtins", "bool", 1)
def _bool(heap: Heap, function: Any, value: Any) -> Any:
    operations.truth(heap, value)
    return ABSENT


@serves("dict", "get setdefault pop", 2, 3)
def _get(heap: Heap, function: Any, container: Any, key: Any, *default: object) -> Any:
    if function.__name__ == "get" and containers.lacks(heap, container, key):
        return function, (container, example(key), *default), {}
    if (found := heap.known.get(id(container))) is None:
        return ABSENT
    if function.__name__ == "get":
        return _or_given(containers.read_item(heap, found, key))
    if function.__name__ == "setdefault" and containers.lacks(heap, container, key):
        return function, (container, containers.write_item(heap, found, key, (*default, None)[0]), *default), {}
    key = pinned(key)
    containers.read_item(heap, found, key)
    if _reads.has(container, key) == (function.__name__ == "pop"):
        containers.write_item(heap, found, key, ABSENT if function.__name__ == "pop" else (*default, None)[0])
    return function, (container, key, *default), {}


@serves("dict", "update")
def _update(heap: Heap, function: Any, container: Any, /, *others: Any, **items: Any) -> Any:
    if not all(type(other) is dict for other in others):
        return None
    for other in others:
        consume(heap, other, deep=False)
    if (found := heap.known.get(id(container))) is not None:
        for key, value in [pair for other in (*others, items) for pair in pairs(other)]:
            containers.write_item(heap, found, pinned(key), value)
    return ABSENT


@serves("builtins", "dict")
@serves("collections", "OrderedDict defaultdict")
def _new_dict(heap: Heap, function: Any, /, *sources: Any, **items: Any) -> Any:
    def pair(item: object) -> object:
        unobserved(consume, heap, item, deep=False)
        return item

    given = []
    for source in sources:
        consume(heap, source, deep=False)
        given.append(source if hasattr(type(source), "keys") or not isinstance(source, Iterable) else map(pair, source))
    return function, tuple(given), items


@serves("list", "append", 2)
@serves("set", "add", 2)
def _append(heap: Heap, function: Any, container: Any, item: object) -> Any:
    if (found := heap.known.get(id(container))) is None:
        return ABSENT
    containers.append(heap, found, item)
    return (function, (container, example(item)), {}) if function is set.add else ABSENT


@serves("list", "extend", 2)
def _extend(heap: Heap, function: Any, container: Any, items: Any) -> Any:
    def one_by_one() -> None:
        for item in items:
            intercepted(native_base(type(container)).append, container, item)

    if id(container) in heap.known and items is not container and type(items) not in (list, tuple):
        consume(heap, items, deep=False)
        return one_by_one, (), {}
    operations.extend(heap, container, items)
    return ABSENT


# Numbers


@serves("builtins", "int float", 1)
@serves("operator _operator", "index", 1)
def _convert(heap: Heap, function: Any, value: Any) -> Any:
    return given_call(value) if type(example(value)) is (int if function is operator.index else function) else None


@serves("builtins", "abs round", 1, 2)
def _by_protocol(heap: Heap, function: Any, value: Any, *digits: Any) -> Any:
    return ABSENT if type(value) in KINDS or isinstance(value, Tensor) else None


@serves("builtins", "min max sum")
def _reduce_numbers(heap: Heap, function: Any, /, *args: Any, **options: Any) -> Any:
    def reduce() -> object:
        spread = function is not sum and len(args) > 1
        items = list(args) if spread else list(args[0])
        unobserved(consume, heap, items)
        rest = () if spread else args[1:]
        if options or not environment_of(items) or not all(is_number(each) for each in example([*items, *rest])):
            return function(items, *rest, **options)
        if function is not sum:
            return (numbers.minimum if function is min else numbers.maximum)(*items)
        # Python adds up floats more exactly than `+` would.
        is_whole = all(type(each) is int for each in example([*items, *rest]))
        return sum(items, *rest) if is_whole else apply(sum, tuple(items), *rest)

    for each in args:
        consume(heap, each, deep=False)
    return (reduce, (), {}) if args else ABSENT


@serves("numpy numpy.lib._stride_tricks_impl", "broadcast_shapes")
def _broadcast_shapes(heap: Heap, function: Any, /, *shapes: Any) -> Any:
    are_symbolic = environment_of(shapes) and all(isinstance(shape, tuple) for shape in shapes)
    return (broadcast_shapes, shapes, {}) if are_symbolic else None


# Arrays


def _method_result(array: Any, call: tuple[Any, ...]) -> object:
    function, args, kwargs = call
    return function(array, *args, **dict(kwargs))


@serves("numpy", "reshape transpose astype copy ravel flatten squeeze swapaxes asarray array ascontiguousarray")
def _rearrange(heap: Heap, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    found = heap.known.get(id(args[0])) if args and is_plain_array(args[0]) else None
    if found is None or objects_in((args[1:], [*kwargs.values()])):
        return None
    consume(heap, (args[1:], [*kwargs.values()]))
    call = function, copied(args[1:]), copied(tuple(kwargs.items()))
    value = containers.derive(heap, _method_result, found, call, f"{found.name}.{function.__name__}()")
    return None if value is ABSENT else given_call(value)


def shared_tensor(heap: Heap, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """`sg.from_numpy` of an array from outside follows that array's values."""
    found = heap.known.get(id(args[0])) if len(args) == 1 and is_plain_array(args[0]) else None
    if found is None or heap.reads_live is not None:
        return None
    with uninterpreted:
        result = function(args[0])
    heap.client.share(array_of(result), found)
    return given_call(result)


def new_tensor(heap: Heap, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """`sg.tensor` of an array from outside, or of symbolic numbers, is made anew by each replay."""
    if not args or heap.reads_live is not None:
        return None
    data, *rest = args
    if id(data) in heap.known and is_plain_array(data):
        source = heap.tensor_on(heap.known[id(data)])
        return lambda: function(source if data.flags.c_contiguous else copy(source), *rest, **kwargs), (), {}
    consume(heap, data)
    if not environment_of(data) or objects_in(data):
        return function, (pinned(data), *rest), kwargs

    def make() -> Tensor:
        result: Tensor = function(example(data), *rest, **kwargs)
        unobserved(heap.client.made_from, result, copied(data))
        return result

    return make, (), {}
