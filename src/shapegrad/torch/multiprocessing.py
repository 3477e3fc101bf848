"""`torch.multiprocessing`: Python's own. A tensor that goes to another process is copied, and never shared."""

from multiprocessing import (
    Event,
    Lock,
    Manager,
    Pipe,
    Pool,
    Process,
    Queue,
    Value,
    cpu_count,
    get_context,
    get_start_method,
    set_start_method,
)

from shapegrad.torch._calls import publish
from shapegrad.torch._settings import without_effect

set_sharing_strategy = without_effect

__all__ = [
    "Event", "Lock", "Manager", "Pipe", "Pool", "Process", "Queue", "Value", "cpu_count", "get_context",
    "get_start_method", "set_sharing_strategy", "set_start_method",
]  # fmt: skip
publish(__name__)
