"""Turns traces of one computation at several sizes into one ONNX model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from shapegrad.export.errors import CannotVary, ExportError, Unsupported
from shapegrad.export.rules import RULES
from shapegrad.export.rules.indexing import positions_of, select, written
from shapegrad.export.sizes import Size, Varying, merged
from shapegrad.export.trace import Op, Trace
from shapegrad.export.writer import Value, Writer, element_type

Dimensions = Sequence[int | str]


def translate(
    name: str,
    traces: Sequence[Trace],
    inputs: Sequence[tuple[str, Dimensions]],
    output_axes: Sequence[str | None],
    parameters: Mapping[int, str],
) -> onnx.ModelProto:
    """`output_axes` are names from the result's annotation, and `parameters` names arrays by their `id`."""
    translation = _Translation(traces, parameters)
    writer, first = translation.writer, traces[0]
    labels: dict[Size, str] = {}
    described = []
    for number, (label, dimensions) in enumerate(inputs):
        value = translation.define(number, translation.blank(number, writer.fresh_name(label, numbered=False)))
        described.append(helper.make_tensor_value_info(value.name, element_type(value.dtype), dimensions))
        for size, axis in zip(value.shape, dimensions, strict=True):
            if isinstance(size, Varying) and isinstance(axis, str):
                labels.setdefault(size, axis)
    names = [writer.fresh_name(label, numbered=False) for label in first.outputs]
    for index in _needed(first):
        translation.add(index)

    outputs = []
    for label, number in zip(names, first.outputs.values(), strict=True):
        value = translation.read(number)
        writer.nodes.append(helper.make_node("Identity", [value.name], [label]))
        declared = output_axes if len(output_axes) == value.ndim and len(names) == 1 else [None] * value.ndim
        shape = [
            size if isinstance(size, int) else labels.setdefault(size, axis or f"{label}_{position}")
            for position, (size, axis) in enumerate(zip(value.shape, declared, strict=True))
        ]
        outputs.append(helper.make_tensor_value_info(label, element_type(value.dtype), shape))
    return writer.model(name, described, outputs)


def _needed(trace: Trace) -> list[int]:
    """Return the ops that the outputs depend on, and those that change the model, which are errors."""
    roots = list(range(len(trace.shapes)))
    for op in trace.ops:
        if op.is_view:
            roots[op.outputs[0]] = roots[op.inputs[0]]
    wanted, kept = {roots[number] for number in trace.outputs.values()}, []
    for index, op in reversed(list(enumerate(trace.ops))):
        changed = {roots[op.inputs[position]] for position in op.writes}
        if not wanted.isdisjoint([*(roots[number] for number in op.outputs), *changed]) or changed & trace.state:
            kept.append(index)
            wanted.update(roots[number] for number in op.inputs)
    return kept[::-1]


class _Translation:
    """ONNX has no writes. A write makes a new value for the tensor that owns the memory, and its views anew from it."""

    def __init__(self, traces: Sequence[Trace], parameters: Mapping[int, str]) -> None:
        self.writer = Writer()
        self._traces, self._first, self._parameters = traces, traces[0], parameters
        self._values: dict[int, Value] = {}
        self._views: dict[int, int] = {}
        """The op that made each view."""

    def blank(self, number: int, name: str = "") -> Value:
        shape = tuple(map(merged, zip(*(trace.shapes[number] for trace in self._traces), strict=True)))
        return Value(self.writer, name, self._first.dtypes[number], shape)

    def define(self, number: int, value: Value) -> Value:
        blank = self.blank(number)
        self._values[number] = value = replace(blank, name=value.cast(blank.dtype).name)
        self.writer.learn_sizes(value)
        return value

    def read(self, number: int) -> Value:
        if number in self._values:
            return self._values[number]
        if number in self._views:
            return self.define(number, self._apply(self._views[number]))
        if number not in self._first.constants:
            op = next(op for op in self._first.ops if number in op.outputs)
            raise ExportError(f"export_onnx: the second result of `{op.name}` at {op.line} has no ONNX form")
        first, *others = arrays = [trace.constants[number] for trace in self._traces]
        if all(other is first or np.array_equal(other, first, equal_nan=True) for other in others):
            return self.define(number, self.writer.constant(first, self._parameters.get(id(first))))
        if any(array.size != 1 for array in arrays):
            raise CannotVary([(array.shape, array.tobytes()) for array in arrays], "a tensor is made from Python data")
        scalar = self.writer.scalar(Varying(tuple(array.item() for array in arrays)), first.dtype.name)
        return self.define(number, scalar.reshape(first.shape) if first.ndim else scalar)

    def add(self, index: int) -> None:
        op = self._first.ops[index]
        try:
            if any(self._first.dtypes[number].startswith("complex") for number in (*op.inputs, *op.outputs)):
                raise Unsupported("on complex numbers")
            if op.name in ("assign", "assign_at"):
                self._write(index)
            elif op.name not in RULES:
                raise Unsupported
            else:
                self.define(op.outputs[0], self._apply(index))
                if op.is_view:
                    self._views[op.outputs[0]] = index
        except Unsupported as detail:
            subject = f"`{op.name}` {detail}".rstrip()
            raise ExportError(f"export_onnx: cannot export {subject}, at {op.line}") from None
        except CannotVary as error:
            what = str(error) or f"a number in `{op.name}` follows no formula that the export knows"
            raise CannotVary(error.values, f"{what}, at {op.line}") from None

    def _arguments(self, index: int) -> dict[str, object]:
        names = self._first.ops[index].arguments
        return {name: merged([trace.ops[index].arguments[name] for trace in self._traces]) for name in names}

    def _apply(self, index: int, source: Value | None = None) -> Value:
        op = self._first.ops[index]
        inputs = [self.read(number) for number in op.inputs] if source is None else [source]
        result = self.blank(op.outputs[0])
        return replace(RULES[op.name](result, *inputs, **self._arguments(index)), shape=result.shape)

    def _lineage(self, number: int) -> tuple[int, list[int]]:
        """Return the tensor that owns this one's memory, and the ops that lead from there to here."""
        steps: list[int] = []
        while number in self._views:
            steps.insert(0, self._views[number])
            number = self._first.ops[steps[0]].inputs[0]
        return number, steps

    def _write(self, index: int) -> None:
        op: Op = self._first.ops[index]
        root, steps = self._lineage(op.inputs[0])
        if root in self._first.state:
            raise Unsupported("to a tensor that outlives the call")
        whole, value, *tensors = map(self.read, (root, *op.inputs[1:]))
        if not steps and not tensors:
            same = value.shape == whole.shape
            result = value if same else value.op("Expand", whole.op("Shape")).op("Reshape", whole.op("Shape"))
        else:
            positions = positions_of(whole)
            for step in steps:
                positions = self._apply(step, positions)
            if tensors:
                positions = select(positions, positions.ndim, tensors, self._arguments(index)["key"])  # type: ignore[arg-type]
            result = written(whole, positions, value)
        self.define(root, result)
        for view in self._views:
            if self._lineage(view)[0] == root:
                self._values.pop(view, None)
