"""Collects kernel steps, and turns them into a program that C validates and runs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from shapegrad.backends.dtypes import NAMES
from shapegrad.backends.native import _runtime, machine
from shapegrad.backends.native.view import Buffer, View, dense_strides, memory_order, merge_axes
from shapegrad.backends.reference import Array
from shapegrad.formulas.numbers import KINDS, apply, example

Program = _runtime.Program

PRECISIONS = ("float32", "float64")
"""The dtypes that kernels compute in."""


class Unsupported(Exception):
    """The kernels cannot serve this layout or dtype, so NumPy must."""


class Step(NamedTuple):
    """A kernel's name with its numbers, or a Python function whose first integer is how many operands it writes."""

    kernel: str | Callable[..., object]
    operands: tuple[View | None, ...]
    integers: tuple[int, ...] = ()
    reals: tuple[float, ...] = ()


class Derivation(NamedTuple):
    """Steps that fill `result` from weights, and so need not run again until those change."""

    result: View
    steps: tuple[Step, ...]

    def sources(self) -> list[Buffer]:
        """The inputs and constants that it reads, and the temporaries that earlier steps have filled."""
        made = {step.operands[0].buffer for step in self.steps if step.operands[0]}
        read = (view.buffer for step in self.steps for view in step.operands if view)
        return [buffer for buffer in dict.fromkeys(read) if buffer not in made]


class Builder:
    """A program under construction. Its sizes, and its steps' numbers, may be symbolic."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.precision = "float32"
        """That of the op which is being lowered, and the dtype that `allocate` gives by default."""
        self.numbers: list[Any] = []
        """Once it is finished: the symbolic numbers, whose values are the first argument of each call."""
        self.derivations: list[Derivation] = []
        self._absent: set[Buffer] = set()
        self._places: dict[int, tuple[int]] = {}
        self._inputs: list[View] = []
        self._constants: list[tuple[View, Array]] = []

    def input(self, example: Array | View) -> View:
        """The program's next positional argument, which must always have the layout of `example`."""
        if isinstance(example, View):
            view = View(Buffer("input", example.buffer.nbytes), example.dtype, example.shape, example.strides)
        else:
            view = describe(example, Buffer("input", example.nbytes))
        self._inputs.append(view)
        return view

    def constant(self, array: Array) -> View:
        """An array that the program holds on to. It is shared, not copied, and steps may write to it."""
        view = describe(array, Buffer("constant", array.nbytes))
        self._constants.append((view, array))
        return view

    def allocate(self, shape: Iterable[Any], dtype: str | None = None, order: Sequence[int] | None = None) -> View:
        """Uninitialised dense memory, with the axes nested as in `order`. It lives from its first use to its last."""
        sizes, dtype = tuple([_as(int, size) for size in shape]), dtype or self.precision
        buffer = Buffer("temporary", prod(sizes) * np.dtype(dtype).itemsize)
        return View(buffer, dtype, sizes, dense_strides(sizes, order))

    def emit(
        self,
        kernel: str,
        operands: Iterable[View | None],
        integers: Iterable[SupportsIndex] = (),
        reals: Iterable[float] = (),
        precision: str | None = None,
    ) -> None:
        """Append a step. None stands for an optional operand that is absent.

        The kernel's float64 build runs it if `precision` says so, or without that, if all its floats are float64.
        """
        views = tuple(operands)
        floats = {precision} if precision else {view.dtype for view in views if view and "float" in view.dtype}
        if floats == {"float64"} and machine.has_float64(kernel):
            kernel += ".float64"
        step = Step(kernel, views, tuple([_as(int, n) for n in integers]), tuple([_as(float, x) for x in reals]))
        if any(view is not None and view.ndim > _runtime.MAX_RANK for view in step.operands):
            raise Unsupported(f"{kernel}: more than {_runtime.MAX_RANK} axes")
        self.steps.append(step)

    @contextmanager
    def computing_in(self, precision: str) -> Iterator[None]:
        outer, self.precision = self.precision, precision
        try:
            yield
        finally:
            self.precision = outer

    @contextmanager
    def deriving(self, result: View, *, only_if_kept: bool = False) -> Iterator[None]:
        """Note that the steps inside fill the temporary `result` from weights. Each writes only its first operand.

        With `only_if_kept` they are left out, and `result` is an absent operand unless it is `given`.
        """
        first = len(self.steps)
        yield
        self.derivations.append(Derivation(result, tuple(self.steps[first:])))
        if only_if_kept:
            del self.steps[first:]
            self._absent.add(result.buffer)

    def given(self, derivations: Sequence[Derivation]) -> Builder:
        """The same program, with the results of `derivations` as its last inputs in place of their steps."""
        twin, dropped = copy.copy(self), {id(step) for each in derivations for step in each.steps}
        twin.steps = [step for step in self.steps if id(step) not in dropped]
        twin._inputs = [*self._inputs, *(each.result for each in derivations)]
        twin._absent = self._absent - {each.result.buffer for each in derivations}
        return twin

    def alone(self, derivation: Derivation) -> Program:
        """The program that returns the result of a derivation whose sources are constants."""
        part, sources = Builder(), derivation.sources()
        part.steps = list(derivation.steps)
        part._constants = [(view, array) for view, array in self._constants if view.buffer in sources]
        return part.finish(derivation.result)

    def call(
        self,
        function: Callable[..., object],
        written: Sequence[View],
        read: Sequence[View],
        integers: Sequence[int] = (),
        reals: Sequence[float] = (),
    ) -> None:
        """Append a step that calls `function(*written, *read, *integers, *reals)`. Its arrays are valid meanwhile."""
        self.steps.append(Step(function, (*written, *read), (len(written), *integers), tuple(reals)))

    def copy(self, destination: View, source: View) -> None:
        """Append a copy of `source`, broadcast, into `destination`, which has its dtype and does not overlap it."""
        if destination.size:
            views = [destination, source.broadcast(destination.shape)]
            order = memory_order(destination.shape, views)
            self.emit("copy", merge_axes([view.permute(order) for view in views]))

    def dense(self, view: View, order: Sequence[int] | None = None) -> View:
        """`view` if it is dense in C order (or in `order`), and otherwise a copy that is."""
        return view if view.is_dense(order) else self.duplicate(view, order)

    def duplicate(self, view: View, order: Sequence[int] | None = None) -> View:
        """A dense copy of `view`, in C order or in `order`."""
        result = self.allocate(view.shape, view.dtype, order)
        self.copy(result, view)
        return result

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        """`view` in another shape, copied only if it must be."""
        return view.reshape(shape) or self.reshape(self.duplicate(view), shape)

    def finish(self, results: View | Sequence[View], *, shares_arena: bool = False) -> Program:
        """The program that returns `results` as new arrays: one array for a View, a tuple for a sequence.

        Programs that are called again and again can share an arena, which stays between calls.
        """
        outputs: dict[Buffer, View] = {}
        for result in [results] if isinstance(results, View) else results:
            is_own = result.buffer.kind == "temporary" and result.is_whole() and result.buffer not in outputs
            owned = result if is_own else self.duplicate(result, result.order)
            outputs[owned.buffer] = owned
        bound = [*self._inputs, *(view for view, _ in self._constants), *outputs.values()]
        homes = {view.buffer: index for index, view in enumerate(bound)}
        temporaries: list[Any] = []

        def locate(view: View) -> tuple[int, Any, Any] | None:
            if view.buffer in self._absent:
                return None
            if view.buffer not in homes:
                homes[view.buffer] = len(homes)
                temporaries.append(self._number(view.buffer.nbytes))
            return homes[view.buffer], self._number(view.offset * view.itemsize if view.size else 0), layout(view)

        def layout(view: View) -> Any:
            return view.dtype, self._numbers(view.shape), self._numbers(view.strides)

        steps: list[Any] = [
            (kernel, tuple([view and locate(view) for view in operands]), self._numbers(integers), self._numbers(reals))
            for kernel, operands, integers, reals in self.steps
        ]
        return Program(
            machine.kernels(),
            inputs=tuple(map(layout, self._inputs)),
            constants=tuple([(array, layout(view)) for view, array in self._constants]),
            outputs=tuple(map(layout, outputs.values())),
            temporaries=tuple(temporaries),
            steps=tuple(steps),
            numbers=tuple(example(self.numbers)),
            shares_arena=shares_arena,
            single=isinstance(results, View),
        )

    def _number(self, number: Any) -> Any:
        if type(number) not in KINDS:
            return number
        if id(number) not in self._places:
            self._places[id(number)] = (len(self.numbers),)
            self.numbers.append(number)
        return self._places[id(number)]

    def _numbers(self, numbers: tuple[Any, ...]) -> tuple[Any, ...]:
        return numbers if KINDS.isdisjoint(map(type, numbers)) else tuple(map(self._number, numbers))


def _as(kind: type, number: Any) -> Any:
    if type(number) not in KINDS:
        return kind(number)
    return number if type(example(number)) is kind else apply(kind, number)


def is_supported(array: Array) -> bool:
    """Whether a program can take `array` as it is: a known dtype in native byte order, at whole-element strides."""
    return (
        array.dtype in NAMES
        and array.flags.aligned
        and all(
            size < 2 or stride % array.itemsize == 0 for size, stride in zip(array.shape, array.strides, strict=True)
        )
    )


def describe(array: Array, buffer: Buffer) -> View:
    if not is_supported(array):
        raise Unsupported(f"an array of {array.dtype} that is unaligned, byte-swapped or not numeric")
    return View(buffer, NAMES[array.dtype], array.shape, tuple([step // array.itemsize for step in array.strides]))
