"""Rules for softmax, cross-entropy, embeddings, norms over the last axes, dropout and recurrences."""

from shapegrad.shapes import dtypes
from shapegrad.shapes.axes import normalize_axis
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Size, Spec, format_shape

REDUCTIONS = ("mean", "sum", "none")

GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}
"""How many blocks of `hidden_size` rows each kind of cell has in its weights."""


def softmax(sizes: Solver, x: Spec, *, axis: int) -> Spec:
    sizes.require_kind(x.dtype, ("float",))
    normalize_axis(axis, max(x.ndim, 1))
    return Spec(x.shape, x.dtype)


def softmax_gradient(sizes: Solver, gradient: Spec, output: Spec, *, axis: int) -> Spec:
    return Spec(output.shape, sizes.promote(gradient, output))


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
        _require_shape(sizes, weight, (logits.shape[axis],), "the class weights", "the classes")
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


def embedding(sizes: Solver, ids: Spec, weight: Spec, *, padding_idx: int | None) -> Spec:
    sizes.require_kind(ids.dtype, ("int",), "the indices")
    if weight.ndim != 2:
        raise ShapeError(f"the table must have 2 axes, not {weight.ndim}")
    if padding_idx is not None:
        sizes.require_index(sizes.size(padding_idx, "padding_idx"), weight.shape[0], 0)
    sizes.cast((ids,), "int64")
    return Spec((*ids.shape, weight.shape[1]), weight.dtype)


def embedding_gradient(sizes: Solver, gradient: Spec, ids: Spec, *, rows: Size, padding_idx: int | None) -> Spec:
    return Spec((rows, gradient.shape[-1]), gradient.dtype)


def bag_of_each(sizes: Solver, offsets: Spec, ids: Spec) -> Spec:
    """The number of the bag that each index is in."""
    sizes.require_kind(offsets.dtype, ("int",), "the offsets")
    if (offsets.ndim, ids.ndim) != (1, 1):
        raise ShapeError("the offsets, and an input that has offsets, must have 1 axis")
    sizes.cast((offsets,), "int64")
    return Spec(ids.shape, "int64")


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
        _require_shape(sizes, parameter, shape, what, "normalized_shape")
    return Spec(x.shape, sizes.promote(x, *parameters))


def norm_gradient(
    sizes: Solver, gradient: Spec, x: Spec, weight: Spec | None = None, *, shape: Shape, eps: float | None
) -> tuple[Spec, ...]:
    """The gradient of the input; with a weight, also those of the weight and of a bias."""
    parameters = () if weight is None else (Spec(shape, x.dtype), Spec(shape, x.dtype))
    return (Spec(x.shape, x.dtype), *parameters)


def dropout(sizes: Solver, x: Spec, key: Spec, *, p: float) -> tuple[Spec, Spec]:
    """The result, and the key again: it is all that backward needs."""
    sizes.require_kind(x.dtype, ("float", "complex"))
    require_probability(p, "the dropout probability")
    return Spec(x.shape, x.dtype), key


def recurrence(
    sizes: Solver, drive: Spec, initial: Spec, weight: Spec, bias: Spec | None = None, *, cell: str, reverse: bool
) -> tuple[Spec, Spec]:
    """The state after every step, `(parts, steps, batch, hidden)`, and each step's product with `weight`."""
    if (drive.ndim, initial.ndim, weight.ndim) != (3, 3, 2):
        raise ShapeError("the input and the state must have 3 axes, and the weight 2")
    steps, batch, width = drive.shape
    parts, states, hidden = initial.shape
    sizes.require_at_least(steps, 1, "the sequence is empty")
    sizes.require_equal(batch, states, "batch sizes of the input and the state", (1, 1))
    sizes.require_equal(hidden, weight.shape[1], "the state's size and hidden_size")
    sizes.require_equal(parts, 2 if cell == "lstm" else 1, "the parts of the state and of the cell")
    sizes.require_equal(width, GATES[cell] * hidden, "sizes of the gates")
    sizes.require_equal(weight.shape[0], width, "sizes of the gates")
    if bias is not None:
        _require_shape(sizes, bias, (width,), "the bias", "the gates")
    dtype = sizes.promote(drive, initial, weight, *_given(bias))
    sizes.require_kind(dtype, ("float",))
    return Spec((parts, steps, batch, hidden), dtype), Spec(drive.shape, dtype)


def recurrence_gradient(
    sizes: Solver,
    gradient: Spec,
    drive: Spec,
    feedback: Spec,
    previous: Spec,
    weight: Spec,
    *,
    cell: str,
    reverse: bool,
) -> tuple[Spec, ...]:
    """The gradients of the initial state and of the drive, and for a GRU that of the feedback, which differs."""
    parts, _, batch, hidden = previous.shape
    of_gates = (Spec(drive.shape, drive.dtype),) * (2 if cell == "gru" else 1)
    return (Spec((parts, batch, hidden), drive.dtype), *of_gates)


def expect_shape(sizes: Solver, x: Spec, *, shape: Shape, what: str) -> Spec:
    _require_shape(sizes, x, shape, what, f"the expected {format_shape(shape)}")
    return Spec(shape, x.dtype)


def expect_lengths(sizes: Solver, lengths: Spec, padded: Spec, *, shortest: int) -> Spec:
    sizes.require_kind(lengths.dtype, ("int",), "the lengths")
    if padded.ndim < 2:
        raise ShapeError("padded sequences need an axis of steps and a batch axis")
    _require_shape(sizes, lengths, (padded.shape[1],), "the lengths", "the batch")
    sizes.cast((lengths,), "int64")
    return Spec(lengths.shape, "int64")


def require_probability(p: float, what: str) -> None:
    # The checker passes a value that it does not know as something other than a number.
    if isinstance(p, int | float) and not 0 <= p <= 1:
        raise ValueError(f"{what} must be between 0 and 1, not {p}")


def require_bag_mode(mode: str) -> None:
    if isinstance(mode, str) and mode not in ("sum", "mean", "max"):
        raise ValueError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")


def _given(spec: Spec | None) -> tuple[Spec, ...]:
    return () if spec is None else (spec,)


def _require_shape(sizes: Solver, spec: Spec, shape: Shape, what: str, other: str) -> None:
    if spec.ndim != len(shape):
        raise ShapeError(f"{what} must have {len(shape)} {'axis' if len(shape) == 1 else 'axes'}, not {spec.ndim}")
    for size, expected in zip(spec.shape, shape, strict=True):
        sizes.require_equal(size, expected, f"sizes of {what} and {other}")
