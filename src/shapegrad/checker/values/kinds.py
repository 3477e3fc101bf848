"""The kinds of abstract value.

Constants, tuples and slices stand for themselves, and an integer may be a symbolic size. Lists and dicts are in
`heap.py`; functions and classes in `objects.py`.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.sizes import Dim, Poly, Symbol, spend, symbols_of

Value: TypeAlias = Any

OURS, TORCH = "shapegrad", "torch"
OTHER_KEYS = "**"
"""In a dict or among keyword arguments, holds whatever stands under keys that are not known."""
_MAX_TEXT = 4096


class Unknown:
    """A value that could not be followed. Its Python type may still be known."""

    __slots__ = ("type",)

    def __init__(self, type: str | None) -> None:
        self.type = type

    def __repr__(self) -> str:
        return "?"


UNKNOWN = Unknown(None)
SOME_BOOL = Unknown("bool")
SOME_INT = Unknown("int")
"""Stands only for the items of a `Run`, and becomes a new opaque size each time that it is read."""
SOME_FLOAT = Unknown("float")
SOME_NUMBER = Unknown("number")
SOME_STR = Unknown("str")
DRAW = Unknown("float")
"""A random number, whose comparison is a coin."""
FOREIGN = Unknown(None)
"""An object of the standard library's, such as a path or a logger. It has no tensors but those that it is given."""
MISSING = Unknown("missing")
"""What a look-up returns when it finds nothing. It is never a value."""


class OneOf(Unknown):
    """One of a few things that can be called, such as a layer or the identity. To any other use it is unknown."""

    __slots__ = ("options",)

    def __init__(self, options: tuple[Value, ...]) -> None:
        super().__init__(None)
        self.options = options


class OpenOption(Unknown):
    """A string that the caller chooses, on the path where it is none of the constants that it is compared with."""

    __slots__ = ("default", "name", "selects")
    name: str
    default: str | None
    selects: bool

    def __init__(self) -> None:
        super().__init__("str")


class Site(NamedTuple):
    """A place in the user's source."""

    path: str
    node: ast.AST


class Tensor:
    """An array of some `library`. `shape` is None when not even the rank is known.

    `origin` is set on a parameter, a buffer or a global.
    """

    __slots__ = ("dtype", "library", "origin", "shape")

    def __init__(
        self,
        shape: tuple[Dim, ...] | None,
        dtype: str = dtypes.UNKNOWN,
        origin: Site | None = None,
        library: str = OURS,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.origin = origin
        self.library = library

    def reshaped(self, shape: tuple[Dim, ...] | None) -> Tensor:
        """Return an array like this one, of another shape."""
        return Tensor(shape, self.dtype, self.origin, self.library)


class DType:
    """A dtype, or in the checker's terms only a kind of them."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


class Maybe:
    """A value or None. It is used as the value, since code tests for None before it uses one."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value


class Choice:
    """An attribute that is one of some options. A path settles which when it first reads the attribute."""

    __slots__ = ("name", "options", "selects", "spell")

    def __init__(self, name: str, options: tuple[Value, ...], spell: Callable[..., str], *, selects: bool) -> None:
        self.name = name
        self.options = options
        self.spell = spell
        self.selects = selects


class Run:
    """In a tuple or a list, stands for `items` repeated `count` times. The items may mention `counter`, from 0."""

    __slots__ = ("count", "counter", "items")

    def __init__(self, items: tuple[Value, ...], count: Dim, counter: Symbol | None = None) -> None:
        self.items = items
        self.count = count
        self.counter = counter

    def __repr__(self) -> str:
        return "..."


class Relation:
    """The outcome of comparing two sizes, where the facts leave it open: `left == right`, or `left >= right`."""

    __slots__ = ("is_equality", "left", "negated", "right")

    def __init__(self, left: Dim, right: Dim, *, is_equality: bool, negated: bool = False) -> None:
        self.left = left
        self.right = right
        self.is_equality = is_equality
        self.negated = negated


class AllOf:
    """The outcome of comparing two shapes: all of `relations` hold, or if `negated`, not all."""

    __slots__ = ("negated", "relations")

    def __init__(self, relations: list[Relation], *, negated: bool = False) -> None:
        self.relations = relations
        self.negated = negated


class Flag:
    """A bool that the caller chooses. Each path settles it when it is first tested."""

    __slots__ = ("default", "name", "selects")

    def __init__(self, name: str, *, default: bool, selects: bool) -> None:
        self.name = name
        self.default = default
        self.selects = selects


class Coin(Flag):
    """A comparison with a random number. It is settled only to pick one of two values, and is otherwise open."""

    __slots__ = ()


class Option(str):
    """A string that the caller chooses. Each constant that it is compared with is tried on a path of its own."""

    name: str
    default: str | None
    selects: bool


class Ratio:
    """A float made from sizes, kept exact so that `int(n / 2)` is a size again."""

    __slots__ = ("denominator", "numerator")

    def __init__(self, numerator: Dim, denominator: Dim) -> None:
        self.numerator = numerator
        self.denominator = denominator

    def has_fraction(self) -> bool:
        """Tell whether a float argument takes part."""
        return any(name.is_fraction for name in symbols_of(self.numerator) | symbols_of(self.denominator))

    def is_whole(self) -> bool:
        return self.denominator == 1 and not self.has_fraction()


def bounded_text(text: str) -> Value:
    return text if len(text) <= _MAX_TEXT else SOME_STR


def parameter_of(key: str) -> str:
    """Return the parameter that a flag, an option or a choice is named after."""
    return key.rpartition(":")[2]


def is_size(value: Value) -> bool:
    return isinstance(value, (int, Poly))


def is_guessed(value: Value) -> bool:
    """Tell whether `value` comes from an argument without annotation, and is only presumed to be an integer."""
    return type(value) is Poly and any(name.is_guessed for name in symbols_of(value))


def is_unknown(value: Value) -> bool:
    """Tell whether not even the type of `value` is known, so that it may be a tensor."""
    return isinstance(value, Unknown) and value.type is None


def is_sequence(value: Value) -> bool:
    return isinstance(value, (tuple, list))


def is_constant(value: Value) -> bool:
    """Tell whether Python's own operators give the right answer on `value`."""
    if type(value) is tuple:
        spend(len(value))  # Tuples that share their items may be vast.
        return all(map(is_constant, value))
    return value is None or value is Ellipsis or isinstance(value, (int, float, str, complex, bytes))


def scalar_type(value: Value) -> str | None:
    """Return "bool", "int", "float", "complex" or "number" for a Python number, and otherwise None."""
    if isinstance(value, (bool, Flag, Relation, AllOf)):
        return "bool"
    if isinstance(value, (int, Poly)):
        return "int"
    if isinstance(value, (float, Ratio)):
        return "float"
    if isinstance(value, Unknown) and value.type != "str":
        return value.type
    return "complex" if isinstance(value, complex) else None


def present(value: Value) -> Value:
    return value.value if type(value) is Maybe else value
