"""`shape-broadcast`: a square of all pairs, where one value for each row was meant."""

from __future__ import annotations

from shapegrad.checker.interp import failures, hooks
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.hooks import Op
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.kinds import Tensor, Value
from shapegrad.checker.values.walking import reachable
from shapegrad.shapes.errors import ShapeError, with_operands
from shapegrad.shapes.rules import expectation, indexing
from shapegrad.shapes.spec import Spec
from shapegrad.shapes.symbolic.provenance import InsertedOne, NewAxis

CODE = "shape-broadcast"
_SQUEEZE = "squeeze the column, or write `a[:, None] - b[None, :]` where all pairs are meant"
_EACH_ROW = "write `x[arange(len(x)), index]` for one element of each row"


class _Square:
    """All pairs, which may have been meant. They were not if nothing but their total is ever used."""

    def __init__(self, failure: Failure | None) -> None:
        self.failure = failure
        self.is_reduced = False
        self.is_used = False


def _on_op(frame: Frame, op: Op) -> None:
    marks, shape = frame.path.marks, op.result.shape or ()
    if not frame.is_near:
        return
    is_square = len(shape) == 2 and shape[0] != 1 and frame.path.facts.is_equal(shape[0], shape[1])
    squares = [mark for x in op.operands if isinstance(mark := marks.get(x), _Square)]
    for square in squares:
        is_alone = sum(x.shape == shape for x in op.operands) <= len(squares)
        if is_square and is_alone:
            marks[op.result] = square
        square.is_reduced |= not shape
        square.is_used |= _is_indexing(op) or (bool(shape) and not (is_square and is_alone))
    if len(shape) == 2 and shape[1] == 1 and len(op.operands) == 1 and op.operands[0].shape == shape[:1]:
        marks[op.result] = op.operands[0]
    elif is_square and not squares:
        _on_square(frame, _with_batches(op))


def _with_batches(op: Op) -> Op:
    """A distribution's density broadcasts the batch of the value against its own."""
    for each in op.applied:
        if each.rule is expectation.expect_event:
            value = each.inputs[0][: len(each.inputs[0]) - len(each.arguments["event_shape"])]
            return op._replace(operands=[Tensor(value), Tensor(each.arguments["batch_shape"])])
    return op


def _is_indexing(op: Op) -> bool:
    return [each.rule for each in op.applied] == [indexing.index]


def _on_square(frame: Frame, op: Op) -> None:
    facts, marks, size = frame.path.facts, frame.path.marks, (op.result.shape or ())[0]
    rows = [x for x in op.operands if x.shape and facts.is_equal(x.shape[0], size)]
    column = next((x for x in rows if x.shape and x.shape[1:] == (1,)), None)
    vector = next((x for x in rows if x.shape and len(x.shape) == 1), None)
    detail = f"the result is ({size}, {size})"
    if vector is None or any(x.shape == op.result.shape for x in op.operands):
        return
    if column is not None and column.shape is not None:
        one = column.shape[1]
        specs = [Spec(x.shape, x.dtype) for x in op.operands if x.shape is not None]
        cause = with_operands(ShapeError("a column is broadcast against a vector"), op.callee.name, specs).cause
        if not isinstance(one, InsertedOne):
            failures.lint(frame, CODE, cause, detail, _SQUEEZE)
        elif not isinstance(one, NewAxis) and marks.get(column) is not vector:
            marks[op.result] = _Square(
                failures.suspicion(frame, CODE, cause, f"{detail}, and is only reduced", _SQUEEZE)
            )
    elif len(op.operands) == 2 and _is_indexing(op) and vector is op.operands[1]:
        cause = "index: every row gives the elements at all the indices"
        marks[op.result] = _Square(failures.suspicion(frame, CODE, cause, f"{detail}, and is only reduced", _EACH_ROW))


def _on_result(frame: Frame, result: Value) -> None:
    marks = frame.path.marks
    squares = {mark: None for mark in marks.values() if isinstance(mark, _Square)}
    for x in reachable([result]) if squares else ():
        if type(x) is Tensor and isinstance(square := marks.get(x), _Square):
            square.is_used = True
    frame.path.failures += [each.failure for each in squares if each.failure and each.is_reduced and not each.is_used]


hooks.WATCHED.update((indexing.index, expectation.expect_event))
hooks.ON_OP.append(_on_op)
hooks.ON_RESULT.append(_on_result)
