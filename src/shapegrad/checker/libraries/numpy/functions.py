"""NumPy's functions on arrays."""

from __future__ import annotations

import math
from collections.abc import Callable

from shapegrad.checker.interp import calls, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.libraries.numpy.bridge import always, array, each, first, floating, function, promoted, summed
from shapegrad.checker.libraries.shapegrad.tensors import apply_op
from shapegrad.checker.values.heap import List
from shapegrad.checker.values.kinds import MISSING, Tensor, Value, is_sequence, is_size, scalar_type
from shapegrad.checker.values.objects import Native
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.sizes import UndecidedError, opaque

_BOOL, _INDEX = always("bool"), always("int64")


def _ours(name: str, operands: int = 1) -> Callable[..., Value]:
    """Return a stub for a function whose other arguments mean what they do in ours of this name."""

    def call(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        given = [array(frame, value) for value in arguments[:operands]]
        return apply_op(frame, name, *given, *arguments[operands:], **keywords)

    return call


def _same_shape(frame: Frame, x: Value, /, *arguments: Value, **options: Value) -> Value:
    return array(frame, x)


def _broadcast(frame: Frame, /, *operands: Value, **options: Value) -> Value:
    given = [array(frame, value) for value in operands if value is not None]
    result = given[0]
    for other in given[1:]:
        result = apply_op(frame, "multiply", result, other)
    return result


def _reduction(frame: Frame, x: Value, axis: Value = None, *, keepdims: Value = False, **options: Value) -> Value:
    return apply_op(frame, "sum", array(frame, x), axis, keepdims)


_REAL = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan deg2rad rad2deg"
function(f"{_REAL} floor ceil rint trunc radians degrees sinc", floating)(_same_shape)
function("negative positive square sign round around nan_to_num copy ascontiguousarray conj sort")(_same_shape)
function("abs absolute real imag", lambda operands: dtypes.real_of(first(operands)))(_same_shape)
function("isnan isinf isfinite logical_not isin", _BOOL)(_same_shape)
function("argsort argpartition digitize", _INDEX)(_same_shape)
function("interp angle", always("float64"))(_same_shape)
function("add subtract multiply power floor_divide mod remainder maximum minimum", promoted, 2)(_broadcast)
function("bitwise_and bitwise_or bitwise_xor left_shift right_shift", promoted, 2)(_broadcast)
function("divide true_divide arctan2 hypot logaddexp", floating, 2)(_broadcast)
function("equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor", _BOOL)(_broadcast)
function("isclose", _BOOL)(lambda frame, a, b, *tolerances, **options: _broadcast(frame, a, b))
function("clip")(
    lambda frame, x, a_min=None, a_max=None, *, min=None, max=None: _broadcast(frame, x, a_min, a_max, min, max)
)
function("sum prod nansum", summed)(_reduction)
function("mean std var median nanmean nanstd nanmedian average", floating)(_reduction)
function("max min amax amin nanmax nanmin ptp")(_reduction)
function("argmax argmin count_nonzero", _INDEX)(_reduction)
function("any all", _BOOL)(_reduction)

for _name in ("squeeze", "expand_dims", "moveaxis", "swapaxes", "broadcast_to", "tile", "flip", "roll", "rot90"):
    function(_name)(_ours(_name))
for _name in ("ravel", "diag", "diff", "tril", "triu", "atleast_1d", "atleast_2d"):
    function(_name)(_ours(_name))
for _name in ("matmul", "outer", "cross", "kron", "tensordot"):
    function(_name, promoted, 2)(_ours(_name, 2))
for _name in ("inv", "pinv", "det", "cholesky", "norm", "eigh", "eigvalsh", "qr", "svd", "slogdet", "matrix_power"):
    function(f"linalg.{_name}", floating)(_ours(f"linalg.{_name}"))
for _name in ("fft", "ifft", "fft2", "ifft2", "rfft", "rfft2", "irfft", "irfft2", "fftshift", "ifftshift"):
    function(f"fft.{_name}", first if "shift" in _name else always("float" if "irf" in _name else "complex"))(
        _ours(f"fft.{_name}")
    )
for _name in ("concatenate", "stack", "hstack", "vstack", "column_stack"):
    function(_name)(
        lambda frame, parts, *rest, name=_name, **options: apply_op(frame, name, each(frame, parts), *rest, **options)
    )
stubs.CALLS["numpy.concat"] = stubs.CALLS["numpy.concatenate"]
function("cumsum cumprod", summed)(
    lambda frame, x, axis=None: array(frame, x) if axis is not None else _ours("ravel")(frame, x)
)
function("linalg.solve", floating, 2)(_ours("linalg.solve", 2))
function("nonzero", _INDEX)(_ours("nonzero"))
function("argwhere", _INDEX)(_ours("argwhere"))
function("flatnonzero", _INDEX)(lambda frame, x: _ours("nonzero")(frame, _ours("ravel")(frame, x))[0])
function("unique")(lambda frame, x: _ours("unique_values")(frame, x))
function("bincount", always("unknown"))(lambda frame, x, weights=None, minlength=0: Tensor((opaque(),)))
function("searchsorted", _INDEX)(lambda frame, edges, values, side="left": array(frame, values))
function("cov corrcoef", floating)(
    lambda frame, x, rowvar=True: _ours("cov")(frame, x if rowvar is True else _transpose(frame, x))
)
function("fliplr flipud")(_same_shape)
function("reshape")(
    lambda frame, x, shape=MISSING, *, newshape=MISSING: _ours("reshape")(
        frame, x, newshape if shape is MISSING else shape
    )
)
function("take")(
    lambda frame, x, indices, axis=None: apply_op(frame, "take", array(frame, x), _index(frame, indices), axis)
)
function("take_along_axis")(
    lambda frame, x, indices, axis=-1: apply_op(frame, "take_along_axis", array(frame, x), _index(frame, indices), axis)
)
function("pad")(lambda frame, x, pad_width, mode="constant", **options: _ours("pad")(frame, x, pad_width))
function("trace", summed)(lambda frame, x: _reduction(frame, _diagonal(frame, x), -1))
function("einsum", lambda operands: promoted(operands[1:]), 8)(
    lambda frame, equation, *operands, optimize=False: apply_op(frame, "einsum", equation, *each(frame, operands))
)
function("meshgrid", promoted, 8)(
    lambda frame, *vectors, indexing="xy": apply_op(frame, "meshgrid", *each(frame, vectors), indexing=indexing)
)
function("dstack")(lambda frame, parts: _depthwise(frame, each(frame, parts)))


def _index(frame: Frame, indices: Value) -> Tensor:
    return Tensor(array(frame, indices).shape, "int64")


def _depthwise(frame: Frame, parts: Value) -> Value:
    ranks = {len(x.shape) if type(x) is Tensor and x.shape is not None else None for x in parts}
    if ranks not in ({2}, {3}):
        raise UndecidedError("dstack is followed for images only")
    return apply_op(frame, "stack" if ranks == {2} else "concat", parts, 2)


def _transpose(frame: Frame, x: Value, axes: Value = None) -> Value:
    x = array(frame, x)
    if axes is None and x.shape is None:
        return x
    return apply_op(frame, "permute_dims", x, tuple(range(len(x.shape or ())))[::-1] if axes is None else axes)


def _diagonal(frame: Frame, x: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Value:
    return apply_op(frame, "diagonal", array(frame, x), offset, axis1, axis2)


def _dot(frame: Frame, a: Value, b: Value) -> Value:
    a, b = array(frame, a), array(frame, b)
    if a.shape is None or b.shape is None or (a.shape and 1 <= len(b.shape) <= 2):
        return apply_op(frame, "matmul", a, b)
    return apply_op(frame, "tensordot", a, b, ((-1,), (-2,))) if a.shape and b.shape else _broadcast(frame, a, b)


def _where(frame: Frame, condition: Value, x: Value = MISSING, y: Value = MISSING) -> Value:
    return _ours("nonzero")(frame, condition) if x is MISSING else _broadcast(frame, condition, x, y)


def _repeat(frame: Frame, x: Value, repeats: Value, axis: Value = None) -> Value:
    return apply_op(frame, "repeat", array(frame, x), repeats if is_size(repeats) else _index(frame, repeats), axis)


def _split(frame: Frame, x: Value, sections: Value, axis: Value = 0) -> Value:
    pieces = apply_op(frame, "chunk" if is_size(sections) else "tensor_split", array(frame, x), sections, axis)
    return List(pieces) if is_sequence(pieces) else pieces


def _append(frame: Frame, x: Value, values: Value, axis: Value = None) -> Value:
    parts = [_ours("ravel")(frame, part) if axis is None else array(frame, part) for part in (x, values)]
    return apply_op(frame, "concat", tuple(parts), axis or 0)


def _quantile(
    frame: Frame, x: Value, q: Value, axis: Value = None, *, keepdims: Value = False, **options: Value
) -> Value:
    levels, rest = array(frame, q).shape, _reduction(frame, x, axis, keepdims=keepdims).shape
    return Tensor(None if levels is None or rest is None else (*levels, *rest))


function("transpose permute_dims")(_transpose)
function("diagonal")(_diagonal)
function("dot", promoted, 2)(_dot)
function("where", lambda operands: promoted(operands[1:]) if operands[1:] else "int64", 3)(_where)
function("repeat")(_repeat)
function("split")(_split)
function("array_split")(lambda frame, x, sections, axis=0: _ours("tensor_split")(frame, x, sections, axis))
function("append", promoted, 2)(_append)
function("quantile percentile", floating)(_quantile)


def _on_numbers_too(name: str, python: str) -> None:
    """Give a Python number for Python numbers, since such a result is often a size."""
    on_arrays = stubs.CALLS[f"numpy.{name}"]

    def call(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        numbers = arguments[0] if name in ("prod", "sum") and arguments and is_sequence(arguments[0]) else arguments
        is_plain = (
            len(arguments) == 1
            and not keywords
            and all(map(scalar_type, numbers))
            and (name not in ("prod", "sum")) == (numbers is arguments)
        )
        return (
            calls.call(frame, stubs.external(python), arguments, {})
            if is_plain
            else on_arrays.function(frame, *arguments, **keywords)
        )

    stubs.CALLS[f"numpy.{name}"] = Native(call, name)


for _name in ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh", "floor", "ceil", "prod"):
    _on_numbers_too(_name, f"math.{_name}")
for _name in ("sum", "abs", "round"):
    _on_numbers_too(_name, f"builtins.{_name}")
stubs.VALUES.update({f"numpy.{name}": getattr(math, name) for name in ("pi", "e", "inf", "nan")})
stubs.VALUES["numpy.newaxis"] = None
