"""Runs a model once, and lists its primitives. Unlike a capture, a trace keeps views as ops, and knows no layouts."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from shapegrad.backends.reference import Array, owner
from shapegrad.capture import trees
from shapegrad.core.callers import user_line
from shapegrad.core.mode import Interpreter, interpreting
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.export.errors import ExportError


class Op(NamedTuple):
    """One primitive, on values by their numbers."""

    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    arguments: dict[str, Any]
    writes: tuple[int, ...]
    is_view: bool
    line: str


@dataclass
class Trace:
    """The first values are the inputs."""

    shapes: list[tuple[int, ...]] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    outputs: dict[str, int] = field(default_factory=dict)
    constants: dict[int, Array] = field(default_factory=dict)
    """The values that no op made."""
    state: set[int] = field(default_factory=set)
    """Those constants that were there before the call."""

    def outline(self) -> object:
        """Return what must be equal for two traces to be one computation at two sizes."""
        ops = [(op.name, op.inputs, op.outputs, tuple(op.arguments)) for op in self.ops]
        return ops, self.outputs, self.dtypes, list(map(len, self.shapes))


def trace(model: Callable[..., Any], arguments: Sequence[Any], translated: Collection[str]) -> Trace:
    """A fused primitive whose name is not among the `translated` is traced through its definition."""
    tracer = _Tracer(translated)
    for leaf in trees.leaves(arguments):
        if isinstance(leaf, Tensor):
            tracer.add(leaf._data)
    try:
        with interpreting(tracer):
            result = model(*arguments)
    finally:
        for array, values in reversed(tracer.overwritten):
            array[...] = values
    tracer.trace.outputs = {name: tracer.number(tensor._data) for name, tensor in named_tensors(result, "output")}
    if not tracer.trace.outputs:
        raise ExportError(f"export_onnx: the model returns no tensor, but {type(result).__name__}")
    return tracer.trace


def named_tensors(tree: Any, name: str) -> list[tuple[str, Tensor]]:
    """Return the tensors in nested containers, each named for its path."""
    if isinstance(tree, Tensor):
        return [(name, tree)]
    parts = trees.children(tree) or []
    if isinstance(tree, list | tuple):
        items = list(zip(getattr(tree, "_fields", range(len(parts))), parts, strict=True))
    else:
        items = list(zip(parts[::2], parts[1::2], strict=True))
    return [
        pair
        for key, part in items
        for pair in named_tensors(part, key if name == "output" and isinstance(key, str) and key else f"{name}_{key}")
    ]


class _Tracer(Interpreter):
    def __init__(self, translated: Collection[str]) -> None:
        self.trace = Trace()
        self.overwritten: list[tuple[Array, Array]] = []
        self._translated = translated
        self._numbers: dict[int, tuple[weakref.ref[Array], int]] = {}
        self._state_memory: set[int] = set()
        self._custom_op: str | None = None

    def add(self, array: Array) -> int:
        number = len(self.trace.shapes)
        self._numbers[id(array)] = weakref.ref(array), number
        self.trace.shapes.append(array.shape)
        self.trace.dtypes.append(array.dtype.name)
        return number

    def number(self, array: Array) -> int:
        known = self._numbers.get(id(array))
        if known is not None and known[0]() is array:
            return known[1]
        number = self.add(array)
        self.trace.constants[number] = array
        self.trace.state.add(number)
        self._state_memory.add(id(owner(array)))
        return number

    def created(self, tensor: Tensor) -> None:
        self.trace.constants[self.add(tensor._data)] = tensor._data.copy()

    def will_write(self, target: Tensor) -> None:
        self.number(target._data)
        if id(owner(target._data)) in self._state_memory:
            self.overwritten.append((target._data, target._data.copy()))

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        if (conversions := primitive.conversions(inputs, *primitive.infer(inputs, arguments))) is not None:
            with interpreting(self):
                if callable(conversions):
                    return (conversions(*inputs, **arguments),)
                inputs = tuple(
                    value if how is None else how(value) if callable(how) else wrap(np.array(value, how))
                    for value, how in zip(inputs, conversions, strict=True)
                )
        for index in primitive.written(len(inputs), arguments):
            self.will_write(inputs[index])
        results = primitive.proceed(inputs, arguments)
        self.ran(primitive, inputs, arguments, results)
        return results

    def ran(
        self, primitive: Primitive, inputs: Sequence[Tensor], arguments: Mapping[str, Any], results: Sequence[Tensor]
    ) -> None:
        if primitive.name not in self._translated and primitive.unfused is not None:
            with interpreting(self):
                same = primitive.unfused(*inputs, **arguments)
            self._numbers[id(results[0]._data)] = weakref.ref(results[0]._data), self.number(same._data)
            for residual in results[1:]:
                self.trace.ops.append(Op(primitive.name, (), (self.add(residual._data),), {}, (), False, user_line()))
            return
        numbers = tuple(self.number(value._data) for value in inputs)
        is_view = primitive.view and owner(results[0]._data) is owner(inputs[0]._data)
        outputs = tuple(self.add(result._data) for result in results)
        writes = tuple(primitive.written(len(inputs), arguments))
        self.trace.ops.append(Op(primitive.name, numbers, outputs, dict(arguments), writes, is_view, user_line()))

    def will_read(self, tensor: Tensor, call: str) -> None:
        if call in ("repr()", "str()") or self.number(tensor._data) in self.trace.state:
            return
        culprit = call if self._custom_op is None else f"the custom op `{self._custom_op}`, with {call}"
        raise ExportError(f"export_onnx: {culprit} at {user_line()} reads a tensor's values, which a file cannot do")

    def wrap_user_code(self, name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def named(*arguments: Any) -> Tensor:
            outer, self._custom_op = self._custom_op, name
            try:
                return function(*arguments)
            finally:
                self._custom_op = outer

        return named


def resized(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a new tensor of `shape` that repeats the values of this one, so that indices stay in range."""
    array = tensor._data
    for axis, size in enumerate(shape):
        array = array.take(range(size), axis, mode="wrap")
    return wrap(array.copy())
