"""The questions that a shape rule may ask, answered for symbols."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from shapegrad.shapes.errors import BoundsError, RuleError, ShapeError
from shapegrad.shapes.solver import Solver, mismatch
from shapegrad.shapes.spec import Shape, Size, Spec, product
from shapegrad.shapes.symbolic.equalities import Setting, are_of_one_item, judge
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.provenance import InsertedOne, NewAxis, regrouped
from shapegrad.shapes.symbolic.rounding import exact_forms, has_rounding
from shapegrad.shapes.symbolic.sizes import (
    Dim,
    Poly,
    Symbol,
    UndecidedError,
    as_atom,
    batch_length,
    divide_exactly,
    is_vague,
    of_atom,
    opaque,
    substitute,
    symbol,
    symbols_of,
    terms_of,
    unknown_function_of,
)
from shapegrad.shapes.symbolic.witness import Witness, find_witness


class Finding(NamedTuple):
    """An error, with the evidence for it."""

    error: RuleError
    code: str = "shape"
    sizes: tuple[Dim, ...] = ()
    """The sizes that clash."""
    witness: Witness | None = None
    relates: tuple[Dim, Dim] | None = None
    """Two sizes that it makes equal. That is a requirement if only some ways of building the instance need it."""


class SymbolicSolver(Solver):
    """Serves one application of one rule. `facts` grows by the requirements that the rule makes."""

    def __init__(
        self, facts: Facts, setting: Callable[[], Setting] = Setting, settle: Callable[[Dim], bool] | None = None
    ) -> None:
        super().__init__()
        self.facts = facts
        self.findings: list[Finding] = []
        """Errors that let the rule go on, and last the evidence for the one that it raised."""
        self.counts: dict[int, Dim] = {}
        """The size that each input's values decide, by the `id` of its spec."""
        self.unproved = ""
        """What the rule asked for, and could be neither proved, refuted nor required."""
        self.stretched: Shape | None = None
        """What the last broadcast gave."""
        self.is_specific = False
        """Whether the outcome depends on where the sizes came from, and so does not carry over to others."""
        self._setting = setting
        self._settle = settle
        self._broadcasts = False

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

    def is_one(self, size: Any) -> bool:
        if self.facts.is_equal(size, 1) or self.facts.is_different(size, 1):
            return self.facts.is_equal(size, 1)
        if self._settle is None or any(not name.is_named for name in symbols_of(self.facts.normal(size))):
            raise UndecidedError(f"{size} may or may not be 1")
        is_one = self._settle(size)
        self.facts = self.facts.with_equal(size, 1) if is_one else self.facts.with_different(size, 1)
        return is_one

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
        verdict = judge(self.facts, left, right, self._setting()._replace(broadcasts=self._broadcasts))
        if verdict.outcome in ("error", "fields", "narrow"):
            witness = self._witness(left, right)
            if witness is not None or self.facts.is_different(left, right):
                code = "shape-narrow" if verdict.outcome == "narrow" else "shape"
                related = (verdict.joined or (left, right)) if verdict.outcome == "fields" else None
                finding = Finding(complaint(verdict.hint), code, (left, right), witness, related)
                self.findings.append(finding)
                if verdict.outcome == "error":
                    raise finding.error
        if verdict.outcome in ("error", "unknown"):
            self.unproved = self.unproved or f"{left} is not known to equal {right}"
        self.facts = verdict.facts

    def _witness(self, left: Dim, right: Dim) -> Witness | None:
        facts, last = self.facts, {}
        for name in symbols_of(facts.normal(left - right)):
            if name.total is not None and name.most is not None:  # It is the last batch that differs.
                last[name] = name.total % name.most
                facts = facts.with_bound(name.total - name.most - 1).with_bound(last[name] - 1)
        left, right = (substitute(facts.normal(side), last) if last else side for side in (left, right))
        # A size of 1 might broadcast, and then the line would run.
        apart = reduce(lambda facts, side: facts.with_different(side, 1), {left, right} - {1}, facts)
        witness = find_witness(apart, left - right, (left, right))
        return find_witness(facts, left - right, (left, right)) if witness is None else witness

    def require_at_least(self, size: Any, bound: Any, cause: str) -> None:
        gap = size - bound
        if self.facts.is_nonnegative(gap):
            return
        if is_vague(gap):
            # Whether a count is 0, or an unknown number negative, is a matter of values.
            if bound != 0 and (bound != 1 or any(name.kind != "data" for name in symbols_of(gap))):
                self.unproved = self.unproved or f"{size} is not known to be at least {bound}"
        elif self.facts.is_nonnegative(-gap - 1):
            raise self._failure(ShapeError(cause, f"{size} is less than {bound}"), size, bound)
        else:
            self.facts = self.facts.with_bound(gap)

    def require_index(self, index: Any, size: Any, axis: int) -> None:
        proves = self.facts.is_nonnegative
        if proves(size - index - 1) and proves(index + size):
            return
        counters = [name for name in symbols_of(index) if name.kind == "index"]
        if any(name.turns is None or is_vague(name.turns) for name in counters):
            return  # The loop may end in time.
        if proves(index - size) or proves(-index - size - 1):
            error = BoundsError(f"index {index} is out of range for axis {axis} of size {size}")
            raise self._failure(error, index, size)
        if len(counters) == 1 and counters[0].turns is not None and not is_vague(counters[0].turns - size):
            self._require_covered(counters[0], counters[0].turns, index, size, axis)
        elif not is_vague(index - size):
            self._require_within(index, size)
        # Any other index is a value, and values are not checked.

    def _require_within(self, index: Dim, size: Dim) -> None:
        for gap in (size - index - 1, index + size):
            if not self.facts.is_nonnegative(gap):
                self.facts = self.facts.with_bound(gap)

    def _require_covered(self, counter: Symbol, count: Dim, index: Dim, size: Dim, axis: int) -> None:
        """A loop over one axis of a tensor must not index another. Between two tensors, that is only a bound."""
        setting = self._setting()
        names = symbols_of(self.facts.normal(count - size))
        if counter.is_exhaustive and index == of_atom(counter) and all(name.kind == "axis" for name in names):
            is_crossed = any(count in shape and size in shape for shape in (*setting.shapes, *setting.arguments))
            witness = find_witness(self.facts.with_bound(count - size - 1), 1, (count, size)) if is_crossed else None
            if witness is not None and symbols_of(count) and symbols_of(size):
                error = BoundsError(f"the loop runs to {count}, but indexes axis {axis} of size {size}")
                self.findings.append(Finding(error, "shape", (count, size), witness))
                raise error
        ends = [substitute(index, {counter: turn}) for turn in (0, count - 1)]
        if counter.is_exhaustive and not any(is_vague(end) or self.facts.is_nonnegative(end - size) for end in ends):
            for end in ends:
                self._require_within(end, size)
        else:
            self.unproved = self.unproved or f"the index {index} is not known to lie within {size}"

    def divide(self, total: Any, part: Any, cause: str) -> Dim:
        if self.facts.is_equal(part, 0):
            raise ShapeError(cause, f"{total} is no multiple of {part}")
        if not is_vague(part) and self.facts.is_nonnegative(part) and not self.facts.is_nonnegative(part - 1):
            self.facts = self.facts.with_bound(part - 1)
        quotient: Dim = total // part
        if self.facts.is_equal(quotient * part, total):
            pass
        elif exact := self._dividing(total, part):
            self.facts = exact
        elif is_vague(total + part):
            self.unproved = self.unproved or f"{total} is not known to be a multiple of {part}"
        else:
            if self.facts.is_different(quotient * part, total) or isinstance(self.facts.normal(quotient), int):
                raise self._failure(ShapeError(cause, f"{total} is no multiple of {part}"), total, part)
            self.facts = self.facts.with_multiple(total, part)
        return self.facts.readable(quotient)

    def _dividing(self, total: Dim, part: Dim) -> Facts | None:
        """`heads * (width // heads)` is meant to be `width`. Return the facts under which such a part divides."""
        if is_vague(total + part) or not has_rounding(self.facts.normal(part)):
            return None
        for facts in exact_forms(self.facts, part, 0):
            if facts.normal(part) != 0 and divide_exactly(facts.normal(total), facts.normal(part)) is not None:
                return None if facts.is_contradictory() else facts
        return None

    def slice_length(self, size: Any, start: Any, stop: Any, step: Any) -> Dim:
        if all(isinstance(value, int | None) for value in (size, start, stop, step)):
            length = len(range(size)[start:stop:step])
        else:
            try:
                length = self._symbolic_length(size, start, stop, 1 if step is None else step)  # type: ignore[assignment]
            except UndecidedError:  # `x[:k]` is as long as `y[:k]`, whatever `k` is.
                bounds = [self.facts.normal(each) for each in (size, start, stop, step)]
                return (
                    unknown_function_of(bounds)
                    if all(isinstance(each, int | Poly | None) for each in bounds)
                    else opaque()
                )
        return InsertedOne(1) if length == 1 else length

    def _symbolic_length(self, size: Dim, start: Dim | None, stop: Dim | None, step: Dim) -> Dim:
        if not self.is_at_least(step, 1):
            if start is not None or stop is not None:
                raise UndecidedError("a slice runs backwards between symbols")
            step = -step
        if start is not None and stop is not None and is_vague(start) and not is_vague(stop - start):
            if step == 1 and self._always_fits(size, start, stop):
                return stop - start
            if step == 1 and self._cuts_batches(size, start, stop - start):
                return self.batch(size, stop - start)
            # A window at an unknown place is taken to fit, but the last of a loop's batches may be short.
            is_batch = any(name.kind == "index" for name in symbols_of(start)) and stop - start != 1
            if not is_batch and self.facts.is_nonnegative(stop - start - 1):
                if any(name.kind != "index" for name in symbols_of(start)):
                    self.unproved = self.unproved or f"a slice at an unknown place is not known to fit into {size}"
                return (stop - start + step - 1) // step
        if start is not None and stop is not None and isinstance(stop - start, int):
            self._require_filled(size, start, stop)
        # The end comes first, since what it requires usually settles the start too.
        last = size if stop is None else self._clamp(stop, size)
        first = 0 if start is None else self._clamp(start, size)
        span = last - first
        if start is not None and stop is not None and not self._is_forwards(start, stop):
            span = self.maximum(span, 0)
        return self.facts.readable(span if step == 1 else (span + step - 1) // step)

    def _require_filled(self, size: Dim, start: Dim, stop: Dim) -> None:
        """Whoever writes `x[3:4]` or `x[i : i + 1]` means it to hold something."""
        proves = self.facts.is_nonnegative
        inner = start if proves(start) else stop - 1
        is_window = proves(stop - start - 1) and (proves(start) or proves(-stop - 1)) and not is_vague(inner + size)
        if is_window and not proves(inner - size) and not proves(-inner - size - 1):
            self._require_within(inner, size)

    def _always_fits(self, size: Dim, start: Dim, stop: Dim) -> bool:
        """Tell whether a window lies within an axis on this turn, or on the last of a loop that moves it forwards."""
        proves = self.facts.is_nonnegative
        last = {name: name.turns - 1 for name in symbols_of(stop) if name.turns is not None}
        is_rising = all(factor > 0 for factor in terms_of(stop).values())
        ends = (stop, substitute(stop, last)) if is_rising else (stop,)
        return proves(start) and proves(stop - start) and any(proves(size - end) for end in ends)

    def _cuts_batches(self, size: Dim, start: Dim, length: Dim) -> bool:
        """Tell whether this is `[i : i + length]` for `i in range(0, size, length)`."""
        counter = as_atom(divide_exactly(start, length) or 0) if length != 0 else None
        if not isinstance(counter, Symbol) or counter.turns is None or counter.may_stop_early:
            return False
        return self.facts.is_equal(counter.turns, (size + length - 1) // length)

    def batch(self, total: Dim, most: Dim) -> Dim:
        """Return the length of any one of the batches of at most `most` rows that `total` rows make."""
        total, most = self.facts.normal(total), self.facts.normal(most)
        if self.facts.is_equal(total % most, 0):
            return most
        return total if self.facts.is_nonnegative(most - total) else batch_length(total, most)

    def _is_forwards(self, start: Dim, stop: Dim) -> bool:
        same_end = self.is_at_least(start, 0) == self.is_at_least(stop, 0)
        return same_end and self.facts.is_nonnegative(stop - start)

    def _clamp(self, bound: Dim, size: Dim) -> Dim:
        """Return where a slice's bound lies on an axis."""
        proves = self.facts.is_nonnegative
        if not proves(bound) and not proves(-bound - 1) and proves(-bound) and not is_vague(bound):
            self.facts = self.facts.with_bound(-bound - 1)  # Whoever writes `x[:-n]` means an `n` that is not 0.
        if self.facts.is_nonnegative(-bound - 1):
            return size - self._within(-bound, size)
        if not self.facts.is_nonnegative(bound):
            if is_vague(bound):
                raise UndecidedError("a slice's bound may be negative")
            self.facts = self.facts.with_bound(bound)
        return self._within(bound, size)

    def _within(self, length: Dim, size: Dim) -> Dim:
        least = self.facts.minimum(length, size)
        if least in (length, size) or isinstance(length, int) or is_vague(size) or is_vague(length):
            return least
        if any(name.kind == "axis" for name in symbols_of(self.facts.normal(size))):
            return least
        # A buffer is built to be long enough, whereas an input may be cropped or not.
        self.facts = self.facts.with_bound(size - length)
        return length

    def data_dependent(self, source: Spec) -> Dim:
        if id(source) not in self.counts:
            self.counts[id(source)] = symbol("count", "data", least=0, total=product(source.shape))
        self.is_specific = True
        return self.counts[id(source)]

    def inserted_one(self) -> Dim:
        return InsertedOne(1)

    def new_axis(self) -> Dim:
        return NewAxis(1)

    def reshaped(self, old: Any, new: Any) -> Shape:
        self.is_specific = True
        return regrouped(self.facts, old, new)

    def broadcast(self, *shapes: Sequence[Any]) -> Shape:
        result: list[Dim] = []
        self._broadcasts = True
        for shape in shapes:
            added = max(len(shape) - len(result), 0)
            for axis in range(added - len(shape), 0):
                result[axis] = self._stretch(result[axis], shape[axis], axis)
            result[:0] = shape[:added]
        self._broadcasts, self.stretched = False, tuple(result)
        return self.stretched

    def _stretch(self, left: Dim, right: Dim, axis: int) -> Dim:
        if left is right and type(left) is Poly:
            return left
        if self.facts.is_equal(right, 1):
            return right if left == 1 and isinstance(right, InsertedOne) else left
        if self.facts.is_equal(left, 1):
            return right
        is_open = is_vague(left) and is_vague(right) and not isinstance(left - right, int)
        if is_open and not are_of_one_item(self.facts, left, right):
            if self.facts.is_equal(left, right):
                return left
            self.unproved = self.unproved or f"{left} is not known to broadcast with {right}"
            return opaque()  # Either may be 1.
        return self.require_equal(left, right, "sizes", (axis, axis))

    def _failure(self, error: RuleError, *sizes: Dim) -> RuleError:
        self.findings.append(Finding(error, "shape", sizes, find_witness(self.facts, 1, sizes)))
        return error
