from collections.abc import Callable
from typing import Any, Self, TypeAlias, final

from numpy.typing import NDArray

DTYPES: tuple[str, ...]
MAX_OPERANDS: int
MAX_RANK: int
MAX_THREADS: int

# A number, or the position of one among those that each call brings.
_Integer: TypeAlias = int | tuple[int]
_Real: TypeAlias = float | tuple[int]
# dtype, shape, strides in elements
_Layout: TypeAlias = tuple[str, tuple[_Integer, ...], tuple[_Integer, ...]]
# buffer, offset in bytes, layout
_Operand: TypeAlias = tuple[int, _Integer, _Layout]
# kernel or callback, operands, integers, reals
_Step: TypeAlias = tuple[
    str | Callable[..., object], tuple[_Operand | None, ...], tuple[_Integer, ...], tuple[_Real, ...]
]

class LayoutError(ValueError): ...

@final
class Program:
    def __new__(
        cls,
        kernels: object,
        inputs: tuple[_Layout, ...],
        constants: tuple[tuple[NDArray[Any], _Layout], ...],
        outputs: tuple[_Layout, ...],
        temporaries: tuple[_Integer, ...],
        steps: tuple[_Step, ...],
        numbers: tuple[float, ...],
        shares_arena: bool,
        single: bool,
    ) -> Self: ...
    def __call__(self, *numbers_and_arrays: Any) -> Any: ...
    def profile(self, *numbers_and_arrays: Any) -> tuple[Any, list[int]]: ...
    def at(self, numbers: tuple[float, ...], /) -> Self: ...
    @property
    def arena_bytes(self) -> int: ...

def instruction_sets() -> tuple[str, ...]: ...
def set_thread_count(count: int, /) -> None: ...
def thread_count() -> int: ...
def memory_use() -> tuple[int, int, int]: ...
def release_arena() -> None: ...
def empty_cache() -> None: ...
