"""Collects ONNX nodes. Its values have operators, so that a rule reads like its formula."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shapegrad.backends.reference import Array
from shapegrad.export.errors import ExportError, Unsupported
from shapegrad.export.sizes import Size, Varying, Whole, fixed, real_formula, whole_formula

OPSET = 19
IR_VERSION = 9

_LARGEST_FILE = 2**31 - 1
"""Protocol buffers allow no more."""
_ENTRY_BYTES = 128
"""Room for a tensor's shape and dtype."""

_PREDICATES = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"})
_POSITIONS = frozenset({"Shape", "Size", "ArgMax", "ArgMin", "NonZero"})


def element_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _binary(kind: str, *, reflected: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        operands = self, self.like(other)
        return self.writer.node(kind, *(operands[::-1] if reflected else operands))

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the file. Only one that stands for a traced tensor knows its `shape`."""

    writer: Writer
    name: str
    dtype: str
    shape: tuple[Size, ...] = ()

    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", reflected=True)
    __matmul__, __and__, __or__ = _binary("MatMul"), _binary("And"), _binary("Or")
    __lt__, __gt__, equals = _binary("Less"), _binary("Greater"), _binary("Equal")

    def __neg__(self) -> Value:
        return self.op("Neg")

    def __invert__(self) -> Value:
        return self.op("Not")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def like(self, number: Any) -> Value:
        """Return a number as a value of this one's dtype."""
        return number if isinstance(number, Value) else self.writer.scalar(number, self.dtype)

    def op(self, kind: str, *others: Value | Sequence[Size] | None, **attributes: Any) -> Value:
        """Return the node `kind` of this value and `others`, among which a sequence is a vector of integers."""
        return self.writer.node(kind, self, *others, **attributes)

    def cast(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        return replace(self.op("Cast", to=element_type(dtype)), dtype=dtype, shape=self.shape)

    def choose(self, chosen: Any, other: Any) -> Value:
        """Return `chosen` where this is true, and elsewhere `other`. One of them may be a number."""
        model = chosen if isinstance(chosen, Value) else other
        first: Value = model.like(chosen)
        second: Value = model.like(other)
        if model.dtype == "bool":  # runtimes lack that Where
            return (self & first) | (~self & second)
        return replace(self.op("Where", first, second), dtype=model.dtype)

    def reshape(self, shape: Sequence[Size]) -> Value:
        return self.op("Reshape", shape, allowzero=int(-1 not in shape))

    def transpose(self, axes: Iterable[int]) -> Value:
        axes = list(axes)
        return self if axes == sorted(axes) else self.op("Transpose", perm=axes)


class Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self._names: set[str] = set()
        self._counter = itertools.count()
        self._small: dict[object, Value] = {}
        self._sources: dict[Varying, tuple[Value, int]] = {}
        self._sizes: dict[Varying, Value] = {}

    def fresh_name(self, stem: str, *, numbered: bool = True) -> str:
        name = f"{stem}_{next(self._counter)}" if numbered else stem
        if name in self._names or not name:
            return self.fresh_name(stem)
        self._names.add(name)
        return name

    def several(
        self, kind: str, count: int, *operands: Value | Sequence[Size] | None, **attributes: Any
    ) -> list[Value]:
        """Append a node of `count` results, and return them."""
        inputs = [each if each is None or isinstance(each, Value) else self.integers(each) for each in operands]
        _require_accepted(kind, inputs)
        names = [self.fresh_name(kind.lower()) for _ in range(count)]
        settings = {key: fixed(value) for key, value in attributes.items()}
        self.nodes.append(helper.make_node(kind, [each.name if each else "" for each in inputs], names, **settings))
        dtype = "bool" if kind in _PREDICATES else "int64" if kind in _POSITIONS else inputs[0].dtype  # type: ignore[union-attr]
        return [Value(self, name, dtype) for name in names]

    def node(self, kind: str, *operands: Value | Sequence[Size] | None, **attributes: Any) -> Value:
        return self.several(kind, 1, *operands, **attributes)[0]

    def constant(self, array: Array, name: str | None = None) -> Value:
        key = array.dtype, array.shape, array.tobytes() if name is None and array.size <= 16 else object()
        if key not in self._small:
            name = self.fresh_name(name or "constant", numbered=name is None)
            self.initializers[name] = array
            self._small[key] = Value(self, name, array.dtype.name, array.shape)
        return self._small[key]

    def learn_sizes(self, value: Value) -> None:
        """Let formulas use the sizes of `value`."""
        for axis, size in enumerate(value.shape):
            if isinstance(size, Varying):
                self._sources.setdefault(size, (value, axis))

    def scalar(self, number: Any, dtype: str) -> Value:
        if not isinstance(number, Varying):
            return self.constant(np.asarray(number, dtype))
        if all(isinstance(value, int) for value in number.values):
            return self._size(number).reshape(()).cast(dtype)
        factor, base, power, over = real_formula(number, list(self._sources))
        value = self._whole(base).cast("float64")
        value = value if power == 1 else value.op("Pow", value.like(power))
        value = value if over is None else value / self._whole(over).cast("float64")
        return (value if factor == 1 else value * factor).reshape(()).cast(dtype)

    def integers(self, sizes: Sequence[Size]) -> Value:
        """Return an int64 vector."""
        if not any(isinstance(size, Varying) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        parts = [self._size(size) if isinstance(size, Varying) else self.integers([size]) for size in sizes]
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    def _size(self, size: Varying) -> Value:
        if size not in self._sizes:
            if size in self._sources:
                value, axis = self._sources[size]
                self._sizes[size] = value.op("Shape", start=axis, end=axis + 1)
            else:
                self._sizes[size] = self._whole(whole_formula(size, list(self._sources)))
        return self._sizes[size]

    def _whole(self, formula: Whole) -> Value:
        terms = []
        for sizes, factor in formula.terms:
            product: Value = functools.reduce(operator.mul, map(self._size, sizes))
            terms.append(product if factor == 1 else product * factor)
        total: Value = functools.reduce(operator.add, terms)
        total = total + formula.offset if formula.offset else total
        return total if formula.divisor == 1 else total / formula.divisor

    def subgraph(self, dtype: str, count: int, body: Callable[..., Sequence[Value]]) -> onnx.GraphProto:
        """Return the graph of `body`, which takes `count` values, may use earlier ones, and needs no dynamic size."""
        outer, self.nodes = self.nodes, []
        inputs = [Value(self, self.fresh_name("step"), dtype) for _ in range(count)]
        outputs = [value.op("Identity") for value in body(*inputs)]
        nodes, self.nodes = self.nodes, outer
        taken, given = (
            [helper.make_tensor_value_info(each.name, element_type(dtype), None) for each in values]
            for values in (inputs, outputs)
        )
        return helper.make_graph(nodes, self.fresh_name("body"), taken, given)

    def model(
        self, name: str, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, name, inputs, outputs)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, producer_name="shapegrad", opset_imports=opsets, ir_version=IR_VERSION)
        used = set(_inputs_of(self.nodes))
        arrays = {key: array for key, array in self.initializers.items() if key in used}
        # Counted beforehand, since a message that is too large cannot even be measured.
        nbytes = model.ByteSize() + sum(array.nbytes + len(key) + _ENTRY_BYTES for key, array in arrays.items())
        if nbytes > _LARGEST_FILE:
            raise ExportError(f"export_onnx: the model takes {nbytes:,} bytes, and one ONNX file holds 2 GiB")
        for key, array in arrays.items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array, order="C"), key))
        return model


def _require_accepted(kind: str, inputs: Sequence[Value | None]) -> None:
    """Refuse a dtype that the specification does not give the operator."""
    accepted = _accepted_types(kind)
    for position, value in enumerate(inputs):
        if value is not None:
            spelled = onnx.TensorProto.DataType.Name(element_type(value.dtype)).lower()
            if f"tensor({spelled})" not in accepted[min(position, len(accepted) - 1)]:
                raise Unsupported(f"on {value.dtype}")


@functools.cache
def _accepted_types(kind: str) -> list[set[str]]:
    return [set(each.types) for each in onnx.defs.get_schema(kind, OPSET).inputs]


def _inputs_of(nodes: Iterable[onnx.NodeProto]) -> Iterable[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _inputs_of(attribute.g.node)
