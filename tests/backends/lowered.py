"""Runs one primitive as a fresh native program, on arrays in awkward layouts."""

import gc
import os
from functools import cache

import numpy as np

import shapegrad as sg
from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import lower
from shapegrad.core.primitive import Primitive
from tests.ops.records import all_records

SANITIZED = "ASAN_OPTIONS" in os.environ


def float32_records():
    return [record for record in all_records() if "float32" in record.dtypes]


@cache
def primitives():
    assert sg.nn and sg.add  # Loading them defines their primitives.
    return {each.name: each for each in gc.get_objects() if type(each) is Primitive}


def native(name, /, *arrays, **arguments):
    """Return the primitive's first result, if it has one. Fails if NumPy would have to compute it."""
    specs, _ = primitives()[name].infer([sg.from_numpy(array) for array in arrays], arguments)
    program = Builder()
    views = lower(program, name, specs, [program.input(array) for array in arrays], arguments)
    assert views is not None, f"{name} was not lowered"
    results = program.finish(views)(*arrays)
    return results[0] if results else None


def reference(name, /, *arrays, **arguments):
    """Return what the primitive's NumPy form gives, with floats widened to float64."""
    widened = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]
    with np.errstate(all="ignore"):
        return np.asarray(primitives()[name].forward(*widened, **arguments))


def scrambled(rng, values):
    """Return the same values with their axes in any order in memory, and perhaps reversed or spaced out."""
    order = rng.permutation(values.ndim) if rng.random() < 0.6 else np.arange(values.ndim)
    steps = [int(rng.choice([1, 1, 1, 1, 1, -1, 2])) for _ in order]
    memory = np.zeros([values.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], values.dtype)
    array = memory[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    array[...] = values
    return array


def normal(rng, *shape):
    return np.asarray(rng.standard_normal(shape, np.float32))


def broadcastable(rng, shape):
    """Return a shape that broadcasts to `shape`."""
    return tuple(size if rng.random() < 0.7 else 1 for size in shape[rng.integers(2) * rng.integers(len(shape) + 1) :])
