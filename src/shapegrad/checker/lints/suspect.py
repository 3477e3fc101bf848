"""`shape-suspect`: calls that are legal, and never meant."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from shapegrad.checker.interp import failures, hooks
from shapegrad.checker.interp.hooks import Application, Op
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.annotations import Shaped
from shapegrad.checker.values.kinds import OURS, Tensor
from shapegrad.checker.values.objects import Function
from shapegrad.shapes.rules import attention, gathering, softmax
from shapegrad.shapes.spec import format_shape, product
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Dim

CODE = "shape-suspect"
_MASKING = ("multiply", "where", "masked_fill")
_PAIRED_IN_PYTORCH = ("max", "min", "median", "sort")
"""These give values and indices there, and values alone here."""


def _on_op(frame: Frame, op: Op) -> None:
    if not frame.is_near:
        return
    for application in op.applied:
        if (application.rule is softmax.softmax and op.callee.name != "forward") or _is_a_softmax_layer(op):
            _softmax_of_one(frame, application)
        elif application.rule is attention.attention and application.arguments["causal"] is True:
            _causal_with_more_keys(frame, application)
        elif application.rule is gathering.gather and op.callee.name == "gather":
            _gather_of_one_row(frame, application)
    _masked_total(frame, op)
    _first_of_a_pair(frame, op)


def _is_a_softmax_layer(op: Op) -> bool:
    return len(op.applied) == 1 and op.applied[0].rule is softmax.softmax and op.applied[0].result == op.result.shape


def _softmax_of_one(frame: Frame, application: Application) -> None:
    """The first step of decoding has one key, so any path on which the axis is longer clears the line."""
    (shape,), axis, path = application.inputs, application.arguments["axis"], frame.path
    is_own = frame.bindings is not None or frame.caller is None
    if not shape or type(axis) is not int or shape[axis] != 1 or not is_own or frame.unrolling or path.merging:
        path.suspects[CODE, frame.node] = None
    elif (CODE, frame.node) not in path.suspects:
        cause = f"softmax over one element gives a constant: axis {axis} of {format_shape(shape)}"
        path.suspects[CODE, frame.node] = failures.suspicion(
            frame, CODE, cause, "", "name another axis, or use `sigmoid`"
        )


def _causal_with_more_keys(frame: Frame, application: Application) -> None:
    queries, keys = application.inputs[0][-2], application.inputs[1][-2]
    if frame.path.facts.is_nonnegative(keys - queries - 1):
        hint = "query i sees keys 0 to i only; for cached keys, pass a mask such as `ones(t, s).tril(s - t).bool()`"
        failures.lint(
            frame, CODE, "`is_causal` hides the last keys from every query", f"{queries} queries, {keys} keys", hint
        )


def _gather_of_one_row(frame: Frame, application: Application) -> None:
    (shape, index), axis = application.inputs, application.arguments["axis"]
    for at, (size, taken) in enumerate(zip(shape, index, strict=True)):
        if type(axis) is int and at != axis % len(shape) and taken == 1 and not frame.path.facts.is_equal(size, 1):
            cause = f"gather reads one row of many: {format_shape(shape)}, {format_shape(index)}"
            hint = "the index does not broadcast: unsqueeze it on the gathered axis, expand it, or slice the input"
            return failures.lint(frame, CODE, cause, f"axis {at} is {size}, but the index's is 1", hint)
    return None


class _Total(NamedTuple):
    """A loss that is reduced."""

    shape: tuple[Dim, ...]
    """That of its target."""

    def fits(self, facts: Facts, mask: tuple[Dim, ...]) -> bool:
        """Tell whether a mask has the loss's elements, or its rows."""
        pairs: list[tuple[Any, Any]] = [(product(self.shape), product(mask)), *zip(self.shape[:1], mask)]  # noqa: B905
        return any(size != 1 and facts.is_equal(size, other) for size, other in pairs)


def _masked_total(frame: Frame, op: Op) -> None:
    marks, shape = frame.path.marks, op.result.shape or ()
    totals = [mark for x in op.operands if isinstance(mark := marks.get(x), _Total)]
    if not shape and isinstance(op.callee, Function) and _is_a_loss(op.callee) and op.operands:
        marks[op.result] = _Total(op.operands[:2][-1].shape or ())
    elif totals and not shape:
        marks[op.result] = totals[0]
    elif op.callee.name in _MASKING and any(total.fits(frame.path.facts, shape) for total in totals):
        cause = f"a loss that is already reduced is spread over {format_shape(shape)}"
        failures.lint(frame, CODE, cause, "every element gets the same loss", 'ask the loss for `reduction="none"`')


def _is_a_loss(function: Function) -> bool:
    declared = function.node.args
    has_reduction = any(each.arg == "reduction" for each in (*declared.args, *declared.kwonlyargs))
    return has_reduction or function.module.name.endswith(".loss")


def _first_of_a_pair(frame: Frame, op: Op) -> None:
    node, marks = frame.node, frame.path.marks
    if op.callee.name in _PAIRED_IN_PYTORCH and op.result.library == OURS:
        marks[op.result] = node
        return
    is_of_a_pair = isinstance(node, ast.Subscript) and op.operands and marks.get(op.operands[0]) is node.value
    if is_of_a_pair and (index := getattr(getattr(node, "slice", None), "value", None)) in (0, 1):
        cause = f"`[{index}]` picks one row of the values, and not PyTorch's {'indices' if index else 'values'}"
        hint = "drop the `[0]`, and take indices from `argmax` or `argsort`; for one row, index before reducing"
        marks[op.result] = key = CODE, node
        frame.path.suspects.setdefault(key, failures.suspicion(frame, CODE, cause, "", hint))


def _on_annotation(frame: Frame, hint: Shaped, x: Tensor, sizes: Mapping[str, Dim]) -> None:
    """A row of the values that fits its annotation was meant."""
    if (key := frame.path.marks.get(x)) in frame.path.suspects:
        frame.path.suspects[key] = None


hooks.ON_ANNOTATION.append(_on_annotation)
hooks.WATCHED.update((softmax.softmax, attention.attention, gathering.gather))
hooks.ON_OP.append(_on_op)
