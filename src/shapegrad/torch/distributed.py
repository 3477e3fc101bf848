"""`torch.distributed`, as it is before a process group is made. To train on several machines, use `sg.distributed`."""

import enum
from typing import NoReturn

from shapegrad.torch._calls import publish, unsupported
from shapegrad.torch._settings import never

ReduceOp = enum.Enum("ReduceOp", "SUM AVG PRODUCT MIN MAX")
is_available = is_initialized = is_nccl_available = never


def init_process_group(*args: object, **kwargs: object) -> NoReturn:
    raise unsupported("process groups; `sg.distributed` trains on several machines")


destroy_process_group = get_rank = get_world_size = barrier = new_group = init_process_group
all_reduce = all_gather = broadcast = reduce = init_process_group

__all__ = [
    "ReduceOp", "all_gather", "all_reduce", "barrier", "broadcast", "destroy_process_group", "get_rank",
    "get_world_size", "init_process_group", "is_available", "is_initialized", "is_nccl_available", "new_group",
    "reduce",
]  # fmt: skip
publish(__name__)
