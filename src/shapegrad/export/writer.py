"""Collects ONNX nodes. Its values have operators, so that a rule reads like its formula."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from shapegrad.backends.reference import Array
from shapegrad.export.errors import ExportError, Unsupported
from shapegrad.export.sizes import Formulas, Size, fixed
from shapegrad.shapes.symbolic.sizes import Poly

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

    @property
    def example_shape(self) -> tuple[int, ...]:
        """A size of 1 that matters to an op is 1 on every call, by a condition, even where no formula shows it."""
        return tuple(map(self.writer.formulas.environment.example, self.shape))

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
    formulas: Formulas
    """Those of the graph that is being written."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self._names: set[str] = set()
        self._counter = itertools.count()
        self._constants: dict[object, Value] = {}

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
        inputs = [each if each is None or isinstance(each, Value) else self.vector(each) for each in operands]
        _require_accepted(kind, inputs)
        names = [self.fresh_name(kind.lower()) for _ in range(count)]
        settings = {key: fixed(value) for key, value in attributes.items()}
        self.nodes.append(helper.make_node(kind, [each.name if each else "" for each in inputs], names, **settings))
        dtype = "bool" if kind in _PREDICATES else "int64" if kind in _POSITIONS else inputs[0].dtype  # type: ignore[union-attr]
        return [Value(self, name, dtype) for name in names]

    def node(self, kind: str, *operands: Value | Sequence[Size] | None, **attributes: Any) -> Value:
        return self.several(kind, 1, *operands, **attributes)[0]

    def constant(self, array: Array, name: str | None = None) -> Value:
        key = array.dtype, array.shape, array.tobytes() if name is None and array.size <= 16 else id(array)
        if key not in self._constants:
            name = self.fresh_name(name or "constant", numbered=name is None)
            self.initializers[name] = array
            self._constants[key] = Value(self, name, array.dtype.name, array.shape)
        return self._constants[key]

    def scalar(self, number: Any, dtype: str) -> Value:
        if not isinstance(number, Poly):
            return self.constant(np.asarray(number, dtype))
        return self.formulas.value(number).cast(dtype)

    def vector(self, numbers: Sequence[Any], dtype: str = "int64") -> Value:
        if not any(isinstance(number, Poly) for number in numbers):
            return self.constant(np.array(numbers, dtype))
        parts = [
            self.scalar(each, dtype).reshape([1]) if isinstance(each, Poly) else self.vector([each], dtype)
            for each in numbers
        ]
        return parts[0] if len(parts) == 1 else self.node("Concat", *parts, axis=0)

    def subgraph(self, body: Callable[..., Sequence[Value]], dtypes: Sequence[str] = ()) -> onnx.GraphProto:
        """Return the graph of `body`, which takes a value of each of `dtypes`, and may use earlier ones."""
        outer, self.nodes = self.nodes, []
        inputs = [Value(self, self.fresh_name("step"), dtype) for dtype in dtypes]
        outputs = [value.op("Identity") for value in body(*inputs)]
        nodes, self.nodes = self.nodes, outer
        taken, given = (
            [helper.make_tensor_value_info(each.name, element_type(each.dtype), None) for each in values]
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
