"""Arguments that are one value for all spatial axes, or one for each."""

from collections.abc import Sequence
from typing import Any, TypeAlias

Sizes: TypeAlias = int | Sequence[int]


def each_axis(value: Any, rank: int) -> tuple[Any, ...]:
    """Return a sequence as a tuple, or a single value `rank` times. The op's rule checks the count and the values."""
    if isinstance(value, (tuple, list)):
        return tuple(value) * rank if len(value) == 1 else tuple(value)
    return (value,) * rank
