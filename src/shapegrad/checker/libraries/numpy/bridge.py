"""Running one of our ops for NumPy. Only the shape comes from its rule, since NumPy's dtypes follow other rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from shapegrad.checker.interp import arrays, calls, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.libraries.shapegrad import tensors
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import TORCH, UNKNOWN, Tensor, Value, is_sequence, present, scalar_type
from shapegrad.checker.values.objects import External, Instance, Native, dtype_name
from shapegrad.checker.values.walking import tensors_in
from shapegrad.shapes import dtypes

NUMPY = "numpy"

DTypeRule: TypeAlias = Callable[[Sequence[Value]], str]
"""Gives a result's dtype from the operands."""


def promoted(operands: Sequence[Value]) -> str:
    """Keep a dtype that all arrays share. Of any mixture, know only the kind."""
    strong = {x.dtype for x in tensors_in(operands)}
    weak = {dtypes.default_of(kind) for each in operands if (kind := scalar_type(each))}
    has_others = len(tensors_in(operands)) < len(operands) and not weak
    if dtypes.UNKNOWN in strong | weak or not strong or has_others:
        return dtypes.UNKNOWN
    kind = max(map(dtypes.kind, strong | weak), key=dtypes.KINDS.index)
    return min(strong) if len(strong) == 1 and dtypes.kind(min(strong)) == kind else kind


def first(operands: Sequence[Value]) -> str:
    return promoted(operands[:1])


def floating(operands: Sequence[Value]) -> str:
    dtype = promoted(operands)
    return "float" if dtypes.kind(dtype) in ("bool", "int") else dtype


def real(operands: Sequence[Value]) -> str:
    return dtypes.real_of(floating(operands[:1]))


def summed(operands: Sequence[Value]) -> str:
    dtype = first(operands)
    return "int" if dtypes.kind(dtype) in ("bool", "int") else dtype


def always(dtype: str) -> DTypeRule:
    return lambda operands: dtype


def array(frame: Frame, value: Value) -> Tensor:
    """Return anything that NumPy takes for an array, as a tensor of ours whose dtype no rule objects to."""
    value = present(value)
    return Tensor(value.shape) if type(value) is Tensor else Tensor(tensors.from_data(frame, value).shape)


def each(frame: Frame, values: Value) -> Value:
    """Return a sequence of arrays. A single array counts as its rows."""
    values = present(values)
    entries = values if is_sequence(values) else arrays.rows(frame, array(frame, values))
    return tuple(sequences.mapped(entries, functools.partial(array, frame)))


def as_numpy(value: Value, dtype: str) -> Value:
    if type(value) is Instance and value.cls.record == "tuple":
        value.attributes.update({name: as_numpy(part, dtype) for name, part in value.attributes.items()})
    if is_sequence(value):
        return type(value)(sequences.mapped(value, lambda item: as_numpy(item, dtype)))
    return Tensor(value.shape, dtype, library=NUMPY) if type(value) is Tensor else value


def native(name: str, function: Callable[..., Value], dtype: DTypeRule, operands: int = 1) -> Native:
    """Return `function`, which works on our tensors, as NumPy's. Its first arguments are its `operands`."""
    recovering = arrays.recovering(function)

    def call(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        asked = keywords.pop("dtype", None)
        # For one of PyTorch's tensors, many functions give a tensor and not an array.
        if holds_records(asked) or any(type(x) is Tensor and x.library == TORCH for x in map(present, arguments)):
            return calls.unfollowed(frame, [*arguments, *keywords.values()], may_change=False)
        try:
            result = recovering(frame, *arguments, **keywords)
        except TypeError as error:
            if error.__traceback__.tb_next.tb_next is not None:  # type: ignore[union-attr]
                raise
            return calls.unfollowed(frame, [*arguments, *keywords.values()], may_change=False)
        return as_numpy(result, dtype(arguments[:operands]) if asked is None else dtype_of(asked))

    return Native(call, name)


def holds_records(dtype: Value) -> bool:
    """Tell whether an element may be a tuple or a list, so that nesting in the data says nothing of axes."""
    is_object = dtype in ("object", "O") or (type(dtype) is External and "object" in dtype.name)
    return is_object or is_sequence(dtype) or dtype is UNKNOWN or (isinstance(dtype, str) and "," in dtype)


def dtype_of(asked: Value) -> str:
    """Python's `float` is NumPy's float64."""
    name = dtype_name(asked)
    return {"float32": "float64", "complex64": "complex128"}.get(name, name) if isinstance(asked, External) else name


def function(names: str, dtype: DTypeRule = first, operands: int = 1) -> Callable[[Callable[..., Value]], None]:
    """Register a stub under some names of `numpy`."""

    def register(stub: Callable[..., Value]) -> None:
        for name in names.split():
            stubs.CALLS[f"numpy.{name}"] = native(name.rpartition(".")[2], stub, dtype, operands)

    return register
