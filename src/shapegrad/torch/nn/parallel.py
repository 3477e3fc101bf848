"""`torch.nn.parallel`."""

import contextlib
import types
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from shapegrad.core.mode import is_grad_enabled
from shapegrad.distributed import parallel as ours
from shapegrad.distributed import world_size
from shapegrad.torch._calls import publish, unsupported
from shapegrad.torch.nn._module import Module

__all__ = ["DataParallel", "DistributedDataParallel"]


class DataParallel(Module):
    """As in PyTorch without a GPU, it only calls its module."""

    def __init__(
        self, module: Any, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


class DistributedDataParallel(DataParallel):
    """Averages gradients over the ranks that `mpiexec` started. Options that only tune PyTorch's change nothing."""

    def __init__(
        self,
        module: Any,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: object = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__(module)
        self.broadcast_buffers = broadcast_buffers
        self.require_backward_grad_sync = True
        self._join(process_group, init_sync, bucket_cap_mb)

    def _join(self, process_group: object, init_sync: bool, bucket_cap_mb: float | None) -> None:
        if world_size() > 1 and (process_group is not None or not init_sync):
            raise unsupported("DistributedDataParallel with a process_group, or without init_sync")
        vars(self)["_replicated"] = ours.DataParallel(self.module, bucket_cap_mb=bucket_cap_mb or 1.0)

    def _synchronize(self) -> None:
        if world_size() > 1 and is_grad_enabled():
            self._replicated._replica().averaging = self.require_backward_grad_sync
            if self.broadcast_buffers and self.require_backward_grad_sync:
                self._replicated.broadcast_buffers()

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        self._synchronize()
        return self.module(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before


def _on_gpus(*args: object, **kwargs: object) -> NoReturn:
    raise unsupported("spreading work over GPUs: it runs on the CPU")


# Code imports these for a path that it takes only with several GPUs.
data_parallel = gather = get_a_var = parallel_apply = replicate = scatter = scatter_kwargs = _on_gpus
Broadcast = Gather = ReduceAddCoalesced = Scatter = types.SimpleNamespace(apply=_on_gpus)

_SUBMODULES = "_functions data_parallel distributed parallel_apply replicate scatter_gather"
publish(__name__)
