"""The rule of matrix products."""

from typing import Any

from shapegrad.shapes.errors import DTypeError, ShapeError
from shapegrad.shapes.rules.elementwise import NUMERIC_KINDS, REAL_KINDS
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Spec

ACTIVATIONS = ("relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh")
NEGATIVE_SLOPE = 1e-3
"""The default of `leaky_relu`, and so its slope where a product fuses it."""


def matmul(
    sizes: Solver,
    a: Spec,
    b: Spec,
    bias: Spec | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: str | None = None,
) -> Spec:
    if activation is not None and activation not in ACTIVATIONS:
        raise ValueError(f"fused_matmul: activation must be one of {', '.join(ACTIVATIONS)}, not {activation!r}")
    if not a.ndim or not b.ndim:
        raise ShapeError("each operand must have at least 1 axis", hint="did you mean `*`?")
    # A vector has no rows (on the left) or columns (on the right), and the product then has none either.
    left_axis = -2 if transpose_a and a.ndim > 1 else -1
    right_axis = -1 if transpose_b or b.ndim == 1 else -2
    rows, columns = _outer(a, left_axis), _outer(b, right_axis)
    inner, other_inner = a.shape[left_axis], b.shape[right_axis]
    hint = ""
    if columns and not transpose_b and sizes.is_equal(inner, columns[0]):
        hint = f"did you mean `{_transposer(b)}` on the right operand?"
    elif rows and not transpose_b and sizes.is_equal(rows[0], other_inner):
        hint = f"did you mean `{_transposer(a)}` on the left operand?"
    sizes.require_equal(inner, other_inner, "inner sizes", (left_axis, right_axis), hint)
    shape = (*sizes.broadcast(a.shape[:-2], b.shape[:-2]), *rows, *columns)
    if bias is not None:
        sizes.require_broadcast_to(bias.shape, shape, "the bias")
    dtype = sizes.promote(a, b, *([] if bias is None else [bias]), floating=activation is not None)
    sizes.require_kind(dtype, NUMERIC_KINDS if activation in (None, "tanh") else REAL_KINDS)
    return Spec(shape, dtype)


def mixed_matmul(sizes: Solver, *inputs: Spec, **arguments: Any) -> Spec:
    """A product in float32, whose narrow operands stay as they are."""
    return matmul(sizes, *[Spec(each.shape, "float32") for each in inputs], **arguments)


def quantized_linear(sizes: Solver, x: Spec, values: Spec, scales: Spec, bias: Spec | None = None) -> Spec:
    """`x @ (values * scales).T + bias`, with a scale and a bias for each row of the int8 `values`."""
    if not x.ndim or values.ndim != 2 or scales.ndim != 2 or (bias is not None and bias.ndim != 1):
        raise ShapeError("the input must have an axis, the values and the scales 2, and the bias 1")
    if values.dtype != "int8":
        raise DTypeError(f"the values must be int8, not {values.dtype}")
    biases = [] if bias is None else [bias]
    sizes.require_equal(x.shape[-1], values.shape[1], "inner sizes")
    sizes.require_equal(scales.shape[1], 1, "the scales of a row")
    for each in (scales, *biases):
        sizes.require_equal(each.shape[0], values.shape[0], "the numbers of outputs")
    dtype = sizes.promote(x, scales, *biases)
    sizes.require_kind(dtype, ("float",))
    return Spec((*x.shape[:-1], values.shape[0]), dtype)


def _outer(x: Spec, inner_axis: int) -> Shape:
    return () if x.ndim == 1 else (x.shape[-3 - inner_axis],)


def _transposer(x: Spec) -> str:
    return ".T" if x.ndim == 2 else ".mT"
