"""Noticing habits that would quietly spoil a run."""

from __future__ import annotations

import sys
import warnings
import zlib
from collections.abc import Hashable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from shapegrad.backends.reference import Array
from shapegrad.core.callers import user_line
from shapegrad.data.updates import Snapshot
from shapegrad.io import generators

_MOST_PARTS = 32
"""A longer list or dict holds data, and no settings."""


def warn_if_lazy(values: object) -> None:
    """Warn about a data set whose items are computed when they are asked for, which happens only once."""
    getter = getattr(type(values), "__getitem__", None)
    if not hasattr(getter, "__code__") or hasattr(values, "__array__"):
        return
    if str(getter.__module__).partition(".")[0] not in sys.stdlib_module_names:
        warnings.warn(
            f"Batches reads every item of this {type(values).__name__} once, now, so whatever its __getitem__ draws "
            "at random is the same in every epoch. Use a DataLoader; or if the items never change, "
            "pass np.asarray(dataset)",
            stacklevel=3,
        )


def generators_in(owner: Any, depth: int, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the random generators that are up to `depth` attributes or items away, each with the way there."""
    if generators.has_state(owner):
        yield name, owner
    elif depth and isinstance(owner, list | tuple | dict):
        for key in (owner if isinstance(owner, dict) else range(len(owner))) if len(owner) <= _MOST_PARTS else ():
            yield from generators_in(owner[key], depth - 1, f"{name}[{key!r}]")
    elif depth and not isinstance(owner, type | ModuleType):
        for key, part in list(getattr(owner, "__dict__", {}).items()):
            yield from generators_in(part, depth - 1, f"{name}.{key}")


class _OnlyPass(NamedTuple):
    order: Hashable
    checksums: set[int]
    """Of each array's first batch, since the labels may be all that stays the same."""
    optimizers: Snapshot


_only_passes: dict[str, _OnlyPass] = {}
"""For each line that builds shuffled batches, the pass over its latest ones, unless there were more."""


class RepeatedOrder:
    """Notices a line that builds its batches anew for each epoch, and so starts from the first order every time."""

    def __init__(self) -> None:
        self._line = user_line()
        self._earlier = _only_passes.get(self._line)
        self._is_first = True

    def note(self, order: Hashable, batch: Sequence[Array]) -> None:
        """Take note of a pass's first batch, and of all that chose its rows."""
        earlier, is_first = self._earlier, self._is_first
        self._earlier, self._is_first = None, False
        if not is_first:
            _only_passes.pop(self._line, None)
            return
        checksums = {zlib.crc32(array.reshape(-1).view("u1").data) for array in batch}
        _only_passes[self._line] = _OnlyPass(order, checksums, Snapshot())
        # With a new optimiser it is a new run, as in a search for hyper-parameters.
        is_same_run = earlier is not None and not earlier.optimizers.lacks_an_optimizer()
        if earlier and is_same_run and earlier.order == order and earlier.checksums & checksums:
            warnings.warn(
                f"the Batches of {self._line} are built anew for each epoch, so every epoch has the same order. "
                "Build them once, before the loop, or call batches.set_epoch(epoch)",
                stacklevel=3,
            )
