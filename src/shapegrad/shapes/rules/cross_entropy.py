"""Rules of cross-entropy. The classes lie on axis 1 of the logits."""

from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.dropout import require_probability
from shapegrad.shapes.rules.expectation import require_shape
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Spec

REDUCTIONS = ("mean", "sum", "none")


def class_axis(ndim: int) -> int:
    """Return the axis on which logits of `ndim` axes hold their classes."""
    return min(ndim - 1, 1)


def cross_entropy(
    sizes: Solver,
    logits: Spec,
    target: Spec,
    weight: Spec | None = None,
    *,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Spec:
    """The target holds integer labels, or float probabilities."""
    sizes.require_kind(logits.dtype, ("float",), "the logits")
    sizes.require_kind(target.dtype, ("int", "float"), "the target")
    sizes.size(ignore_index, "ignore_index")
    require_probability(label_smoothing, "label_smoothing")
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if logits.ndim == 0:
        raise ShapeError("the logits need an axis of classes")
    axis = class_axis(logits.ndim)
    samples = (*logits.shape[:axis], *logits.shape[axis + 1 :])
    dtype = logits.dtype
    kind = dtypes.kind(target.dtype)
    if kind == "float" or (kind == dtypes.UNKNOWN and target.ndim == logits.ndim):
        _require_probabilities(sizes, logits, target)
        dtype = sizes.promote(logits, target)
    else:
        _require_labels(sizes, samples, target)
        sizes.cast((target,), "int64")
    if weight is not None:
        sizes.require_kind(weight.dtype, ("int", "float"), "the class weights")
        require_shape(sizes, weight, (logits.shape[axis],), "the class weights", "the classes")
        sizes.cast((weight,), dtype)
    return Spec(samples if reduction == "none" else (), dtype)


def _require_labels(sizes: Solver, samples: Shape, labels: Spec) -> None:
    if labels.ndim != len(samples):
        hint = "labels have no axis of classes, and probabilities must be floats" if labels.ndim > len(samples) else ""
        raise ShapeError("the labels must have one axis fewer than the logits", hint=hint)
    hint = "the classes belong on axis 1 of the logits" if len(samples) > 1 else ""
    for axis, size in enumerate(samples):
        axes = (axis + 1 if axis else 0, axis)
        sizes.require_equal(size, labels.shape[axis], "sizes of the logits and the labels", axes, hint)


def _require_probabilities(sizes: Solver, logits: Spec, target: Spec) -> None:
    if target.ndim != logits.ndim:
        cause = "a float target holds probabilities, and must have the shape of the logits"
        raise ShapeError(cause, hint="class labels must be integers")
    for axis in range(logits.ndim):
        sizes.require_equal(logits.shape[axis], target.shape[axis], "sizes of the logits and the target", (axis, axis))


def cross_entropy_gradient(
    sizes: Solver, gradient: Spec, logits: Spec, target: Spec, weight: Spec | None = None, **options: object
) -> Spec:
    return Spec(logits.shape, logits.dtype)
