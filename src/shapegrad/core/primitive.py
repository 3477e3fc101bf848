"""The one wrapper through which every op is validated, run and recorded."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from shapegrad.backends import reference
from shapegrad.backends.reference import Kernel, owner
from shapegrad.core.clock import mark_written
from shapegrad.core.context import GradContext
from shapegrad.core.creation import tensor
from shapegrad.core.dtypes import NAMES, SCALARS, DType
from shapegrad.core.graph import Node, Operation, announce
from shapegrad.core.hollow import unsaved
from shapegrad.core.mode import Mode, current_mode
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import edge_of, window_onto
from shapegrad.shapes.errors import RuleError, ShapeError
from shapegrad.shapes.solver import DATA_DEPENDENT, Solver
from shapegrad.shapes.spec import MAX_RANK, Spec

try:
    from shapegrad.backends.native import plan as native_plan
except ModuleNotFoundError:  # TEMPORARY
    native_plan = None

Operand: TypeAlias = Tensor | complex

MAX_PLANS = 512
"""Per primitive. A model meets far fewer layouts; a loop over ever new ones starts the cache afresh."""


class Saves(enum.Flag):
    """Which values an op's gradient reads. The others are freed as soon as the program lets go of them."""

    SHAPES = 0
    INPUTS = 1
    OUTPUT = 2
    ALL = 3


@dataclass(frozen=True, slots=True)
class Plan:
    """All that a call needs, worked out once for its operands' layouts and its arguments."""

    kernel: Kernel
    operation: Operation | None
    """`None` where the result has no gradient."""
    saves_inputs: bool
    saves_output: bool


Casts: TypeAlias = tuple[DType | None, ...]
"""Stands in for a plan where inputs must first become tensors of these dtypes."""

_cast: Callable[[Tensor, DType], Tensor]


def set_cast(cast: Callable[[Tensor, DType], Tensor]) -> None:
    """Name the differentiable op that changes a dtype, which is itself a primitive and so lives a layer up."""
    global _cast
    _cast = cast


class Primitive:
    """An op: its shape rule, its NumPy forward, and its gradient. docs/architecture.md explains each part."""

    def __init__(
        self,
        name: str,
        rule: Callable[..., Spec | tuple[Spec, ...]],
        forward: Kernel,
        gradient: Callable[[GradContext], Tensor] | None = None,
        *,
        saves: Saves = Saves.ALL,
        unfused: Callable[..., Tensor] | None = None,
        view: bool = False,
        writes: Sequence[int] | slice | Callable[..., Sequence[int]] = (),
    ) -> None:
        self.name = name
        self.rule = rule
        self.forward = forward
        self.gradient = gradient
        self.saves = saves | Saves.INPUTS if unfused else saves
        self.unfused = unfused
        self.view = view
        self.writes = writes
        self._plans: dict[object, Plan | Casts] = {}

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def __call__(self, *inputs: Operand, **arguments: Any) -> Tensor:
        """Return the first result."""
        return self.all(*inputs, **arguments)[0]

    def all(self, *inputs: Any, **arguments: Any) -> tuple[Tensor, ...]:
        """Return every result."""
        mode = current_mode()
        key = (mode.backend, *map(_layout, inputs), *arguments.items(), *map(type, arguments.values()))
        try:
            plan = self._plans.get(key)
        except TypeError:
            self.infer(inputs, arguments)  # the rule words most bad arguments better
            raise TypeError(f"{self.name}: arguments must be numbers, strings or tuples, not {arguments}") from None
        if plan is None:
            if not all(isinstance(value, Tensor) or type(value) in SCALARS for value in inputs):
                return self.all(*(self._operand(value) for value in inputs), **arguments)
            if len(self._plans) >= MAX_PLANS:
                self._plans.clear()
            plan = self._plans[key] = self._plan(inputs, arguments, mode.backend)
        if isinstance(plan, tuple):
            return self.all(*map(_convert, inputs, plan), **arguments)
        return self._run(plan, inputs, arguments, mode)

    def written(self, count: int, arguments: Mapping[str, Any]) -> Sequence[int]:
        """Return which of `count` inputs a call changes in place."""
        if isinstance(self.writes, slice):
            return range(count)[self.writes]
        return self.writes(count, **arguments) if callable(self.writes) else self.writes

    def infer(self, inputs: Sequence[Any], arguments: Mapping[str, Any]) -> tuple[tuple[Spec, ...], list[str]]:
        """Apply the rule. Return the results' specs, and the dtype that each input must have."""
        specs = [spec_of(self._operand(value)) for value in inputs]
        sizes = Solver()
        try:
            found = self.rule(sizes, *specs, **arguments)
            results = (found,) if isinstance(found, Spec) else tuple(found)
            if any(result.ndim > MAX_RANK for result in results):
                raise ShapeError(f"a tensor has at most {MAX_RANK} axes")
        except RuleError as error:
            raise error.within(self.name, specs) from None
        return results, [sizes.casts.get(id(spec), spec.dtype) for spec in specs]

    def _plan(self, inputs: tuple[Any, ...], arguments: dict[str, Any], backend: str) -> Plan | Casts:
        results, dtypes = self.infer(inputs, arguments)
        casts = tuple(
            None if isinstance(value, Tensor) and value.dtype == dtype else np.dtype(dtype)
            for value, dtype in zip(inputs, dtypes, strict=True)
        )
        if any(dtype is not None for dtype in casts):
            return casts
        arrays = tuple(value._data for value in inputs)
        for index in self.written(len(inputs), arguments):
            if not arrays[index].flags.writeable:
                raise ValueError(f"{self.name}: cannot write to a tensor that is broadcast or on read-only memory")
        kernel = None
        if native_plan and backend == "native" and all(array.flags.aligned for array in arrays):
            kernel = native_plan(self.name, arrays, results, arguments)
        if kernel is None and self.view:
            kernel = reference.plan_view(self.forward, arguments)
        elif kernel is None:
            kernel = reference.plan(self.name, self.forward, results, arguments)
        saves_output = Saves.OUTPUT in self.saves or any(
            size is DATA_DEPENDENT for result in results[:1] for size in result.shape
        )
        return Plan(kernel, self._operation(inputs, results, arguments), Saves.INPUTS in self.saves, saves_output)

    def _operation(
        self, inputs: tuple[Tensor, ...], results: tuple[Spec, ...], arguments: dict[str, Any]
    ) -> Operation | None:
        if self.gradient is None or self.writes or not results[0].dtype.startswith(("float", "complex")):
            return None
        hollow_inputs = tuple(unsaved(self.name, value.shape, value.dtype) for value in inputs)
        hollow_output = unsaved(self.name, results[0].shape, np.dtype(results[0].dtype))
        return Operation(self.name, self.gradient, arguments, hollow_inputs, hollow_output, self.unfused)

    def _run(self, plan: Plan, inputs: tuple[Tensor, ...], arguments: dict[str, Any], mode: Mode) -> tuple[Tensor, ...]:
        for index in self.written(len(inputs), arguments) if self.writes else ():
            for observer in mode.observers:
                observer.will_write(inputs[index])
            mark_written(inputs[index]._data)
        arrays = plan.kernel(*map(_array, inputs))
        results = tuple(map(wrap, arrays)) if isinstance(arrays, tuple) else (wrap(arrays),)
        if mode.recording and plan.operation is not None:
            parents = tuple(map(edge_of, inputs))
            if any(parent is not None for parent in parents):
                saved_output = results[0]._data if plan.saves_output else None
                node = Node(plan.operation, parents, inputs if plan.saves_inputs else None, saved_output, results[1:])
                results[0]._node = announce(node)
        if self.view and owner(results[0]._data) is owner(inputs[0]._data):
            results[0]._window = window_onto(inputs[0], self, arguments, mode.recording)
        for observer in mode.observers:
            observer.ran(self, inputs, arguments, results)
        return results

    def _operand(self, value: object) -> Any:
        """Return a tensor or a plain Python scalar. NumPy's scalars count as Python's, and its arrays are copied."""
        if isinstance(value, Tensor) or type(value) in SCALARS:
            return value
        if isinstance(value, np.ndarray):
            return tensor(value)
        if isinstance(value, np.number | np.bool_):
            return value.item()
        for scalar in (int, float, complex):
            if isinstance(value, scalar):
                return scalar(value)
        hint = "; wrap it in sg.tensor" if isinstance(value, list | tuple) or hasattr(value, "__array__") else ""
        raise TypeError(f"{self.name}: expected a tensor or a number, not {type(value).__name__}{hint}")


_array = operator.attrgetter("_data")


def _layout(value: object) -> object:
    if not isinstance(value, Tensor):
        return type(value)
    array = value._data
    return array.shape, array.strides, array.dtype, array.flags.num & 0x500  # aligned, writable


def spec_of(value: Any) -> Spec:
    if isinstance(value, Tensor):
        return Spec(value.shape, NAMES[value.dtype])
    return Spec((), SCALARS[type(value)], weak=True)


def _convert(value: Any, dtype: DType | None) -> Any:
    if dtype is None:
        return value
    return _cast(value, dtype) if isinstance(value, Tensor) else wrap(np.asarray(value, dtype))
