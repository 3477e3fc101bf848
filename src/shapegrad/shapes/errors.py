"""Errors of shape and dtype, worded the same before and during a run."""

from collections.abc import Sequence
from typing import Self

from shapegrad.shapes.spec import Spec, format_shape

_OPERATORS = {"matmul": "@", "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "pow": "**"}


class RuleError(Exception):
    """A rule gives the cause; whoever applied the rule adds the op and its operands with `within`."""

    def __init__(self, cause: str, detail: str = "", hint: str = "") -> None:
        super().__init__("; ".join(filter(None, (cause, detail, hint))))
        self.cause = cause
        self.detail = detail
        self.hint = hint

    def within(self, op: str, inputs: Sequence[Spec]) -> Self:
        """Return this error as `op: cause: operands; detail; hint`."""
        operands = [self._spell(spec) for spec in inputs]
        separator = f" {_OPERATORS[op]} " if op in _OPERATORS and len(operands) == 2 else ", "
        cause = ": ".join(filter(None, (op, self.cause, separator.join(operands))))
        return type(self)(cause, self.detail, self.hint)

    def _spell(self, spec: Spec) -> str:
        return format_shape(spec.shape)


class ShapeError(RuleError, ValueError):
    """Shapes that do not fit an op or an annotation."""


class BoundsError(ShapeError, IndexError):
    """An axis or an index that lies outside its tensor."""


class DTypeError(RuleError, TypeError):
    """A dtype that an op does not take."""

    def _spell(self, spec: Spec) -> str:
        return spec.dtype


class ArgumentError(DTypeError):
    """A size, an axis or another argument of the wrong type, in which the operands play no part."""

    def within(self, op: str, inputs: Sequence[Spec]) -> Self:
        return super().within(op, ())
