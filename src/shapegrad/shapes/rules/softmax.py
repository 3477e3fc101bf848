"""Rules of softmax and its logarithm."""

from shapegrad.shapes.axes import normalize_axis
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec


def softmax(sizes: Solver, x: Spec, *, axis: int) -> Spec:
    sizes.require_kind(x.dtype, ("float",))
    normalize_axis(axis, max(x.ndim, 1))
    return Spec(x.shape, x.dtype)


def softmax_gradient(sizes: Solver, gradient: Spec, output: Spec, *, axis: int) -> Spec:
    return Spec(output.shape, sizes.promote(gradient, output))
