"""Strided windows on the buffers of a program that is being built."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import prod
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from shapegrad.formulas.numbers import are_identical, example

Sizes: TypeAlias = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory that a program will have when it runs. A temporary that is returned becomes an output."""

    kind: Literal["input", "constant", "temporary"]
    nbytes: int


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """Elements of a buffer. `strides` and `offset` count elements, and an axis of size 1 has stride 0."""

    buffer: Buffer
    dtype: str
    shape: Sizes
    strides: Sizes
    offset: int = 0

    def __post_init__(self) -> None:
        # One spelling for each layout, so that layouts can be compared.
        strides = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        object.__setattr__(self, "strides", tuple(strides))

    def __eq__(self, other: object) -> bool:
        """Views that are equal at some sizes only count as different, so that comparing them is no condition."""
        return (
            isinstance(other, View)
            and self.buffer is other.buffer
            and self.is_laid_out_as(other)
            and are_identical([self.offset], [other.offset])
        )

    def __hash__(self) -> int:
        return hash((self.buffer, example(self.offset)))

    def is_laid_out_as(self, other: View) -> bool:
        return self.dtype == other.dtype and are_identical(self.shape + self.strides, other.shape + other.strides)

    def is_whole(self) -> bool:
        """Whether it covers each byte of its buffer exactly once."""
        return self.offset == 0 and self.size * self.itemsize == self.buffer.nbytes and self.is_dense(self.order)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def order(self) -> Sizes:
        """The axes from outermost to innermost in memory: (0, 2, 3, 1) for channels-last images."""
        return memory_order(self.shape, [self])

    @property
    def mT(self) -> Self:
        return self.swap(-1, -2)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether the elements are adjacent, in C order or with the axes nested as in `order`."""
        return self.size == 0 or self.strides == dense_strides(self.shape, order)

    def permute(self, axes: Iterable[int]) -> Self:
        axes = tuple(axes)
        return self.restride([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def swap(self, first: int, second: int) -> Self:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.permute(axes)

    def broadcast(self, shape: Sequence[int]) -> Self:
        if are_identical(shape, self.shape):
            return self
        extra = len(shape) - self.ndim
        if extra < 0 or any(size not in (1, wanted) for size, wanted in zip(self.shape, shape[extra:], strict=True)):
            raise ValueError(f"cannot broadcast {self.shape} to {tuple(shape)}")
        return self.restride(shape, (0,) * extra + self.strides)

    def unbroadcast(self) -> Self:
        """With size 1 on each axis along which it repeats."""
        return self.restride(
            [size if step else 1 for size, step in zip(self.shape, self.strides, strict=True)], self.strides
        )

    def reshape(self, shape: Sequence[int]) -> Self | None:
        """The same elements in another shape, or None if that takes a copy. One size may be -1."""
        shape = resolve_shape(shape, self.size)
        if self.size == 0:
            return self.restride(shape, dense_strides(shape))
        (merged,) = merge_axes([self])
        runs = list(zip(merged.shape, merged.strides, strict=True))
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.restride(shape, strides[::-1])

    def slice(self, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Self:
        """`start:stop:step` along one axis, as Python reads it."""
        chosen = span(self.shape[axis], start, stop, step)
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = chosen.length, self.strides[axis] * chosen.step
        return self.restride(shape, strides, chosen.first * self.strides[axis])

    def select(self, axis: int, index: int) -> Self:
        """One position along an axis, without that axis."""
        shape, strides = list(self.shape), list(self.strides)
        shift = from_front(index, shape.pop(axis)) * strides.pop(axis)
        return self.restride(shape, strides, shift)

    def unsqueeze(self, axis: int) -> Self:
        axis %= self.ndim + 1
        return self.restride(
            (*self.shape[:axis], 1, *self.shape[axis:]), (*self.strides[:axis], 0, *self.strides[axis:])
        )

    def restride(self, shape: Iterable[int], strides: Iterable[int], shift: int = 0) -> Self:
        """Any window, starting `shift` elements further on. Its bounds are checked when the program is finished."""
        return type(self)(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + shift)


class Span(NamedTuple):
    """A `range` whose numbers may be symbolic."""

    first: int
    length: int
    step: int


def span(size: int, start: int | None, stop: int | None, step: int | None) -> Span:
    """`range(size)[start:stop:step]`."""
    step = 1 if step is None else operator.index(step)
    low, high = (0, size) if step > 0 else (-1, size - 1)
    first, last = (
        default if bound is None else min(max(from_front(bound, size), low), high)
        for bound, default in zip((start, stop), (low, high) if step > 0 else (high, low), strict=True)
    )
    length = ((last - first if step > 0 else first - last) + abs(step) - 1) // abs(step)
    return Span(first, length, step) if length > 0 else Span(0, 0, step)


def from_front(index: int, size: int) -> int:
    return index + size if index < 0 else index


def common_shape(*shapes: Sizes) -> Sizes:
    """What shapes broadcast to, given that they do."""
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)[::-1]


def resolve_shape(shape: Sequence[int], size: int) -> Sizes:
    """`shape` with its -1 worked out, so that it holds `size` elements."""
    known = prod(length for length in shape if length != -1)
    resolved = tuple(size // max(known, 1) if length == -1 else length for length in shape)
    if prod(resolved) != size:
        raise ValueError(f"cannot reshape {size} elements to {tuple(shape)}")
    return resolved


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Sizes:
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        if shape[axis] > 1:
            strides[axis] = step
            step *= shape[axis]
    return tuple(strides)


def memory_order(shape: Sequence[int], views: Iterable[View]) -> Sizes:
    """The nesting of axes that suits `views`, broadcast to `shape`. Earlier views count first, and then C order."""
    all_strides = [view.broadcast(shape).strides for view in views]

    def is_outside(axis: int, other: int) -> bool | None:
        for strides in all_strides:
            if strides[axis] and strides[other] and abs(strides[axis]) != abs(strides[other]):
                return abs(strides[axis]) > abs(strides[other])
        return None

    order: list[int] = []
    for axis in range(len(shape)):
        place = len(order)
        for position in reversed(range(len(order))):
            outside = is_outside(axis, order[position])
            if outside:
                place = position
            elif outside is not None:
                break
        order.insert(place, axis)
    return tuple(order)


def merge_axes(views: Sequence[View], start: int = 0, stop: int | None = None) -> list[View]:
    """Views of one shape with as few axes as will do: among `start:stop`, neighbours join where all views allow."""
    stop = views[0].ndim if stop is None else stop
    sizes: list[int] = []
    kept: list[int] = []
    for axis in range(start, stop):
        size = views[0].shape[axis]
        if size == 1:
            continue
        if kept and all(view.strides[kept[-1]] == view.strides[axis] * size for view in views):
            sizes[-1], kept[-1] = sizes[-1] * size, axis
        else:
            sizes.append(size)
            kept.append(axis)
    return [
        view.restride(
            (*view.shape[:start], *sizes, *view.shape[stop:]),
            (*view.strides[:start], *(view.strides[axis] for axis in kept), *view.strides[stop:]),
        )
        for view in views
    ]
