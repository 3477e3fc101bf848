"""Rules of the losses that compare a prediction with a target, and of class labels."""

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Size, Spec

_HINT = "a loss does not broadcast: squeeze or reshape one of them"


def paired(sizes: Solver, prediction: Spec, target: Spec) -> tuple[()]:
    _require_same(sizes, prediction.shape, target.shape)
    return ()


def binary_cross_entropy(sizes: Solver, probabilities: Spec, target: Spec) -> Spec:
    _require_same(sizes, probabilities.shape, target.shape)
    sizes.require_kind(probabilities.dtype, ("float",), "the probabilities")
    sizes.require_kind(target.dtype, ("bool", "int", "float"), "the target")
    return Spec(probabilities.shape, sizes.promote(probabilities, target))


def class_indices(sizes: Solver, labels: Spec, *, classes: Size, ignore_index: int | None) -> Spec:
    sizes.require_kind(labels.dtype, ("int",), "class labels")
    sizes.require_at_least(sizes.size(classes, "the number of classes"), 1, "there must be at least one class")
    return Spec(labels.shape, "int64")


def _require_same(sizes: Solver, prediction: Shape, target: Shape) -> None:
    if len(prediction) != len(target):
        raise ShapeError("the prediction and the target have different numbers of axes", hint=_HINT)
    for axis, (ours, theirs) in enumerate(zip(prediction, target, strict=True)):
        sizes.require_equal(ours, theirs, "sizes of the prediction and the target", (axis, axis))
