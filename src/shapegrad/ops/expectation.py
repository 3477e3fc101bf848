"""What a layer demands of an argument, stated as an op so that the checker and a compiled step see the demand too."""

from shapegrad.backends.reference import Array
from shapegrad.core.flops import no_flops
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.rules import expectation as rules


def _checked_lengths(lengths: Array, padded: Array, *, shortest: int, descending: bool) -> Array:
    stray = lengths[(lengths < shortest) | (lengths > len(padded))]
    if stray.size:
        raise ValueError(f"a sequence's length must be from {shortest} to the {len(padded)} steps, not {stray[0]}")
    if descending and (lengths[1:] > lengths[:-1]).any():
        raise RuntimeError(f"the lengths {lengths} are not sorted in decreasing order; pass enforce_sorted=False")
    return lengths.copy()


def _checked_all(valid: Array, x: Array, *, message: str) -> Array:
    if not valid.all():
        is_paired = x.shape[: valid.ndim] == valid.shape
        raise ValueError(f"{message}, but it holds {x[~valid][0] if is_paired else x}")
    return valid


_EXPECT_ALL = Primitive("expect_all", rules.expect_all, _checked_all, may_raise=True, flops=no_flops)
_EXPECT_EVENT = Primitive(
    "value", rules.expect_event, lambda x, batch_shape, event_shape: (), exact=True, flops=no_flops
)
_EXPECT_SAME_EVENT = Primitive(
    "kl_divergence", rules.expect_same_event, lambda first, second, what: True, flops=no_flops
)
_EXPECT_LENGTHS = Primitive("expect_lengths", rules.expect_lengths, _checked_lengths, may_raise=True)
_EXPECT_SHAPE = Primitive(
    "expect_shape",
    rules.expect_shape,
    lambda x, shape, what, hint: x,
    lambda ctx: ctx.backward_input,
    saves=Saves.SHAPES,
    view=True,
)


def expect_shape(x: Tensor, shape: tuple[int, ...], what: str, hint: str = "") -> Tensor:
    """Return a view of `x`, or raise a ShapeError that names `what` unless it has exactly `shape`."""
    return _EXPECT_SHAPE(x, shape=shape, what=what, hint=hint)


def expect_lengths(lengths: Tensor, padded: Tensor, shortest: int = 1, descending: bool = False) -> Tensor:
    """Return `lengths` as int64, or raise unless there is one that fits for each of `(steps, batch, ...)` sequences."""
    return _EXPECT_LENGTHS(lengths, padded, shortest=shortest, descending=descending)


def expect_all(valid: Tensor, x: Tensor, message: str) -> Tensor:
    """Return `valid`, or raise a ValueError with `message` and the first part of `x` for which it is False."""
    return _EXPECT_ALL(valid, x, message=message)


def expect_event(x: Tensor, batch_shape: tuple[int, ...], event_shape: tuple[int, ...]) -> None:
    """Raise a ShapeError unless `x` ends in `event_shape`, and its other axes broadcast with `batch_shape`."""
    _EXPECT_EVENT.all(x, batch_shape=batch_shape, event_shape=event_shape)


def expect_same_event(first: tuple[int, ...], second: tuple[int, ...], what: str) -> None:
    """Raise a ShapeError that names `what` unless two shapes are equal."""
    _EXPECT_SAME_EVENT(first=first, second=second, what=what)
