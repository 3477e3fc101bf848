from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import DType
from shapegrad.core.graph import Edge, Node
from shapegrad.core.mode import Mode
from shapegrad.core.tensor import Tensor
from shapegrad.core.views import Window
from shapegrad.shapes.rules.indexing import Slice

class Dispatcher:
    view: bool
    slices: bool
    _plans: dict[object, Any]
    def __call__(self, *inputs: object, **arguments: Any) -> Tensor: ...
    def all(self, *inputs: object, **arguments: Any) -> tuple[Tensor, ...]: ...
    def _run(self, *inputs: object, **arguments: Any) -> tuple[Tensor, ...]: ...

class Storage:
    key: int
    """The `id` of its memory."""
    copies: Any
    """Those on devices, or None."""
    @property
    def memory(self) -> Array | None:
        """The array that owns it, unless that has been freed."""
    @property
    def is_exposed(self) -> bool: ...
    @property
    def is_volatile(self) -> bool: ...

class Watch:
    """Keeps up to date what `refresh` derives from `arrays`, which it keeps alive."""

    def __new__(cls, arrays: Iterable[Array], refresh: Callable[[list[int]], object], /) -> Watch: ...
    def update(self) -> bool:
        """Call `refresh` with the positions of those that may have changed since it last succeeded, if there are any.

        At first that is all of them. Their newest values are on the host by then. Return whether it was called.
        """

storages: dict[int, Storage]
"""All, by `key`."""
stale: dict[int, Storage]
"""Those whose newest values are on a device. Usually there are none."""

def owner(array: Array, /) -> Array:
    """Return the array whose memory `array` is a view of, or else itself."""

def storage_of(array: Array, /) -> Storage: ...
def span(array: Array, /) -> tuple[int, int, int]:
    """Return the addresses at which its elements start and stop, and that of the first."""

def view_at(storage: Storage, address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, /) -> Array:
    """Return a writable array on the storage's memory."""

def values_of(tensor: Tensor, /) -> Array:
    """Return a tensor's array, having fetched its values."""

def fetch(*arrays: Array) -> None:
    """Bring the newest values of their memory to the host."""

def lend(array: Array, may_write: bool, /) -> Array:
    """Return a view of `array` to hand to other code."""

def borrow(array: Array, /) -> Array:
    """Return a view of other code's `array`, to put a tensor on."""

def tick() -> int: ...
def last_write() -> int:
    """Return when any memory was last written. Between a forward and its backward, usually none is."""

def mark_written(*arrays: Array | Storage) -> None:
    """The host is about to write to these, perhaps in part, or has done so."""

def mark_written_away(*arrays: Array | Storage) -> None:
    """A device has written to its copies of these."""

def written_since(array: Array, time: int, /) -> bool:
    """Tell whether a write to its memory was marked after `time`."""

def bind(
    tensor: type[Tensor],
    node: type[Node],
    leaf: Node,
    edge_of: Callable[[Tensor], Edge],
    mode: ContextVar[Mode],
    window: type[Window],
    slice: type[Slice],
    /,
) -> None: ...
def bind_dialect(tensor: type[Tensor], shape: type[tuple[int, ...]], /) -> None: ...
def wrap_like(array: Array, like: object, /) -> Tensor: ...
def shape_of(tensor: Tensor, /) -> tuple[int, ...]: ...
def tracking(tensor: Tensor, unused: None = None, /) -> int: ...
def wrap(array: Array, /) -> Tensor: ...
