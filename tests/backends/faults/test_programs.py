"""The extension's own entry points, given what no lowering would give them."""

import contextlib
import functools
import itertools
import math
import os
import random
import tempfile
from collections import defaultdict
from unittest import mock

import ml_dtypes  # noqa: F401  # A step may be given bfloat16, by name.
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import shapegrad as sg
from shapegrad.backends.native import _runtime, machine
from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.view import dense_strides
from shapegrad.core import _dispatch
from tests.backends.lowered import float32_records
from tests.ops import running

ROW = ("float32", (8,), (1,))


def program(*, source=(0, 0, ROW), target=(1, 0, ROW), kernel="copy", integers=(), **changes):
    """A program that copies eight floats, unless something is changed."""
    parts = {"kernels": machine.kernels(), "inputs": (ROW,), "constants": (), "outputs": (ROW,), "temporaries": (0,)}
    parts |= {
        "steps": ((kernel, (target, source), integers, ()),),
        "numbers": (),
        "shares_arena": False,
        "single": True,
    }
    return _runtime.Program(**parts | changes)


def test_the_unchanged_program_copies():
    assert program()(np.arange(8, dtype="f4")).tolist() == list(range(8))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"source": (0, 4, ROW)}, "outside its buffer"),
        ({"source": (0, -4, ROW)}, "outside its buffer"),
        ({"source": (0, -(2**63), ROW)}, "outside its buffer"),
        ({"source": (0, 2**64, ROW)}, "too (big|large)"),
        ({"source": (0, 0, ("float32", (8,), (-1,)))}, "outside its buffer"),
        ({"source": (0, 0, ("float32", (8,), (2**62,)))}, "too large"),
        ({"source": (0, 0, ("float32", (2**32, 2**32), (0, 0)))}, "too large"),
        ({"source": (0, 0, ("float32", (-8,), (1,)))}, "negative size"),
        ({"source": (0, 0, ("float32", (8,), ()))}, "one stride for each"),
        ({"source": (0, 0, ("float32", (1,) * 9, (0,) * 9))}, "too many axes"),
        ({"source": (0, 0, ("float32", (8.0,), (1,)))}, "integer"),
        ({"source": (0, 0, ("object", (8,), (1,)))}, "unknown dtype"),
        ({"source": (0, 2, ("float32", (8,), (0,)))}, "not aligned"),
        ({"source": (0, 0, ("float64", (4,), (1,)))}, "not aligned"),
        ({"source": (0, 0, ("int32", (8,), (1,)))}, "check failed"),
        ({"source": (0, 0, ("float32", (7,), (1,)))}, "check failed"),
        ({"source": (2, 0, ROW)}, "outside its buffer"),
        ({"source": (3, 0, ROW)}, "no such buffer"),
        ({"source": (-1, 0, ROW)}, "no such buffer"),
        ({"source": None}, "absent"),
        ({"source": [0, 0, ROW]}, "expected a tuple"),
        ({"outputs": (("float32", (8,), (2,)),)}, "not dense"),
        ({"outputs": ()}, "one output"),
        ({"constants": (("text", ROW),)}, "ndarray"),
        ({"temporaries": (-1,)}, "negative size"),
        ({"temporaries": (2**62,)}, "too large"),
        ({"source": (0, (0,), ROW)}, "no such number"),
        ({"source": (0, (-1,), ROW), "numbers": (0,)}, "no such number"),
        ({"source": (0, (0, 0), ROW), "numbers": (0,)}, "expected a tuple"),
        ({"source": (0, (0,), ROW), "numbers": (0.0,)}, "wrong type"),
        ({"kernel": "missing"}, "no kernel is named"),
        ({"kernel": 5, "integers": (1,)}, "a kernel's name, or a function"),
        ({"kernel": print, "integers": (1,), "source": None}, "absent"),
        ({"integers": (1,)}, "number of integers"),
        ({"steps": (("copy", ((0, 0, ROW),) * 65, (), ()),)}, "too many operands"),
        ({"kernels": (None, None)}, "PyCapsule"),
    ],
)
def test_an_invalid_program_is_refused(changes, message):
    with pytest.raises((ValueError, TypeError, OverflowError, MemoryError), match=message):
        program(**changes)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([0.0] * 8, "not a NumPy array"),
        (np.zeros(8, "f8"), "dtype differs"),
        (np.zeros(8, np.dtype("f4").newbyteorder()), "dtype differs"),
        (np.zeros(8, "V4"), "dtype differs"),
        (np.zeros(7, "f4"), "shape differs"),
        (np.zeros((8, 1), "f4"), "shape differs"),
        (np.zeros(8, "f4")[::-1], "strides differ"),
        (np.zeros(33, "u1")[1:].view("f4"), "not aligned"),
        (np.frombuffer(bytes(32), "f4"), "read-only"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(array, message):
    with pytest.raises(_runtime.LayoutError, match=message):
        program(source=(1, 0, ROW), target=(0, 0, ROW))(array)


def test_a_constant_is_checked_again_at_each_run():
    constant = np.zeros(8, "f4")
    copy = program(inputs=(), constants=((constant, ROW),))
    constant.resize(2, refcheck=False)
    with pytest.raises(_runtime.LayoutError, match="shape differs"):
        copy()


def test_arrays_come_by_position_and_in_the_right_number():
    for call in program(), program().profile, functools.partial(program(), np.zeros(8, "f4"), x=1):
        with pytest.raises(TypeError, match="takes"):
            call()


def resizable(**changes):
    """A program that copies `numbers[0]` floats, through a temporary of `numbers[1]` bytes."""
    row = ("float32", ((0,),), (1,))
    steps = ("copy", ((2, 0, row), (0, 0, row)), (), ()), ("copy", ((1, 0, row), (2, 0, row)), (), ())
    parts = {"inputs": (row,), "outputs": (row,), "temporaries": ((1,),), "steps": steps, "numbers": (8, 32)}
    return program(**parts | changes)


def test_a_program_is_checked_again_for_each_size():
    copy = resizable()
    for size in (8, 1, 50_000, 0, 3):
        assert copy((size, 4 * size), np.arange(size, dtype="f4")).tolist() == list(range(size))
        for numbers, message in [((size + 1, 4 * size), "outside"), ((-1, 4), "negative"), ((size,), "no such number")]:
            for _ in range(2):
                with pytest.raises(ValueError, match=message):
                    copy(numbers, np.zeros(size + 1, "f4"))
    assert copy.at((2, 8))(np.ones(2, "f4")).tolist() == [1, 1]


def test_a_running_program_keeps_its_sizes_while_it_is_called_with_others():
    def fill(window, size):
        if size == 2:
            assert again[0]((5, 20), np.zeros(5, "f4")).tolist() == [5] * 5
        window[...] = size

    row = ("float32", ((0,),), (1,))
    steps = (fill, ((2, 0, row),), (1, (0,)), ()), ("copy", ((1, 0, row), (2, 0, row)), (), ())
    again = [resizable(steps=steps)]
    assert again[0]((2, 8), np.zeros(2, "f4")).tolist() == [2, 2]


def test_a_callback_may_keep_its_arrays_and_call_its_own_program():
    kept = []

    def keep(window):
        window[...] = len(kept)
        kept.append(window)
        if len(kept) < 3:
            again[0]()

    again = [program(inputs=(), steps=((keep, ((1, 0, ROW),), (1,), ()),), temporaries=(32,))]
    again[0]()
    again.clear()
    assert [window.tolist() for window in kept] == [[0] * 8, [1] * 8, [2] * 8]


def test_dispatch_survives_tensors_and_primitives_that_were_never_set_up():
    blank = object.__new__(sg.Tensor)
    with pytest.raises((AttributeError, TypeError)):
        sg.add(blank, blank)
    with pytest.raises(AttributeError, match="_prepare"):
        _dispatch.Dispatcher()(sg.ones(1))
    with pytest.raises(ImportError, match="twice"):
        _dispatch.bind(sg.Tensor, None, None, None, sg.core.mode.MODE)


@pytest.mark.parametrize(
    "plan",
    [None, (), (None,), (len,), (None,) * 6, (lambda x: "text", None, False, False, None, False)],
)
def test_dispatch_survives_a_bad_plan(plan):
    class Planner(_dispatch.Dispatcher):
        def _prepare(self, *_):
            return plan

    with pytest.raises((TypeError, AttributeError, RecursionError)):
        Planner()(Planner()(sg.ones(1)))


@functools.cache
def valid_steps():
    """The steps that the ops' records lower to, by kernel, as `(operands, integers, reals)`."""
    steps, finish = defaultdict(list), Builder.finish

    def watch(builder, *arguments, **keywords):
        for kernel, operands, integers, reals in builder.steps:
            if isinstance(kernel, str) and all(view is None or view.size < 100_000 for view in operands):
                layouts = [view and (view.dtype, view.shape, view.strides) for view in operands]
                steps[kernel].append((layouts, list(integers), list(reals)))
        return finish(builder, *arguments, **keywords)

    with mock.patch.object(Builder, "finish", watch), running.instruction_set(machine.info().instruction_set):
        for record in float32_records():
            for case in [*record.cases, *record.large]:
                running.Sample(record, case, "float32").results()
    return steps


def resized(layout, shape):
    dtype, _, strides = layout
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]) or -math.inf)
    return dtype, tuple(shape), dense_strides(shape, order)


def mutated(rng, operands, integers, reals):
    """Return a step with one thing changed."""
    operands, integers, reals = list(operands), list(integers), list(reals)
    index = rng.choice([index for index, layout in enumerate(operands) if layout])
    dtype, shape, strides = operands[index]
    axis = rng.randrange(len(shape)) if shape else 0

    def near(n):
        return rng.choice([0, 1, max(n - 1, 0), n + 1, 2 * n, 17])

    match rng.randrange(8):
        case 0 | 1 if shape:  # One size changes everywhere, which most checks accept.
            new = {shape[axis]: near(shape[axis])}
            operands = [each and resized(each, [new.get(n, n) for n in each[1]]) for each in operands]
        case 2 if shape:
            operands[index] = resized(operands[index], [*shape[:axis], near(shape[axis]), *shape[axis + 1 :]])
        case 3 if shape:
            stride = rng.choice([0, 1, -strides[axis], 2 * strides[axis]])
            operands[index] = dtype, shape, (*strides[:axis], stride, *strides[axis + 1 :])
        case 4:
            other_dtype = rng.choice(_runtime.DTYPES), shape, strides
            operands[index] = rng.choice([None, other_dtype, (dtype, shape[1:], strides[1:]), rng.choice(operands)])
        case 5 if reals:
            reals[rng.randrange(len(reals))] = rng.choice([0, -1, 1e300, math.inf, math.nan])
        case _ if integers:
            place = rng.randrange(len(integers))
            wild = rng.choice([-1, 2**31, 2**32 + 1, 2**63 - 1, -(2**63)])
            integers[place] = rng.choice([near(integers[place] % 1000), wild])
    return operands, integers, reals


NOISE = np.random.default_rng(0).standard_normal(1 << 20, np.float32)


def array_in(rng, dtype, shape, strides):
    """An array with this layout on exactly the memory that it needs. Integers are often no valid index."""
    reaches = [(size - 1) * stride * all(shape) for size, stride in zip(shape, strides, strict=True)]
    count = sum(map(abs, reaches)) + all(shape)
    noise = np.resize(NOISE[:count], count)
    with np.errstate(all="ignore"):
        memory = (noise if "float" in dtype else abs(noise) * rng.choice([0.3, 0.3, -3, 300, 1e18])).astype(dtype)
    start = -sum(reach for reach in reaches if reach < 0)
    return as_strided(memory[start:], shape, [stride * memory.itemsize for stride in strides])


def try_step(rng, kernel, operands, integers, reals):
    """Run a step whose operands each have their own array. Return whether it passed the checks."""
    inputs, buffers = tuple(filter(None, operands)), itertools.count()
    step = kernel, tuple(each and (next(buffers), 0, each) for each in operands), tuple(integers), tuple(reals)
    try:
        accepted = program(inputs=inputs, outputs=(), steps=(step,), single=False)
    except ValueError:
        return False
    with contextlib.suppress(IndexError, ValueError, MemoryError):
        accepted(*(array_in(rng, *layout) for layout in inputs))
    return True


MUTANTS = 150


def test_a_mutated_step_is_refused_or_stays_inside_its_operands(instruction_set, in_child):
    """A crash shows anywhere, and a small overrun under AddressSanitizer."""
    by_kernel = valid_steps()

    def run():
        for kernel, steps in by_kernel.items():
            rng, accepted = random.Random(f"{kernel} {instruction_set}"), 0
            for _ in range(MUTANTS):
                step = mutated(rng, *rng.choice(steps))
                os.pwrite(note, f"{kernel} {step}\n".encode(), 0)
                accepted += try_step(rng, kernel, *step)
            assert 0 < accepted < MUTANTS, kernel

    with tempfile.TemporaryFile("w+") as file:
        note = file.fileno()
        try:
            in_child(run)
        finally:
            print("The last step was", file.readline())
