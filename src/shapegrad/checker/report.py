"""What checking one file gives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from shapegrad.shapes.symbolic.facts import Facts

CODES = {
    "shape": "Shapes that do not fit, or a malformed shape string",
    "shape-dtype": "A dtype that an op or an annotation does not take",
    "shape-broadcast": "A column broadcast against a vector, where all pairs are not meant",
    "shape-reorder": "A reshape that scrambles the elements",
    "shape-name": "An axis name that does not mean what it says",
    "shape-narrow": "An annotation that is more general than its code",
    "shape-batch": "Softmax, recurrence or attention across the batch axis",
    "shape-suspect": "A call that is legal, and never meant",
}
UNPROVED = "shape-unchecked"
"""The code for a function that has a shape string and is unchecked, where a project asks for proofs."""
CALL = "<call>"
"""Stands for the name of a function in the verdict on an example call."""

Status: TypeAlias = Literal["proved", "unchecked", "error"]


class Location(NamedTuple):
    """A span of source, counted as `ast` counts: lines from 1, columns from 0 in UTF-8 bytes."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int


class Note(NamedTuple):
    location: Location
    message: str


class Diagnostic(NamedTuple):
    """An error in the checked file. Its notes may point into other files."""

    location: Location
    code: str
    message: str
    notes: tuple[Note, ...] = ()


class LineShape(NamedTuple):
    """What a line binds or returns: `name` is such as `x` or `return`, and `shape` such as `(b, t, 64)` or `?`."""

    line: int
    name: str
    shape: str
    facts: Facts
    """What the sizes must satisfy for this shape: the branches taken and the requirements made up to this line."""


class Array(NamedTuple):
    sizes: tuple[str, ...] | None
    """None if not even the rank is known."""
    dtype: str
    library: str


class Expression(NamedTuple):
    """The value of an expression, a parameter or a target: a tensor, a size, or a tuple of those."""

    location: Location
    text: str
    """Such as `(b, t, 64)`, `4*d` or `?`."""
    arrays: tuple[Array | None, ...]
    """One for a tensor, and one for each item of a tuple that holds any."""
    is_tuple: bool


class Verdict(NamedTuple):
    """What is known of a function that has a shape string or uses a tensor."""

    location: Location
    """From the `def` to the end of its body."""
    name: str
    status: Status
    requires: tuple[str, ...]
    """The conditions under which its shapes fit."""
    cause: str | None
    """The first thing that was not followed, with its line."""
    is_annotated: bool
    """Whether it has a shape string."""


def unproved(verdicts: Sequence[Verdict]) -> list[Diagnostic]:
    """Return an error at the `def` of each function that has a shape string and is unchecked."""
    return [
        Diagnostic(at._replace(end_line=at.line, end_column=at.column + 3), UNPROVED, f"`{name}` is unchecked: {cause}")
        for at, name, status, _, cause, is_annotated in verdicts
        if status == "unchecked" and is_annotated
    ]


class Report:
    """What is known of one file. Every list is in source order, and lies in that file."""

    def __init__(self) -> None:
        self.errors: list[Diagnostic] = []
        self.verdicts: list[Verdict] = []
        self.notes: list[Note] = []
        """What `reveal_shape` shows, each spent budget, and at most one note on a fault of the checker's own."""
        self.losses: list[Note] = []
        """Where something was not followed, and why."""
        self._shapes: Callable[[], list[LineShape]] = list
        self._expressions: Callable[[], list[Expression]] = list
        self._whole_items: Callable[[], dict[Location, str]] = dict
        self.modules_missing: set[str] = set()
        """The imports, direct or not, that were not found. The verdict may change when one appears."""
        self.modules_read: dict[str, str] = {}
        """The path of each other module that the verdict depends on, by name. shapegrad's own are left out."""

    def verdicts_with(self, errors: Sequence[Diagnostic]) -> list[Verdict]:
        """Return the verdicts when only some `errors` stand. One that a comment silences proves nothing."""

        def reviewed(verdict: Verdict) -> Verdict:
            own = [
                each for each in self.errors if verdict.location.line <= each.location.line <= verdict.location.end_line
            ]
            if verdict.status != "error" or not own or any(each in errors for each in own):
                return verdict
            silenced = next((each for each in own if each.code in ("shape", "shape-dtype", "shape-name")), None)
            cause = verdict.cause if silenced is None else f"line {silenced.location.line}: an error is silenced"
            return verdict._replace(status="proved" if cause is None else "unchecked", cause=cause)

        return [each._replace(cause=None) if each.status == "error" else each for each in map(reviewed, self.verdicts)]

    def observed(
        self,
        shapes: Callable[[], list[LineShape]],
        expressions: Callable[[], list[Expression]],
        whole_items: Callable[[], dict[Location, str]],
    ) -> None:
        """Say how to work out what few callers ask for."""
        self._shapes, self._expressions, self._whole_items = shapes, expressions, whole_items

    @functools.cached_property
    def shapes(self) -> list[LineShape]:
        return self._shapes()

    @functools.cached_property
    def expressions(self) -> list[Expression]:
        return self._expressions()

    @property
    def tensor_expressions(self) -> int:
        """How many tensors the file binds or returns."""
        return len(self.shapes)

    @property
    def known_expressions(self) -> int:
        """How many of those have a known shape."""
        return sum(each.shape != "?" for each in self.shapes)

    @functools.cached_property
    def whole_items(self) -> dict[Location, str]:
        """The `item()` calls that give no float, each with "int" or "bool"."""
        return self._whole_items()
