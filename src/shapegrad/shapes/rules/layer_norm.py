"""Rules of layer norm and RMS norm, which normalise each sample over its last axes."""

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.expectation import require_shape
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Spec


def norm(sizes: Solver, x: Spec, *parameters: Spec, shape: Shape, eps: float | None) -> Spec:
    """Layer and RMS norm over last axes of `shape`. `parameters` are the weight, then the bias, if any."""
    sizes.require_kind(x.dtype, ("float",))
    if not 0 < len(shape) <= x.ndim:
        raise ShapeError(f"cannot normalize the last {len(shape)} axes of {x.ndim}")
    for axis in range(-len(shape), 0):
        size = sizes.size(shape[axis], "normalized_shape")
        sizes.require_equal(x.shape[axis], size, "the input's last sizes and normalized_shape", (axis, axis))
    for parameter, what in zip(parameters, ("the weight", "the bias"), strict=False):
        sizes.require_kind(parameter.dtype, ("int", "float"), what)
        require_shape(sizes, parameter, shape, what, "normalized_shape")
    return Spec(x.shape, sizes.promote(x, *parameters))


def norm_gradient(
    sizes: Solver, gradient: Spec, x: Spec, weight: Spec | None = None, *, shape: Shape, eps: float | None
) -> tuple[Spec, ...]:
    """The gradient of the input; with a weight, also those of the weight and of a bias."""
    parameters = () if weight is None else (Spec(shape, x.dtype), Spec(shape, x.dtype))
    return (Spec(x.shape, x.dtype), *parameters)
