"""The one wrapper through which every op is validated, run and recorded."""

from __future__ import annotations

import enum
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from shapegrad.backends import native, reference
from shapegrad.backends.eager import BACKENDS
from shapegrad.backends.native import _runtime
from shapegrad.backends.reference import Array, Kernel
from shapegrad.backends.widening import in_float32
from shapegrad.core import _dispatch, mirrors
from shapegrad.core.context import GradContext
from shapegrad.core.creation import as_operand
from shapegrad.core.deferred import Deferred, computed
from shapegrad.core.dtypes import NAMES, SCALARS, DType
from shapegrad.core.flops import Flops, no_flops, one_per_element
from shapegrad.core.graph import LEAF, Node, Operation
from shapegrad.core.hollow import unsaved
from shapegrad.core.mode import MODE, Mode, current_mode
from shapegrad.core.row_major import inherit_layout, needs_no_note
from shapegrad.core.samples import escaped, is_sample, samples
from shapegrad.core.storage import owner
from shapegrad.core.templates import Key, Templates
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import Window, edge_of, window_onto
from shapegrad.formulas.numbers import KINDS, example, pinned
from shapegrad.shapes.dtypes import NARROW, default_of, kind
from shapegrad.shapes.errors import RuleError, ShapeError, with_operands
from shapegrad.shapes.rules import elementwise
from shapegrad.shapes.rules.indexing import Slice
from shapegrad.shapes.solver import DATA_DEPENDENT, Solver
from shapegrad.shapes.spec import MAX_RANK, Spec

Operand: TypeAlias = Tensor | complex

MAX_PLANS = 512
"""Per primitive. A model meets far fewer layouts; in a loop over ever new ones, the oldest plans make room."""


class Saves(enum.Flag):
    """Which values an op's gradient reads. The others are freed as soon as the program lets go of them."""

    SHAPES = 0
    INPUTS = 1
    OUTPUT = 2
    ALL = 3


class Plan(NamedTuple):
    """All that a call needs, worked out once for its operands' layouts and its arguments. dispatch.c reads it."""

    kernel: Kernel
    operation: list[Any] | None
    """The first result's spec, and from the first recorded call on its `Operation`. `None` if it has no gradient."""
    saves_inputs: bool
    saves_output: bool
    writes: Sequence[int] | None
    aliases: bool
    """Whether the call makes a view or a mirror, or writes. `_after` sees these, and results that are not row-major."""


Conversions: TypeAlias = tuple[DType | Callable[[Any], object] | None, ...]
"""Stands in for a plan where inputs must first change: for each, a Python scalar's dtype, a function, or `None`."""

Detour: TypeAlias = Callable[..., Tensor]
"""Stands in for a plan where other calls give the result."""

_cast: Callable[[Tensor, DType], Tensor]
_unsaved = functools.lru_cache(maxsize=MAX_PLANS)(unsaved)
_PRIMITIVES: weakref.WeakSet[Primitive] = weakref.WeakSet()


def forget_plans() -> None:
    """Have every op apply its rule again, since the rules have changed."""
    for primitive in list(_PRIMITIVES):
        primitive._templates = Templates()
        primitive._plans.clear()


def set_cast(op: Callable[[Tensor, DType], Tensor]) -> None:
    """Name the differentiable op that changes a dtype, which is itself a primitive and so lives a layer up."""
    global _cast
    _cast = op


class Primitive(_dispatch.Dispatcher):
    """An op: its shape rule, its NumPy forward, and its gradient. docs/architecture.md explains each part.

    A call returns the first result, and `all` every result. Both run in C, which calls the private methods here.
    """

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
        slices: bool = False,
        mirrored: mirrors.Mirrored | None = None,
        writes: Sequence[int] | slice | Callable[..., Sequence[int]] = (),
        reorders: bool = False,
        exact: bool = False,
        uncast: Callable[..., Primitive | None] | None = None,
        may_raise: bool = False,
        flops: Flops = one_per_element,
    ) -> None:
        self.name = name
        self.rule = rule
        self.forward = forward
        self.gradient = gradient
        self.saves = saves | Saves.INPUTS if unfused else saves
        self.unfused = unfused if exact else unfused and functools.partial(in_single_precision, unfused)
        self.view = view
        self.slices = slices
        self.mirrored = mirrored
        self.writes = writes
        self.reorders = reorders
        self.exact = exact or view
        self.uncast = uncast
        self.may_raise = may_raise
        self.flops = no_flops if view else flops
        self._templates = Templates()
        _PRIMITIVES.add(self)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def written(self, count: int, arguments: Mapping[str, Any]) -> Sequence[int]:
        """Return which of `count` inputs a call changes in place."""
        if isinstance(self.writes, slice):
            return range(count)[self.writes]
        return self.writes(count, **arguments) if callable(self.writes) else self.writes

    def infer(self, inputs: Sequence[Any], arguments: Mapping[str, Any]) -> tuple[tuple[Spec, ...], list[str]]:
        """Apply the rule. Return the results' specs, and the dtype that each input must have.

        Sizes that are being traced count as their examples, and stay free unless the rule raises.
        """
        specs = [spec_of(self._operand(example(value))) for value in inputs]
        if not current_mode().interpreters:
            return self._infer(specs, arguments)
        try:
            return self._infer(example(specs), {name: example(each) for name, each in arguments.items()})
        except Exception:
            pinned((specs, inputs, [*arguments.values()]))
            raise

    def _infer(self, specs: Sequence[Spec], arguments: Mapping[str, Any]) -> tuple[tuple[Spec, ...], list[str]]:
        sizes = Solver()
        try:
            found = self.rule(sizes, *specs, **arguments)
            results = (found,) if isinstance(found, Spec) else tuple(found)
            if any(result.ndim > MAX_RANK for result in results):
                raise ShapeError(f"a tensor has at most {MAX_RANK} axes")
        except RuleError as error:
            raise with_operands(error, self.name, specs) from None
        return results, [sizes.casts.get(id(spec), spec.dtype) for spec in specs]

    def conversions(
        self, inputs: Sequence[Any], results: Sequence[Spec], dtypes: Sequence[str]
    ) -> Conversions | Detour | None:
        """Return what must happen before the kernel can run, if anything, given what `infer` found."""
        conversions = tuple(map(_conversion, inputs, dtypes))
        if all(conversion is None for conversion in conversions):
            return None
        if self.uncast and (other := self.uncast(*inputs)) is not None:
            return other
        if self.exact or self.rule.__module__ != elementwise.__name__ or results[0].dtype not in NARROW:
            return conversions
        # A Python number such as 100000 or 1e-8 would be lost in a narrow float, so only the tensors become one.
        of_tensors = {index: conversions[index] for index, value in enumerate(inputs) if isinstance(value, Tensor)}
        if any(of_tensors.values()):
            return tuple(map(of_tensors.get, range(len(inputs))))
        is_beside_narrow = any(dtypes[index] in NARROW for index in of_tensors)
        return self.mixed if is_beside_narrow and not isinstance(self, _Mixed) else conversions

    @functools.cached_property
    def mixed(self) -> Primitive:
        """This elementwise op for a narrow float beside float32 operands. Its result is narrow, and rounded once."""
        return _Mixed(self)

    def numpy_form(self, inputs: Sequence[str], results: Sequence[str], writes: Sequence[int], backend: str) -> Kernel:
        """Return `forward` for inputs and results of these dtypes."""
        if self.exact or not any(dtype in NARROW for dtype in (*inputs, *results)):
            return self.forward
        return in_float32(self.forward, results, writes, is_native=BACKENDS[backend] is native)

    def proceed(self, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        """Hand a call to the innermost active interpreter, or if there is none, to the kernel."""
        recording, backend, interpreters = current_mode()
        if not interpreters:
            return self._run(*inputs, **arguments)
        token = MODE.set(Mode(recording, backend, interpreters[:-1]))
        try:
            return interpreters[-1].process(self, inputs, arguments)
        finally:
            MODE.reset(token)

    def _interpret(self, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        """Serve a call that meets an interpreter. Views are tied to what the caller gave and gets."""
        if any(isinstance(value, Deferred) for value in inputs):
            way = self._around_deferred(inputs, arguments)
            return (way(*inputs, **arguments),) if callable(way) else self.all(*map(computed, inputs), **arguments)
        inputs = tuple([value if type(value) in KINDS else self._operand(value) for value in inputs])
        if _holds_tensor(tuple(arguments.values())):
            arguments = {name: self._without_tensors(value) for name, value in arguments.items()}
        results = self.proceed(inputs, arguments)
        if samples and self._is_batched(inputs, results):
            # The ops on the whole batch have seen to layouts and mirrors.
            if (self.view or self.mirrored) and mirrors.shares_writes(results[0]._array, inputs[0]._array):
                results[0]._window = window_onto(inputs, self, arguments, current_mode().recording)
        elif (self.view or self.mirrored or self.writes) and isinstance(inputs[0], Tensor):
            self._after(inputs, arguments, results)
        else:
            self._note_layout(inputs, results)
        return results

    def _is_batched(self, inputs: tuple[Any, ...], results: tuple[Tensor, ...]) -> bool:
        return any(isinstance(each, Tensor) and is_sample(each._array) for each in results[:1] or inputs)

    def _prepare(
        self, key: Key, inputs: tuple[Any, ...], arguments: dict[str, Any], backend: str
    ) -> Plan | Conversions | Detour:
        """Make the plan for a call that found none."""
        plan: Plan | Conversions | Detour
        if any(isinstance(value, Deferred) for value in inputs):
            plan = self._around_deferred(inputs, arguments)
            if not _is_hashable(key):
                return plan
        elif samples and any(isinstance(value, Tensor) and is_sample(value._array) for value in inputs):
            raise escaped(self.name)
        elif (found := self._templates.find(key)) is not None:
            plan, results, program = found
            if isinstance(plan, Plan):
                kernel = program or self._reference_kernel(inputs, results, arguments, backend)
                plan = Plan(kernel, plan.operation and [results[0]], *plan[2:])
        elif any(map(_holds_tensor, arguments.values())):
            # A tensor hashes by identity, so its plan would outlive its value. The call starts again with integers.
            arguments.update({name: self._without_tensors(value) for name, value in arguments.items()})
            return (None,) * len(inputs)
        else:
            if not _is_hashable(key):
                self.infer(inputs, arguments)  # the rule words most bad arguments better
                raise TypeError(f"{self.name}: arguments must be numbers, strings or tuples, not {arguments}")
            plan = self._plan(inputs, {name: example(arguments[name]) for name in arguments}, backend)
            self._templates.learn(self, key, inputs, plan, is_lowered=isinstance(plan, Plan))
        if len(self._plans) >= MAX_PLANS:
            for oldest in list(self._plans)[: MAX_PLANS // 8]:
                self._plans.pop(oldest, None)
        self._plans[key] = plan
        return plan

    def _around_deferred(self, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> Conversions | Detour:
        writes = self.written(len(inputs), arguments)
        for index, value in enumerate(inputs):
            if isinstance(value, Deferred) and (shortcut := value._shortcut(self, index, is_written=index in writes)):
                return shortcut
        return (computed,) * len(inputs)

    def _without_tensors(self, argument: object) -> object:
        if isinstance(argument, tuple) and _holds_tensor(argument):
            return tuple(map(self._without_tensors, argument))
        if not isinstance(argument, Tensor):
            return argument
        if argument.ndim or argument.dtype.kind not in "iu":
            raise TypeError(f"{self.name}: expected a number, not a tensor; item() gives its value")
        return int(argument)

    def _plan(self, inputs: tuple[Any, ...], arguments: dict[str, Any], backend: str) -> Plan | Conversions | Detour:
        if not all(isinstance(value, Tensor) or type(value) in SCALARS for value in inputs):
            return (self._operand,) * len(inputs)
        results, dtypes = self.infer(inputs, arguments)
        if (conversions := self.conversions(inputs, results, dtypes)) is not None:
            return conversions
        arrays = tuple(value._array for value in inputs)
        writes = self.written(len(inputs), arguments)
        for index in writes:
            if not arrays[index].flags.writeable:
                raise ValueError(
                    f"{self.name}: cannot write to a tensor that is broadcast, overlaps itself "
                    "or is on read-only memory; write to a clone() of it"
                )
        program = BACKENDS[backend].plan(self.name, arrays, results, arguments)
        kernel = program or self._reference_kernel(inputs, results, arguments, backend)
        saves_output = Saves.OUTPUT in self.saves or any(
            size is DATA_DEPENDENT for result in results[:1] for size in result.shape
        )
        has_gradient = self.gradient and not self.writes and kind(results[0].dtype) in ("float", "complex")
        operation = [results[0]] if has_gradient else None
        aliases = bool(self.view or self.mirrored or writes)
        return Plan(kernel, operation, Saves.INPUTS in self.saves, saves_output, tuple(writes) or None, aliases)

    def _reference_kernel(
        self, inputs: tuple[Tensor, ...], results: tuple[Spec, ...], arguments: dict[str, Any], backend: str
    ) -> Kernel:
        if self.view:
            return reference.plan_view(self.forward, arguments)
        dtypes = [NAMES[value.dtype] for value in inputs], [result.dtype for result in results]
        forward = self.numpy_form(*dtypes, self.written(len(inputs), arguments), backend)
        return reference.plan(self.name, forward, results, arguments)

    def _describe(self, inputs: tuple[Tensor, ...], arguments: dict[str, Any], cell: list[Any]) -> None:
        """Complete a plan's `operation`."""
        assert self.gradient is not None
        plain = {name: example(each) for name, each in arguments.items()}
        hollow_inputs = tuple([unsaved(self.name, value._array.shape, value._array.dtype) for value in inputs])
        hollow_output = unsaved(self.name, cell[0].shape, np.dtype(cell[0].dtype))
        cell.append(Operation(self.name, self.gradient, plain, hollow_inputs, hollow_output, self.unfused))

    def _free_memory(self) -> None:
        """NumPy has found none, and the kernel is about to be tried again."""
        _runtime.empty_cache()

    def _view_operation(self, source: Array, view: Array, arguments: dict[str, Any]) -> Operation:
        """Return the operation of a slice, which has no plan."""
        assert self.gradient is not None
        hollows = (_unsaved(self.name, source.shape, source.dtype),), _unsaved(self.name, view.shape, view.dtype)
        return Operation(self.name, self.gradient, arguments, *hollows)

    def _after(self, inputs: tuple[Tensor, ...], arguments: dict[str, Any], results: tuple[Tensor, ...]) -> None:
        """Tie a view to its source, and pass a write on to the mirrors of its memory."""
        if self.view and owner(results[0]._array) is owner(inputs[0]._array):
            results[0]._window = window_onto(inputs, self, arguments, current_mode().recording)
        elif self.mirrored and self.mirrored.applies(inputs[0]._array, results[0]._array):
            self.mirror(inputs, arguments, results[0])
        elif not self.view:
            self._note_layout(inputs, results)
        if self.writes and mirrors.links:
            mirrors.propagate([inputs[index]._array for index in self.written(len(inputs), arguments)])

    def _note_layout(self, inputs: tuple[Any, ...], results: tuple[Tensor, ...]) -> None:
        if not results or (result := results[0]._array).flags.c_contiguous:
            return
        if self.reorders or not isinstance(inputs[0], Tensor) or not needs_no_note(result, inputs[0]._array):
            arrays = [value._array for value in inputs if isinstance(value, Tensor)]
            inherit_layout(result, arrays, reorders=self.reorders)

    def mirror(self, inputs: tuple[Tensor, ...], arguments: Mapping[str, Any], result: Tensor) -> None:
        """Make `result`, which is a copy, behave as a view of the first input."""
        assert self.mirrored is not None
        store, source, operands = self.mirrored.store, wrap(inputs[0]._array), inputs[1:]

        def push(mirror: Tensor) -> None:
            store(source, mirror, *operands, **arguments)

        def pull(mirror: Tensor) -> None:
            mirror[...] = self(source, *operands, **arguments)

        if not source._array.flags.writeable:
            result._array.flags.writeable = False
        mirrors.Link(source._array, result._array, push, pull)
        result._window = window_onto(inputs, self, arguments, current_mode().recording)

    def _operand(self, value: object) -> Any:
        return value if isinstance(value, Tensor) or type(value) in SCALARS else as_operand(self.name, value)


class _Mixed(Primitive):
    def __init__(self, op: Primitive) -> None:
        gradient = op.gradient and functools.partial(_in_dtype_of_input, op.gradient)
        rule = elementwise.mixed(cast("Callable[..., Spec]", op.rule))
        super().__init__(op.name, rule, op.forward, gradient, saves=op.saves, may_raise=op.may_raise, flops=op.flops)
        self.unfused = op.unfused


def spec_of(value: Any) -> Spec:
    if isinstance(value, Tensor):
        shape = tuple(value.shape)
        return Spec(shape, NAMES[value.dtype], yields=not shape and value._is_dialect)
    return Spec((), default_of(SCALARS[type(value)]), weak=True)


def _in_dtype_of_input(gradient: Callable[[GradContext], Tensor], ctx: GradContext) -> Tensor:
    result, dtype = gradient(ctx), ctx.forward_inputs[ctx.backward_output_index].dtype
    return result if result.dtype == dtype else _cast(result, dtype)


def in_single_precision(definition: Callable[..., Tensor], /, *inputs: Any, **arguments: Any) -> Tensor:
    """Call a fused op's definition, which like its kernel rounds only its result to a narrow float."""
    narrow = {id(x): x.dtype for x in inputs if isinstance(x, Tensor) and NAMES[x.dtype] in NARROW}
    result = definition(*[_cast(x, np.dtype("float32")) if id(x) in narrow else x for x in inputs], **arguments)
    return _cast(result, next(iter(narrow.values()))) if narrow and result.dtype == np.float32 else result


def _is_hashable(key: Key) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True


def _holds_tensor(argument: object) -> bool:
    return any(map(_holds_tensor, argument)) if isinstance(argument, tuple) else isinstance(argument, Tensor)


def _conversion(value: object, dtype: str) -> DType | Callable[[Any], Tensor] | None:
    if not isinstance(value, Tensor):
        return np.dtype(dtype)
    return None if value.dtype == dtype else functools.partial(_cast_to, np.dtype(dtype))


def _cast_to(dtype: DType, value: Tensor) -> Tensor:
    value._will_convert(dtype)
    return _cast(value, dtype)


_dispatch.bind(Tensor, Node, LEAF, edge_of, MODE, Window, Slice)
