"""Runs each op as eager code does, applies its shape rule to polynomials, and writes it down."""

from __future__ import annotations

import dataclasses
import operator
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.callers import user_line
from shapegrad.core.dtypes import NAMES
from shapegrad.core.hollow import Hollow, unsaved
from shapegrad.core.memory import array_of, memory_of, move
from shapegrad.core.mode import Interpreter, current_mode, interpreting
from shapegrad.core.primitive import Primitive
from shapegrad.core.storage import fetch, owner
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.formulas.environment import Environment, mapped, terms_in
from shapegrad.formulas.numbers import KINDS, apply, environment_of, example, from_terms, pinned, to_terms
from shapegrad.formulas.solver import TracingSolver
from shapegrad.graph.ir import Graph, Op, Value
from shapegrad.graph.python.control import unobserved
from shapegrad.ops.conversion import _COPY
from shapegrad.shapes.solver import DATA_DEPENDENT
from shapegrad.shapes.spec import Spec
from shapegrad.shapes.symbolic.sizes import Dim

_T = TypeVar("_T")


class ByArray(Generic[_T]):
    """A dict that tells arrays apart by identity, and keeps none alive: memory is freed as in eager code."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Array], _T]] = {}

    def __setitem__(self, array: Array, value: _T) -> None:
        self._entries[id(array)] = weakref.ref(array), value

    def get(self, array: Array) -> _T | None:
        entry = self._entries.get(id(array))
        return entry[1] if entry is not None and entry[0]() is array else None


class _Literal(NamedTuple):
    """Memory that the call filled without an op, as `sg.tensor` does, and its values when an op first took it."""

    array: weakref.ref[Array]
    values: Array


class Tracer(Interpreter):
    """A subclass says what to do about a call that no graph can hold, by `refuse`."""

    solver: type[TracingSolver] = TracingSolver

    def __init__(self) -> None:
        self.environment = Environment(user_line)
        self.graph = Graph(self.environment)
        self.is_tracing = True
        self._values: ByArray[Value] = ByArray()
        self._roots: ByArray[Value] = ByArray()
        """By the array that owns the memory, for all that came from no input or state."""
        self._lasting: ByArray[Value] = ByArray()
        self._literals: dict[Value, _Literal] = {}
        self._written: ByArray[bool] = ByArray()
        self._fragile: ByArray[bool] = ByArray()
        """The memory of literals whose copies would not overlap as they do."""
        self._is_recomputing = False

    def refuse(self, reason: str) -> None:
        """The call does what no graph can hold. `reason` follows "because"."""
        raise NotImplementedError

    def refuse_data_dependent(self, op: Op) -> None:
        self.refuse(f"the shape of `{op.name}` at {op.line} depends on a tensor's values")

    def settle_size(self, size: Dim) -> Dim:
        """Return the size to give a result's axis, where the rule says `size`."""
        return size

    # Values

    def add_input(self, array: Array, shape: Sequence[Dim], strides: Sequence[Dim] | None = None) -> Value:
        value = Value(tuple(shape), NAMES[array.dtype], strides=None if strides is None else tuple(strides))
        self.graph.inputs.append(value)
        self._values[array] = self._lasting[owner(array)] = value
        return value

    def add_state(self, array: Array) -> Value:
        value = Value(array.shape, NAMES[array.dtype])
        fetch(array)
        self.graph.state[value] = array
        self._values[array] = self._lasting[owner(array)] = value
        return value

    def add_result(self, result: Tensor, shape: Sequence[Dim]) -> Value:
        if not _is_compact(array_of(result)):  # NumPy may give a part of something larger
            node, scattered = result._node, array_of(result)
            move(result, scattered.copy("K"))
            if node is not None and getattr(node, "output", None) is scattered:
                node.output = array_of(result)
        return self._add_root(array_of(result), shape)

    def _add_root(self, array: Array, shape: Sequence[Dim]) -> Value:
        value = self._values[array] = self._roots[owner(array)] = Value(tuple(shape), NAMES[array.dtype], _order(array))
        return value

    def made_from(self, tensor: Tensor, numbers: Any) -> None:
        if self.is_tracing:
            source = Value(array_of(tensor).shape, NAMES[tensor.dtype], _order(array_of(tensor)))
            self.graph.numbers[source] = to_terms(numbers)
            self._copy(source, array_of(tensor))

    def _copy(self, source: Value, array: Array) -> Value:
        """Each call needs its own copy, if it writes to it or returns it."""
        value = self._add_root(array, array.shape)
        self.graph.ops.append(Op(_COPY, (source,), (value,), {}))
        return value

    def find(self, array: Array) -> Value | None:
        return self._values.get(array)

    def is_computed(self, array: Array) -> bool:
        """Tell whether the values in an array's memory are those of this call alone."""
        root = self._roots.get(owner(array))
        return bool(self._written.get(owner(array))) or (root is not None and root not in self._literals)

    def is_shared(self, array: Array) -> bool:
        """Tell whether an array is on memory that the graph has to do with."""
        return self._roots.get(owner(array)) is not None or self._lasting.get(owner(array)) is not None

    def value_of(self, array: Array) -> Value:
        """Return the value of any array. One that came from nowhere is a literal."""
        if (value := self.find(array)) is not None:
            self._require_unchanged(value.root)
            return value
        if (outside := self._lasting.get(owner(array))) is not None:
            if outside not in self.graph.state:
                self.refuse(f"it makes a tensor at {user_line()} on a part of an array that varies")
            return self.add_state(array)
        if self._roots.get(owner(array)) is not None and self.is_computed(array):
            self.refuse(f"it makes a tensor at {user_line()} on the memory of another, by way of NumPy")
        source = Value(array.shape, NAMES[array.dtype])
        fetch(array)
        self.graph.constants[source] = values = array.copy("K")
        is_second = self._roots.get(owner(array)) is not None
        value = self._copy(source, array)
        self._literals[value] = _Literal(weakref.ref(array), values)
        if is_second or not _is_dense(array):
            self._fragile[owner(array)] = True
        return value

    def _require_unchanged(self, root: Value) -> None:
        literal = self._literals.get(root)
        if literal is None or (array := literal.array()) is None or self._written.get(owner(array)):
            return
        if array.tobytes() != literal.values.tobytes():
            self.refuse(f"NumPy changes an array that a tensor is on, before {user_line()}")

    # Interpreter

    def shape_of(self, tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
        if not self.is_tracing or not self.environment.examples:
            return shape
        return unobserved(self._symbolic_shape, array_of(tensor))

    def _symbolic_shape(self, array: Array) -> tuple[int, ...]:
        value = self.find(array)
        return array.shape if value is None else from_terms(self.environment, value.shape)  # type: ignore[no-any-return]

    def may_move(self, tensor: Tensor) -> bool:
        """What shares the memory of an argument or of state may differ on the next call."""
        return not self.is_tracing or unobserved(self._roots.get, array_of(tensor)) is not None

    @contextmanager
    def recomputing(self) -> Iterator[None]:
        outer, self._is_recomputing = self._is_recomputing, True
        try:
            yield
        finally:
            self._is_recomputing = outer

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        return unobserved(self._process if self.is_tracing else run_plainly, primitive, inputs, arguments)

    def _process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        inputs = tuple([_as_python(each) if type(each) in KINDS else each for each in inputs])
        plain_inputs, plain_arguments = example(inputs), examples_of(arguments)
        try:
            results, dtypes = primitive.infer(plain_inputs, plain_arguments)
        except Exception:
            self._pin(inputs, arguments)  # The caller may handle the error, and would not meet it at other sizes.
            raise
        if (conversions := primitive.conversions(plain_inputs, results, dtypes)) is not None:
            with interpreting(self):
                if callable(conversions):
                    return (conversions(*inputs, **arguments),)
                inputs = tuple(map(self._converted, inputs, conversions))
        is_data_dependent = any(size is DATA_DEPENDENT for result in results for size in result.shape)
        return self.record(primitive, inputs, arguments, is_data_dependent=is_data_dependent)

    def _converted(self, value: Any, conversion: Any) -> Tensor:
        if conversion is None or isinstance(value, Tensor):
            return value if conversion is None else conversion(value)  # type: ignore[no-any-return]
        array = np.array(example(value), conversion)
        self._values[array] = scalar = Value((), NAMES[array.dtype])
        if environment_of(value):
            self.graph.numbers[scalar] = to_terms(value)
        else:
            self.graph.constants[scalar] = array
        return wrap(array)

    def record(
        self, primitive: Primitive, inputs: tuple[Tensor, ...], arguments: dict[str, Any], *, is_data_dependent: bool
    ) -> tuple[Tensor, ...]:
        """Run an op whose inputs are tensors of the right dtypes, and append it."""
        values = tuple([self.value_of(array_of(each)) for each in inputs])
        arguments = {name: mapped(_as_python, each) for name, each in arguments.items()}
        plain = examples_of(arguments)
        writes = tuple(primitive.written(len(inputs), plain))
        for position in writes:
            self.will_write(array_of(inputs[position]))
        try:
            results = primitive.proceed(inputs, plain)
        except Exception:
            self.refuse(f"`{primitive.name}` at {user_line()} raised, which depends on a tensor's values")
            raise
        terms = {name: to_terms(each) for name, each in arguments.items()} if self.environment.examples else plain
        op = Op(primitive, values, (), terms, writes, user_line(), current_mode().backend)
        op.is_recomputed = self._is_recomputing
        shapes: Sequence[tuple[Dim, ...]] = [array_of(each).shape for each in results]
        is_symbolic = self.environment.examples and terms_in(([value.shape for value in values], [*terms.values()]))
        if is_symbolic:
            shapes = self._apply_rule(op, arguments, shapes)
        if primitive.view and memory_of(results[0]) is memory_of(inputs[0]):
            op.outputs = (Value(shapes[0], values[0].dtype, view=op),)
            self._values[array_of(results[0])] = op.outputs[0]
        else:
            op.outputs = tuple(map(self.add_result, results, shapes))
        self.graph.ops.append(op)
        if is_data_dependent and not writes:
            self.refuse_data_dependent(op)
        elif is_symbolic and results and results[0]._node is not None:
            self._generalise(results[0], op, arguments)
        return results

    def will_write(self, array: Array) -> None:
        self._written[owner(array)] = True
        if self._fragile.get(owner(array)):
            self.refuse(f"it writes at {user_line()} to a part of a NumPy array that it made")

    def _apply_rule(self, op: Op, arguments: dict[str, Any], found: Sequence[tuple[Any, ...]]) -> list[tuple[Dim, ...]]:
        """Return the results' shapes. Where the rule needs plain numbers, it pins them."""
        environment = self.environment
        specs = [Spec(tuple(map(environment.simplified, value.shape)), value.dtype) for value in op.inputs]
        try:
            sizes = {name: mapped(_size_as_term, each) for name, each in arguments.items()}
            results = op.primitive.rule(self.solver(environment), *specs, **sizes)
            shapes = [to_terms(each.shape) for each in ([results] if isinstance(results, Spec) else results)]
            if all(
                size is DATA_DEPENDENT or environment.example(size) == expected
                for shape, actual in zip(shapes, found, strict=True)
                for size, expected in zip(shape, actual, strict=True)
            ):
                return [
                    tuple(
                        [n if size is DATA_DEPENDENT else self.settle_size(size) for size, n in zip(*pair, strict=True)]
                    )
                    for pair in zip(shapes, found, strict=True)
                ]
        except Exception:
            pass
        for term in terms_in(([spec.shape for spec in specs], [*op.arguments.values()])):
            environment.pin(term)
        return list(found)

    def _pin(self, inputs: Sequence[object], arguments: dict[str, Any]) -> None:
        shapes = [
            self._symbolic_shape(array_of(each)) if isinstance(each, Tensor) and type(each) is not Hollow else each
            for each in inputs
        ]
        pinned((shapes, [*arguments.values()]))

    def _generalise(self, result: Tensor, op: Op, arguments: dict[str, Any]) -> None:
        """Have the gradient rule see the symbolic sizes and arguments too."""
        node = result._node
        assert node is not None
        *inputs, output = (
            unsaved(op.name, from_terms(self.environment, value.shape), np.dtype(value.dtype))
            for value in (*op.inputs, op.outputs[0])
        )
        node.operation = dataclasses.replace(node.operation, arguments=arguments, inputs=tuple(inputs), output=output)


def examples_of(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: example(each) for name, each in arguments.items()}


def run_plainly(primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
    return primitive.proceed(pinned(inputs), {name: pinned(each) for name, each in arguments.items()})


def _as_python(number: Any) -> Any:
    """Return a symbolic NumPy scalar as the Python number that it holds, and an outdated stand-in as its example."""
    if type(number) not in KINDS:
        return number
    if type(example(number)) not in (int, float):
        return apply(operator.index if hasattr(number, "__index__") else float, number)
    return number if environment_of(number) else example(number)


def _size_as_term(number: Any) -> Any:
    """Rules take polynomials for integers. A real stays a stand-in, which they can compare."""
    return to_terms(number) if type(example(number)) is int else number


def _order(array: Array) -> tuple[int, ...]:
    return tuple(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))


def _is_dense(array: Array) -> bool:
    return bool(array.flags.c_contiguous or array.transpose(_order(array)).flags.c_contiguous)


def _is_compact(array: Array) -> bool:
    """Tell whether `array` fills the memory that it is on, in some order of axes."""
    return array.nbytes == owner(array).nbytes and _is_dense(array)
