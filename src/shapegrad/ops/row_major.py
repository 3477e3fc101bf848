"""Which copies would be views if every result were row-major, as PyTorch's are.

Convolution, pooling and the image norms give channels-last results, and so does arithmetic on those. That is the
kernels' choice and not the program's, so it must not decide whether a write gets through a reshape.
"""

import functools

import numpy as np

from shapegrad.backends.reference import Array, owner

Layout = tuple[tuple[int, ...], tuple[int, ...]]
"""A shape, and its strides."""


def would_be_view(source: Array, result: Array) -> bool:
    """Tell whether reshaping `source` to `result` copied only because the memory is channels-last."""
    layouts = _layouts(source)
    return layouts is not None and _reshapes(*layouts, result.shape)


def would_be_contiguous(source: Array, result: Array) -> bool:
    return as_if_row_major(source).flags.c_contiguous


def as_if_row_major(array: Array) -> Array:
    """Return an array with the layout that `array` would have, which must not be read."""
    layouts = _layouts(array)
    twin = None if layouts is None else _twin(*layouts)
    return array if twin is None else twin


def _layouts(array: Array) -> tuple[Layout, Layout] | None:
    """Return the layouts of `array` and of its memory, if that may be channels-last."""
    whole = owner(array)
    if whole.ndim < 3 or whole.flags.c_contiguous or not (array.size and array.flags.writeable):
        return None
    return (array.shape, array.strides), (whole.shape, whole.strides)


@functools.lru_cache(maxsize=256)
def _reshapes(view: Layout, whole: Layout, shape: tuple[int, ...]) -> bool:
    twin = _twin(view, whole)
    try:
        return twin is not None and twin.reshape(shape, copy=False) is not None
    except ValueError:
        return False


@functools.lru_cache(maxsize=256)
def _twin(view: Layout, whole: Layout) -> Array | None:
    """Return an array with the layout that `view` would have on a row-major `whole`. It must not be read."""
    sizes, steps = whole
    order = [axis for axis in (0, *range(2, len(sizes)), 1) if sizes[axis] > 1]
    if order != sorted(order, key=steps.__getitem__, reverse=True):
        return None
    strides = []
    for stride in view[1]:
        axis = next((axis for axis in order if steps[axis] <= abs(stride)), 0)
        strides.append(stride // steps[axis] * int(np.prod(sizes[axis + 1 :])))
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), view[0], strides)
