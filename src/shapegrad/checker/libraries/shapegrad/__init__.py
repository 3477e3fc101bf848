"""The core of shapegrad. Its ops and layers have no stubs: they are read from their source, down to a primitive."""

from shapegrad.checker.libraries.shapegrad import distributions, indexing, layers, loaders, tensors, transforms

__all__ = ["distributions", "indexing", "layers", "loaders", "tensors", "transforms"]
