"""Each primitive in JAX, one file for each family. Importing this fills the table."""

from shapegrad.capture.xla.lowerings import (
    activations,
    elementwise,
    gathering,
    images,
    indexing,
    layout,
    linalg,
    losses,
    norms,
    optim,
    pooling,
    products,
    random,
    reduction,
    sampling,
    sequences,
)
from shapegrad.capture.xla.lowerings.table import LOWERINGS

__all__ = [
    "LOWERINGS",
    "activations",
    "elementwise",
    "gathering",
    "images",
    "indexing",
    "layout",
    "linalg",
    "losses",
    "norms",
    "optim",
    "pooling",
    "products",
    "random",
    "reduction",
    "sampling",
    "sequences",
]
