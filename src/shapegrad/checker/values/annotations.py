"""Annotations, as values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from shapegrad.checker.values.kinds import OURS, UNKNOWN, Tensor, Value
from shapegrad.shapes.annotation import Axis, dtype_of, parse_shape
from shapegrad.shapes.symbolic.sizes import Dim

ANY_ARRAY, UNREAD = "any", "unread"
"""In place of a library: an annotation that takes any array, and one for a type of array that has no stubs."""
_MAX_PARTS = 500
"""Aliases of aliases can make a hint of any size."""


class Hint:
    """A subscripted type or a union. Other annotations stand for themselves: a class, an external or None."""

    __slots__ = ("arguments", "is_shaped", "origin", "parts")

    def __init__(self, origin: str, arguments: tuple[Value, ...]) -> None:
        self.origin = origin
        self.parts: int = 1 + sum(each.parts for each in arguments if isinstance(each, Hint))
        self.arguments = arguments if self.parts <= _MAX_PARTS else (UNKNOWN,) * len(arguments)
        self.is_shaped: bool = origin != "callable" and any(map(is_shaped, self.arguments))


class AnyIterable(Hint):
    """`Iterable[T]`. It is read as a list, but an array is one too."""

    __slots__ = ()


class Category(NamedTuple):
    """One of jaxtyping's dtypes, such as `Float`, or one that the user has defined."""

    name: str
    members: frozenset[str]


class Shaped(Hint):
    """Such as `Float[Tensor, "b t"]`."""

    __slots__ = ("axes", "category", "library", "text")

    def __init__(self, category: Category, text: str, library: str = ANY_ARRAY) -> None:
        super().__init__("shaped", ())
        self.is_shaped = True
        self.category = category
        self.library = library
        self.text = " ".join(text.split())
        self.axes: tuple[Axis, ...] = parse_shape(text)

    def array(self, shape: tuple[Dim, ...] | None) -> Value:
        """Return an array of this kind."""
        if self.library == UNREAD:
            return UNKNOWN
        return Tensor(shape, dtype_of(self.category.members), None, OURS if self.library == ANY_ARRAY else self.library)


class Signature(NamedTuple):
    parameters: dict[str, Value]
    """The annotation of each parameter that has one."""
    result: Value
    is_shaped: bool
    is_generator: bool
    is_stub: bool
    """Whether the body only stands in for that of a subclass."""


def is_shaped(hint: Value) -> bool:
    return isinstance(hint, Hint) and hint.is_shaped


def axes_in(hint: Value, *, in_items: bool = True) -> Iterator[Axis]:
    """Yield the axes that an annotation mentions, with or without those of the items of collections."""
    if isinstance(hint, Shaped):
        yield from hint.axes
    elif is_shaped(hint) and (in_items or not (hint.origin in ("list", "dict") or Ellipsis in hint.arguments)):
        for argument in hint.arguments:
            yield from axes_in(argument, in_items=in_items)
