"""The core of shapegrad. Its ops and layers have no stubs: they are read from their source, down to a primitive."""

from shapegrad.checker.libraries.shapegrad import (
    batching,
    derivatives,
    distributions,
    indexing,
    layers,
    live,
    loaders,
    optimizers,
    tensors,
    transforms,
)

__all__ = [
    "batching",
    "derivatives",
    "distributions",
    "indexing",
    "layers",
    "live",
    "loaders",
    "optimizers",
    "tensors",
    "transforms",
]
