"""Follows a call instruction by instruction, through whatever Python runs, and tells the heap what happens."""

from __future__ import annotations

import enum
import gc
import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from shapegrad.autograd.engine import gradient_filters
from shapegrad.core.callers import is_standard, user_line
from shapegrad.core.guards.decorators import GUARD_MODULE
from shapegrad.core.hollow import Hollow
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.formulas.numbers import counted, environment_of
from shapegrad.graph.python import _frames, _reads, calls
from shapegrad.graph.python.anatomy import ATOMS
from shapegrad.graph.python.bytecode import following
from shapegrad.graph.python.containers import read_all
from shapegrad.graph.python.heap import Found, Heap
from shapegrad.graph.python.instructions import table_for


class Level(enum.Enum):
    """How closely a frame is followed."""

    PROGRAM = enum.auto()
    """All that it reads, changes and calls counts. Our own layers and optimisers are followed so too."""
    LIBRARY = enum.auto()
    """Its globals never change and its calls are pure. Only what it does to the program's objects counts."""
    HIDDEN = enum.auto()
    """The tracing itself, and NumPy, whose calls count as a whole."""
    SUBSTITUTE = enum.auto()
    """It stands in for a function in C, and what it calls is followed as if its caller had."""
    ONCE = enum.auto()
    """It runs at first use only, as an import does, and so does all that it calls."""


class Scope(NamedTuple):
    """How one frame is followed."""

    table: tuple[Any, ...] | None
    level: Level
    is_inherited: bool = False
    """Whether that goes for all that it calls."""


_PROGRAM, _ONCE = Scope(None, Level.PROGRAM), Scope(None, Level.ONCE, is_inherited=True)
_PLAIN_TYPES = (*ATOMS, Tensor, Hollow, Primitive, *{type(np.dtype(kind)) for kind in np.sctypeDict.values()})
"""What a library does with these depends on nothing that can change unseen."""
_OURS = {
    **dict.fromkeys(("graph.python", "capture.user_code"), Level.SUBSTITUTE),
    **dict.fromkeys(("nn", "optim", "data", "io", "distributed", "distributions", "ops.random"), Level.PROGRAM),
    **dict.fromkeys(("graph", "formulas", "shapes.symbolic", "core.callers", "core.guards.assertions"), Level.HIDDEN),
    **dict.fromkeys(("core.primitive", "capture.recorder", "export.tracing"), Level.HIDDEN),
    **dict.fromkeys(("core.samples", "batching.scratch"), Level.HIDDEN),
    "core.guards.wrapper": Level.ONCE,
}
_LIBRARIES = ("shapegrad", GUARD_MODULE, "jaxtyping", "beartype", "einops")
_FINALIZER = weakref.finalize.__call__.__code__
_FUNCTION = vars(FunctionType)

_tables: dict[tuple[int, bool], tuple[object, tuple[Any, ...]]] = {}


def _level_of(module: str, code: CodeType) -> Level | None:
    """Return None for the standard library, which is followed as its caller is."""
    package, _, inner = module.partition(".")
    if module.startswith(("importlib._bootstrap", "_frozen_importlib")):
        return Level.ONCE
    if package == "numpy":
        return Level.HIDDEN
    for prefix, level in _OURS.items() if package == "shapegrad" else ():
        if f"{inner}.".startswith(f"{prefix}."):
            return level
    if package in _LIBRARIES or code is _FINALIZER or code.co_filename.startswith(("<axis>", "<@beartype")):
        return Level.LIBRARY
    return None if is_standard(code.co_filename) or package.startswith("namedtuple_") else Level.PROGRAM


class Observer:
    """frames.c calls `enter` for each frame, the handlers of its table for its instructions, and `call` for C."""

    def __init__(self, heap: Heap) -> None:
        self.heap = heap
        self.functions: dict[int, FunctionType] = {}
        """By the `id` of a frame, for those that can assign to a variable of an enclosing function."""
        self.shortcuts: dict[int, object] = {}
        """By `id`, what frames.c need not ask again: the scope of a library's code, and each harmless function."""
        self._scopes: dict[int, Scope | None] = {}
        self._codes: dict[int, tuple[CodeType, Level | None]] = {}
        self._inner_codes: set[int] = set()
        self._monitored: dict[int, CodeType] = {}
        self._tool: int | None = None
        self._is_resting = False
        heap.adopt(gradient_filters, "gradient_filters")

    def run(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return `function(*args, **kwargs)`."""
        collects = gc.isenabled()
        if not self._start():
            cause = "a debugger or another thread has the interpreter's hooks" if _frames.IS_SUPPORTED else ""
            self.heap.client.postpone(cause or "this version of Python is too new to be followed")
            return function(*args, **kwargs)
        gc.disable()  # What a collection runs is no part of the call.
        try:
            return _frames.intercepted(function, *args, **kwargs)
        finally:
            if not self._stop():
                self.heap.client.postpone("a debugger took over while it ran")
            if collects:
                gc.enable()

    def rest(self) -> None:
        """Follow no frame that starts from now on."""
        self._is_resting = True
        self.shortcuts.clear()

    def _start(self) -> bool:
        plain_types = {id(kind): kind for kind in (*_PLAIN_TYPES, *Tensor.__subclasses__())}
        if not _frames.start(self, self.heap.known, self._scopes, self.shortcuts, plain_types):
            return False
        if sys.version_info >= (3, 12):
            monitoring, events = sys.monitoring, sys.monitoring.events
            self._tool = next((tool for tool in (4, 3, 5, 2) if monitoring.get_tool(tool) is None), None)
            if self._tool is None:
                _frames.stop()
                return False
            monitoring.use_tool_id(self._tool, "shapegrad")
            for event in (events.PY_START, events.PY_RESUME, events.PY_THROW):
                monitoring.register_callback(self._tool, event, _frames.on_enter)
            monitoring.register_callback(self._tool, events.INSTRUCTION, _frames.on_instruction)
            monitoring.set_events(self._tool, events.PY_START | events.PY_RESUME | events.PY_THROW)
        return True

    def _stop(self) -> bool:
        if sys.version_info >= (3, 12) and self._tool is not None:
            sys.monitoring.set_events(self._tool, 0)
            for code in self._monitored.values():
                sys.monitoring.set_local_events(self._tool, code, 0)
            sys.monitoring.free_tool_id(self._tool)
        self.functions.clear()
        self.shortcuts.clear()
        return _frames.stop()

    def is_own(self, function: FunctionType) -> bool:
        """Tell whether the call made this function."""
        return id(function) not in self.heap.known and id(function.__code__) in self._inner_codes

    def is_library(self, frame: FrameType) -> bool:
        return (self._scopes.get(id(frame)) or _PROGRAM).level is Level.LIBRARY

    def enter(self, frame: FrameType, function: FunctionType) -> Scope:
        """Return how to follow a frame that starts or resumes."""
        code = frame.f_code
        if id(code) not in self._codes:
            self._codes[id(code)] = code, _level_of(str(frame.f_globals.get("__name__")), code)
            self._inner_codes.update(id(each) for each in code.co_consts if type(each) is CodeType)
        level, found = self._codes[id(code)][1], self.heap.known.get(id(function))
        outer = (self._scopes.get(id(frame.f_back)) or _PROGRAM).level
        if level is Level.ONCE or self._is_resting:
            return _ONCE
        if level is Level.SUBSTITUTE:
            return Scope(None, Level.LIBRARY if outer is Level.LIBRARY else Level.PROGRAM)
        if level is None:
            return self._follow(frame, function, outer if found is None else Level.PROGRAM)
        scope = self._follow(frame, function, level)
        if level is not Level.PROGRAM:
            self.shortcuts[id(code)] = scope
        return scope

    def _follow(self, frame: FrameType, function: FunctionType, level: Level) -> Scope:
        if level is Level.HIDDEN:
            return Scope(None, level)
        code, found = frame.f_code, self.heap.known.get(id(function))
        if found is None and level is Level.PROGRAM and not self.is_own(function):
            found = self.heap.adopt(function, function.__qualname__)
        if found is not None:
            self._read_function(found)
        if code.co_freevars and level is Level.PROGRAM:
            self.functions[id(frame)] = function
        if sys.version_info >= (3, 12) and id(code) not in self._monitored and self._tool is not None:
            self._monitored[id(code)] = code
            sys.monitoring.set_local_events(self._tool, code, sys.monitoring.events.INSTRUCTION)
        return Scope(_table(code, level is Level.LIBRARY), level)

    def _read_function(self, found: Found) -> None:
        heap, function = self.heap, found.value
        if (_reads.slot, _FUNCTION["__globals__"]) in found.places:
            return
        found.places[_reads.slot, _FUNCTION["__globals__"]] = function.__globals__
        if found.varies:
            heap.require(_reads.slot, found, _FUNCTION["__globals__"], found.name)
        if function.__globals__.get("__name__") == GUARD_MODULE:  # It has globals of its own, and gets its code late.
            return
        heap.read(_reads.slot, found, _FUNCTION["__code__"], found.name)
        if found.varies:
            heap.read(_reads.slot, found, _FUNCTION["__closure__"], found.name, varies=True)
        else:
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                heap.adopt(cell, name)
        # The frame has its arguments already, so no stand-in can take a default's place.
        if function.__defaults__:
            heap.read(_reads.slot, found, _FUNCTION["__defaults__"], f"{found.name}.__defaults__")
        if function.__kwdefaults__:
            defaults = heap.read(_reads.slot, found, _FUNCTION["__kwdefaults__"], f"{found.name}.__kwdefaults__")
            read_all(heap, heap.known[id(defaults)], can_stand=False)

    def call(self, frame: FrameType, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> calls.Call | None:
        """Return what to call in the place of something that is no plain Python function, if anything."""
        if function is range and environment_of(args) and following(frame) == "GET_ITER":
            return counted, args, kwargs
        return calls.prepare(self.heap, function, args, kwargs, is_library=self.is_library(frame))

    def failed(self, error: Exception) -> None:
        self.heap.client.refuse(f"the line {user_line()} could not be followed ({type(error).__name__}: {error})")


def _table(code: CodeType, is_library: bool) -> tuple[Any, ...]:
    key = id(code), is_library
    if key not in _tables:  # A callback in Python could swallow Ctrl-C.
        _tables[key] = weakref.ref(code, partial(_tables.pop, key)), table_for(code, is_library=is_library)
    return _tables[key][1]
