from collections.abc import Callable
from typing import Any, Self, TypeAlias, final

from numpy.typing import NDArray

DTYPES: tuple[str, ...]
MAX_OPERANDS: int
MAX_RANK: int
MAX_THREADS: int

# dtype, shape, strides in elements
_Layout: TypeAlias = tuple[str, tuple[int, ...], tuple[int, ...]]
# buffer, offset in bytes, layout
_Operand: TypeAlias = tuple[int, int, _Layout]
# kernel or callback, operands, integers, reals
_Step: TypeAlias = tuple[str | Callable[..., object], tuple[_Operand | None, ...], tuple[int, ...], tuple[float, ...]]

class LayoutError(ValueError): ...

@final
class Program:
    def __new__(
        cls,
        kernels: object,
        inputs: tuple[_Layout, ...],
        constants: tuple[tuple[NDArray[Any], _Layout], ...],
        outputs: tuple[_Layout, ...],
        steps: tuple[_Step, ...],
        arena_bytes: int,
        keep_arena: bool,
        single: bool,
    ) -> Self: ...
    def __call__(self, *arrays: NDArray[Any]) -> NDArray[Any] | tuple[NDArray[Any], ...]: ...
    def profile(self, *arrays: NDArray[Any]) -> tuple[NDArray[Any] | tuple[NDArray[Any], ...], list[int]]: ...
    @property
    def arena_bytes(self) -> int: ...

def instruction_sets() -> tuple[str, ...]: ...
def set_thread_count(count: int, /) -> None: ...
def thread_count() -> int: ...
def memory_use() -> tuple[int, int, int]: ...
def empty_cache() -> None: ...
