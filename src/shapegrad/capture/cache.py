"""Keeps recordings or lowerings, and holds the cost of those that never pay off to a small share of the time."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

WORTHWHILE_USES = 64
"""About so many pay for an entry."""
_SHORTEST_WAIT, _LONGEST_WAIT = 4, 16384


class _Entry(Protocol):
    uses: int


_E = TypeVar("_E", bound=_Entry)


class Cache(Generic[_E]):
    """Allows new entries while few are unused and the others have paid for them, and otherwise ever more rarely."""

    def __init__(self, capacity: int, free_attempts: int) -> None:
        self.entries: tuple[_E, ...] = ()
        """The one that served or was made last comes first."""
        self.denied = 0
        """How many attempts have not been allowed."""
        self._capacity, self._free_attempts = capacity, free_attempts
        self._wasted = 0
        """How many attempts in a row gave no entry, or pushed out one that had not paid off."""
        self._credit = 2 * free_attempts * WORTHWHILE_USES
        """In uses, without those of the present entries."""
        self._wait = self._left = _SHORTEST_WAIT

    def promote(self, entry: _E) -> None:
        self.entries = (entry, *[each for each in self.entries if each is not entry])

    def allows_attempt(self) -> bool:
        uses = [each.uses for each in self.entries]
        if self._wasted + uses.count(0) < self._free_attempts and self._credit + sum(uses) >= WORTHWHILE_USES:
            return True
        self._left -= 1
        if self._left > 0:
            self.denied += 1
            return False
        self._wait = self._left = min(4 * self._wait, _LONGEST_WAIT)
        return True

    def add(self, entry: _E | None, is_outdated: Callable[[_E], bool] = lambda _: False) -> None:
        kept = [*([] if entry is None else [entry]), *(each for each in self.entries if not is_outdated(each))]
        is_wasteful = entry is None or any(each.uses < WORTHWHILE_USES for each in kept[self._capacity :])
        dropped = set(self.entries).difference(kept[: self._capacity])
        self._credit += sum(each.uses for each in dropped) - WORTHWHILE_USES
        self.entries, self._wasted = tuple(kept[: self._capacity]), self._wasted + 1 if is_wasteful else 0
