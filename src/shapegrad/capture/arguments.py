"""A call's arguments: the key that selects a capture, and the stand-ins that the function is recorded on."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from shapegrad.capture import _loops, trees
from shapegrad.core.graph import LEAF
from shapegrad.core.mode import Mode
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import edge_of

ALIGNED_AND_WRITABLE = 0x500


def identify(args: tuple[Any, ...], kwargs: dict[str, Any], mode: Mode) -> tuple[Hashable, list[Tensor]]:
    """Return a key for all but the values of the tensors, and those tensors, each once. Arrays count as tensors."""
    if not kwargs and (layouts := _loops.plain_layouts(args)) is not None:
        return (mode, layouts), [*args]
    found: list[Any] = []
    outline = trees.outline((args, kwargs), found)
    distinct = {id(value): value for value in found}
    positions = {identity: position for position, identity in enumerate(distinct)}
    tensors = [value if isinstance(value, Tensor) else wrap(np.asarray(value)) for value in distinct.values()]
    repeats = tuple([positions[id(value)] for value in found])
    return (mode, outline, repeats, *map(_kind, tensors)), tensors


def _kind(tensor: Tensor) -> Hashable:
    array, tracked = tensor._data, edge_of(tensor) is not None
    layout = array.shape, array.strides, array.dtype, array.flags.num & ALIGNED_AND_WRITABLE
    kind: Any = type(tensor)
    return kind, tracked, tensor._node is LEAF, layout


class StandIns:
    """Puts a twin in the place of each untracked tensor while the function is recorded.

    The function may also reach an argument in another way, as a global for instance. On the next call these may be two
    tensors, so the recorder must be able to tell them apart. A tracked tensor can have no twin: its identity matters.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], given: list[Tensor]) -> None:
        self.given = given
        self.tensors = [tensor if tensor.requires_grad else _twin(tensor) for tensor in given]
        self._arrays = [(tensor._data, twin._data) for tensor, twin in zip(given, self.tensors, strict=True)]
        found: list[Any] = []
        self._outline = trees.outline((args, kwargs), found)
        self._order = list(map(id, found))
        originals = list({id(value): value for value in found}.values())
        twins = dict(zip(map(id, originals), self.tensors, strict=True))
        self._originals = dict(zip(map(id, self.tensors), originals, strict=True))
        self.args, self.kwargs = trees.exchange(lambda leaf: twins.get(id(leaf), leaf), (args, kwargs))

    def add(self, tensor: Tensor) -> Tensor:
        """Count an untracked tensor as one more argument, and return its twin."""
        self.given = [*self.given, tensor]
        self.tensors.append(twin := _twin(tensor))
        self._originals[id(twin)] = tensor
        self._arrays.append((tensor._data, twin._data))
        return twin

    def add_itself(self, tensor: Tensor) -> None:
        """Count a tensor as one more argument, without a twin. It gets an array that no other tensor has."""
        self.given = [*self.given, tensor]
        self.tensors.append(tensor)
        self._arrays.append((tensor._data, tensor._data.view()))
        tensor._data = self._arrays[-1][1]

    def restore(self) -> bool:
        """Put the originals back, with what happened to their twins. Return whether the arguments are as they were."""
        arguments = self.without_twins((self.args, self.kwargs))
        self.args, self.kwargs = (), {}
        for tensor, twin, (own, lent) in zip(self.given, self.tensors, self._arrays, strict=True):
            if twin._data is lent:
                tensor._data = own
            else:
                tensor.data = twin
            tensor._grad = twin._grad
            if twin._node is not None and twin._node is not tensor._node:
                tensor._node, tensor._window = twin._node, twin._window
        found: list[Any] = []
        return trees.outline(arguments, found) == self._outline and list(map(id, found)) == self._order

    def release(self) -> None:
        """Let go of the twins, and give each tensor the array that it came with."""
        for tensor, (own, _) in zip(self.given, self._arrays, strict=True):
            tensor._data = own
        self.tensors, self._arrays = [], []

    def without_twins(self, tree: Any) -> Any:
        return trees.exchange(lambda leaf: self._originals.get(id(leaf), leaf), tree)


def _twin(tensor: Tensor) -> Tensor:
    twin = wrap(tensor._data.view(), type(tensor))
    twin._grad, twin._window = tensor._grad, tensor._window
    if hasattr(tensor, "__dict__"):
        object.__setattr__(twin, "__dict__", tensor.__dict__)
    return twin
