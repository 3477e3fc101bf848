"""A table of a model's layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapegrad.capture.tables import Table, count, size, table
from shapegrad.core import trees
from shapegrad.core.dtypes import DTypeLike, as_dtype
from shapegrad.core.memory import array_of, memory_of
from shapegrad.core.mode import Interpreter, interpreting
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.export.evaluation import evaluating, hooked, suited, unwrapped
from shapegrad.graph.signature import Declared, Signature
from shapegrad.nn.module import Module
from shapegrad.ops.creation import zeros
from shapegrad.shapes.errors import DTypeError


class Summary(Table):
    """The table as text, with its totals as numbers."""

    __module__ = "shapegrad"

    parameters: int
    """The number of elements in all parameters. A tied one counts once."""
    trainable: int
    flops: int
    """Of one forward pass. A multiply-add counts as two."""
    parameter_bytes: int
    activation_bytes: int
    """The memory of all that one forward pass computes, which bounds what backward keeps."""
    svg: str | None = None
    """The drawing, if one was asked for."""

    def _repr_html_(self) -> str:
        return super()._repr_html_() + ("" if self.svg is None else f'<div class="mathjax_ignore">{self.svg}</div>')


@dataclass
class _Row:
    module: Module
    output: str = ""
    flops: int = 0
    nbytes: int = 0


class _Meter(Interpreter):
    """Charges each op to every module that is running."""

    def __init__(self) -> None:
        self.rows: list[_Row] = []
        self._running: list[_Row] = []

    def enter(self, module: Module, args: object) -> None:
        self.rows.append(_Row(module))
        self._running.append(self.rows[-1])

    def leave(self, module: Module, args: object, output: object) -> None:
        shapes = [str(tuple(leaf.shape)) for leaf in trees.leaves(output) if isinstance(leaf, Tensor)]
        self._running.pop().output = ", ".join(shapes)

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        results = primitive.proceed(inputs, arguments)
        if not (primitive.view and memory_of(results[0]) is memory_of(inputs[0])):
            shapes = [[getattr(value, "shape", ()) for value in values] for values in (inputs, results)]
            flops = primitive.flops(*shapes, **arguments)
            for row in self._running:
                row.flops += flops
                row.nbytes += sum(array_of(result).nbytes for result in results)
        return results


def summary(
    model: Module,
    input_shape: Sequence[int] | Tensor,
    *more: Sequence[int] | Tensor,
    dtype: DTypeLike | None = None,
    draw: bool = False,
) -> Summary:
    """Return a table of each layer's output shape, parameters, FLOPs and memory, in the order that they run.

    Give one shape, batch axis included, or one tensor for each argument. The model runs once, in evaluation mode, on
    zeros of `dtype`: by default what `forward` is annotated with. A layer's figures include those of its parts.
    With `draw`, the result's `svg` is a picture of the model, with symbolic shapes on its edges.
    """
    model = unwrapped(model)
    if not isinstance(model, Module):
        raise TypeError(f"summary takes a module, not {type(model).__name__}")
    given = [input_shape, *more]
    arguments = list(Signature(model).arguments(tuple(map(_placeholder, given)), {}))
    floating = next((parameter.dtype for parameter in model.parameters()), as_dtype(float))
    try:
        inputs = [_input(*pair, dtype, floating) for pair in zip(given, arguments, strict=True)]
        rows = _measure(model, inputs)
    except (DTypeError, TypeError) as error:
        # Without an annotation, only the first layer can tell that it takes indices.
        if dtype is not None or "dtype" not in f"{type(error).__name__} {error}".lower():
            raise
        try:
            inputs = [_input(*pair, None, np.int64) for pair in zip(given, arguments, strict=True)]
            rows = _measure(model, inputs)
        except TypeError:
            raise error from None
    report = _report(model, rows)
    if draw:
        from shapegrad.export.dataflow import dataflow
        from shapegrad.export.drawing import drawing

        report.svg = drawing(dataflow(model, inputs))
    return report


def _placeholder(given: Sequence[int] | Tensor) -> Tensor:
    if isinstance(given, Tensor):
        return given
    if not isinstance(given, Sequence) or not all(isinstance(each, int | np.integer) for each in given):
        raise TypeError(f"summary: a shape is a tuple of integers, such as (32, 784), not {given!r}")
    return zeros([0] * len(given))


def _input(given: Sequence[int] | Tensor, argument: Declared, dtype: DTypeLike | None, default: DTypeLike) -> Tensor:
    if isinstance(given, Tensor):
        return given
    if dtype is None:
        choices = [np.dtype(default).name, "float32", "int64", *argument.dtypes]
        dtype = next(choice for choice in choices if choice in argument.dtypes or not argument.dtypes)
    return zeros(given, dtype=dtype)


def _measure(model: Module, inputs: list[Tensor]) -> list[_Row]:
    meter = _Meter()
    with hooked(model, meter.enter, meter.leave), evaluating(model), interpreting(meter):
        model(*suited(model, inputs))
    return meter.rows


def _report(model: Module, rows: list[_Row]) -> Summary:
    names = {id(module): name for name, module in model.named_modules()}
    called = {id(row.module) for row in rows}
    # A layer may own parameters that others use without calling it.
    rows = rows + [
        _Row(module)
        for module in model.modules()
        if id(module) not in called and any(map(id, module.parameters(recurse=False)))
    ]
    cells = []
    for row in rows:
        name, kind = names[id(row.module)], type(row.module).__name__
        label = f"{'  ' * (name.count('.') + 1)}{name} ({kind})" if name else kind
        parameters = sum(parameter.numel() for parameter in row.module.parameters())
        cells.append([label, row.output or "-", count(parameters), count(row.flops), size(row.nbytes)])

    totals = {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "trainable": sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad),
        "flops": rows[0].flops,
        "parameter_bytes": sum(array_of(parameter).nbytes for parameter in model.parameters()),
        "activation_bytes": rows[0].nbytes,
    }
    lines = [
        "",
        f"Parameters: {count(totals['parameters'])} ({count(totals['trainable'])} trainable)",
        f"FLOPs: {count(totals['flops'])} in one forward pass",
        f"Memory: {size(totals['parameter_bytes'])} of parameters, {size(totals['activation_bytes'])} of activations",
    ]
    report = table(Summary, [], ["Layer", "Output shape", "Parameters", "FLOPs", "Memory"], cells, lines, left=2)
    vars(report).update(totals)
    return report
