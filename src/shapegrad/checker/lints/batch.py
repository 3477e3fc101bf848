"""`shape-batch`: an op that mixes the samples of a batch. Only here does the spelling of a name count."""

from __future__ import annotations

from shapegrad.checker.interp import failures, hooks
from shapegrad.checker.interp.hooks import Application, Op
from shapegrad.checker.interp.path import Frame
from shapegrad.shapes.rules import attention, recurrence, softmax
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, as_atom, symbols_of

CODE = "shape-batch"
_LAYOUT = "layers take `(length, batch, width)` unless they are built with `batch_first=True`"


def _on_op(frame: Frame, op: Op) -> None:
    for application in op.applied if frame.is_near else ():
        mixed = _mixed_axis(application)
        if mixed is None:
            continue
        what, shape, axis = mixed
        if len(shape) > 1 and _is_batch(frame, shape[axis]):
            other = shape[0] if axis % len(shape) else shape[-1]
            is_similarity = symbols_of(other) & symbols_of(shape[axis])
            if not is_similarity:
                hint = _LAYOUT if op.callee.name == "forward" else "name another axis"
                hint += "; if the samples are meant to mix, give this axis another name"
                return failures.lint(
                    frame,
                    CODE,
                    f"{what} runs across the batch axis {shape[axis]}",
                    f"the input is {format_shape((op.operands and op.operands[0].shape) or shape)}",
                    hint,
                )
    return None


def _mixed_axis(application: Application) -> tuple[str, tuple[Dim, ...], int] | None:
    rule, inputs = application.rule, application.inputs
    if rule is softmax.softmax and type(axis := application.arguments["axis"]) is int:
        return "softmax", inputs[0], axis
    if rule is recurrence.recurrence:
        return "the recurrence", inputs[0], 0
    return ("attention", inputs[1], -2) if rule is attention.attention else None


def _is_batch(frame: Frame, size: Dim) -> bool:
    name = as_atom(size)
    if not isinstance(name, Symbol) or name.kind != "axis":
        return False
    is_listed = name.name.rpartition(".")[2].lstrip("*") in frame.path.contracts.settings.batch_names
    return is_listed and any(size in shape[:-1] for shape in frame.path.shapes[:1])


hooks.WATCHED.update((softmax.softmax, recurrence.recurrence, attention.attention))
hooks.ON_OP.append(_on_op)
