"""`torch.autograd`, the switches for gradients, and optimisers."""

from __future__ import annotations

from shapegrad.checker.interp import attributes, calls, classes
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import ARRAY_TYPES, CALLS, VALUES, stub
from shapegrad.checker.libraries.shapegrad import tensors
from shapegrad.checker.libraries.torch.devices import scope
from shapegrad.checker.libraries.torch.tensors import DIALECT, same
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import FOREIGN, MISSING, SOME_BOOL, TORCH, UNKNOWN, Tensor, Value, is_sequence
from shapegrad.checker.values.objects import Class, Descriptor, External, Instance, Native

_SWITCHES = ("no_grad", "enable_grad", "inference_mode", "set_grad_enabled")
_WATCHERS = ("detect_anomaly", "set_detect_anomaly", "record_function", "once_differentiable")

stub(*[f"{DIALECT}.{each}.{name}" for each in ("_gradients", "autograd") for name in (*_SWITCHES, *_WATCHERS)])(scope)
CALLS[f"{DIALECT}._gradients.is_grad_enabled"] = CALLS["shapegrad.is_grad_enabled"]
stub(f"{DIALECT}._gradients.register_hook")(lambda frame, x, hook: FOREIGN)


@stub(f"{DIALECT}._gradients.backward")
def _backward(frame: Frame, y: Value, gradient: Value = None, *flags: Value, **options: Value) -> None:
    tensors.backward(frame, y, gradient)


VALUES[f"{DIALECT}.autograd.Variable"] = External(f"{DIALECT}.autograd.Tensor")  # Every tensor is one.
ARRAY_TYPES[f"{DIALECT}.autograd.Tensor"] = TORCH
stub(f"{DIALECT}.autograd.Tensor")(same)


@stub(f"{DIALECT}.autograd.grad")
def _grad(
    frame: Frame, outputs: Value, inputs: Value, grad_outputs: Value = None, *flags: Value, **options: Value
) -> Value:
    if options.get("is_grads_batched", False) is not False:
        return calls.unfollowed(frame, [outputs, inputs], may_change=False)
    if isinstance(outputs, Tensor) and not is_sequence(grad_outputs):
        tensors.backward(frame, outputs, grad_outputs)
    return tuple(inputs) if is_sequence(inputs) else (inputs,) if isinstance(inputs, Tensor) else UNKNOWN


def _apply(frame: Frame, cls: Class, /, *arguments: Value, **keywords: Value) -> Value:
    takes_context = classes.member(frame, cls, "setup_context") is MISSING
    context = [Instance(_CONTEXT, None)] if takes_context else []
    return calls.call(frame, attributes.read(frame, cls, "forward"), [*context, *arguments], keywords)


_NOTES = ("save_for_backward", "save_for_forward", "mark_dirty", "mark_non_differentiable", "set_materialize_grads")
_CONTEXT = Class(
    "FunctionCtx",
    {
        **dict.fromkeys(_NOTES, Native(lambda frame, *values: None, takes_runs=True)),
        "needs_input_grad": tuple(sequences.any_number_of(SOME_BOOL)),
    },
)
VALUES[f"{DIALECT}.autograd.Function"] = Class("Function", {"apply": Descriptor("classmethod", Native(_apply))})
