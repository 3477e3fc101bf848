"""int8 weights for inference."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, TypeVar

import numpy as np

from shapegrad.core import _dispatch
from shapegrad.core.dtypes import kind_of
from shapegrad.core.memory import array_of, host_values
from shapegrad.core.tensor import Tensor
from shapegrad.graph.python.control import unobserved
from shapegrad.nn.linear import Linear
from shapegrad.nn.loading import SCALES, VALUES
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.nn.sequence.embedding import Embedding
from shapegrad.ops.quantization import quantize_rows, quantized_weight

_M = TypeVar("_M", bound=Module)


def quantize(model: _M) -> _M:
    """Give each `Linear` and `Embedding` in `model` int8 weights, in place and for inference, and return the model.

    Each `weight` becomes the parameters `weight_int8` and `weight_scale`, with one scale for each row, in every module
    that shares it. `layer.weight` still reads as the float matrix that they stand for, but cannot be changed or
    trained. If a layer cannot be quantized, none is.
    """
    if not hasattr(model, "named_modules"):
        raise TypeError(f"quantize takes a module, not {type(model).__name__}")
    for holders in _holders_of_weights(model):
        weight = getattr(*holders[0])
        values, scales = (_dispatch.wrap_like(part, weight) for part in quantize_rows(weight._read("nn.quantize")))
        kind = next(each for each in type(weight).__mro__ if each.__module__.startswith("shapegrad."))
        parts = {SCALES: kind(scales, weight.requires_grad), VALUES: kind(values, False)}
        for module, name in holders:
            delattr(module, name)
            for suffix, part in parts.items():
                module.register_parameter(name + suffix, part)
            _make_property(module, name)
    return model


def _holders_of_weights(model: Module) -> list[list[tuple[Module, str]]]:
    """Return the modules and attributes that hold each weight. The weights are not kept, so each is freed in turn."""
    modules = list(model.named_modules())
    holders: dict[Hashable, list[tuple[Module, str]]] = {}
    for path, module in modules:
        if isinstance(module, Linear | Embedding) and not hasattr(module, "weight" + VALUES):
            weight = dict(module._own_parameters()).get("weight")
            if problem := _problem(weight):
                raise ValueError(f"quantize: the weight of {path or type(module).__name__} {problem}")
            holders[_place(module.weight)] = []
    for path, module in modules:
        for name, parameter in module._own_parameters():
            if (place := _place(parameter)) not in holders:
                continue
            if getattr(module, name, None) is not parameter or name not in vars(module):
                raise ValueError(f"quantize: a weight is also an item of {path}, where it cannot be replaced")
            holders[place].append((module, name))
    return list(holders.values())


def _problem(weight: Parameter | None) -> str:
    if weight is None:
        return "is no parameter of its own; remove its parametrization or weight norm first"
    if weight.ndim != 2:
        return f"has the shape {weight.shape}, and is no matrix; a lazy layer must run once first"
    if kind_of(weight.dtype) != "f":
        return f"is {weight.dtype}, and must be a float"
    with np.errstate(invalid="ignore"):
        extremes = [np.float64(reduce(host_values(weight), initial=0)) for reduce in (np.min, np.max)]
    return "" if np.isfinite(extremes).all() else "holds NaN or infinity"


def _place(weight: Tensor) -> Hashable:
    """Parameters on the same memory are tied too."""
    array = array_of(weight)
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _make_property(module: Any, name: str) -> None:
    plain, names = getattr(module.__class__, "_quantized", (module.__class__, ()))
    module.__class__ = _quantized_class(plain, (*names, name))


@functools.cache
def _quantized_class(plain: type, names: tuple[str, ...]) -> Any:
    """A property needs a class. Its `forward` stays the layer's own, which reads the property."""

    def reduce(self: Module, protocol: int) -> object:
        return _blank, (plain, names), dict(vars(self))

    members = {name: _weight_property(name) for name in names}
    return type(
        f"Quantized{plain.__name__}", (plain,), {**members, "_quantized": (plain, names), "__reduce_ex__": reduce}
    )


def _blank(plain: type, names: tuple[str, ...]) -> object:
    return object.__new__(_quantized_class(plain, names))


def _weight_property(name: str) -> property:
    values, scales = name + VALUES, name + SCALES

    def read(module: Module) -> Tensor:
        return unobserved(quantized_weight, getattr(module, values), getattr(module, scales))

    def write(module: Module, value: object) -> None:
        raise RuntimeError(f"{name} is quantized, and cannot be replaced; set or tie it before calling nn.quantize")

    return property(read, write)
