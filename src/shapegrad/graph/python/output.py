"""Substitutes for `print` and `warnings.warn`. Each replay writes their text again, after its ops."""

import functools
import io
import sys
import warnings
from typing import Any

from shapegrad.formulas.numbers import example
from shapegrad.graph.python.anatomy import ABSENT
from shapegrad.graph.python.containers import consume
from shapegrad.graph.python.control import unobserved
from shapegrad.graph.python.heap import Effect, Heap
from shapegrad.graph.python.substitutes import calling_frame, copied, objects_in, serves


@serves("builtins", "print")
def _print(heap: Heap, function: Any, /, *values: Any, file: Any = None, **options: Any) -> Any:
    is_lasting = not heap.has_replaced(sys, "stdout") if file is None else id(file) in heap.known
    if not is_lasting or objects_in((values, [*options.values()])) or not isinstance(file, io.IOBase | None):
        return None
    consume(heap, values)
    repeat: Any = functools.partial(_print_to, **options)
    heap.effect(Effect(repeat, (file, *copied(values))))
    return unobserved, (repeat, file, *example(values)), {}


def _print_to(file: Any, /, *values: object, **options: Any) -> None:
    print(*values, file=file, **options)


@serves("_warnings", "warn")
def _warn(heap: Heap, function: Any, /, message: Any, category: Any = None, stacklevel: int = 1, **rest: Any) -> Any:
    """Under filters of the call's own, a warning is left to them."""
    if heap.has_replaced(warnings, "filters"):
        return ABSENT
    frame = calling_frame()
    for _ in range(stacklevel - 1):
        frame = frame.f_back or frame
    scope = frame.f_globals
    place: Any = (
        frame.f_code.co_filename,
        frame.f_lineno,
        scope.get("__name__"),
        scope.setdefault("__warningregistry__", {}),
    )
    heap.effect(Effect(functools.partial(warnings.warn_explicit, message, category or UserWarning, *place), ()))
    return unobserved, (function, message, category, stacklevel), rest
