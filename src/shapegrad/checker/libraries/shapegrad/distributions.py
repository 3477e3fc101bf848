"""The parts of `distributions` that look at values, or at Python's own machinery. The rest is read from source."""

from __future__ import annotations

from shapegrad.checker.interp import attributes, calls, names
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import replaces
from shapegrad.checker.libraries.python import stdlib
from shapegrad.checker.values.kinds import Tensor, Value, is_size
from shapegrad.checker.values.objects import Descriptor, Instance, Native

replaces("*._validate_parameters", "Distribution._require", "Distribution.set_default_validate_args")(
    lambda *arguments: None
)
replaces("shapegrad.distributions.parameters.lazy_property")(lambda frame, compute: Descriptor("property", compute))
replaces("shapegrad.distributions.kl.register_kl")(lambda frame, *classes: Native(stdlib.unchanged))


@replaces("Distribution._holds")
def _holds(frame: Frame, distribution: Instance, name: Value) -> Value:
    return name in distribution.attributes


@replaces("shapegrad.distributions.kl.kl_divergence")
def _kl_divergence(frame: Frame, p: Value, q: Value) -> Value:
    """Our own rules all give the common batch's shape. A user's class may have a rule that does not."""
    if not all(isinstance(each, Instance) and each.cls.is_library for each in (p, q)):
        return calls.unfollowed(frame, [p, q])
    module = names.module_named(frame, "shapegrad.distributions.kl")
    shape = calls.call(frame, attributes.read(frame, module, "common_batch"), [p, q], {})
    return Tensor(shape if type(shape) is tuple and all(map(is_size, shape)) else None, "float")
