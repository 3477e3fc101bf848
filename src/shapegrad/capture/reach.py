"""Follows the names in a user's code to the Python state that a capture depends on.

Without this, a variable that is given another tensor, or a new model, would leave a replay working on the old one.
"""

from __future__ import annotations

import dis
import functools
import random
import sys
from collections import UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from shapegrad.capture.bindings import ABSENT, WHOLE, Binding, Container, binding
from shapegrad.capture.state import Watched
from shapegrad.core.tensor import Tensor

_LARGEST_CONTAINER = 4096
"""A larger one is a data set or a vocabulary, and checking it on every call would cost too much."""
_MOST_VISITS = 50_000
_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})
_WRAPPED = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_NAMESPACES = ("SimpleNamespace", "Namespace")


class _Step(NamedTuple):
    """One object on the way."""

    value: Any
    name: str
    strict: bool
    """Whether all that it holds matters, numbers too, as in an argument. Otherwise only tensors and modules do."""


class Reach:
    """Notes each binding before the function can change it, and afterwards picks those that it depends on."""

    def __init__(self, function: object) -> None:
        self._own_packages = {"__main__", str(getattr(function, "__module__", "")).partition(".")[0]} - {
            "shapegrad",
            "functools",
        }
        self._seen: dict[tuple[int, bool], Any] = {}
        self._pending: deque[_Step] = deque()
        self._strict: dict[tuple[int, object], Binding] = {}
        self._holders: defaultdict[int, list[tuple[int, Binding | None]]] = defaultdict(list)
        """For each object, by `id`: what holds it, and the binding, unless that cannot change."""
        self._names = {"__call__", "__getitem__", "__iter__", "__enter__"}
        """The attributes that the code seen so far may read."""
        self._variables: set[str] = set()
        self._objects: list[_Step] = []
        self._iterators: list[_Step] = []
        self._streams: dict[int, tuple[object, object]] = {}
        """Each source of random numbers, with its first state."""

    def add(self, value: object, name: str, *, strict: bool) -> None:
        """Follow all that `value` leads to."""
        self._follow(None, value, name, strict)
        while self._pending and len(self._seen) < _MOST_VISITS:
            self._visit(self._pending.popleft())

    def renew(self, container: dict[Any, Any]) -> None:
        """Take what `container` holds now as what a replay needs, if that is only tensors, in dicts."""
        if (known := self._strict.get((id(container), WHOLE))) is not None and _holds_only_tensors(container):
            self._strict[id(container), WHOLE] = known.renewed()
            for value in container.values():
                if isinstance(value, dict):
                    self.renew(value)
                    self.add(value, known.name, strict=True)

    def tensors(self) -> list[Tensor]:
        return [value for value in self._seen.values() if issubclass(type(value), Tensor)]

    def iterator(self) -> str | None:
        """Return the name of an iterator from outside that the function may have advanced."""
        return self._iterators[0].name if self._iterators and "next" in self._variables else None

    def drew_random_numbers(self) -> bool:
        return any(_state_of(stream) != state for stream, state in self._streams.values())

    def bindings(self, is_used: Callable[[object], bool]) -> list[Binding]:
        """Return the strict bindings, and those on any path to something that was used."""
        found = dict(self._strict)
        reached = [identity for (identity, _), value in self._seen.items() if is_used(value)]
        known = set(reached)
        for identity in reached:
            for holder, link in self._holders[identity]:
                if link is not None and (id(link.container), WHOLE) not in found:
                    found.setdefault((id(link.container), link.key), link)
                if holder not in known:
                    known.add(holder)
                    reached.append(holder)
        return list(found.values())

    def _follow(self, holder: object, value: object, name: str, strict: bool, link: Binding | None = None) -> None:
        if type(value) in _ATOMS or value is ABSENT:
            return
        self._holders[id(value)].append((id(holder), link))
        if (id(value), strict) not in self._seen:
            self._seen[id(value), strict] = value
            self._pending.append(_Step(value, name, strict))

    def _bind(self, holder: object, container: Container, key: object, name: str, strict: bool) -> None:
        link = binding(container, key, name)
        if strict:
            self._strict.setdefault((id(container), key), link)
        self._follow(holder, link.value, name, strict, link)

    def _visit(self, step: _Step) -> None:
        value, name, strict = step
        kind = type(value)  # `isinstance` would ask a proxy, and so run its code
        if issubclass(kind, Tensor | Watched | np.ndarray):
            return
        if kind is FunctionType:
            self._visit_function(value)
        elif kind in _WRAPPED:
            for attribute in _WRAPPED[kind]:
                self._follow(value, getattr(value, attribute), name, strict)
        elif issubclass(kind, tuple | list | dict | deque):
            if len(value) <= _LARGEST_CONTAINER:
                self._visit_container(step)
        elif issubclass(kind, UserDict | UserList):
            self._bind(value, _vars(value), "data", name, strict)
        elif issubclass(kind, Iterator):
            self._iterators.append(step)
        elif issubclass(kind, random.Random) or str(kind.__module__).startswith("numpy.random"):
            self._watch_stream(value)
        elif _package(kind) == "shapegrad":  # such as a schedule, a generator or a compiled function
            for attribute in _vars(value).keys() - {"_captures"}:
                self._bind(value, _vars(value), attribute, name, strict=False)
        elif kind.__name__ in _NAMESPACES or self._is_users(value if issubclass(kind, type | ModuleType) else kind):
            step = step._replace(strict=strict and kind is not ModuleType)
            self._objects.append(step)
            self._visit_attributes(step, self._names)

    def _visit_container(self, step: _Step) -> None:
        value, name, strict = step
        if isinstance(value, tuple):
            for item in value:
                self._follow(value, item, name, strict)
            return
        is_group = _package(type(value)) == "shapegrad"  # an optimiser's, which looks after its own numbers
        if strict and not is_group:
            self._strict.setdefault((id(value), WHOLE), binding(value, WHOLE, name))
        for key, item in list(dict.items(value) if isinstance(value, dict) else enumerate(value)):
            if not is_group:
                self._follow(value, item, name, strict, Binding(value, key, item, name))
            elif key == "params":
                self._bind(value, value, key, name, strict)

    def _visit_function(self, function: FunctionType) -> None:
        wrapped = vars(function).get("__wrapped__")
        self._follow(function, wrapped, function.__name__, strict=False)
        if wrapped is not None and not self._is_users(function):
            return
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._bind(function, cell, None, name, strict=False)
        for value in (function.__defaults__, function.__kwdefaults__):
            self._follow(function, value, function.__name__, strict=False)
        if self._is_users(function):
            variables, attributes = _names_in(function.__code__)
            for name in variables:
                self._bind(function, function.__globals__, name, name, strict=False)
            self._variables |= variables
            if "random" in variables | attributes:
                self._watch_stream(random)
                self._watch_stream(np.random)
            new = attributes - self._names
            self._names |= new
            for step in self._objects if new else ():
                self._visit_attributes(step, new)

    def _watch_stream(self, stream: object) -> None:
        if id(stream) not in self._streams:
            self._streams[id(stream)] = stream, _state_of(stream)

    def _visit_attributes(self, step: _Step, names: Iterable[str]) -> None:
        value, name, strict = step
        own = _vars(value)
        classes = [each for each in (value if isinstance(value, type) else type(value)).__mro__ if self._is_users(each)]
        for attribute in names:
            inherited = next((vars(each)[attribute] for each in classes if attribute in vars(each)), ABSENT)
            if attribute in own or type(inherited) in _ATOMS:
                self._bind(value, own, attribute, f"{name}.{attribute}", strict)
            elif type(inherited) is MemberDescriptorType and not isinstance(value, type):
                self._bind(value, value, attribute, f"{name}.{attribute}", strict)
            else:
                self._follow(value, inherited, f"{name}.{attribute}", strict=False)

    def _is_users(self, definition: Any) -> bool:
        """Tell whether a function, class or module is part of the user's program, and not of an installed library."""
        package = _package(definition)
        return package in self._own_packages or not _is_installed(package)


def _state_of(stream: Any) -> object:
    if isinstance(stream, np.random.Generator):
        return repr(stream.bit_generator.state)
    if hasattr(stream, "get_state"):
        return [np.asarray(part).tobytes() for part in stream.get_state()]
    return stream.getstate() if hasattr(stream, "getstate") and not isinstance(stream, random.SystemRandom) else None


def _holds_only_tensors(value: object) -> bool:
    return all(map(_holds_only_tensors, value.values())) if isinstance(value, dict) else isinstance(value, Tensor)


def _vars(value: object) -> dict[str, Any]:
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if isinstance(found, dict) else {}


def _package(definition: object) -> str:
    if type(definition) is FunctionType:  # a wrapper's `__module__` is that of what it wraps
        name = definition.__globals__.get("__name__", "shapegrad")
    else:
        name = getattr(definition, "__name__" if type(definition) is ModuleType else "__module__", None)
    return name.partition(".")[0] if isinstance(name, str) else ""


@functools.cache
def _is_installed(package: str) -> bool:
    if package == "shapegrad" or package in sys.stdlib_module_names:
        return True
    return "-packages" in (getattr(sys.modules.get(package), "__file__", None) or "")


@functools.lru_cache(maxsize=256)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return the globals that `code` reads, and the attributes that it may, with those of the functions inside it."""
    variables, attributes = set(), {each for each in code.co_consts if isinstance(each, str) and each.isidentifier()}
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            variables.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            attributes.add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            inner_variables, inner_attributes = _names_in(inner)
            variables |= inner_variables
            attributes |= inner_attributes
    return frozenset(variables), frozenset(attributes)
