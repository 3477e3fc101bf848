"""Averaging a model's gradients over the ranks, while backward is still working on the earlier layers."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Collection, Iterator

from shapegrad.autograd.accumulation import clear_grad
from shapegrad.autograd.engine import Gradients, gradient_filters
from shapegrad.core.tensor import Tensor
from shapegrad.distributed.buckets import Bucket, fill_buckets
from shapegrad.distributed.launch import current_world
from shapegrad.graph.python.control import unobserved
from shapegrad.nn.module import Module


class Replica:
    """This rank's copy of a model. Its gradients are averaged for as long as the model lives."""

    def __init__(self, module: Module, bucket_bytes: float) -> None:
        self.averaging = True
        self._module = weakref.ref(module)
        self._bucket_bytes = bucket_bytes
        self._buckets: dict[object, list[Bucket]] = {}

    def buckets(self, leaves: Collection[Tensor]) -> list[Bucket]:
        """Return the buckets, last layers first, if a backward that reaches `leaves` concerns this model."""
        module = self._module()
        trained = (
            [parameter for parameter in module.parameters() if parameter.requires_grad] if module is not None else []
        )
        if not any(parameter in leaves for parameter in trained) or not self.averaging:
            return []
        key = tuple((id(parameter), parameter.shape, parameter.dtype) for parameter in trained)
        if key not in self._buckets:
            self._buckets.clear()
            self._buckets[key] = fill_buckets(reversed(trained), self._bucket_bytes)
        return self._buckets[key]


_replicas: dict[int, Replica] = {}


def replica_of(module: Module, bucket_bytes: float) -> Replica:
    """Return the replica of `module`. The first call starts the averaging of its gradients."""
    if id(module) not in _replicas:
        _replicas[id(module)] = Replica(module, bucket_bytes)
        weakref.finalize(module, _replicas.pop, id(module)).atexit = False
        if current_world() and _filter not in gradient_filters:
            gradient_filters.append(_filter)
    return _replicas[id(module)]


def _filter(gradients: Gradients, leaves: Collection[Tensor], *, accumulating: bool, create_graph: bool) -> Gradients:
    # One order for all models, because every rank must start its collectives in the same order.
    buckets = [bucket for replica in reversed([*_replicas.values()]) for bucket in replica.buckets(leaves)]
    if buckets and create_graph and accumulating:
        raise RuntimeError(
            "DataParallel cannot average gradients that have a history; "
            "use sg.gradients(..., create_graph=True), which leaves them as they are on each rank"
        )
    return _averaged(gradients, leaves, buckets, accumulating) if buckets and not create_graph else gradients


def _averaged(gradients: Gradients, leaves: Collection[Tensor], buckets: list[Bucket], accumulating: bool) -> Gradients:
    yield from _sending(gradients, leaves, buckets, accumulating)
    means = dict(pair for bucket in buckets for pair in bucket.receive())
    for parameter in means if accumulating else ():
        clear_grad(parameter, set_to_none=False)  # It is part of the mean now.
    yield from means.items()


def _sending(
    gradients: Gradients, leaves: Collection[Tensor], buckets: list[Bucket], accumulating: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Send each bucket as soon as it and those before it are full. Yield the gradients that belong in none."""
    world = current_world()
    assert world is not None
    last_bucket = {parameter: bucket for bucket in buckets for parameter in bucket.parameters}
    awaited = {parameter for parameter in last_bucket if parameter in leaves}
    # What `no_sync` has accumulated so far differs between the ranks, so it is averaged too.
    ready = {each: each.grad.detach() for each in last_bucket if accumulating and each.grad is not None}
    unsent = deque(buckets)
    for leaf, gradient in gradients:
        if leaf not in awaited:
            yield leaf, gradient
            continue
        awaited.remove(leaf)
        ready[leaf] = ready[leaf] + gradient if leaf in ready else gradient
        while unsent and awaited.isdisjoint(unsent[0].parameters):
            bucket = unsent.popleft()
            bucket.send(ready)
            for parameter in bucket.parameters:
                if last_bucket[parameter] is bucket:
                    ready.pop(parameter, None)
        unobserved(world.advance)  # It only speeds up what is under way.
    for bucket in unsent:
        bucket.send(ready)
