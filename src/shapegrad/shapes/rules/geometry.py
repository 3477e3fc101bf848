"""Rules of the distances between rows, and of reading an image between its pixels. Their callers check the shapes."""

from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Spec


def distances(sizes: Solver, x: Spec, y: Spec, *, order: int) -> Spec:
    return Spec((*sizes.broadcast(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-2]), x.dtype)


def distances_gradient(sizes: Solver, x: Spec, y: Spec, weights: Spec, *, order: int) -> Spec:
    return Spec((*weights.shape[:-1], x.shape[-1]), x.dtype)


def sample(sizes: Solver, image: Spec, *pixels: Spec, taps: int, **reading: object) -> Spec:
    dtype = image.dtype if taps == 1 else sizes.promote(image, *pixels)
    return Spec((*image.shape[:2], *pixels[0].shape[1:]), dtype)


def spread(sizes: Solver, values: Spec, *pixels: Spec, size: Shape, **reading: object) -> Spec:
    return Spec((*values.shape[:2], *size), values.dtype)
