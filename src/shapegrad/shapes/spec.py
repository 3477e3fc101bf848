"""What is known of a tensor apart from its values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias

from shapegrad.shapes.dtypes import DType

MAX_RANK = 32


class Size(Protocol):
    """An `int`, or one of the checker's symbolic sizes.

    Sizes have arithmetic but no order, and `==` only compares their spelling: a rule asks its `Solver` instead.
    """

    def __add__(self, other: Any, /) -> Size: ...
    def __radd__(self, other: int, /) -> Size: ...
    def __sub__(self, other: Any, /) -> Size: ...
    def __rsub__(self, other: int, /) -> Size: ...
    def __mul__(self, other: Any, /) -> Size: ...
    def __rmul__(self, other: int, /) -> Size: ...
    def __floordiv__(self, other: Any, /) -> Size: ...
    def __mod__(self, other: Any, /) -> Size: ...
    def __neg__(self) -> Size: ...


Shape: TypeAlias = tuple[Size, ...]


class Spec(NamedTuple):
    """A shape and a dtype. A Python scalar is `weak`: it takes the dtype of the tensor beside it."""

    shape: Shape
    dtype: DType
    weak: bool = False
    yields: bool = False
    """Whether its dtype counts only beside tensors of a lower kind, as that of PyTorch's 0-d tensors does."""

    @property
    def ndim(self) -> int:
        return len(self.shape)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def format_shape(shape: Iterable[object]) -> str:
    """Spell a shape as Python spells a tuple: `(b, 784)`, `(n,)`, `()`."""
    sizes = [str(size) for size in shape]
    return f"({sizes[0]},)" if len(sizes) == 1 else f"({', '.join(sizes)})"
