"""Calls of what is no plain Python function: what they read and change, and how they take symbolic numbers."""

from __future__ import annotations

import functools
import operator
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from random import Random
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from shapegrad.core.callers import is_installed, user_line
from shapegrad.core.creation import from_numpy, tensor
from shapegrad.core.memory import array_of, host_values
from shapegrad.core.mode import current_mode
from shapegrad.core.primitive import Primitive
from shapegrad.formulas.environment import leaves, mapped
from shapegrad.formulas.numbers import apply, environment_of, example, is_number, pinned
from shapegrad.graph.python import _frames, _reads, containers, output, queries, substitutes  # noqa: F401 (it registers)
from shapegrad.graph.python.anatomy import Hinted, is_numpys, is_python, native_base
from shapegrad.graph.python.attributes import read_class
from shapegrad.graph.python.containers import consume
from shapegrad.graph.python.control import intercepted, unobserved
from shapegrad.graph.python.heap import Heap
from shapegrad.graph.python.purity import Purity, name_of, purity_of, unbound
from shapegrad.graph.python.settling import settle_arguments
from shapegrad.graph.python.substitutes import SUBSTITUTES, Call, copied, objects_in

__all__ = ["Call", "is_inert", "is_private", "is_special", "prepare"]

Arguments: TypeAlias = tuple[Any, ...]

_FUNCTION_PLACES = {
    **dict.fromkeys("map filter reduce starmap takewhile dropwhile filterfalse iter".split(), 0),
    **dict.fromkeys("groupby accumulate".split(), 1),
    **dict.fromkeys("sorted sort min max".split(), None),
}
"""Where each of these takes a function, apart from `key=` and `func=`."""
_GENERATORS = frozenset("default_rng Generator RandomState SeedSequence PCG64 PCG64DXSM MT19937 Philox SFC64".split())
_FAMILIES = {"OrderedDict": "dict", "defaultdict": "dict", "deque": "list"}
_IGNORED_IN_LIBRARY = frozenset(
    map(id, (isinstance, id, hasattr, callable, issubclass, current_mode, array_of, host_values))
)
_ONLY_OF_OWNER = frozenset(map(id, (dict.get, dict.pop, dict.copy, set.add, set.__contains__, list.append, list.pop)))
_SPECIAL = {id(tensor): substitutes.new_tensor, id(from_numpy): substitutes.shared_tensor}
_BY_TYPE: dict[type, Callable[..., Call | None]] = {
    operator.attrgetter: substitutes.get_attributes,
    operator.itemgetter: substitutes.get_items,
    operator.methodcaller: substitutes.call_method,
    weakref.ref: substitutes.dereference,
    queries.CACHED: queries.ask,
}


def is_special(function: FunctionType) -> bool:
    return id(function) in _SPECIAL or id(function) in queries.QUERIES or is_numpys(function)


def is_inert(function: object) -> bool:
    """Tell, quickly, whether a library's call of `function` can be left alone."""
    if type(function) is type:
        return function in (slice, weakref.ref) or function.__module__.startswith("shapegrad.")
    return id(function) in _IGNORED_IN_LIBRARY or type(function) in (Primitive, Hinted)


def is_private(heap: Heap, method: object, owner: object) -> bool:
    """Tell the same of a method that looks into nothing but its owner, where that is the call's own."""
    return id(method) in _ONLY_OF_OWNER and id(owner) not in heap.known


def prepare(heap: Heap, function: Any, args: Arguments, kwargs: dict[str, Any], *, is_library: bool) -> Call | None:
    """Note what a call is about to do. Return the call to make in its place, if any."""
    function, args, kwargs = _unwrapped(heap, function, args, kwargs)
    kind = type(function)
    if id(function) in _SPECIAL:
        return _SPECIAL[id(function)](heap, function, args, kwargs) or (function, args, kwargs)
    if id(function) in queries.QUERIES and id(function) in heap.known:
        return queries.ask(heap, function, args, kwargs)
    if kind in _BY_TYPE and not (is_library and id(function) not in heap.known):
        return _BY_TYPE[kind](heap, function, args, kwargs) or (function, args, kwargs)
    method, bound = unbound(function)
    owner, name = name_of(method) if not is_python(function) or is_special(function) else ("", "")
    if not owner.startswith("numpy") and _runs_python(heap, function, bound):
        return function, args, kwargs
    function, args = method, (*bound, *args)
    if is_numpys(function):
        consume(heap, function)
    substitute = SUBSTITUTES.get((_FAMILIES.get(owner, owner), name))
    if name in _FUNCTION_PLACES and not owner.startswith("numpy"):
        args = tuple([_followed(each) if at == _FUNCTION_PLACES[name] else each for at, each in enumerate(args)])
        kwargs = {key: _followed(each) if key in ("key", "func") else each for key, each in kwargs.items()}
    if substitute is not None and (call := substitute(heap, function, args, kwargs)) is not None:
        return call
    purity = purity_of(owner, name)
    if "random" in owner.lower() and _is_seeded(heap, name, (*args, *kwargs.values())):
        return _drawing, (heap, *_read_arguments(heap, Purity.OPAQUE, (function, _plain(args), _plain(kwargs)))), {}
    if purity is None and not is_library:
        heap.client.refuse(_impurity(heap, function, args, owner, name))
        settle_arguments(heap, (args, kwargs))
    if purity is Purity.INERT or (purity is None and is_library):
        return function, args, kwargs
    return _read_arguments(heap, purity, (function, args, kwargs), is_library=is_library)


def _unwrapped(heap: Heap, function: Any, args: Arguments, kwargs: dict[str, Any]) -> Call:
    while True:
        kind = type(function)
        if kind is MethodType:
            function, args = function.__func__, (function.__self__, *args)
        elif kind is staticmethod:
            function = function.__func__
        elif kind is functools.partial and _reads.lookup(kind, "__call__") is vars(functools.partial)["__call__"]:
            given = function.args
            if (found := heap.known.get(id(function))) is not None:
                for part in ("func", "keywords"):
                    heap.read(_reads.slot, found, vars(kind)[part], f"{found.name}.{part}")
                given = heap.read(_reads.slot, found, vars(kind)["args"], f"{found.name}.args", varies=found.varies)
                consume(heap, function.keywords, deep=False)
            if any(type(each).__name__ == "_PlaceholderType" for each in given):
                pinned(given)
                return function, args, kwargs
            function, args, kwargs = function.func, (*given, *args), {**function.keywords, **kwargs}
        else:
            return function, args, kwargs


def _runs_python(heap: Heap, function: Any, bound: Arguments) -> bool:
    """Tell whether all that a call does is seen anyway: in Python's frames, or by the interpreter of primitives."""
    kind = type(function)
    if is_python(function) or kind is Primitive or (kind is BuiltinFunctionType and function.__self__ is _frames):
        return True
    if (bound and type(bound[0]) is Primitive) or getattr(function, "__objclass__", None) is Primitive.__mro__[1]:
        return True
    read_class(heap, kind)
    if issubclass(kind, type):
        read_class(heap, function)
        base = native_base(function)
        return base is not function and base is not object and is_python(function.__init__)
    return is_python(_reads.lookup(kind, "__call__"))


def _followed(value: Any) -> Any:
    """Have C's own calls of a function come here too."""
    if callable(value) and not isinstance(value, Iterator) and not hasattr(type(value), "__iter__"):
        return functools.partial(intercepted, value)
    return value


def _is_seeded(heap: Heap, name: str, args: Arguments) -> bool:
    """Tell whether a call starts a generator of the call's own from a seed, or draws from one."""

    def are_seeds(values: Arguments) -> bool:
        return bool(values) and all(is_number(example(each)) or id(each) in heap.generators for each in leaves(values))

    if name in _GENERATORS:
        return are_seeds(args)
    if name == "seed" and are_seeds(args[1:]) and isinstance(args[0], Random) and id(args[0]) not in heap.known:
        heap.generators[id(args[0])] = args[0]
    if name == "seed" and not are_seeds(args[1:]):
        return False
    return bool(args) and id(args[0]) in heap.generators and not (name == "shuffle" and id(args[-1]) in heap.known)


def _drawing(heap: Heap, function: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
    result = unobserved(function, *args, **kwargs)
    if type(result).__name__ in _GENERATORS:
        heap.generators[id(result)] = result
    return result


def _impurity(heap: Heap, function: Any, args: Arguments, owner: str, name: str) -> str:
    subject = heap.known.get(id(args[0])) if args and hasattr(function, "__objclass__") else None
    found = heap.known.get(id(function))
    called = f"{subject.name}.{name}" if subject else found.name if found else f"{owner}.{name}"
    line = user_line(with_source=True)
    if is_installed(user_line()):
        line = f"{user_line()}, by way of {user_line(with_source=True, past_installed=True)}"
    if "random" in owner.lower():
        return f"it draws Python's or NumPy's random numbers, and not shapegrad's, by `{called}` at {line}"
    return f"it calls `{called}`, which may have effects or give other results, at {line}"


def _read_arguments(heap: Heap, purity: Purity | None, call: Call, *, is_library: bool = False) -> Call:
    function, args, kwargs = call

    def read(value: Any) -> Any:
        if is_library and type(value) is np.ndarray and id(value) not in heap.known:
            return value
        if purity is not None:
            consume(heap, value, deep=purity is not Purity.SHALLOW)
        if purity is not Purity.SHALLOW and hasattr(type(value), "__next__") and purity is not None:
            return _read_items(heap, value, plain=purity is Purity.OPAQUE)
        return value

    first: Arguments = ()
    if purity is Purity.REWRITES and args:
        if (found := heap.known.get(id(args[0]))) is not None:
            containers.rewrite(heap, found)
        first, args = args[:1], args[1:]
        if function.__name__ in ("sort", "remove") or function.__name__.startswith("heap"):
            consume(heap, first[0])
        else:
            purity = Purity.DEEP if function.__name__ in ("update", "__init__") else Purity.SHALLOW
    args, kwargs = (*first, *map(read, args)), {name: read(value) for name, value in kwargs.items()}
    named = tuple(kwargs.values())
    if purity is Purity.OPAQUE and environment_of(args) and not (environment_of(named) or objects_in((args, named))):
        return apply, (functools.partial(function, **kwargs) if kwargs else function, *copied(args)), {}
    if purity is Purity.OPAQUE or purity is None:
        return function, _plain(args), _plain(kwargs)
    return function, args, kwargs


def _plain(value: Any) -> Any:
    """Return `value` with plain numbers, copied only where it holds others."""
    if type(value) is dict:
        items = {key: _plain(item) for key, item in value.items()}
        return value if all(items[key] is value[key] for key in value) else items
    if type(value) is deque:
        return value if not environment_of(list(value)) else deque(_plain(list(value)), value.maxlen)
    return mapped(lambda leaf: _plain(leaf) if type(leaf) in (dict, deque) else pinned(leaf), value)


def _read_items(heap: Heap, items: Iterator[Any], *, plain: bool) -> Iterator[Any]:
    for item in items:
        unobserved(consume, heap, item)
        yield _plain(item) if plain else item
