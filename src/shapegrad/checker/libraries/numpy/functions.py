"""NumPy's elementwise functions and reductions.

A stub names each argument that it understands. A call with any other, such as `out=`, is not followed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from shapegrad.checker.interp import arrays, calls, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.libraries.numpy.bridge import always, array, first, floating, function, promoted, summed
from shapegrad.checker.libraries.shapegrad.tensors import apply_op
from shapegrad.checker.values.kinds import FOREIGN, MISSING, Tensor, Value, is_sequence, scalar_type
from shapegrad.checker.values.objects import Native
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.sizes import UndecidedError, opaque

BOOL, INDEX = always("bool"), always("int64")


def same_shape(frame: Frame, x: Value, /) -> Value:
    return array(frame, x)


def flat(frame: Frame, x: Value, /) -> Value:
    return apply_op(frame, "ravel", array(frame, x))


def broadcast(name: str, frame: Frame, /, *operands: Value) -> Value:
    given = [array(frame, value) for value in operands if value is not None]
    shapes = [x.shape for x in given if x.shape is not None]
    if len(shapes) < len(given):  # Our own op knows what an unknown factor leaves.
        return functools.reduce(functools.partial(apply_op, frame, "multiply"), given)
    shape = arrays.solve(frame, name, given, lambda sizes: sizes.broadcast(*shapes))
    frame.path.seen[shape] = None
    return Tensor(shape)


def reduction(frame: Frame, x: Value, axis: Value = None, *, keepdims: Value = False, ddof: Value = 0) -> Value:
    x = array(frame, x)
    return apply_op(frame, "sum", x, None if x.shape == () and axis in (0, -1) else axis, keepdims)


def _along(frame: Frame, x: Value, axis: Value) -> Value:
    """Serves the functions that keep the shape, or flatten it without an axis."""
    if axis is None:
        return flat(frame, x)
    reduction(frame, x, axis)
    return array(frame, x)


def _average(frame: Frame, x: Value, axis: Value = None, weights: Value = None, *, keepdims: Value = False) -> Value:
    if weights is not None:
        if is_sequence(axis):
            raise UndecidedError("{} is followed only along one axis")
        x, weights = array(frame, x), array(frame, weights)
        is_along = axis is not None and x.shape and weights.shape and len(weights.shape) == 1
        broadcast("average", frame, apply_op(frame, "moveaxis", x, axis, -1) if is_along else x, weights)
    return reduction(frame, x, axis, keepdims=keepdims)


def _quantile(
    frame: Frame, x: Value, q: Value, axis: Value = None, *, keepdims: Value = False, method: Value = ""
) -> Value:
    levels, rest = array(frame, q).shape, reduction(frame, x, axis, keepdims=keepdims).shape
    return Tensor(None if levels is None or rest is None else (*levels, *rest))


def _where(frame: Frame, condition: Value, x: Value = MISSING, y: Value = MISSING) -> Value:
    return (
        apply_op(frame, "nonzero", array(frame, condition))
        if x is MISSING
        else broadcast("where", frame, condition, x, y)
    )


def _interp(frame: Frame, x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None) -> Value:
    apply_op(frame, "stack", (array(frame, xp), array(frame, fp)))
    return array(frame, x)


def _bincount(frame: Frame, x: Value, weights: Value = None, minlength: Value = 0) -> Value:
    if weights is not None:
        apply_op(frame, "stack", (array(frame, x), array(frame, weights)))
    return Tensor((opaque(),))


def _outer(frame: Frame, a: Value, b: Value) -> Value:
    ours, theirs = array(frame, a).shape, array(frame, b).shape
    return Tensor(None if ours is None or theirs is None else (*ours, *theirs))


def _of_two(name: str, frame: Frame, a: Value, b: Value, /) -> Value:
    return broadcast(name, frame, a, b)


def _binary(names: str, dtype: Callable[..., str]) -> None:
    """Register some ufuncs, with their methods."""
    for name in names.split():
        function(name, dtype, 2)(functools.partial(_of_two, name))
        function(f"{name}.outer", dtype, 2)(_outer)
        function(f"{name}.reduce", dtype)(lambda frame, x, axis=0: reduction(frame, x, axis))
        function(f"{name}.accumulate", dtype)(lambda frame, x, axis=0: _along(frame, x, axis))


_REAL = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan deg2rad rad2deg"
function(f"{_REAL} floor ceil rint trunc radians degrees sinc", floating)(same_shape)
function("negative positive square sign copy ascontiguousarray conj reciprocal")(same_shape)
function("round around")(lambda frame, x, decimals=0: array(frame, x))
function("nan_to_num")(lambda frame, x, copy=True, nan=0, posinf=None, neginf=None: array(frame, x))
function("abs absolute real imag", lambda operands: dtypes.real_of(first(operands)))(same_shape)
function("isnan isinf isfinite logical_not", BOOL)(same_shape)
function("isin", BOOL)(lambda frame, x, members, invert=False: array(frame, x))
function("angle", always("float64"))(same_shape)
function("interp", always("float64"))(_interp)
function("digitize", INDEX)(lambda frame, x, bins, right=False: array(frame, x))
function("searchsorted", INDEX)(lambda frame, edges, values, side="left": array(frame, values))
function("sort")(lambda frame, x, axis=-1, kind=None: _along(frame, x, axis))
function("argsort", INDEX)(lambda frame, x, axis=-1, kind=None: _along(frame, x, axis))
function("partition")(lambda frame, x, kth, axis=-1: _along(frame, x, axis))
function("argpartition", INDEX)(lambda frame, x, kth, axis=-1: _along(frame, x, axis))
function("cumsum cumprod", summed)(lambda frame, x, axis=None: _along(frame, x, axis))

_binary("add subtract multiply power floor_divide mod remainder maximum minimum", promoted)
_binary("bitwise_and bitwise_or bitwise_xor left_shift right_shift", promoted)
_binary("divide true_divide arctan2 hypot logaddexp", floating)
_binary("equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor", BOOL)
function("isclose", BOOL)(lambda frame, a, b, rtol=0, atol=0: broadcast("isclose", frame, a, b))
function("clip")(
    lambda frame, x, a_min=None, a_max=None, *, min=None, max=None: broadcast("clip", frame, x, a_min, a_max, min, max)
)
function("where", lambda operands: promoted(operands[1:]) if operands[1:] else "int64", 3)(_where)

function("sum prod nansum", summed)(reduction)
function("mean std var median nanmean nanstd nanvar nanmedian", floating)(reduction)
function("max min amax amin nanmax nanmin ptp")(reduction)
function("argmax argmin count_nonzero", INDEX)(reduction)
function("any all", BOOL)(reduction)
function("average", floating)(_average)
function("quantile percentile", floating)(_quantile)
function("bincount", always(dtypes.UNKNOWN))(_bincount)


def _on_numbers_too(name: str, python: str) -> None:
    """Give a Python number for Python numbers, since such a result is often a size."""
    on_arrays = stubs.CALLS[f"numpy.{name}"].function

    def call(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        only: Value = arguments[0] if len(arguments) == 1 and not keywords else None
        if name in ("prod", "sum") and scalar_type(only):
            return only
        numbers = (only if is_sequence(only) else [None]) if name in ("prod", "sum") else [only]
        if all(map(scalar_type, numbers)):
            return calls.call(frame, stubs.external(python), arguments, {})
        return on_arrays(frame, *arguments, **keywords)

    stubs.CALLS[f"numpy.{name}"] = Native(call, name)


for _name in ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh", "floor", "ceil", "prod"):
    _on_numbers_too(_name, f"math.{_name}")
for _name in ("sum", "abs", "round"):
    _on_numbers_too(_name, f"builtins.{_name}")
stubs.VALUES.update({f"numpy.{name}": getattr(math, name) for name in ("pi", "e", "inf", "nan")})
stubs.VALUES["numpy.newaxis"] = None
stubs.stub("numpy.errstate", "numpy.save", "numpy.savez", "numpy.set_printoptions")(
    lambda frame, *arguments, **options: FOREIGN
)
