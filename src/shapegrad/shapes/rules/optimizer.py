"""Rules of the optimisers' updates and of gradient clipping."""

from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import DTypeError, ShapeError
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec


def update(sizes: Solver, settings: Spec, *tensors: Spec, width: int, **options: bool) -> tuple[()]:
    """`tensors` are runs of `width`: a parameter, its gradient, its step count, then its averages and 0-d float64s."""
    if settings.ndim != 1 or settings.dtype != "float64":
        raise DTypeError("the settings must be a vector of float64")
    for start in range(0, len(tensors), width):
        parameter, gradient, count, *averages = tensors[start : start + width]
        sizes.require_kind(parameter.dtype, ("float", "complex"), "a parameter")
        if gradient.dtype != parameter.dtype:
            raise DTypeError(f"a parameter of {parameter.dtype} has a gradient of {gradient.dtype}")
        if count.shape != () or count.dtype != "int64":
            raise DTypeError("a step count must be one int64")
        averages = [each for each in averages if each.ndim or each.dtype != "float64"]
        for what, other in (("gradient", gradient), *(("state", average) for average in averages)):
            if other.shape != parameter.shape:
                raise ShapeError(f"a parameter of shape {parameter.shape} has a {what} of shape {other.shape}")
    return ()


def total_norm(sizes: Solver, *tensors: Spec, order: float) -> Spec:
    for tensor in tensors:
        sizes.require_kind(tensor.dtype, ("float", "complex"), "a gradient")
    wide = any(dtypes.real_of(tensor.dtype) == "float64" for tensor in tensors)
    return Spec((), "float64" if wide else "float32")


def scale_down(sizes: Solver, scale: Spec, *tensors: Spec) -> tuple[()]:
    if scale.ndim:
        raise ShapeError("the scale must be 0-d")
    for tensor in (scale, *tensors):
        sizes.require_kind(tensor.dtype, ("float", "complex"), "a gradient")
    return ()
