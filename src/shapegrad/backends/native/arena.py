"""Places a program's temporaries in one block of memory, so that those alive together never overlap."""

from __future__ import annotations

from bisect import insort
from collections.abc import Sequence
from typing import NamedTuple

_CACHE_LINE = 64


class Lifetime(NamedTuple):
    """The first and last steps that use a temporary, and its size."""

    first: int
    last: int
    nbytes: int


def place(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Return where each temporary starts, and the arena's size, in bytes.

    Each takes the smallest gap that holds it when it is born. Among equal gaps it takes the one that was freed last,
    which is the likeliest to be in cache still.
    """
    starts = [0] * len(lifetimes)
    alive: list[tuple[int, int, int]] = []  # (start, end, last step), by address.
    freed_at: dict[int, int] = {}
    arena_bytes = 0
    for index in sorted(range(len(lifetimes)), key=lambda i: (lifetimes[i].first, -lifetimes[i].nbytes)):
        first, last, nbytes = lifetimes[index]
        nbytes = -(-nbytes // _CACHE_LINE) * _CACHE_LINE
        freed_at.update((start, death) for start, _, death in alive if death < first)
        alive = [block for block in alive if block[2] >= first]
        gaps, cursor = [], 0
        for start, end, _ in alive:
            if start - cursor >= nbytes:
                gaps.append((start - cursor, -freed_at.get(cursor, 0), cursor))
            cursor = end
        starts[index] = min(gaps)[2] if gaps else cursor
        insort(alive, (starts[index], starts[index] + nbytes, last))
        arena_bytes = max(arena_bytes, starts[index] + nbytes)
    return starts, arena_bytes
