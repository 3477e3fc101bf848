"""Matching concrete shapes against shape strings, with jaxtyping's meaning and our wording."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np
from jaxtyping import AnnotationError

from shapegrad.core.guards.errors import ShapeCheckError
from shapegrad.shapes.annotation import Axis, axis_names, parse_expression, parse_shape, variables
from shapegrad.shapes.spec import format_shape

Sizes = dict[str, int]
Groups = dict[str, tuple[bool, tuple[int, ...]]]
"""Each `*name`'s sizes, after whether they may still be broadcast. This is the form in which jaxtyping keeps them."""


class Bindings:
    """The sizes that axis names have taken in one call, and where each came from."""

    __slots__ = ("given", "groups", "origins", "postponed", "sizes", "structures", "variables")

    def __init__(self, variables: Mapping[str, object], given: Sizes) -> None:
        self.variables = variables
        """What `{...}` may mention. `Any` stands for a value that does not exist yet."""
        self.given = given
        """The sizes of names that expressions use and no axis binds."""
        self.sizes: Sizes = {}
        self.groups: Groups = {}
        self.structures: dict[str, Any] = {}
        """Of PyTrees."""
        self.origins: dict[str, str] = {}
        self.postponed: set[tuple[str, str]] = set()
        """Each expression that went unchecked, with a name that it lacked."""

    def copy(self, variables: Mapping[str, object] | None = None) -> Bindings:
        other = Bindings(self.variables if variables is None else variables, self.given)
        other.update(self)
        return other

    def update(self, other: Bindings) -> None:
        self.sizes.update(other.sizes)
        self.groups.update(other.groups)
        self.structures.update(other.structures)
        self.origins.update(other.origins)
        self.postponed |= other.postponed

    def settle(self, check: Callable[[], None]) -> None:
        """Run `check`, and once more if an expression used a name that a later axis may have bound."""
        for _ in range(2):
            self.postponed = set()
            check()
            if not self.postponed:
                break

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
            return self._evaluate(axis.text)
        except Exception as error:
            raise AnnotationError(f"cannot work out the axis `{axis.text}`: {error}") from error

    def _evaluate(self, text: str) -> object:
        lacking = [name for name in interpolated_names(text) if self.variables.get(name) is Any]
        if not lacking:
            expression = eval(_compile(f"f'{text}'"), dict(self.variables)) if "{" in text else text
            sizes = self.given | self.sizes
            # An axis may be named as a builtin is, such as `len`, so a NameError does not show all that is lacking.
            lacking = [name for name in axis_names(expression) if name not in sizes]
            try:
                if not lacking:
                    return eval(_compile(expression), sizes)
            except NameError as error:
                lacking = [str(error.name)]
        self.postponed.update((text, name) for name in lacking)
        return None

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


@functools.lru_cache(maxsize=1024)
def interpolated_names(text: str) -> tuple[str, ...]:
    """Return the variables that a symbolic axis reads inside its braces."""
    return tuple(name for tree in parse_expression(text).interpolations.values() for name in variables(tree))


def _broadcast(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(left, right)
    except ValueError:
        return None


@functools.lru_cache(maxsize=1024)
def _compile(expression: str) -> CodeType:
    return compile(expression, "<axis>", "eval")
