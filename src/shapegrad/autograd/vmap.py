"""`sg.vmap`: a function of one sample, as a function of a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shapegrad.autograd.differentiation import named_after
from shapegrad.autograd.structures import map_values, values_of
from shapegrad.batching import history
from shapegrad.batching.interpreter import Batching, Randomness
from shapegrad.core.creation import tensor
from shapegrad.core.graph import Node
from shapegrad.core.memory import array_of
from shapegrad.core.mirrors import is_linked
from shapegrad.core.mode import interpreting
from shapegrad.core.samples import whole
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor
from shapegrad.core.views import edge_of
from shapegrad.ops.conversion import copy
from shapegrad.ops.manipulation import moveaxis
from shapegrad.shapes.axes import normalize_axis
from shapegrad.shapes.errors import RuleError, ShapeError

R = TypeVar("R")


def vmap(
    f: Callable[..., R], in_axes: Any = 0, out_axes: Any = 0, *, randomness: Randomness = "error"
) -> Callable[..., R]:
    """Return a function that gives what a loop of `f` over an axis of the arguments would, stacked, but in one pass.

    `in_axes` is the axis to map, or `None` for an argument that all samples share: one for all positional arguments,
    or a tuple with one for each, which may follow their structure further. Tensors among keywords are mapped over
    axis 0. `out_axes` says in the same way where each result gets the new axis. To let `f` draw random numbers, set
    `randomness` to "different", which gives each sample its own, or to "same".
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function or a module, not {type(f).__name__}")
    if randomness not in ("error", "different", "same"):
        raise ValueError(f"vmap: randomness must be 'error', 'different' or 'same', not {randomness!r}")

    def batched(*args: Any, **kwargs: Any) -> R:
        mapped = mapped_tensors("vmap", args, kwargs, in_axes)
        batching = Batching(mapped[0].size, randomness)
        each = [history.as_sample(moveaxis(x, axis, 0) if axis else x, batching.level) for _, x, axis in mapped]
        edges = list(map(edge_of, each))
        sample_args, sample_kwargs = with_tensors(args, kwargs, in_axes, each)
        with interpreting(batching):
            result = f(*sample_args, **sample_kwargs)
            for _, value, _ in values_of(result):
                if isinstance(value, Tensor):
                    edge_of(value)  # A view whose root was written is taken again, which is a batched op.
        for (path, _, _), x, edge in zip(mapped, each, edges, strict=True):
            if isinstance(x._node, Node) and x._node is not edge and edge_of(x) is not x:
                raise RuntimeError(f"vmap: a write to {path} cannot be differentiated; write to a clone() of it")
        return _Stacker(batching, each).results(result, out_axes)  # type: ignore[no-any-return]

    return named_after(f, batched)


class MappedTensor(NamedTuple):
    path: str
    tensor: Tensor
    axis: int

    @property
    def size(self) -> int:
        return self.tensor.shape[self.axis]


def _guided(args: Sequence[Any], kwargs: Mapping[str, Any], in_axes: Any) -> list[tuple[str, Any, Any]]:
    """Return each argument with its name and its axes."""
    axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
    if len(axes) != len(args):
        raise ValueError(f"in_axes has {len(axes)} items, but the call has {len(args)} arguments by position")
    positional = [(f"argument {at}", value, axes[at]) for at, value in enumerate(args)]
    return [*positional, *[(name, value, 0) for name, value in kwargs.items()]]


def _is_mapped(value: object, axis: object) -> bool:
    return axis is not None and isinstance(value, Tensor | np.ndarray)


def mapped_tensors(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], in_axes: Any) -> list[MappedTensor]:
    """Return the tensors among the arguments that have an axis to map. There is one at least, and their sizes agree."""
    mapped: list[MappedTensor] = []
    for position, (argument, tree, axes) in enumerate(_guided(args, kwargs, in_axes)):
        values = [] if axes is None else values_of(tree, axes, argument)
        found = [(path, value, axis) for path, value, axis in values if _is_mapped(value, axis)]
        if not found and position < len(args) and any(axis is not None for _, _, axis in values):
            raise TypeError(f"{name}: {argument} holds no tensor to map; give it None in in_axes")
        for path, value, axis in found:
            x = value if isinstance(value, Tensor) else tensor(value)
            mapped.append(MappedTensor(path, x, _axis(axis, x.ndim, f"{name}: in_axes of {path}")))
    if not mapped:
        raise ValueError(f"{name}: no argument has an axis to map")
    for other in mapped[1:]:
        if other.size != mapped[0].size:
            sizes = [f"{x.size} on axis {x.axis} of {x.path}, of shape {x.tensor.shape}" for x in (mapped[0], other)]
            hint = "give None in in_axes for what all samples share"
            raise ShapeError(f"{name}: the numbers of samples differ: {sizes[0]}, but {sizes[1]}", hint=hint)
    return mapped


def with_tensors(
    args: Sequence[Any], kwargs: Mapping[str, Any], in_axes: Any, tensors: Sequence[Tensor]
) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments with `tensors` in the places of the mapped ones."""
    remaining = iter(tensors)

    def replaced(path: str, value: Any, axis: Any) -> Any:
        return next(remaining) if _is_mapped(value, axis) else value

    found = [
        tree if axes is None else map_values(replaced, tree, axes, name)
        for name, tree, axes in _guided(args, kwargs, in_axes)
    ]
    return found[: len(args)], dict(zip(kwargs, found[len(args) :], strict=True))


def _axis(axis: Any, ndim: int, what: str) -> int:
    try:
        return normalize_axis(axis, ndim)
    except RuleError as error:
        raise type(error)(f"{what}: {error.cause}") from None


class _Stacker:
    """Gives the results memory of their own, as stacking would."""

    def __init__(self, batching: Batching, inputs: Sequence[Tensor]) -> None:
        self._batching = batching
        self._taken = {_memory(x) for x in inputs}

    def results(self, result: Any, out_axes: Any) -> Any:
        return map_values(self._stacked, result, out_axes, "the result")

    def _stacked(self, path: str, value: Any, axis: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        x = self._batching.mapped(value)
        if axis is None:
            if x.is_batched:
                raise ValueError(f"vmap: out_axes is None for {path}, but that differs from sample to sample")
            return value
        batch, array = x.full(), whole(array_of(value))
        if not x.is_batched or _memory(batch) in self._taken or is_linked(array) or not array.flags.writeable:
            batch = copy(batch)
        self._taken.add(_memory(batch))
        axis = _axis(axis, batch.ndim, f"vmap: out_axes of {path}")
        return moveaxis(batch, 0, axis) if axis else batch


def _memory(x: Tensor) -> int:
    return id(owner(whole(array_of(x))))
