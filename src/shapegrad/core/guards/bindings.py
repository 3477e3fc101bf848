"""Matching concrete shapes against shape strings, with jaxtyping's meaning and our wording."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from types import CodeType

import numpy as np
from jaxtyping import AnnotationError

from shapegrad.core.guards.errors import ShapeCheckError
from shapegrad.shapes.annotation import Axis, parse_shape
from shapegrad.shapes.spec import format_shape

Sizes = dict[str, int]
Groups = dict[str, tuple[bool, tuple[int, ...]]]
"""Each `*name`'s sizes, after whether they may still be broadcast. This is the form in which jaxtyping keeps them."""


class Bindings:
    """The sizes that axis names have taken in one call, and where each came from."""

    __slots__ = ("arguments", "groups", "origins", "postponed", "sizes")

    def __init__(self, arguments: Mapping[str, object]) -> None:
        self.arguments = arguments
        self.sizes: Sizes = {}
        self.groups: Groups = {}
        self.origins: dict[str, str] = {}
        self.postponed = False
        """Whether an expression went unchecked for want of a name."""

    def copy(self, arguments: Mapping[str, object] | None = None) -> Bindings:
        other = Bindings(self.arguments if arguments is None else arguments)
        other.update(self)
        return other

    def update(self, other: Bindings) -> None:
        self.sizes.update(other.sizes)
        self.groups.update(other.groups)
        self.origins.update(other.origins)
        self.postponed |= other.postponed

    def match(self, subject: str, shape: tuple[int, ...], text: str) -> None:
        """Bind the new names in `text`, or raise `ShapeCheckError`. An expression of unbound names fits any size."""
        axes = parse_shape(text)
        detail = self._compare(subject, shape, axes)
        if detail:
            expected = format_shape(self._spell(axes))
            raise ShapeCheckError(
                f'{subject} has shape {format_shape(shape)}, expected {expected} for "{text}"', detail
            )

    def _compare(self, subject: str, shape: tuple[int, ...], axes: tuple[Axis, ...]) -> str:
        """Return what is wrong, or nothing."""
        variadic = any(axis.variadic for axis in axes)
        spare = len(shape) - len(axes) + variadic
        if spare < 0 or (spare and not variadic):
            count = "1 axis" if len(shape) == 1 else f"{len(shape)} axes"
            return f"it has {count} instead of {'at least ' * variadic}{len(axes) - variadic}"
        index, details = 0, []
        for axis in axes:
            if axis.variadic:
                details.append(self._compare_group(subject, index, shape[index : index + spare], axis))
            else:
                details.append(self._compare_size(subject, index, shape[index], axis))
            index += spare if axis.variadic else 1
        return next(filter(None, details), "")

    def _compare_size(self, subject: str, index: int, size: int, axis: Axis) -> str:
        if axis.broadcastable and size == 1:
            return ""
        expected = self._size_of(axis)
        if expected is None and axis.kind == "named":
            self.sizes[axis.text] = size
            self.origins[axis.text] = f"axis {index} of {subject}"
        if expected is None or expected == size:
            return ""
        if axis.kind == "fixed":
            return f"axis {index} is {size}, not {expected}"
        name = axis.text[1:-1] if axis.text[0] == "{" and axis.text.find("}") == len(axis.text) - 1 else axis.text
        return f"axis {index} is {size}, but {name} is {expected}{self._origin(axis.text)}"

    def _compare_group(self, subject: str, index: int, sizes: tuple[int, ...], axis: Axis) -> str:
        if axis.kind == "anonymous":
            return ""
        name = f"*{axis.text}"
        if axis.text not in self.groups:
            self.groups[axis.text] = (axis.broadcastable, sizes)
            self.origins[name] = subject
            return ""
        was_broadcastable, known = self.groups[axis.text]
        joint = known if sizes == known else _broadcast(sizes, known)
        if joint is not None and (axis.broadcastable or joint == sizes) and (was_broadcastable or joint == known):
            self.groups[axis.text] = (axis.broadcastable and was_broadcastable, joint)
            return ""
        actual = f"{format_shape(sizes)} from axis {index}"
        return f"{name} is {actual}, but was {format_shape(known)}{self._origin(name)}"

    def _size_of(self, axis: Axis) -> object:
        """Return the size that an axis must have, or None when any will do."""
        if axis.kind == "fixed":
            return int(axis.text)
        if axis.kind != "symbolic":
            return self.sizes.get(axis.text) if axis.kind == "named" else None
        try:
            expression = eval(_compile(f"f'{axis.text}'"), dict(self.arguments)) if "{" in axis.text else axis.text
            try:
                return eval(_compile(expression), dict(self.sizes))
            except NameError:
                self.postponed = True
                return None
        except Exception as error:
            raise AnnotationError(f"cannot work out the axis `{axis.text}`: {error}") from error

    def _origin(self, name: str) -> str:
        return f" (from {self.origins[name]})" if name in self.origins else ""

    def _spell(self, axes: tuple[Axis, ...]) -> Iterator[object]:
        for axis in axes:
            if axis.kind == "anonymous":
                yield "..." if axis.variadic else "_"
            elif axis.variadic:
                yield from self.groups[axis.text][1] if axis.text in self.groups else [f"*{axis.text}"]
            else:
                size = self._size_of(axis)
                yield axis.text if size is None else size


def _broadcast(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(left, right)
    except ValueError:
        return None


@functools.lru_cache(maxsize=1024)
def _compile(expression: str) -> CodeType:
    return compile(expression, "<axis>", "eval")
