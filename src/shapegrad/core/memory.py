"""All that code outside the core may ask about a tensor's memory. Only `host_values` moves anything from a device."""

import operator
from collections.abc import Callable

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.clock import written_since
from shapegrad.core.mirrors import is_linked
from shapegrad.core.samples import whole
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor, wrap

# These two are no functions, so that where a trace follows the caller, it fixes the sizes that the array shows.
host_values: Callable[[Tensor], Array] = operator.attrgetter("_data")
"""Return a tensor's array, with its newest values. Whoever writes to it calls `mark_written` first."""
array_of: Callable[[Tensor], Array] = operator.attrgetter("_array")
"""Return the same array, for its layout or identity. Its values may be stale."""


def memory_of(x: Tensor) -> Array:
    """Return what identifies the block of memory that `x` and all its views are on."""
    return owner(x._array)


def alias(x: Tensor, kind: type[Tensor] = Tensor) -> Tensor:
    """Return a tensor on the same array, without a history."""
    return wrap(x._array, kind)


def move(x: Tensor, array: Array) -> None:
    """Put `x` on another array. Unlike `x.data = ...`, this tells nobody."""
    x._array = array


def may_overlap(x: Tensor, y: Tensor) -> bool:
    return np.may_share_memory(whole(x._array), whole(y._array))


def is_mirrored(x: Tensor) -> bool:
    """Tell whether a write to `x` reaches other memory too."""
    return is_linked(x._array)


def is_writable(x: Tensor) -> bool:
    return x._array.flags.writeable


def make_read_only(x: Tensor) -> None:
    x._array.flags.writeable = False


def is_written_since(x: Tensor, time: int) -> bool:
    return written_since(x._array, time)
