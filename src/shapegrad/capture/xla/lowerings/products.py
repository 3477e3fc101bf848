"""Matrix products. Half-precision operands stay narrow, and add up in float32."""

import jax.numpy as jnp
from jax import lax

from shapegrad.backends.contraction import Algebra
from shapegrad.capture.xla.lowerings.activations import activated
from shapegrad.capture.xla.lowerings.table import Array, Call, lowering, widened


def product(a: Array, b: Array) -> Array:
    if a.dtype == bool:
        return jnp.matmul(a.astype("int32"), b.astype("int32")) > 0
    if a.dtype == "bfloat16":
        # XLA's CPU runtime lacks this product for some layouts, and says so only once the weights are donated.
        return lax.platform_dependent(a, b, cpu=lambda a, b: widened(a) @ widened(b), default=_widening_product)
    return _widening_product(a, b)


def _widening_product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=widened(a).dtype)


@lowering("matmul", takes_narrow=True)
def _matmul(
    call: Call, a: Array, b: Array, bias: Array = None, *, transpose_a: bool, transpose_b: bool, activation: str | None
) -> Array:
    a, b = a.mT if transpose_a and a.ndim > 1 else a, b.mT if transpose_b and b.ndim > 1 else b
    result = product(a, b)
    return activated(result if bias is None else result + bias, activation)


_JAX = Algebra[Array](
    permute=jnp.transpose,
    reshape=jnp.reshape,
    diagonal=jnp.linalg.diagonal,
    sum=lambda x, axes: x.sum(axes).astype(x.dtype),
    multiply=jnp.multiply,
    matmul=product,
)


@lowering("einsum")
def _einsum(call: Call, *arrays: Array, equation: str) -> Array:
    return _JAX.einsum(equation, arrays)
