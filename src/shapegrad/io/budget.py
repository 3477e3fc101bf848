"""A bound on the memory that a file can make us allocate."""

from collections.abc import Sequence

_FLOOR, _RATIO = 2**26, 100
"""Weights hardly compress, while a crafted archive or pickle unpacks to a thousand times its size or more."""


class Budget:
    def __init__(self, file_size: int, max_bytes: int | None) -> None:
        self._limit = _FLOOR + _RATIO * file_size if max_bytes is None else max_bytes
        self._spent = 0

    def spend(self, count: int) -> None:
        self._spent += count
        if self._spent > self._limit:
            raise ValueError(f"it unpacks to more than {self._limit:,} bytes; if it is meant to, raise max_bytes")


def require_counts(numbers: Sequence[object], what: str) -> None:
    if not all(type(number) is int and 0 <= number < 2**62 for number in numbers):
        raise ValueError(f"it is damaged: {what} is out of range")
