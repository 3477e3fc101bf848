"""Rules of ops that work on each element by itself. Inputs broadcast; the rules differ in their dtypes."""

from collections.abc import Callable

from shapegrad.shapes import dtypes
from shapegrad.shapes.dtypes import DType
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec

REAL_KINDS = ("bool", "int", "float")
NUMERIC_KINDS = ("int", "float", "complex")


def _broadcast(sizes: Solver, inputs: tuple[Spec, ...], dtype: DType) -> Spec:
    return Spec(sizes.broadcast(*(spec.shape for spec in inputs)), dtype)


def promoted(sizes: Solver, *inputs: Spec) -> Spec:
    return _broadcast(sizes, inputs, sizes.promote(*inputs))


def numeric(sizes: Solver, *inputs: Spec) -> Spec:
    result = promoted(sizes, *inputs)
    sizes.require_kind(result.dtype, NUMERIC_KINDS)
    return result


def ordered(sizes: Solver, *inputs: Spec) -> Spec:
    result = promoted(sizes, *inputs)
    sizes.require_kind(result.dtype, REAL_KINDS)
    return result


def real_numeric(sizes: Solver, *inputs: Spec) -> Spec:
    result = promoted(sizes, *inputs)
    sizes.require_kind(result.dtype, ("int", "float"))
    return result


def floating(sizes: Solver, *inputs: Spec) -> Spec:
    return _broadcast(sizes, inputs, sizes.promote(*inputs, floating=True))


def real_floating(sizes: Solver, *inputs: Spec, **settings: object) -> Spec:
    result = floating(sizes, *inputs)
    sizes.require_kind(result.dtype, REAL_KINDS)
    return result


def bitwise(sizes: Solver, *inputs: Spec) -> Spec:
    result = promoted(sizes, *inputs)
    sizes.require_kind(result.dtype, ("bool", "int"))
    return result


def shift(sizes: Solver, *inputs: Spec) -> Spec:
    result = promoted(sizes, *inputs)
    sizes.require_kind(result.dtype, ("int",))
    return result


def predicate(sizes: Solver, *inputs: Spec) -> Spec:
    return Spec(promoted(sizes, *inputs).shape, "bool")


def ordering(sizes: Solver, *inputs: Spec) -> Spec:
    return Spec(ordered(sizes, *inputs).shape, "bool")


def logical(sizes: Solver, *inputs: Spec) -> Spec:
    return _broadcast(sizes, inputs, sizes.cast(inputs, "bool"))


def real_valued(sizes: Solver, x: Spec) -> Spec:
    return Spec(x.shape, dtypes.real_of(sizes.promote(x)))


def complex_from_parts(sizes: Solver, real: Spec, imaginary: Spec) -> Spec:
    result = real_floating(sizes, real, imaginary)
    return Spec(result.shape, dtypes.complex_of(result.dtype))


def as_pairs(sizes: Solver, x: Spec) -> Spec:
    return Spec((*x.shape, 2), dtypes.real_of(x.dtype))


def as_complex(sizes: Solver, pairs: Spec) -> Spec:
    return Spec(pairs.shape[:-1], dtypes.complex_of(real_floating(sizes, pairs).dtype))


def where(sizes: Solver, condition: Spec, x: Spec, y: Spec) -> Spec:
    sizes.require_kind(condition.dtype, ("bool",), "the condition")
    return _broadcast(sizes, (condition, x, y), sizes.promote(x, y))


def masked_fill(sizes: Solver, mask: Spec, value: Spec, x: Spec) -> Spec:
    sizes.require_kind(mask.dtype, ("bool",), "the mask")
    if dtypes.kind(x.dtype) in REAL_KINDS:
        sizes.require_kind(value.dtype, REAL_KINDS, f"a value for {x.dtype}")
    return _broadcast(sizes, (mask, value, x), sizes.cast([value], x.dtype))


def gelu(sizes: Solver, *inputs: Spec, approximate: str) -> Spec:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return real_floating(sizes, *inputs)


def elu(sizes: Solver, *inputs: Spec, alpha: float) -> Spec:
    if isinstance(alpha, int | float) and alpha < 0:
        raise ValueError(f"elu: alpha must not be negative, not {alpha}")
    return real_floating(sizes, *inputs)


def mixed(rule: Callable[..., Spec]) -> Callable[..., Spec]:
    """Return `rule` with the dtype of the first narrow tensor for its result. Other numbers become float32."""

    def narrowing(sizes: Solver, *inputs: Spec, **settings: object) -> Spec:
        narrow = next(spec.dtype for spec in inputs if spec.dtype in dtypes.NARROW and not spec.weak)
        wide = [spec._replace(dtype=dtypes.widened(spec.dtype), yields=False) for spec in inputs]
        shape = rule(sizes, *wide, **settings).shape
        for spec, twin in zip(inputs, wide, strict=True):
            if spec.weak or spec.dtype != narrow:
                sizes.cast([spec], sizes.casts.get(id(twin), twin.dtype))
        return Spec(shape, narrow)

    return narrowing


def astype(sizes: Solver, x: Spec, *, dtype: DType) -> Spec:
    return Spec(x.shape, dtype)


def unchanged(sizes: Solver, x: Spec) -> Spec:
    return Spec(x.shape, x.dtype)
