"""Modules that hold other modules or parameters, by position or by key."""

from __future__ import annotations

import itertools
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar, overload

from shapegrad.core.tensor import Tensor
from shapegrad.nn.module import Module, require_member
from shapegrad.nn.parameter import Parameter

_T = TypeVar("_T")
if TYPE_CHECKING:
    import typing_extensions

    # With a default, a bare `nn.ModuleList` annotation holds modules instead of `Any`.
    _M = typing_extensions.TypeVar("_M", bound=Module, default=Module)

    class _Unknown(Module):
        """An entry of a dict of modules, whose type is not known. It may well be a container itself."""

        def __len__(self) -> int: ...
        def __iter__(self) -> Iterator[Module]: ...
        def __getitem__(self, key: int | slice | str) -> _Unknown: ...

    _Passed: TypeAlias = Tensor

else:
    _M = TypeVar("_M", bound=Module)
    _Passed = Any  # Unguarded, since layers may hand on anything, such as an LSTM's pair.


class _List(Module, Iterable[_T], Generic[_T]):
    """Items are rebound and never changed in place, which is how a compiled function notices a change.

    Any module may be added, since the type that mypy infers from the first items is seldom meant as a limit.
    """

    _items: tuple[_T, ...] = ()
    _takes_none = False

    def _admit(self, item: Any) -> _T:
        _require_module(item, self)
        admitted: _T = item
        return admitted

    def _names(self) -> list[str]:
        return [str(index) for index in range(len(self._items))]

    def _members(self) -> Iterable[tuple[str, object]]:
        return [*zip(self._names(), self._items, strict=True), *super()._members()]

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[_T]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[_T]:
        return reversed(self._items)

    def __setitem__(self, index: int, item: _T | Module) -> None:
        items = list(self._items)
        items[index] = self._admit(item)
        self._items = tuple(items)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self._items)
        del items[index]
        self._items = tuple(items)

    def __iadd__(self, items: Iterable[_T | Module]) -> Self:
        return self.extend(items)

    def append(self, item: _T | Module) -> Self:
        """Add an item at the end, and return this container."""
        self._items = (*self._items, self._admit(item))
        return self

    def extend(self, items: Iterable[_T | Module]) -> Self:
        """Add several items at the end, and return this container."""
        self._items = (*self._items, *[self._admit(item) for item in items])
        return self

    def insert(self, index: int, item: _T | Module) -> Self:
        """Add an item before position `index`, and return this container."""
        self._items = (*self._items[:index], self._admit(item), *self._items[index:])
        return self

    def pop(self, index: int = -1) -> _T:
        """Remove the item at `index`, and return it."""
        item = self._items[index]
        del self[index]
        return item

    if not TYPE_CHECKING:
        # An item is also the attribute that its dotted name spells, which is how ported code finds and replaces it.

        def __getattr__(self, name):
            if name not in self._names():
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return self._items[self._names().index(name)]

        def __setattr__(self, name, value):
            if name.startswith("_") or name not in self._names():
                super().__setattr__(name, value)
            else:
                self[self._names().index(name)] = value


class ModuleList(_List[_M]):
    """A list of submodules, whose parameters its owner can find. It keeps their type for mypy."""

    def __init__(self, modules: Iterable[_M] | None = None) -> None:
        super().__init__()
        self._items = () if modules is None else tuple(modules)
        _require_modules(self._items, self)

    @overload
    def __getitem__(self, index: int) -> _M: ...
    @overload
    def __getitem__(self, index: slice) -> ModuleList[_M]: ...
    def __getitem__(self, index: int | slice) -> _M | ModuleList[_M]:
        return ModuleList(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __add__(self, other: Iterable[_M]) -> ModuleList[_M]:
        return ModuleList((*self._items, *other))

    def add_module(self, name: str, module: Module | None) -> None:
        """Replace the module at the position that `name` spells, or add one at the end."""
        if name == str(len(self._items)):
            self.append(self._admit(module))
        elif name in self._names():
            self[int(name)] = self._admit(module)
        else:
            raise ValueError(f"a ModuleList names its modules by position, not {name!r}; use append, or a ModuleDict")

    def _describe_children(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self._items)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class Labelled(_List[_M]):
    """Modules in a row, which may have names."""

    _labels: tuple[str | None, ...] = ()
    """The names that were given, by position. The other layers are named after their positions."""

    def __delitem__(self, index: int | slice) -> None:
        labels = self._all_labels()
        del labels[index]
        super().__delitem__(index)
        self._labels = tuple(labels)

    def insert(self, index: int, item: Module) -> Self:
        """Add a layer before position `index`, and return this container."""
        labels = self._all_labels()
        super().insert(index, item)
        self._labels = (*labels[:index], None, *labels[index:])
        return self

    def add_module(self, name: str, module: Module | None) -> None:
        """Replace the layer called `name`, or add one at the end."""
        require_member(name, module, Module)
        layer = self._admit(module)
        if name in self._names():
            self[self._names().index(name)] = layer
        else:
            self._labels = (*self._all_labels(), name)
            self._items = (*self._items, layer)

    def _all_labels(self) -> list[str | None]:
        return [*self._labels, *[None] * (len(self._items) - len(self._labels))]

    def _names(self) -> list[str]:
        if not self._labels:
            return super()._names()
        names: list[str] = []
        for index, label in enumerate(self._all_labels()):
            free = (str(number) for number in itertools.count(index) if str(number) not in (*names, *self._labels))
            names.append(label or next(free))
        return names

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            if isinstance(value, Module):
                self.add_module(name, value)
            else:
                super().__setattr__(name, value)

        def __delattr__(self, name):
            if name in self._names():
                self._labels = tuple(self._names())  # The others keep their names.
                Labelled.__delitem__(self, self._labels.index(name))
            else:
                super().__delattr__(name)


class Sequential(Labelled[Module]):
    """Layers that are applied one after the other. Pass them one by one, or as a dict that names them."""

    @overload
    def __init__(self, *layers: Module) -> None: ...
    @overload
    def __init__(self, layers: Mapping[str, Module], /) -> None: ...
    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            for name, layer in layers[0].items():
                self.add_module(name, layer)
        else:
            self._items = layers
            _require_modules(layers, self)

    def forward(self, x: _Passed) -> _Passed:
        """Return the last layer's output."""
        for layer in self._items:
            x = layer(x)
        return x

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Module:
        if not isinstance(index, slice):
            return self._items[index]
        part = Sequential(*self._items[index])
        part._labels = tuple(self._names()[index])
        return part

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self._items, *other._items)


class ParameterList(_List[Tensor]):
    """A list of parameters that its owner can find. Plain tensors become parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self._items = () if values is None else tuple([self._admit(value) for value in values])

    def _admit(self, item: Any) -> Tensor:
        return item if isinstance(item, Parameter) else Parameter(item)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> ParameterList: ...
    def __getitem__(self, index: int | slice) -> Tensor | ParameterList:
        return ParameterList(self._items[index]) if isinstance(index, slice) else self._items[index]

    def extra_repr(self) -> str:
        return "\n".join(f"({name}): {value.dtype} {value.shape}" for name, value in self._own_parameters())


class _Dict(Module, Iterable[str], Generic[_T]):
    """Entries are rebound and never changed in place, which is how a compiled function notices a change."""

    _entries: Mapping[str, _T] = {}
    _kind: type = Module
    """What becomes an entry by being assigned."""

    def _admit(self, key: str, item: Any) -> _T:
        require_member(key, item, Module)
        admitted: _T = item
        return admitted

    def _members(self) -> Iterable[tuple[str, object]]:
        return [*self._entries.items(), *super()._members()]

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __getitem__(self, key: str) -> _T:
        return self._entries[key]

    def __setitem__(self, key: str, item: _T | Module) -> None:
        self._entries = {**self._entries, key: self._admit(key, item)}

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        """Return the keys, in the order in which they were added."""
        return self._entries.keys()

    def values(self) -> ValuesView[_T]:
        """Return the items, in the order in which they were added."""
        return self._entries.values()

    def items(self) -> ItemsView[str, _T]:
        """Return each key with its item."""
        return self._entries.items()

    def update(self, entries: Mapping[str, _T | Module] | Iterable[tuple[str, _T | Module]]) -> None:
        """Add or replace several items."""
        pairs = entries.items() if isinstance(entries, _Dict) else dict(entries).items()
        self._entries = {**self._entries, **{key: self._admit(key, item) for key, item in pairs}}

    def pop(self, key: str) -> _T:
        """Remove the item at `key`, and return it."""
        entries = dict(self._entries)
        item = entries.pop(key)
        self._entries = entries
        return item

    def clear(self) -> None:
        """Remove every item."""
        self._entries = {}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> _T: ...  # type: ignore[override]

    else:

        def __getattr__(self, name):
            if name not in self._entries:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return self._entries[name]

        def __setattr__(self, name, value):
            if isinstance(value, self._kind) or name in self._entries:
                self[name] = value
            else:
                super().__setattr__(name, value)

        def __delattr__(self, name):
            if name in self._entries:
                del self[name]
            else:
                super().__delattr__(name)


class ModuleDict(_Dict[_M]):
    """Submodules by name, read as `modules["name"]` or `modules.name`."""

    def __init__(self, modules: Mapping[str, _M] | Iterable[tuple[str, _M]] | None = None) -> None:
        super().__init__()
        self._entries = {} if modules is None else dict(modules)
        _require_entries(self._entries)

    if TYPE_CHECKING:

        @overload
        def __getitem__(self: ModuleDict[Module], key: str) -> _Unknown: ...
        @overload
        def __getitem__(self, key: str) -> _M: ...
        def __getitem__(self, key: str) -> Module: ...

        def __getattr__(self, name: str) -> _Unknown: ...  # type: ignore[override]


class ParameterDict(_Dict[Tensor]):
    """Parameters by name. Plain tensors become parameters."""

    _kind = Parameter

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        entries = {} if parameters is None else dict(parameters)
        self._entries = {key: self._admit(key, value) for key, value in entries.items()}

    def _admit(self, key: str, item: Any) -> Tensor:
        require_member(key, item, Tensor)
        return item if isinstance(item, Parameter) else Parameter(item)

    def extra_repr(self) -> str:
        return "\n".join(f"({name}): {value.dtype} {value.shape}" for name, value in self._own_parameters())


def _require_module(item: object, container: _List[Any]) -> None:
    if isinstance(item, Module) or (item is None and container._takes_none):
        return
    hint = ""
    if isinstance(item, list | tuple):
        hint = "; unpack it with *"
    elif isinstance(item, type) and issubclass(item, Module):
        hint = f"; did you mean {item.__name__}()?"
    raise TypeError(f"{type(container).__name__} holds modules, not a {type(item).__name__}{hint}")


def _require_modules(items: Iterable[object], container: _List[Any]) -> None:
    for item in items:
        _require_module(item, container)


def _require_entries(entries: Mapping[str, object]) -> None:
    for key, item in entries.items():
        require_member(key, item, Module)
