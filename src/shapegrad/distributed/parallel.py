"""The wrapper that makes a model's copies on all ranks learn as one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Generic, ParamSpec, Protocol, TypeVar

from shapegrad.core.memory import is_writable
from shapegrad.core.tensor import Tensor
from shapegrad.distributed.averaging import Replica, replica_of
from shapegrad.distributed.collectives import broadcast
from shapegrad.distributed.launch import current_world
from shapegrad.nn.module import HasForward, Module
from shapegrad.shapes.errors import ShapeError

_M_co = TypeVar("_M_co", bound=Module, covariant=True)
_P = ParamSpec("_P")
_R_co = TypeVar("_R_co", covariant=True)

_MAX_LISTED = 10


class _Wraps(Protocol[_P, _R_co]):
    @property
    def module(self) -> HasForward[_P, _R_co]: ...


class DataParallel(Module, Generic[_M_co]):
    """Gives `module` rank 0's weights and buffers, and from then on averages its gradients over all ranks.

    Calling it calls `module`, and its `state_dict` keys are the module's own. Gradients travel in buckets of
    `bucket_cap_mb` megabytes, each as soon as backward has filled it.
    """

    def __init__(self, module: _M_co, *, bucket_cap_mb: float = 1.0) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"DataParallel takes a module, not a {type(module).__name__}")
        if not bucket_cap_mb > 0:
            raise ValueError(f"bucket_cap_mb must be above 0, not {bucket_cap_mb}")
        self.module: _M_co = module
        self.bucket_cap_mb = bucket_cap_mb
        self._join()

    def _join(self) -> None:
        if world := current_world():
            tensors = dict((*self.module.named_parameters(), *self.module.named_buffers()))
            layout = {name: _describe(tensor) for name, tensor in tensors.items()}
            layout["(the bucket size)"] = f"{float(self.bucket_cap_mb)} MB"
            _require_alike(world.gather(layout, "DataParallel(...)"))
            for tensor in tensors.values():
                _adopt_first(tensor)
        self._replica()

    def _replica(self) -> Replica:
        return replica_of(self.module, self.bucket_cap_mb * 2**20)

    def forward(self: _Wraps[_P, _R_co], *args: _P.args, **kwargs: _P.kwargs) -> _R_co:
        """Return what the module does."""
        return self.module(*args, **kwargs)  # type: ignore[operator, no-any-return]

    if TYPE_CHECKING:

        def __call__(self: _Wraps[_P, _R_co], *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Return a block in which backward stays on this rank. The next one outside averages all that accumulated."""
        replica = self._replica()
        before, replica.averaging = replica.averaging, False
        try:
            yield
        finally:
            replica.averaging = before

    def broadcast_buffers(self) -> None:
        """Give every rank the buffers of rank 0, such as batch norm's statistics. All ranks must call this."""
        for buffer in self.module.buffers():
            _adopt_first(buffer)

    def _walk(self, path: str, ancestors: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        return self.module._walk(path, (*ancestors, id(self)))

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._replica()  # A copy's gradients are averaged too.


def _adopt_first(tensor: Tensor) -> None:
    if not is_writable(tensor):  # Such as a broadcast buffer. This gives it memory of its own.
        tensor.data = tensor.detach().clone()
    broadcast(tensor)


def _describe(tensor: Tensor) -> str:
    return f"{'trained' if tensor.requires_grad else 'fixed'} {tensor.dtype} {tensor.shape}"


def _require_alike(layouts: list[dict[str, str]]) -> None:
    first = layouts[0]
    for rank, other in enumerate(layouts):
        differences = [
            f"{name}: {first.get(name, 'absent')} on rank 0, but {other.get(name, 'absent')} on rank {rank}"
            for name in first | other
            if first.get(name) != other.get(name)
        ]
        if not differences and list(first) != list(other):
            differences = [f"rank {rank} has the parameters of rank 0, but in another order"]
        if len(differences) > _MAX_LISTED:
            differences[_MAX_LISTED:] = [f"and {len(differences) - _MAX_LISTED} more"]
        if differences:
            raise ShapeError("\n  ".join(["DataParallel: the ranks have different models:", *differences]))
