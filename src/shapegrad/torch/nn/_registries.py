"""`_parameters`, `_modules`, `_forward_hooks` and their like: dicts in PyTorch, and here live views of a module."""

from __future__ import annotations

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, MutableMapping, ValuesView
from typing import TYPE_CHECKING, Any

from shapegrad.nn.hooks import Hook

if TYPE_CHECKING:
    from shapegrad.torch.nn._module import Module


class _Registry(MutableMapping[Any, Any]):
    def __init__(self, module: Module, kind: str) -> None:
        self._module, self._kind = module, kind

    @abstractmethod
    def _entries(self) -> dict[Any, Any]: ...

    def __getitem__(self, key: Any) -> Any:
        return self._entries()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries())

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self._entries())

    def __len__(self) -> int:
        return len(self._entries())

    def __repr__(self) -> str:
        return repr(self._entries())

    def keys(self) -> KeysView[Any]:
        return self._entries().keys()

    def values(self) -> ValuesView[Any]:
        return self._entries().values()

    def items(self) -> ItemsView[Any, Any]:
        return self._entries().items()

    def copy(self) -> OrderedDict[Any, Any]:
        return OrderedDict(self._entries())


class Members(_Registry):
    """A module's parameters, buffers or submodules, by name."""

    def _entries(self) -> dict[str, Any]:
        module = self._module
        return {name: value for name, value in module._members() if module._kind_of(name, value) == self._kind}

    def __setitem__(self, name: str, value: Any) -> None:
        self._module._put_member(name, value, self._kind)

    def __delitem__(self, name: str) -> None:
        if name not in self._entries():
            raise KeyError(name)
        delattr(self._module, name)


class Hooks(_Registry):
    """A module's hooks for one event, by the `id` of their handles."""

    def _entries(self) -> dict[int, Any]:
        return {id(hook): hook.function for hook in self._module._hook_chain if hook.event == self._kind}

    def __setitem__(self, key: int, function: Callable[..., Any]) -> None:
        hooks, new = self._module._hook_chain, Hook(function, self._kind)
        if key in self._entries():
            self._module._hook_chain = tuple([new if id(hook) == key else hook for hook in hooks])
        else:
            self._module._hook_chain = (*hooks, new)

    def __delitem__(self, key: int) -> None:
        if key not in self._entries():
            raise KeyError(key)
        self._module._hook_chain = tuple([hook for hook in self._module._hook_chain if id(hook) != key])


def registry(view: Callable[[Module, str], _Registry], kind: str) -> Any:
    """Return the property that gives such a view, and takes a dict to put in the place of its entries."""

    def replace(module: Module, entries: Mapping[Any, Any]) -> None:
        kept = dict(entries)
        view(module, kind).clear()
        view(module, kind).update(kept)

    return property(lambda module: view(module, kind), replace)
