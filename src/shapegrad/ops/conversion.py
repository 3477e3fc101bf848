"""Copies, changes of dtype, and the parts of complex numbers."""

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.context import GradContext
from shapegrad.core.creation import require_cpu
from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.flops import no_flops
from shapegrad.core.mirrors import Mirrored
from shapegrad.core.primitive import Primitive, Saves, set_cast
from shapegrad.core.row_major import would_be_contiguous
from shapegrad.core.tensor import Tensor
from shapegrad.ops.arguments import dtype_name
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import elementwise as rules


def _astype(x: Array, *, dtype: str) -> Array:
    loses_imaginary_part = x.dtype.kind == "c" and np.dtype(dtype).kind not in "cb"
    return (x.real if loses_imaginary_part else x).astype(dtype)


def _cast_back(ctx: GradContext) -> Tensor:
    return astype(ctx.backward_input, ctx.forward_inputs[0].dtype)


def _no_gradient(ctx: GradContext) -> Tensor:
    return ctx.backward_input.new_zeros(ctx.backward_input.shape)


def _complex(real_part: Array, imaginary_part: Array) -> Array:
    shape = np.broadcast_shapes(real_part.shape, imaginary_part.shape)
    result = np.empty(shape, np.promote_types(real_part.dtype, np.complex64))
    result.real, result.imag = real_part, imaginary_part
    return result


def _complex_gradient(ctx: GradContext) -> Tensor:
    part = imag(ctx.backward_input) if ctx.backward_output_index else real(ctx.backward_input)
    x = ctx.forward_inputs[ctx.backward_output_index]
    return astype(part.sum_to_size(x.shape), x.dtype, copy=False)


def _as_complex(pairs: Array) -> Array:
    result = np.empty_like(pairs[..., 0], np.promote_types(pairs.dtype, np.complex64))
    result.real, result.imag = pairs[..., 0], pairs[..., 1]
    return result


def _as_pairs(x: Array) -> Array:
    return x[..., None].view(x.real.dtype).copy("K")


_COMPLEX = Primitive("complex", rules.complex_from_parts, _complex, _complex_gradient, saves=Saves.SHAPES)
_ASTYPE = Primitive("astype", rules.astype, _astype, _cast_back, saves=Saves.SHAPES, exact=True, flops=no_flops)
_COPY = Primitive(
    "copy", rules.unchanged, lambda x: x.copy(), lambda ctx: ctx.backward_input, saves=Saves.SHAPES, flops=no_flops
)
_CONJ = Primitive("conj", rules.promoted, np.conj, lambda ctx: conj(ctx.backward_input), saves=Saves.SHAPES)
_CONTIGUOUS = Primitive(
    "copy",
    rules.unchanged,
    lambda x: x.copy(),
    lambda ctx: ctx.backward_input,
    saves=Saves.SHAPES,
    mirrored=Mirrored(lambda x, values: x.copy_(values), would_be_contiguous),
    flops=no_flops,
)
_CONJUGATE_VIEW = Primitive(
    "conj",
    rules.promoted,
    np.conj,
    lambda ctx: conj(ctx.backward_input),
    saves=Saves.SHAPES,
    mirrored=Mirrored(lambda x, values: x.copy_(conj(values))),
)
_IMAG = Primitive("imag", rules.real_valued, np.imag, _no_gradient, saves=Saves.SHAPES)
_AS_PAIRS = Primitive(
    "view_as_real",
    rules.as_pairs,
    _as_pairs,
    lambda ctx: view_as_complex(ctx.backward_input),
    saves=Saves.SHAPES,
    mirrored=Mirrored(lambda x, values: x.copy_(view_as_complex(values))),
)
_AS_COMPLEX = Primitive(
    "view_as_complex",
    rules.as_complex,
    _as_complex,
    lambda ctx: astype(as_pairs(ctx.backward_input), ctx.forward_inputs[0].dtype, copy=False),
    saves=Saves.SHAPES,
    mirrored=Mirrored(lambda x, values: x.copy_(as_pairs(values))),
)


def astype(x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """Return `x` in another dtype. With `copy=False`, `x` itself comes back if it has that dtype already.

    A complex number becomes real by losing its imaginary part.
    """
    require_cpu(device)
    name = dtype_name(dtype)
    if not copy and x.dtype == name:
        return x
    return _ASTYPE(x, dtype=name)


def copy(x: Tensor, /) -> Tensor:
    """Return a contiguous copy of `x`, through which gradients flow."""
    return _COPY(x)


def made_contiguous(x: Tensor, /) -> Tensor:
    """Return a contiguous copy of `x`. It stands for `x`, if only a kernel's choice of layout sets them apart."""
    return _CONTIGUOUS(x)


def conjugate_view(x: Tensor, /) -> Tensor:
    return _CONJUGATE_VIEW(x) if x.dtype.kind == "c" else x


def conj(x: Tensor, /) -> Tensor:
    """Return the complex conjugate of each element. A real tensor comes back as it is."""
    return _CONJ(x) if x.dtype.kind == "c" else x


def real(x: Tensor, /) -> Tensor:
    """Return a view of the real part of each element. A real tensor comes back as it is."""
    return _AS_PAIRS(x)[..., 0] if x.dtype.kind == "c" else x


def imag(x: Tensor, /) -> Tensor:
    """Return a view of the imaginary part of each element. A real tensor gives new zeros."""
    return _AS_PAIRS(x)[..., 1] if x.dtype.kind == "c" else _IMAG(x)


def from_parts(real: Tensor, imag: Tensor, /) -> Tensor:
    """Return the complex numbers with these real and imaginary parts, which broadcast."""
    return _COMPLEX(real, imag)


def view_as_complex(x: Tensor, /) -> Tensor:
    """Return a view of `x` with each pair along its last axis as one complex number: `(..., 2)` gives `(...)`."""
    if x.ndim == 0 or x.shape[-1] != 2:
        raise ShapeError(f"view_as_complex: the last axis must have size 2: {x.shape}")
    return _AS_COMPLEX(x)


def as_pairs(x: Tensor, /) -> Tensor:
    """Return the view of a complex tensor that `view_as_complex` undoes."""
    return _AS_PAIRS(x)


set_cast(astype)
