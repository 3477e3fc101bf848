"""Errors of shape and dtype, worded the same before and during a run."""

from collections.abc import Sequence
from typing import TypeVar

from shapegrad.shapes.spec import Spec, format_shape

_OPERATORS = {"matmul": "@", "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "pow": "**"}
_UNNAMED = ("expect_shape", "expect_lengths")
"""Ops that no user calls. They check a layer's argument, which their causes name."""


class RuleError(Exception):
    """A rule gives the cause; whoever applied the rule adds the op and its operands with `with_operands`."""

    def __init__(self, cause: str, detail: str = "", hint: str = "") -> None:
        super().__init__("; ".join(filter(None, (cause, detail, hint))))
        self.cause = cause
        self.detail = detail
        self.hint = hint


class ShapeError(RuleError, ValueError):
    """Shapes that do not fit an op or an annotation."""


class BoundsError(ShapeError, IndexError):
    """An axis or an index that lies outside its tensor."""


class DTypeError(RuleError, TypeError):
    """A dtype that an op does not take."""


class ArgumentError(DTypeError):
    """A size, an axis or another argument of the wrong type, in which the operands play no part."""


_E = TypeVar("_E", bound=RuleError)


def with_operands(error: _E, op: str, inputs: Sequence[Spec]) -> _E:
    """Return a rule's error as `op: cause: operands; detail; hint`."""
    if isinstance(error, ArgumentError):
        inputs = ()
    operands = [spec.dtype if isinstance(error, DTypeError) else format_shape(spec.shape) for spec in inputs]
    separator = f" {_OPERATORS[op]} " if op in _OPERATORS and len(operands) == 2 else ", "
    parts = ("" if op in _UNNAMED else op, error.cause, separator.join(operands))
    return type(error)(": ".join(filter(None, parts)), error.detail, error.hint)
