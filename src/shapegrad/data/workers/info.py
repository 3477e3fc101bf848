"""What a worker knows of itself."""

from typing import Any, NamedTuple


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    """It differs for each worker, pass and rank."""
    dataset: Any
    """This worker's copy."""


current: WorkerInfo | None = None
was_asked = False


def get_worker_info() -> WorkerInfo | None:
    """Return this worker's `id`, `num_workers`, `seed` and copy of the `dataset`, or None outside a worker."""
    global was_asked
    was_asked = current is not None
    return current
