"""How many floating-point operations an op takes. A multiply-add counts as two."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeAlias

Shapes: TypeAlias = Sequence[tuple[int, ...]]
Flops: TypeAlias = Callable[..., int]
"""`(shapes of the inputs, shapes of the results, **arguments)`."""


def one_per_element(inputs: Shapes, outputs: Shapes, /, **arguments: Any) -> int:
    return max(map(prod, (*inputs, *outputs)), default=0)


def no_flops(inputs: Shapes, outputs: Shapes, /, **arguments: Any) -> int:
    return 0
