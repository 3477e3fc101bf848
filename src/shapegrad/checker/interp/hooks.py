"""Where lints listen. They are heard only in files with shape strings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from shapegrad.checker.values.kinds import Tensor, Value
from shapegrad.shapes.symbolic.sizes import Dim

if TYPE_CHECKING:
    from shapegrad.checker.interp.path import Frame
    from shapegrad.checker.values.annotations import Shaped
    from shapegrad.shapes.symbolic.solver import Finding

Rule: TypeAlias = Callable[..., Any]


class Application(NamedTuple):
    """A shape rule as it was applied."""

    rule: Rule
    inputs: tuple[tuple[Dim, ...], ...]
    arguments: Mapping[str, Any]
    result: tuple[Dim, ...]


class Op(NamedTuple):
    """A call of an op or a layer, as the user's code made it."""

    callee: Value
    operands: Sequence[Tensor]
    result: Tensor
    applied: Sequence[Application]
    """The watched rules that it ran."""


WATCHED: set[Rule] = set()
"""The rules whose applications lints wish to see."""
ON_OP: list[Callable[[Frame, Op], None]] = []
ON_CALL: list[Callable[[Frame], None]] = []
"""Each gets the frame of an annotated function, before its body runs."""
ON_ANNOTATION: list[Callable[[Frame, Shaped, Tensor, Mapping[str, Dim]], None]] = []
"""Each gets a tensor that fits an annotation, with the sizes of that annotation's names."""
ON_RESULT: list[Callable[[Frame, Value], None]] = []
"""Each gets the frame and the result of the checked function, when it has run."""
HINTS: dict[str, Callable[[Frame, Finding], str]] = {}
"""By code, what adds a cure to a finding that the solver made."""
