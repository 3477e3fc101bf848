"""Which copies would be views if every result were row-major, as PyTorch's are.

Convolution, pooling and the image norms give channels-last results, and so does arithmetic on those. That is the
kernels' choice and not the program's, so it must not decide whether a write gets through a reshape. A program
can also choose a layout, as in `images.permute(0, 3, 1, 2) / 255`, and a reshape of that is a plain copy. Memory counts
as a kernel's if it is channels-last, and the exceptions either way are noted when they are made.
"""

import functools
import weakref
from collections.abc import Sequence

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.storage import owner

Layout = tuple[tuple[int, ...], tuple[int, ...]]
"""A shape, and its strides."""

_exceptions: dict[int, weakref.ref[Array]] = {}
"""By `id`: memory that is channels-last by the program's choice, or in another order by a kernel's."""
_stand_ins: dict[int, tuple[weakref.ref[Array], tuple[int, ...]]] = {}
"""By `id`: memory that stands for a view in a trace, with the strides that the view has in eager code."""


def note_stand_in(whole: Array, strides: tuple[int, ...]) -> None:
    _stand_ins[id(whole)] = weakref.ref(whole, functools.partial(_stand_ins.pop, id(whole))), strides


def note_layout(array: Array, *, by_kernel: bool) -> None:
    """Record who chose the layout of the memory under `array`."""
    whole = owner(array)
    if not whole.flags.c_contiguous and by_kernel != _is_channels_last(whole.shape, whole.strides):
        note_exception(whole)


def note_exception(array: Array) -> None:
    whole = owner(array)
    _exceptions[id(whole)] = weakref.ref(whole, functools.partial(_exceptions.pop, id(whole)))


def is_laid_out_by_kernel(array: Array) -> bool:
    return _layouts(array) is not None


def is_noted(array: Array) -> bool:
    return id(owner(array)) in _exceptions


def needs_no_note(result: Array, first: Array) -> bool:
    """Tell quickly that `result` has the layout of its op's first input, which is no exception."""
    return first.strides == result.strides and owner(first) is first and id(first) not in _exceptions


def inherit_layout(result: Array, inputs: Sequence[Array], *, reorders: bool) -> None:
    """Note who chose the layout of a new `result`. It is the program, if PyTorch would pass that of an input on.

    It takes the first input of the result's shape. An op that `reorders` passes on only that of images and volumes.
    """
    if reorders:
        leaders = inputs[:1] if result.ndim > 3 else ()
    else:
        leaders = next(([each] for each in inputs if each.shape == result.shape), inputs)
    note_layout(result, by_kernel=not any(map(_is_permuted_by_program, leaders)))


def _is_permuted_by_program(array: Array) -> bool:
    if array is owner(array):
        return not (array.flags.c_contiguous or _is_by_kernel(array))
    twin = as_if_row_major(array)
    return not _is_in_order(twin.shape, twin.strides)


def _is_by_kernel(whole: Array) -> bool:
    return _is_channels_last(whole.shape, whole.strides) != (id(whole) in _exceptions)


@functools.lru_cache(maxsize=256)
def _is_channels_last(sizes: tuple[int, ...], steps: tuple[int, ...]) -> bool:
    return len(sizes) > 2 and _is_in_order(*[(each[0], *each[2:], each[1]) for each in (sizes, steps)])


@functools.lru_cache(maxsize=256)
def _is_in_order(sizes: tuple[int, ...], steps: tuple[int, ...]) -> bool:
    moving = [abs(step) for size, step in zip(sizes, steps, strict=True) if size > 1 and step]
    return moving == sorted(moving, reverse=True)


def would_be_view(source: Array, result: Array) -> bool:
    """Tell whether reshaping `source` to `result` copied only because of a kernel's choice of layout."""
    layouts = _layouts(source)
    if _stand_ins and (entry := _stand_ins.get(id(whole := owner(source)))):
        layouts = (source.shape, source.strides), (whole.shape, whole.strides)
        return source.flags.writeable and _reshapes(*layouts, result.shape, entry[1])
    return layouts is not None and source.flags.writeable and _reshapes(*layouts, result.shape)


def would_be_contiguous(source: Array, result: Array) -> bool:
    return source.flags.writeable and as_if_row_major(source).flags.c_contiguous


def as_if_row_major(array: Array) -> Array:
    """Return an array with the layout that `array` would have, which must not be read."""
    layouts = _layouts(array)
    return array if layouts is None else _twin(*layouts)


def _layouts(array: Array) -> tuple[Layout, Layout] | None:
    """Return the layouts of `array` and of its memory, if a kernel chose that and it is not row-major."""
    whole = owner(array)
    if whole.flags.c_contiguous or not (array.size and _is_by_kernel(whole)):
        return None
    return (array.shape, array.strides), (whole.shape, whole.strides)


@functools.lru_cache(maxsize=256)
def _reshapes(view: Layout, whole: Layout, shape: tuple[int, ...], wanted: tuple[int, ...] = ()) -> bool:
    try:
        return _twin(view, whole, wanted).reshape(shape, copy=False) is not None
    except ValueError:
        return False


@functools.lru_cache(maxsize=256)
def _twin(view: Layout, whole: Layout, wanted: tuple[int, ...] = ()) -> Array:
    """Return an array with the layout that `view` would have on a row-major `whole`, or on one with `wanted` strides.

    It must not be read.
    """
    sizes, steps = whole
    order = sorted((axis for axis, size in enumerate(sizes) if size > 1), key=steps.__getitem__, reverse=True)
    strides = []
    for stride in view[1]:
        axis = next((axis for axis in order if steps[axis] <= abs(stride)), 0)
        strides.append(stride // steps[axis] * (wanted[axis] if wanted else int(np.prod(sizes[axis + 1 :]))))
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), view[0], strides)
