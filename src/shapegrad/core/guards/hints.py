"""Annotations as objects that check a value, and that say what the verdict depends on so that it can be remembered.

The hints that models use are handled here. beartype, which is slow to import, is loaded only for the others.
"""

from __future__ import annotations

import abc
import collections
import dataclasses
import enum
import re
import types
import typing
from collections.abc import (
    Container,
    Iterable,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    MutableSequence,
    MutableSet,
    Reversible,
    Sequence,
    Set,
    ValuesView,
)
from functools import partial
from itertools import islice, takewhile
from typing import Any

import numpy as np
from jaxtyping import AbstractArray, TypeCheckError

from shapegrad.core.guards.bindings import Bindings
from shapegrad.core.guards.errors import DTypeCheckError, ShapeCheckError
from shapegrad.core.guards.namespace import Namespace
from shapegrad.core.guards.scope import run_with
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.shapes.annotation import Axis, parse_shape

MAX_ITEMS = 64
"""How many items of a collection are checked, so that a guard's cost does not grow with the data."""
MAX_DEPTH = 8
"""How far nested and recursive hints are followed."""


class Hint:
    """Admits everything. Subclasses admit less."""

    name = "Any"
    parts: Sequence[Hint] = ()

    def check(self, subject: str, value: Any, bindings: Bindings) -> None:
        """Bind the value's axis names, or raise `TypeCheckError`."""

    def key(self, value: Any) -> object:
        """Return all that `check` looks at. Raising here means that the verdict cannot be remembered."""
        return None

    def walk(self) -> Iterator[Hint]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def is_shaped(self) -> bool:
        return any(isinstance(part, Array) for part in self.walk())

    def axes(self) -> list[Axis]:
        return [axis for part in self.walk() if isinstance(part, Array) for axis in parse_shape(part.text)]

    def wrong_type(self, subject: str, value: object) -> TypeCheckError:
        kind = type(value)
        module = "" if kind.__module__.startswith(("builtins", "shapegrad.")) else f"{kind.__module__}."
        actual = "is None" if value is None else f"has type {module}{kind.__qualname__}"
        return TypeCheckError(f"{subject} {actual}, expected {self.name}")


ANY = Hint()

_NUMBERS: dict[type, tuple[type, ...]] = {
    bool: (bool, np.bool_),
    int: (int, np.integer, np.bool_),
    float: (float, int, np.floating, np.integer, np.bool_),
    complex: (complex, float, int, np.number, np.bool_),
}


class Instance(Hint):
    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.name = "None" if kind is types.NoneType else kind.__name__

    def check(self, subject: str, value: Any, bindings: Bindings) -> None:
        if isinstance(value, _NUMBERS.get(self.kind, self.kind)):
            return
        # A notebook or a reload defines a class again while its old instances live on.
        wanted = (self.kind.__module__, self.kind.__qualname__)
        if all((base.__module__, base.__qualname__) != wanted for base in type(value).__mro__):
            raise self.wrong_type(subject, value)

    def key(self, value: Any) -> object:
        return type(value)


class Array(Hint):
    """`Float[Tensor, "b t"]` and its like, for any array type."""

    def __init__(self, annotation: type[AbstractArray]) -> None:
        self.kind = annotation.array_type
        self.text = annotation.dim_str
        self.dtypes: object = annotation.dtypes
        self.name = annotation.__name__

    def check(self, subject: str, value: Any, bindings: Bindings) -> None:
        if not self._is_array(value):
            raise self.wrong_type(subject, value)
        dtype = value.dtype.name if isinstance(value.dtype, np.dtype) else str(value.dtype).rpartition(".")[2]
        if isinstance(self.dtypes, tuple) and dtype not in self.dtypes and not self._matches(self.dtypes, value.dtype):
            raise DTypeCheckError(f"{subject} has dtype {dtype}, expected {self.name}")
        bindings.match(subject, tuple(value.shape), self.text)

    def key(self, value: Any) -> object:
        return (type(value), value.shape, value.dtype) if self._is_array(value) else type(value)

    def _is_array(self, value: object) -> bool:
        if self.kind is Any:
            return hasattr(value, "shape") and hasattr(value, "dtype")
        return isinstance(value, self.kind)

    @staticmethod
    def _matches(dtypes: Iterable[str | re.Pattern[str]], dtype: object) -> bool:
        """Try the dtypes that users define: patterns, and NumPy's structured dtypes."""
        spellings = (str(dtype), str(dtype).rpartition(".")[2], getattr(getattr(dtype, "type", None), "__name__", ""))
        return any(
            allowed == spelling if isinstance(allowed, str) else allowed.match(spelling)
            for allowed in dtypes
            for spelling in spellings
        )


class Either(Hint):
    def __init__(self, options: Sequence[Hint]) -> None:
        # A tensor is also an iterable of rows, but is meant as a tensor if it can be.
        self.parts = sorted(options, key=lambda option: isinstance(option, Collection))
        self.name = " | ".join(option.name for option in options)

    def check(self, subject: str, value: Any, bindings: Bindings) -> None:
        nearest: TypeCheckError | None = None
        for option in self.parts:
            attempt = bindings.copy()
            try:
                option.check(subject, value, attempt)
            except ShapeCheckError as error:
                nearest = nearest if isinstance(nearest, ShapeCheckError) else error
            except DTypeCheckError as error:
                nearest = nearest or error
            except TypeCheckError:
                continue
            else:
                bindings.update(attempt)
                return
        raise nearest or self.wrong_type(subject, value)

    def key(self, value: Any) -> object:
        return tuple([option.key(value) for option in self.parts])


class Record(Hint):
    """A tuple with a hint for each place."""

    def __init__(self, items: Sequence[Hint]) -> None:
        self.parts = items
        self.name = f"tuple[{', '.join(item.name for item in items)}]"

    def check(self, subject: str, value: Any, bindings: Bindings) -> None:
        if not isinstance(value, tuple):
            raise self.wrong_type(subject, value)
        if len(value) != len(self.parts):
            raise TypeCheckError(f"{subject} has length {len(value)}, expected {self.name}")
        for index, (hint, item) in enumerate(zip(self.parts, value, strict=True)):
            hint.check(f"{subject}[{index}]", item, bindings)

    def key(self, value: Any) -> object:
        if not isinstance(value, tuple) or len(value) != len(self.parts):
            return None
        return tuple([hint.key(item) for hint, item in zip(self.parts, value, strict=True)])


_DICTS = (dict, types.MappingProxyType, collections.ChainMap, collections.UserDict)
_VIEWS = [type(view(dict[int, int]())) for view in (dict.keys, dict.values, dict.items)]
_SEQUENCES = (list, tuple, collections.deque, collections.UserList)
_STORED: tuple[type[Any], ...] = (*_SEQUENCES, set, frozenset, *_DICTS, *_VIEWS)
"""Reading any other collection could use it up, or run code that has effects, such as a data set's loading."""


def _agreed(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    """Return the items that both have. This hashes no value, since a traced size has no hash."""
    return {name: value for name, value in left.items() if name in right and right[name] == value}


class Collection(Hint):
    """An iterable or a mapping. Its items may differ in a name that nothing else binds, as ragged sequences do."""

    def __init__(self, kind: type, item: Hint) -> None:
        self.kind = kind
        self.parts = (item,)
        self.name = f"{kind.__name__}[{'..., ' * issubclass(kind, Mapping)}{item.name}]"

    def check(self, subject: str, value: Any, bindings: Bindings) -> None:
        if not isinstance(value, self.kind):
            raise self.wrong_type(subject, value)
        shared: Bindings | None = None
        for label, item in self._items(value):
            own = bindings.copy()
            own.settle(partial(self.parts[0].check, f"{subject}[{label!r}]", item, own))
            shared = shared or own
            shared.sizes = _agreed(shared.sizes, own.sizes)
            shared.groups = _agreed(shared.groups, own.groups)
            shared.structures = _agreed(shared.structures, own.structures)
            shared.postponed |= own.postponed
        bindings.update(shared or bindings)

    def key(self, value: Any) -> object:
        if not isinstance(value, self.kind):
            return None
        return tuple([self.parts[0].key(item) for _, item in self._items(value)])

    def _items(self, value: Any) -> Iterable[tuple[object, object]]:
        if isinstance(value, _DICTS) and issubclass(self.kind, Mapping):
            return islice(value.items(), MAX_ITEMS)
        if isinstance(value, _STORED):
            return enumerate(islice(value, MAX_ITEMS))
        if isinstance(value, Tensor | np.ndarray) and value.ndim and len(value) and self.parts[0].is_shaped():
            # All rows are alike. Indexing the tensor itself would be an op, which a capture records.
            return [(0, wrap(value._array[0, ...]) if isinstance(value, Tensor) else value[0, ...])]
        return ()


class Choice(Hint):
    def __init__(self, values: tuple[object, ...]) -> None:
        self.values = values
        self.name = " | ".join(map(repr, values))

    def check(self, subject: str, value: Any, bindings: Bindings) -> None:
        if not self.key(value):
            raise TypeCheckError(f"{subject} is {value!r:.80}, expected {self.name}")

    def key(self, value: Any) -> object:
        return isinstance(value, str | bytes | int | enum.Enum | np.generic | None) and bool(value in self.values)


class Delegated(Hint):
    """Whatever beartype makes of a hint. It may look at anything, so it is asked at every call."""

    def __init__(self, annotation: Any, *parts: Hint) -> None:
        self.annotation = annotation
        self.parts = parts
        self.name = annotation.__name__ if isinstance(annotation, type) else repr(annotation).removeprefix("typing.")

    def check(self, subject: str, value: Any, bindings: Bindings) -> None:
        from beartype import BeartypeConf, door, roar

        conf = BeartypeConf(is_pep484_tower=True)
        try:
            fits = run_with(bindings, lambda: door.is_bearable(value, self.annotation, conf=conf))
        except roar.BeartypeException:
            fits = True  # A hint that cannot be checked is not the value's fault.
        if not fits:
            raise TypeCheckError(f"{subject} is {value!r:.80}, expected {self.name}")

    def key(self, value: Any) -> object:
        raise LookupError("no key")


_MAPPINGS = (*_DICTS, collections.OrderedDict, collections.defaultdict, Mapping, MutableMapping)
_ITERABLES = (
    *(*_SEQUENCES, set, frozenset),
    *(Sequence, MutableSequence, Iterable, Reversible, Container, collections.abc.Collection),
    *(Set, MutableSet, KeysView, ValuesView),
)
_UNFILLED: Mapping[object, Hint] = {}


def read_hint(annotation: Any, namespace: Namespace, depth: int = 0, filled: Mapping[object, Hint] = _UNFILLED) -> Hint:
    """Return the `Hint` for an annotation. `filled` has the type parameters of the alias that it stands in."""
    try:
        return _read(annotation, namespace, depth, filled)
    except NameError:  # An alias's value and a type parameter's bound are evaluated only now.
        return ANY


def _read(annotation: Any, namespace: Namespace, depth: int, filled: Mapping[object, Hint]) -> Hint:
    def read(part: object) -> Hint:
        return read_hint(part, namespace, depth + 1, filled)

    if depth > MAX_DEPTH or annotation is Any or annotation is object:
        return ANY
    if isinstance(annotation, str | typing.ForwardRef):
        return read(namespace.evaluate(annotation))
    if isinstance(annotation, typing.TypeVar):
        options = annotation.__constraints__ or (annotation.__bound__ or Any,)
        return filled.get(annotation) or _either([read(option) for option in options])
    if isinstance(annotation, typing.NewType):
        return read(annotation.__supertype__)
    if isinstance(annotation, dataclasses.InitVar):
        return read(annotation.type)

    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if type(alias := origin or annotation).__name__ == "TypeAliasType":
        parameters = takewhile(lambda each: isinstance(each, typing.TypeVar), alias.__type_params__)
        given: dict[object, Hint] = dict(zip(parameters, map(read, arguments), strict=False))
        return read_hint(alias.__value__, namespace, depth + 1, given)
    if origin is None:
        if type(annotation).__name__ == "_MetaPyTree":
            return Delegated(annotation, read(getattr(annotation, "leaftype", Any)))
        return _read_class(types.NoneType if annotation is None else annotation)
    if origin in (typing.Union, types.UnionType):
        return _either([read(option) for option in arguments])
    if origin is typing.Literal:
        return Choice(arguments)
    if origin in (typing.Annotated, typing.Final):
        validated = any(type(note).__module__.startswith("beartype") for note in arguments[1:])
        return Delegated(annotation, read(arguments[0])) if validated else read(arguments[0])
    if any(getattr(part, "__unpacked__", False) or typing.get_origin(part) is typing.Unpack for part in arguments):
        return _read_class(origin)
    if origin is tuple and arguments and arguments[-1] is not ...:
        return Record([read(item) for item in arguments])
    if origin is collections.abc.ItemsView and arguments:
        return Collection(origin, Record([read(item) for item in arguments]))
    if origin in _MAPPINGS and arguments:
        return Collection(origin, read(arguments[-1]))
    if origin in _ITERABLES and arguments:
        return Collection(origin, read(arguments[0]))
    return _read_class(origin)


def _read_class(annotation: object) -> Hint:
    if not isinstance(annotation, type) or annotation.__module__ == "typing":
        return ANY
    if issubclass(annotation, AbstractArray) and annotation is not AbstractArray:
        return Array(annotation)
    if typing.is_typeddict(annotation):
        return Instance(dict)
    if getattr(annotation, "_is_protocol", False):
        return Delegated(annotation) if getattr(annotation, "_is_runtime_protocol", False) else ANY
    by_class_alone = type(annotation).__instancecheck__ in (type.__instancecheck__, abc.ABCMeta.__instancecheck__)
    return Instance(annotation) if by_class_alone else Delegated(annotation)


def _either(options: Sequence[Hint]) -> Hint:
    if ANY in options:
        return ANY
    return options[0] if len(options) == 1 else Either(options)
