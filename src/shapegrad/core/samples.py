"""The arrays that stand for one sample of a batch, under `vmap`.

Such an array has a sample's shape, and is a view of the first sample, so it shares the batch's writes and layout.
`detach()`, a subclass and a saved output all keep the array, and so stay batched. Its values are never read.
"""

from __future__ import annotations

import functools
import weakref

import numpy as np

from shapegrad.backends.reference import Array


class SampleError(RuntimeError):
    """The values of a batched tensor were asked for, as if it were one sample."""


class Sample(weakref.ref[Array]):
    __slots__ = ("batch", "level")

    batch: Array
    """All samples, along axis 0. Under nested calls of `vmap` it stands for a sample in turn."""
    level: object
    """Tells the calls of `vmap` apart."""


samples: dict[int, Sample] = {}
"""By the `id` of the array."""


def sample_of(batch: Array, level: object) -> Array:
    """Return a new array that stands for each sample of `batch`."""
    array = batch[0, ...] if len(batch) else np.empty((1, *batch.shape[1:]), batch.dtype)[0, ...]
    declare_sample(array, batch, level)
    return array


def declare_sample(array: Array, batch: Array, level: object) -> None:
    # Plans are cached by layout, and alignment is part of that. So no kernel meets the array without a check.
    array.flags.aligned = False
    # The callback runs no Python code: Ctrl-C in it would be lost, and leave this id to the next array.
    sample = Sample(array, functools.partial(samples.pop, id(array)))
    sample.batch, sample.level = batch, level
    samples[id(array)] = sample


def is_sample(array: Array) -> bool:
    return id(array) in samples


def whole(array: Array) -> Array:
    """Return the array that holds the values: with one more axis in front for each `vmap`."""
    while (sample := samples.get(id(array))) is not None:
        array = sample.batch
    return array


def levels_of(array: Array) -> list[object]:
    """Return the calls of `vmap` that batch `array`, from the innermost on."""
    sample = samples.get(id(array))
    return [] if sample is None else [sample.level, *levels_of(sample.batch)]


def escaped(op: str) -> SampleError:
    return SampleError(
        f"{op}: a tensor from inside vmap is used outside of it, where it is no one sample; return it from the function"
    )


def unreadable(call: str) -> SampleError:
    return SampleError(
        f"vmap: {call} needs the values of one sample, but the tensor stands for a whole batch; "
        "choose between values with sg.where, or return the tensor and read it outside"
    )
