"""What checking one file gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from shapegrad.shapes.symbolic.facts import Facts

CODES = {
    "shape": "Shapes that do not fit, or a malformed shape string",
    "shape-dtype": "A dtype that an op or an annotation does not take",
    "shape-broadcast": "A column broadcast against a vector, where nobody inserted the 1 on purpose",
    "shape-reorder": "A reshape that moves named axes past each other",
}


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


class Report:
    """The verdict on one file. Every list is in source order, and lies in that file."""

    def __init__(self) -> None:
        self.errors: list[Diagnostic] = []
        self.notes: list[Note] = []
        """What `reveal_shape` shows, and at most one note on a fault of the checker's own."""
        self.losses: list[Note] = []
        """Where a shape was lost, and why."""
        self.shapes: list[LineShape] = []
        self.whole_items: dict[Location, str] = {}
        """The `item()` calls that give no float, each with "int" or "bool"."""
        self.known_expressions = 0
        self.tensor_expressions = 0
        self.modules_missing: set[str] = set()
        """The imports, direct or not, that were not found. The verdict may change when one appears."""
        self.modules_read: dict[str, str] = {}
        """The path of each other module that the verdict depends on, by name. shapegrad's own are left out."""
