"""Rules of the losses that compare a prediction with a target, and of class labels."""

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.expectation import require_shape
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


def likelihood(sizes: Solver, scores: Spec, labels: Spec, *, ignore_index: int, mean: bool) -> Spec:
    """(rows, classes) and (rows,) give one number."""
    class_indices(sizes, labels, classes=scores.shape[-1], ignore_index=ignore_index)
    _require_same(sizes, scores.shape[:-1], labels.shape)
    return Spec((), scores.dtype)


def ctc(
    sizes: Solver, log_probs: Spec, targets: Spec, input_lengths: Spec, target_lengths: Spec, *, blank: Size
) -> tuple[Spec, Spec]:
    """Gives each sequence's loss, and the chance that each step emits each class."""
    if log_probs.ndim != 3:
        raise ShapeError("the log-probabilities must be (steps, batch, classes)", f"they have {log_probs.ndim} axes")
    if targets.ndim not in (1, 2):
        raise ShapeError(
            "the targets must be (batch, longest), or joined on one axis", f"they have {targets.ndim} axes"
        )
    _, batch, classes = log_probs.shape
    hint = "the steps come first: (steps, batch, classes)"
    sizes.require_kind(log_probs.dtype, ("float",), "the log-probabilities")
    sizes.require_kind(targets.dtype, ("int",), "the targets")
    if targets.ndim == 2:
        sizes.require_equal(
            batch, targets.shape[0], "batch sizes of the log-probabilities and the targets", (1, 0), hint
        )
    for lengths, what in ((input_lengths, "input_lengths"), (target_lengths, "target_lengths")):
        sizes.require_kind(lengths.dtype, ("int",), what)
        require_shape(sizes, lengths, (batch,), what, "the batch", hint)
    sizes.require_at_least(sizes.size(blank, "blank"), 0, "blank must not be negative")
    sizes.require_at_least(classes - 1, blank, "blank must be one of the classes")
    sizes.cast((targets, input_lengths, target_lengths), "int64")
    return Spec((batch,), log_probs.dtype), Spec(log_probs.shape, log_probs.dtype)


def ctc_states(sizes: Solver, targets: Spec, lengths: Spec, *, longest: Size, blank: Size) -> Spec:
    return Spec((lengths.shape[0], 2 * longest + 1), "int64")


def _require_same(sizes: Solver, prediction: Shape, target: Shape) -> None:
    if len(prediction) != len(target):
        raise ShapeError("the prediction and the target have different numbers of axes", hint=_HINT)
    for axis, (ours, theirs) in enumerate(zip(prediction, target, strict=True)):
        sizes.require_equal(ours, theirs, "sizes of the prediction and the target", (axis, axis))
