"""Calls that each replay makes again, to see that they give the same: cached functions, and harmless queries."""

from __future__ import annotations

import functools
import gc
import logging
import os
import threading
from typing import Any

from shapegrad.backends.native.machine import get_num_threads
from shapegrad.core.callers import user_line
from shapegrad.formulas.numbers import environment_of, pinned
from shapegrad.graph.python.anatomy import ABSENT
from shapegrad.graph.python.control import intercepted
from shapegrad.graph.python.heap import Heap
from shapegrad.graph.python.substitutes import Call, given_call, objects_in, uninterpreted

QUERIES = frozenset(map(id, (logging.getLogger, threading.get_ident, os.getpid, os.cpu_count, get_num_threads)))
CACHED = type(functools.cache(len))


def answer(function: Any, call: tuple[Any, ...]) -> object:
    """A cache is not asked for what it lacks: its function must run in the midst of the call, and in no guard."""
    args, kwargs, holds, key = call
    return function(*args, **dict(kwargs)) if holds is None or holds(key) else ABSENT


def ask(heap: Heap, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    is_cached = type(function) is CACHED
    if is_cached and heap.history is None and environment_of((args, [*kwargs.values()])):
        return intercepted, (function.__wrapped__, *args), kwargs
    args, named = pinned((args, tuple(kwargs.items())))
    if any(id(each) not in heap.known for each in (function, *objects_in((args, named)))):
        heap.client.refuse(f"it calls a cached function with an object that it made, at {user_line()}")
        return function, args, dict(named)
    found = heap.known[id(function)]
    try:
        with uninterpreted:  # What a cache holds is state that was made at first use.
            result = function(*args, **dict(named))
    except Exception:  # It is raised again, where the call can see it.
        heap.client.refuse(f"the cached function `{found.name}` raised at {user_line()}")
        return function, args, dict(named)
    call = args, named, *(_entry(function, args, named) if is_cached else (None, None))
    if heap.read(answer, found, call, f"{found.name}()") is ABSENT:
        heap.client.refuse(f"the cached function `{found.name}` keeps no result at {user_line()}")
    return given_call(result)


def _entry(function: Any, args: tuple[Any, ...], named: tuple[Any, ...]) -> tuple[Any, object]:
    """Return the test for a key of an `lru_cache`, and the key of this call as CPython spells it."""
    parts = gc.get_referents(function)[::-1]
    cache = next(each for each in parts if type(each) is dict and each is not vars(function))
    mark = next(each for each in parts if type(each) is object)
    key = (*args, *[mark] * bool(named), *(part for pair in named for part in pair))
    if function.cache_parameters()["typed"]:
        key += tuple(map(type, (*args, *dict(named).values())))
    return cache.__contains__, key[0] if len(key) == 1 and type(key[0]) in (int, str) else key
