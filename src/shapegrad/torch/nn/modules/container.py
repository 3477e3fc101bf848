"""`torch.nn.modules.container`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from shapegrad.core import tensor as core
from shapegrad.nn import containers as ours
from shapegrad.nn import parameter as our_parameter
from shapegrad.torch._calls import publish
from shapegrad.torch.nn._module import Module
from shapegrad.torch.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    def _put_member(self, name: str, value: Any, kind: str) -> None:
        if kind == "module":
            self.add_module(name, value)
        else:
            super()._put_member(name, value, kind)


class Sequential(ours.Sequential, _Container):
    _takes_none = True

    def forward(self, input: Any) -> Any:
        for layer in self._items:
            input = layer(input)
        return input

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._items[index]
        part = type(self)(*self._items[index])
        part._labels = tuple(self._names()[index])
        return part

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self._items, *other._items)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*self._items * times)

    __rmul__ = __mul__

    def __delitem__(self, index: int | slice) -> None:
        super().__delitem__(index)
        self._labels = ()  # PyTorch numbers the rest anew.

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[Module]: ...


class ModuleList(ours.Labelled[Any], ours.ModuleList[Any], _Container):
    _takes_none = True

    def __getitem__(self, index: int | slice) -> Any:
        return ModuleList(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList((*self._items, *other))

    def _describe_children(self) -> list[str]:
        return Module._describe_children(self) if self._labels else super()._describe_children()


class ModuleDict(ours.ModuleDict[Any], _Container):
    def __init__(self, modules: Mapping[str, Any] | ModuleDict | Iterable[Any] | None = None) -> None:
        super().__init__(modules)  # type: ignore[arg-type]

    def add_module(self, name: str, module: Any) -> None:
        self[name] = module

    if TYPE_CHECKING:

        def __getitem__(self, key: str) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...


def _trained(value: Any) -> Any:
    return (
        Parameter(value) if isinstance(value, core.Tensor) and not isinstance(value, our_parameter.Parameter) else value
    )


def _in_order(entries: Any) -> Any:
    is_sorted = isinstance(entries, dict) and not isinstance(entries, OrderedDict)
    return {key: entries[key] for key in sorted(entries)} if is_sorted else entries


class ParameterList(ours.ParameterList, Module):
    def _admit(self, item: Any) -> Any:
        return _trained(item)

    def __getitem__(self, index: int | slice) -> Any:
        return ParameterList(self._items[index]) if isinstance(index, slice) else self._items[index]

    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[Parameter]: ...


class ParameterDict(ours.ParameterDict, Module):
    def __init__(self, parameters: Any = None) -> None:
        super().__init__(_in_order(parameters))

    def update(self, parameters: Any) -> None:
        super().update(_in_order(parameters))

    def _admit(self, key: str, item: Any) -> Any:
        return _trained(item)

    def get(self, key: str, default: Any = None) -> Any:
        return self._entries.get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def copy(self) -> Self:
        return type(self)(OrderedDict(self._entries))

    if TYPE_CHECKING:

        def __getitem__(self, key: str) -> Any: ...


publish(__name__)
