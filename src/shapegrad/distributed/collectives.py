"""What all ranks do together. These are primitives, so they also work inside a compiled function."""

from typing import Literal, TypeVar

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.distributed.launch import current_world
from shapegrad.shapes.rules import collective as rules

_T = TypeVar("_T", bound=Tensor)

TICKET = wrap(np.zeros((), np.int64))
"""Every collective is said to write this, so that a compiled function neither drops nor reorders them."""

_WIDENED = {"float16": np.float32, "bfloat16": np.float32, "bool": np.uint8}
"""MPI has no arithmetic for these."""


def _all_reduce(ticket: Array, x: Array, *, op: str) -> tuple[()]:
    if world := current_world():
        values = np.array(x, _WIDENED.get(x.dtype.name, x.dtype), order="C")
        purpose = f"all_reduce ({op}) of {x.dtype} {x.shape}"
        if op in ("max", "min") and values.dtype.kind == "f":
            # MPI's comparisons of NaN, and of -0.0 with 0.0, depend on the order of the ranks.
            values[np.isnan(values)] = np.copysign(np.nan, 1 if op == "max" else -1)
            world.wait(world.start_all_reduce(_reorder_bits(values), op, purpose))
            _reorder_bits(values)
        else:
            world.wait(world.start_all_reduce(values, "sum" if op == "mean" else op, purpose))
        x[...] = values / world.size if op == "mean" else values
    return ()


def _reorder_bits(values: Array) -> Array:
    """Turn floats, in place, into integers in the same order, and return those. A second call undoes it."""
    keys = values.view(f"i{values.itemsize}")
    np.bitwise_xor(keys, np.iinfo(keys.dtype).max, out=keys, where=keys < 0)
    return keys


def _broadcast(ticket: Array, x: Array, *, src: int) -> tuple[()]:
    if world := current_world():
        values = np.array(x, order="C")
        world.broadcast(values, src)
        x[...] = values
    return ()


def _barrier(ticket: Array) -> tuple[()]:
    if world := current_world():
        world.barrier()
    return ()


_ALL_REDUCE = Primitive("all_reduce", rules.all_reduce, _all_reduce, writes=(0, 1), exact=True)
_BROADCAST = Primitive("broadcast", rules.exchange, _broadcast, writes=(0, 1), exact=True)
_BARRIER = Primitive("barrier", rules.exchange, _barrier, writes=(0,))


def rank() -> int:
    """Return this process's number, from 0 to `world_size() - 1`."""
    world = current_world()
    return world.rank if world else 0


def world_size() -> int:
    """Return how many processes `mpiexec` started, or 1 without it."""
    world = current_world()
    return world.size if world else 1


def all_reduce(x: _T, /, op: Literal["sum", "mean", "max", "min"] = "sum") -> _T:
    """Combine every rank's `x`, element by element, into `x` itself, and return it. No gradient is recorded."""
    _ALL_REDUCE.all(TICKET, _tensor(x), op=op)
    return x


def broadcast(x: _T, /, src: int = 0) -> _T:
    """Overwrite `x` with the values that it has on rank `src`, and return it. No gradient is recorded."""
    if not 0 <= src < world_size():
        raise ValueError(f"there is no rank {src} in a world of {world_size()}")
    _BROADCAST.all(TICKET, _tensor(x), src=src)
    return x


def barrier() -> None:
    """Wait until every rank has come here."""
    _BARRIER.all(TICKET)


def _tensor(x: object) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"ranks exchange tensors in place, not a {type(x).__name__}; wrap it in sg.tensor")
    return x
