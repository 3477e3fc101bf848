"""The questions that a shape rule may ask, answered for symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from shapegrad.shapes.errors import BoundsError, RuleError, ShapeError
from shapegrad.shapes.solver import Solver, mismatch
from shapegrad.shapes.spec import Shape, Size, Spec, format_shape, product
from shapegrad.shapes.symbolic.equalities import Setting, are_of_one_item, judge
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import (
    Dim,
    Poly,
    Symbol,
    UndecidedError,
    as_atom,
    is_vague,
    opaque,
    symbol,
    symbols_of,
)
from shapegrad.shapes.symbolic.suspicions import INSERTED_ONE, InsertedOne, is_column_against_vector, reordered_axis
from shapegrad.shapes.symbolic.witness import Witness, find_witness


class Finding(NamedTuple):
    """An error, with the evidence for it."""

    error: RuleError
    code: str = "shape"
    sizes: tuple[Dim, ...] = ()
    """The sizes that clash."""
    witness: Witness | None = None
    among_fields: bool = False
    """It is an equality among constructor arguments, which is a requirement if only some of their paths need it."""


class SymbolicSolver(Solver):
    """Serves one application of one rule. `facts` grows by the requirements that the rule makes."""

    def __init__(self, facts: Facts, setting: Callable[[], Setting] = Setting) -> None:
        super().__init__()
        self.facts = facts
        self.findings: list[Finding] = []
        """Errors that let the rule go on, and last the evidence for the one that it raised."""
        self.counts: dict[int, Dim] = {}
        """The size that each input's values decide, by the `id` of its spec."""
        self.required = False
        """Whether some requirement was added to the facts."""
        self._setting = setting

    def known(self, size: Any) -> int:
        normal = self.facts.normal(size)
        if not isinstance(normal, int):
            raise UndecidedError(f"{size} is not a constant")
        return normal

    def size(self, value: Any, what: str = "a size") -> Size:
        if isinstance(value, (Poly, InsertedOne)):
            return value
        return super().size(value, what) if isinstance(value, (int, float, str, tuple)) else opaque(least=None)

    def is_equal(self, left: Any, right: Any) -> bool:
        return self.facts.is_equal(left, right)

    def is_at_least(self, size: Any, bound: Any) -> bool:
        if self.facts.is_nonnegative(size - bound):
            return True
        if self.facts.is_nonnegative(bound - size - 1):
            return False
        raise UndecidedError(f"{size} may or may not be at least {bound}")

    def minimum(self, left: Any, right: Any) -> Dim:
        return self.facts.minimum(left, right)

    def maximum(self, left: Any, right: Any) -> Dim:
        total: Dim = left + right
        return total - self.facts.minimum(left, right)

    def require_equal(
        self, left: Any, right: Any, what: str, axes: tuple[int, int] | None = None, hint: str = ""
    ) -> Dim:
        if not self.facts.is_equal(left, right):
            self.equate(left, right, lambda advice: mismatch(left, right, what, axes, hint or advice))
        common: Dim = right if is_vague(left) else left
        return common

    def equate(self, left: Dim, right: Dim, complaint: Callable[[str], RuleError]) -> None:
        """Require that two sizes are equal. `complaint` words the error, given a hint."""
        verdict = judge(self.facts, left, right, self._setting())
        if verdict.outcome in ("error", "fields"):
            # A size of 1 might broadcast, and then the line would run.
            apart = reduce(lambda facts, side: facts.with_different(side, 1), {left, right} - {1}, self.facts)
            witness = find_witness(apart, left - right, (left, right))
            witness = find_witness(self.facts, left - right, (left, right)) if witness is None else witness
            if witness is not None or self.facts.is_different(left, right):
                finding = Finding(complaint(verdict.hint), "shape", (left, right), witness, verdict.outcome == "fields")
                self.findings.append(finding)
                if not finding.among_fields:
                    raise finding.error
        self._require(verdict.facts)

    def require_at_least(self, size: Any, bound: Any, cause: str) -> None:
        gap = size - bound
        if is_vague(gap) or self.facts.is_nonnegative(gap):
            return
        if self.facts.is_nonnegative(-gap - 1):
            raise self._failure(ShapeError(cause, f"{size} is less than {bound}"), size, bound)
        self._require(self.facts.with_bound(gap))

    def require_index(self, index: Any, size: Any, axis: int) -> None:
        if self.facts.is_nonnegative(index - size) or self.facts.is_nonnegative(-index - size - 1):
            error = BoundsError(f"index {index} is out of range for axis {axis} of size {size}")
            raise self._failure(error, index, size)
        counter = as_atom(index)
        if isinstance(counter, Symbol) and counter.stop is not None:
            self._require_covered(counter.stop, size, axis)

    def _require_covered(self, count: Dim, size: Dim, axis: int) -> None:
        """A loop over one axis of a tensor must not index another. Between two tensors, that is only a bound."""
        names = symbols_of(self.facts.normal(count - size))
        if self.facts.is_nonnegative(size - count) or any(self.facts.kind(name) != "axis" for name in names):
            return
        setting = self._setting()
        if not any(count in shape and size in shape for shape in (*setting.shapes, *setting.arguments)):
            return
        witness = find_witness(self.facts.with_bound(count - size - 1), 1, (count, size))
        if witness is not None and symbols_of(count) and symbols_of(size):
            error = BoundsError(f"the loop runs to {count}, but indexes axis {axis} of size {size}")
            self.findings.append(Finding(error, "shape", (count, size), witness))
            raise error

    def divide(self, total: Any, part: Any, cause: str) -> Dim:
        if self.facts.is_equal(part, 0):
            raise ShapeError(cause, f"{total} is no multiple of {part}")
        quotient: Dim = total // part
        if not self.facts.is_equal(quotient * part, total) and not is_vague(total + part):
            if self.facts.is_different(quotient * part, total) or isinstance(self.facts.normal(quotient), int):
                raise self._failure(ShapeError(cause, f"{total} is no multiple of {part}"), total, part)
            self._require(self.facts.with_multiple(total, part))
        return self.facts.readable(quotient)

    def slice_length(self, size: Any, start: Any, stop: Any, step: Any) -> Dim:
        if all(isinstance(value, int | None) for value in (size, start, stop, step)):
            length = len(range(size)[start:stop:step])
        else:
            try:
                length = self._symbolic_length(size, start, stop, 1 if step is None else step)  # type: ignore[assignment]
            except UndecidedError:
                return opaque()
        return INSERTED_ONE if length == 1 else length

    def _symbolic_length(self, size: Dim, start: Dim | None, stop: Dim | None, step: Dim) -> Dim:
        if not self.is_at_least(step, 1):
            if start is not None or stop is not None:
                raise UndecidedError("a slice runs backwards between symbols")
            step = -step
        if start is not None and stop is not None and is_vague(start) and not is_vague(stop - start):
            # A window at an unknown place is taken to fit, but the last of a loop's batches may be short.
            is_batch = any(name.kind == "index" for name in symbols_of(start)) and stop - start != 1
            if not is_batch and self.facts.is_nonnegative(stop - start - 1):
                return (stop - start + step - 1) // step
        # The end comes first, since what it requires usually settles the start too.
        last = size if stop is None else self._clamp(stop, size)
        first = 0 if start is None else self._clamp(start, size)
        span = last - first
        if start is not None and stop is not None and not self._is_forwards(start, stop):
            span = self.maximum(span, 0)
        return self.facts.readable(span if step == 1 else (span + step - 1) // step)

    def _is_forwards(self, start: Dim, stop: Dim) -> bool:
        same_end = self.is_at_least(start, 0) == self.is_at_least(stop, 0)
        return same_end and self.facts.is_nonnegative(stop - start)

    def _clamp(self, bound: Dim, size: Dim) -> Dim:
        """Return where a slice's bound lies on an axis."""
        proves = self.facts.is_nonnegative
        if not proves(bound) and not proves(-bound - 1) and proves(-bound) and not is_vague(bound):
            self._require(self.facts.with_bound(-bound - 1))  # Whoever writes `x[:-n]` means an `n` that is not 0.
        if self.facts.is_nonnegative(-bound - 1):
            return size - self._within(-bound, size)
        if not self.facts.is_nonnegative(bound):
            if is_vague(bound):
                raise UndecidedError("a slice's bound may be negative")
            self._require(self.facts.with_bound(bound))
        return self._within(bound, size)

    def _within(self, length: Dim, size: Dim) -> Dim:
        least = self.facts.minimum(length, size)
        if least in (length, size) or isinstance(length, int) or is_vague(size) or is_vague(length):
            return least
        if any(self.facts.kind(name) == "axis" for name in symbols_of(self.facts.normal(size))):
            return least
        # A buffer is built to be long enough, whereas an input may be cropped or not.
        self._require(self.facts.with_bound(size - length))
        return length

    def data_dependent(self, source: Spec) -> Dim:
        if id(source) not in self.counts:
            count = self.counts[id(source)] = symbol("count", "data", least=0)
            min(symbols_of(count)).total = product(source.shape)  # type: ignore[assignment]
        return self.counts[id(source)]

    def inserted_one(self) -> Dim:
        return INSERTED_ONE

    def reshaped(self, old: Any, new: Any) -> Shape:
        moved = reordered_axis(self.facts, old, new)
        if moved is not None:
            error = ShapeError(
                f"{moved} moves past another axis",
                f"the new shape is {format_shape(new)}",
                "a reshape keeps the order of the elements: transpose the axes instead, or first",
            )
            self.findings.append(Finding(error, "shape-reorder", (moved,)))
        return tuple(new)

    def broadcast(self, *shapes: Sequence[Any]) -> Shape:
        result: list[Dim] = []
        for shape in shapes:
            if is_column_against_vector(self.facts, result, shape) or is_column_against_vector(
                self.facts, shape, result
            ):
                self._suspect_column(shape[0])
            added = max(len(shape) - len(result), 0)
            for axis in range(added - len(shape), 0):
                result[axis] = self._stretch(result[axis], shape[axis], axis)
            result[:0] = shape[:added]
        return tuple(result)

    def _suspect_column(self, size: Dim) -> None:
        hint = "squeeze the column, or write `[:, None]` where all pairs are meant"
        error = ShapeError("a column is broadcast against a vector", f"the result is ({size}, {size})", hint)
        self.findings.append(Finding(error, "shape-broadcast", (size,)))

    def _stretch(self, left: Dim, right: Dim, axis: int) -> Dim:
        if self.facts.is_equal(right, 1):
            return right if left == 1 and isinstance(right, InsertedOne) else left
        if self.facts.is_equal(left, 1):
            return right
        is_open = is_vague(left) and is_vague(right) and not isinstance(left - right, int)
        if is_open and not are_of_one_item(self.facts, left, right):
            return opaque()  # Either may be 1.
        return self.require_equal(left, right, "sizes", (axis, axis))

    def _require(self, facts: Facts) -> None:
        self.required |= facts is not self.facts
        self.facts = facts

    def _failure(self, error: RuleError, *sizes: Dim) -> RuleError:
        self.findings.append(Finding(error, "shape", sizes, find_witness(self.facts, 1, sizes)))
        return error
