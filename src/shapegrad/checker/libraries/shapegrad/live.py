"""The calls by which `%load_ext shapegrad` describes a notebook's live variables. They exist only here."""

from __future__ import annotations

from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import stub
from shapegrad.checker.values.heap import Table
from shapegrad.checker.values.kinds import UNKNOWN, Tensor, Value
from shapegrad.checker.values.objects import Class, Instance


@stub("shapegrad.live_array")
def _array(frame: Frame, shape: tuple[int, ...], dtype: str, library: str) -> Value:
    return Tensor(shape, dtype, None, library)


@stub("shapegrad.live_object")
def _object(frame: Frame, cls: Value, attributes: Table) -> Value:
    if not isinstance(cls, Class) or cls.choices is not None:
        return UNKNOWN
    instance = Instance(cls, None)
    instance.attributes.update(attributes)
    if "training" in attributes and cls.is_network:
        frame.path.mode_was_set |= instance.attributes.pop("training") is not True
    return instance
