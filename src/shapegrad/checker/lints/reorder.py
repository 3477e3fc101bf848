"""`shape-reorder`: elements that a reshape scrambles. A merged axis remembers its order: `b*h` is not `h*b`."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from shapegrad.checker.interp import failures, hooks
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.hooks import Application, Op
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.kinds import Tensor, Value
from shapegrad.shapes.rules import manipulation
from shapegrad.shapes.spec import format_shape, product
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.provenance import factors_of, is_reordering
from shapegrad.shapes.symbolic.rounding import has_rounding
from shapegrad.shapes.symbolic.sizes import Atom, Dim, Symbol, divide_exactly, is_vague, of_atom, terms_of

CODE = "shape-reorder"
_TRANSPOSE = "a reshape keeps the order of the elements: transpose the axes instead, or first"
_SAME_ORDER = "merge and split the axes in one order; `tile` repeats the whole, and `repeat_interleave` each row"


class _Open(NamedTuple):
    """A reshape whose -1 only later lines may give a name, as in `x.reshape(b, -1, h, w)` of `(b, n, c)`."""

    old: Sequence[Dim]
    new: tuple[Dim, ...]
    failure: Failure | None


def _on_result(frame: Frame, result: Value) -> None:
    path = frame.path
    for each in [mark for mark in path.marks.values() if isinstance(mark, _Open)]:
        if each.failure and _moved_axis(path.facts, each.old, each.new, of_constants=False) is not None:
            path.failures.append(each.failure)


def _on_op(frame: Frame, op: Op) -> None:
    facts = frame.path.facts
    reshapes = [each for each in op.applied if each.rule is manipulation.reshape]
    merged = [size for x in op.operands for size in x.shape or () if factors_of(size)]
    for application in reshapes if merged and not _is_flattened_on_the_spot(frame.node) else ():
        if split := _split_in_another_order(facts, application, merged):
            cause = f"an axis that was merged as {_spelled(split[0])} is split as {_spelled(split[1])}"
            return failures.lint(
                frame, CODE, cause, f"the new shape is {format_shape(application.result)}", _SAME_ORDER
            )
    if not frame.is_near:
        return None
    if len(reshapes) == 1 and "shape" in reshapes[0].arguments and reshapes[0].result == op.result.shape:
        (old,), new = reshapes[0].inputs, reshapes[0].result
        is_written = op.operands and old == op.operands[0].shape
        if is_written and (moved := _moved_axis(facts, old, new, of_constants=frame.bindings is not None)) is not None:
            cause = f"reshape: {moved} moves past another axis: {format_shape(old)}"
            return failures.lint(frame, CODE, cause, f"the new shape is {format_shape(new)}", _TRANSPOSE)
        if is_written and any(has_rounding(facts.normal(size)) for size in new):
            cause = f"reshape: an axis moves past another: {format_shape(old)}"
            failure = failures.suspicion(frame, CODE, cause, f"the new shape is {format_shape(new)}", _TRANSPOSE)
            frame.path.marks[Tensor(new)] = _Open(old, new, failure)
    for first, second in itertools.combinations(op.operands, 2) if len(merged) > 1 else ():
        for ours, theirs in itertools.product(*[map(factors_of, x.shape or ()) for x in (first, second)]):
            if is_reordering(facts, ours, theirs):
                cause = f"{op.callee.name}: an axis merged as {_spelled(ours)} meets one merged as {_spelled(theirs)}"
                return failures.lint(frame, CODE, cause, "", _SAME_ORDER)
    return None


def _spelled(factors: Sequence[Dim]) -> str:
    return "*".join(str(size) if len(terms_of(size)) == 1 else f"({size})" for size in factors)


def _is_flattened_on_the_spot(node: ast.AST) -> bool:
    """`x.flatten().reshape(...)` says that the elements are to be dealt out anew."""
    inner = getattr(getattr(node, "func", None), "value", None)
    return isinstance(inner, ast.Call) and not inner.args and getattr(inner.func, "attr", "") in ("flatten", "ravel")


def _split_in_another_order(
    facts: Facts, reshape: Application, merged: Sequence[Dim]
) -> tuple[Sequence[Dim], Sequence[Dim]] | None:
    (old,), new = reshape.inputs, [size for size in reshape.result if size != 1]
    for axis, size in enumerate(old):
        if any(size is each for each in merged):
            factors, leading = factors_of(size), product(old[:axis])
            for start in range(len(new)):
                pieces = new[start : start + len(factors)]
                if is_reordering(facts, factors, pieces) and facts.is_equal(leading, product(new[:start])):  # type: ignore[arg-type]
                    return factors, pieces
    return None


def _moved_axis(facts: Facts, old: Sequence[Dim], new: Sequence[Dim], *, of_constants: bool) -> Dim | None:
    """Return a size that a reshape from `old` to `new` moves past another, if there is one."""
    before, after = [facts.normal(size) for size in old], [facts.normal(size) for size in new]
    if any(is_vague(size) or size == 0 for size in (*before, *after)):
        return None
    was, now = _places(before), _places(after)
    moved = [atom for atom in was if atom in now and isinstance(atom, Symbol)]

    def spelled(atom: Atom) -> Dim:
        return new[now[atom]] if after[now[atom]] == of_atom(atom) else old[was[atom]]

    for first, second in itertools.permutations(moved, 2):
        if was[first] < was[second] and now[first] > now[second]:
            return spelled(second)
    wide: list[list[Dim]] = [[size for size in shape if size != 1] for shape in (old, new)]
    if of_constants and is_reordering(facts, *wide):
        ours, theirs = next(pair for pair in zip(*wide, strict=True) if not facts.is_equal(*pair))
        # `(n - 1, n)` becomes `(n, n - 1)` where a diagonal is taken out.
        return theirs if isinstance(ours, int) or not isinstance(ours - theirs, int) else None
    if any(len(terms_of(size)) > 1 or not _is_of_symbols(size) for size in after):
        return None
    for atom in moved:
        # Constants have no identity, but the number of elements in front of a name must still be possible.
        if after[now[atom]] == of_atom(atom):
            if not _lies_within(product(after[: now[atom]]), before, was[atom], atom):
                return spelled(atom)
            continue
        is_merged = before[was[atom]] == of_atom(atom) and set(terms_of(after[now[atom]]).values()) == {1}
        if is_merged and not _lies_within(product(before[: was[atom]]), after, now[atom], atom):
            return spelled(atom)
    return None


def _is_of_symbols(size: Dim) -> bool:
    return all(isinstance(atom, Symbol) for monomial in terms_of(size) for atom in monomial)


def _places(shape: Sequence[Dim]) -> dict[Atom, int]:
    """Return the axis of each atom that is a factor of exactly one."""
    found = [(atom, axis) for axis, size in enumerate(shape) for monomial in terms_of(size) for atom in monomial]
    atoms = [atom for atom, _ in found]
    return {atom: axis for atom, axis in found if atoms.count(atom) == 1 and len(terms_of(shape[axis])) == 1}


def _lies_within(leading: Any, shape: Sequence[Dim], axis: int, atom: Atom) -> bool:
    least: Any = product(shape[:axis])
    most = least * (shape[axis] // of_atom(atom))
    return not _is_of_symbols(most) or None not in (divide_exactly(leading, least), divide_exactly(most, leading))


hooks.WATCHED.add(manipulation.reshape)
hooks.ON_OP.append(_on_op)
hooks.ON_RESULT.append(_on_result)
