"""Collects kernel steps, and turns them into a program that C validates and runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from shapegrad.backends.native import _runtime, machine
from shapegrad.backends.native.arena import Lifetime, place
from shapegrad.backends.native.view import Buffer, Sizes, View, dense_strides, memory_order, merge_axes
from shapegrad.backends.reference import Array

Program = _runtime.Program


class Unsupported(Exception):
    """The kernels cannot serve this layout or dtype, so NumPy must."""


class Step(NamedTuple):
    """A kernel's name with its numbers, or a Python function with `integers = (how many operands it writes,)`."""

    kernel: str | Callable[..., object]
    operands: tuple[View | None, ...]
    integers: tuple[int, ...] = ()
    reals: tuple[float, ...] = ()


class Builder:
    """A program under construction."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._inputs: list[View] = []
        self._constants: list[tuple[View, Array]] = []

    def input(self, example: Array) -> View:
        """The program's next positional argument, which must always have the layout of `example`."""
        self._inputs.append(_describe(example, Buffer("input", example.nbytes)))
        return self._inputs[-1]

    def constant(self, array: Array) -> View:
        """An array that the program holds on to. It is shared, not copied, and steps may write to it."""
        view = _describe(array, Buffer("constant", array.nbytes))
        self._constants.append((view, array))
        return view

    def allocate(self, shape: Iterable[Any], dtype: str = "float32", order: Sequence[int] | None = None) -> View:
        """Uninitialised dense memory, with the axes nested as in `order`. It lives from its first use to its last."""
        sizes = tuple(int(size) for size in shape)
        buffer = Buffer("temporary", prod(sizes) * np.dtype(dtype).itemsize)
        return View(buffer, dtype, sizes, dense_strides(sizes, order))

    def emit(
        self,
        kernel: str,
        operands: Iterable[View | None],
        integers: Iterable[SupportsIndex] = (),
        reals: Iterable[float] = (),
    ) -> None:
        """Append a step. None stands for an optional operand that is absent."""
        step = Step(kernel, tuple(operands), tuple(int(n) for n in integers), tuple(float(x) for x in reals))
        if any(view is not None and view.ndim > _runtime.MAX_RANK for view in step.operands):
            raise Unsupported(f"{kernel}: more than {_runtime.MAX_RANK} axes")
        self.steps.append(step)

    def call(self, function: Callable[..., object], written: Sequence[View], read: Sequence[View]) -> None:
        """Append a step that calls `function(*written, *read)` with NumPy arrays, which are only valid meanwhile."""
        self.steps.append(Step(function, (*written, *read), (len(written),)))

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

    def finish(self, results: View | Sequence[View], *, keep_arena: bool = False) -> Program:
        """The program that returns `results` as new arrays: one array for a View, a tuple for a sequence.

        A program that is called again and again can keep its arena between calls, whatever its size.
        """
        outputs: dict[Buffer, View] = {}
        for result in [results] if isinstance(results, View) else results:
            owned = (
                result if _is_whole(result) and result.buffer not in outputs else self.duplicate(result, result.order)
            )
            outputs[owned.buffer] = owned
        bound = [*self._inputs, *(view for view, _ in self._constants), *outputs.values()]
        homes = {view.buffer: (index, 0) for index, view in enumerate(bound)}
        lifetimes = {buffer: lifetime for buffer, lifetime in self._lifetimes().items() if buffer not in homes}
        starts, arena_bytes = place(list(lifetimes.values()))
        homes |= {buffer: (len(bound), start) for buffer, start in zip(lifetimes, starts, strict=True)}

        def locate(view: View) -> tuple[int, int, tuple[str, Sizes, Sizes]]:
            index, start = homes[view.buffer]
            return index, start + view.offset * view.itemsize if view.size else 0, _layout(view)

        return Program(
            machine.kernels(),
            inputs=tuple(_layout(view) for view in self._inputs),
            constants=tuple((array, _layout(view)) for view, array in self._constants),
            outputs=tuple(_layout(view) for view in outputs.values()),
            steps=tuple(
                (kernel, tuple(None if view is None else locate(view) for view in operands), integers, reals)
                for kernel, operands, integers, reals in self.steps
            ),
            arena_bytes=arena_bytes,
            keep_arena=keep_arena,
            single=isinstance(results, View),
        )

    def _lifetimes(self) -> dict[Buffer, Lifetime]:
        lifetimes: dict[Buffer, Lifetime] = {}
        for index, step in enumerate(self.steps):
            for view in step.operands:
                if view is not None and view.buffer.kind == "temporary":
                    first = lifetimes[view.buffer].first if view.buffer in lifetimes else index
                    lifetimes[view.buffer] = Lifetime(first, index, view.buffer.nbytes)
        return lifetimes


def is_supported(array: Array) -> bool:
    """Whether a program can take `array` as it is: a known dtype in native byte order, at whole-element strides."""
    return (
        array.dtype.isnative
        and array.dtype.name in _runtime.DTYPES
        and array.flags.aligned
        and all(
            size < 2 or stride % array.itemsize == 0 for size, stride in zip(array.shape, array.strides, strict=True)
        )
    )


def _describe(array: Array, buffer: Buffer) -> View:
    if not is_supported(array):
        raise Unsupported(f"an array of {array.dtype} that is unaligned, byte-swapped or not numeric")
    return View(buffer, array.dtype.name, array.shape, tuple(stride // array.itemsize for stride in array.strides))


def _is_whole(view: View) -> bool:
    """Whether `view` is all of a temporary, which can then be handed to the caller."""
    fills_buffer = view.offset == 0 and view.size * view.itemsize == view.buffer.nbytes
    return view.buffer.kind == "temporary" and fills_buffer and view.is_dense(view.order)


def _layout(view: View) -> tuple[str, Sizes, Sizes]:
    return view.dtype, view.shape, view.strides
