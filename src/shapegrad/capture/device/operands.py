"""A graph as a pure function on buffers. No two buffers share memory, so arrays that do become views of one block."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from shapegrad.backends.reference import Array
from shapegrad.core.storage import span, storage_of, view_at
from shapegrad.graph.ir import Value

Buffer: TypeAlias = Any
"""An array on a device."""


class Alias(NamedTuple):
    """A strided view of a flat block, in elements."""

    block: Value
    offset: int
    strides: tuple[int, ...]


class Operands(NamedTuple):
    """How a program gets the graph's inputs, state and numbers."""

    written: list[Value]
    """Their buffers are donated."""
    read: list[Value]
    host: list[Value]
    """The numbers, and what the back end keeps on the host. They come as arrays, which it may write to."""
    aliases: dict[Value, Alias]
    """Those that are in no list, since their blocks are."""


class Outcome(NamedTuple):
    outputs: Sequence[Buffer]
    """Each on memory of its own."""
    written: Sequence[Buffer]
    """The new values of `Operands.written`, or the old ones if a check has failed."""
    check: Callable[[], None] | None = None
    """Waits for the checks of indices and labels, and raises what eager code raises."""


Program: TypeAlias = Callable[[list[Buffer], list[Buffer], list[Array]], Outcome]
"""Takes the operands' three lists. It does not raise once it has donated."""


class Block(NamedTuple):
    """Arrays that overlap, one of which is written. Each member is a position, an offset and strides."""

    size: int
    members: tuple[tuple[int, int, tuple[int, ...]], ...]

    def array(self, arrays: Sequence[Array]) -> Array:
        position, offset, _ = self.members[0]
        first = arrays[position]
        start = span(first)[2] - offset * first.itemsize
        return view_at(storage_of(first), start, (self.size,), (first.itemsize,), first.dtype)


class Entangled(Exception):
    """Arrays overlap in a way that no block can hold. The message follows "because"."""


def find_blocks(arrays: Sequence[Array], written: Collection[int], on_host: Collection[int]) -> tuple[Block, ...]:
    """`written` and `on_host` are positions."""
    groups: list[list[int]] = []
    reached = 0
    for (start, stop, _), position in sorted(zip(map(span, arrays), range(len(arrays)), strict=True)):
        if start < stop:
            if start >= reached:
                groups.append([])
            groups[-1].append(position)
            reached = max(reached, stop)
    shared = [group for group in groups if len(group) > 1 and any(position in written for position in group)]
    if any(position in on_host for group in shared for position in group):
        raise Entangled("it uses a generator's state by two names")
    return tuple(_block(arrays, group) for group in shared)


def _block(arrays: Sequence[Array], group: list[int]) -> Block:
    first = arrays[group[0]]
    start, stop, itemsize = span(first)[0], max(span(arrays[position])[1] for position in group), first.itemsize
    members = []
    for position in group:
        array = arrays[position]
        offset = span(array)[2] - start
        if array.dtype != first.dtype or storage_of(array) is not storage_of(first) or offset % itemsize:
            raise Entangled("it writes to memory that it also has in another dtype, or by way of another library")
        members.append((position, offset // itemsize, tuple(stride // itemsize for stride in array.strides)))
    return Block((stop - start) // itemsize, tuple(members))
