"""NumPy's functions that move, join and multiply axes. Where NumPy takes more than our op, the call is not followed."""

from __future__ import annotations

from collections.abc import Callable

from shapegrad.checker.interp import arrays, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.libraries.numpy.bridge import always, array, each, first, floating, function, promoted, summed
from shapegrad.checker.libraries.numpy.functions import INDEX, broadcast, flat, reduction, same_shape
from shapegrad.checker.libraries.shapegrad.tensors import apply_op
from shapegrad.checker.values.heap import List
from shapegrad.checker.values.kinds import MISSING, Tensor, Value, is_sequence, is_size
from shapegrad.checker.values.objects import Class, Instance, Native
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.sizes import Dim, UndecidedError, opaque


def _ours(name: str, operands: int = 1) -> Callable[..., Value]:
    """Return a stub for a function whose other arguments mean what they do in ours of this name."""

    def call(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        given = [array(frame, value) for value in arguments[:operands]]
        return apply_op(frame, name, *given, *arguments[operands:], **keywords)

    return call


def _joining(name: str) -> Callable[..., Value]:
    return lambda frame, parts, *axis, **named: apply_op(frame, name, each(frame, parts), *axis, **named)


def _only_if(holds: object, form: str) -> None:
    if not holds:
        raise UndecidedError(f"{{}} is followed only {form}")


def _shape(frame: Frame, x: Value, *ranks: int) -> tuple[Dim, ...]:
    shape = array(frame, x).shape
    _only_if(shape is not None and (not ranks or len(shape) in ranks), "for known arrays of the usual rank")
    return shape or ()


def _index(frame: Frame, indices: Value) -> Tensor:
    return Tensor(array(frame, indices).shape, "int64")


def _resized(frame: Frame, x: Value, axis: Value, change: Dim) -> Tensor:
    x, axis = (flat(frame, x), 0) if axis is None else (x, axis)
    shape = list(_shape(frame, x))
    _only_if(type(axis) is int and -len(shape) <= axis < len(shape), "for a known axis")
    shape[axis] += change
    return Tensor(tuple(shape))


def _transpose(frame: Frame, x: Value, axes: Value = None) -> Value:
    x = array(frame, x)
    if axes is None and x.shape is None:
        return x
    _only_if(axes is None or (is_sequence(axes) and all(type(axis) is int for axis in axes)), "for known axes")
    return apply_op(frame, "permute_dims", x, tuple(range(len(x.shape or ())))[::-1] if axes is None else axes)


def _diagonal(frame: Frame, x: Value, offset: Value = 0, axis1: Value = 0, axis2: Value = 1) -> Value:
    return apply_op(frame, "diagonal", array(frame, x), offset, axis1, axis2)


def _triangle(frame: Frame, x: Value, k: Value = 0) -> Value:
    shape = _shape(frame, x)
    return Tensor(shape * 2 if len(shape) == 1 else shape)


def _diff(frame: Frame, x: Value, n: Value = 1, axis: Value = -1, prepend: Value = None, append: Value = None) -> Value:
    for end in [end for end in (prepend, append) if end is not None]:
        is_number = array(frame, end).shape == ()
        x = _resized(frame, x, axis, 1) if is_number else _joining("concat")(frame, (x, end), axis)
    return apply_op(frame, "diff", array(frame, x), n=n, axis=axis)


def _pad(frame: Frame, x: Value, pad_width: Value, mode: Value = "constant", **values: Value) -> Value:
    if is_sequence(pad_width):
        pad_width = tuple([pair * 2 if is_sequence(pair) and len(pair) == 1 else pair for pair in pad_width])
    return _ours("pad")(frame, x, pad_width)


def _depthwise(frame: Frame, parts: Value) -> Value:
    parts = each(frame, parts)
    ranks = {len(x.shape) if type(x) is Tensor and x.shape is not None else None for x in parts}
    _only_if(ranks in ({2}, {3}), "for images")
    return apply_op(frame, "stack" if ranks == {2} else "concat", parts, 2)


def _split(frame: Frame, x: Value, sections: Value, axis: Value = 0) -> Value:
    pieces = apply_op(frame, "chunk" if is_size(sections) else "tensor_split", array(frame, x), sections, axis)
    return List(pieces) if is_sequence(pieces) else pieces


def _append(frame: Frame, x: Value, values: Value, axis: Value = None) -> Value:
    parts = [flat(frame, part) if axis is None else array(frame, part) for part in (x, values)]
    return apply_op(frame, "concat", tuple(parts), axis or 0)


def _insert(frame: Frame, x: Value, index: Value, value: Value, axis: Value = None) -> Value:
    _only_if(is_size(index) and array(frame, value).shape == (), "for one number at one place")
    return _resized(frame, x, axis, 1)


def _delete(frame: Frame, x: Value, index: Value, axis: Value = None) -> Value:
    _only_if(is_size(index), "for one index")
    return _resized(frame, x, axis, -1)


def _repeat(frame: Frame, x: Value, repeats: Value, axis: Value = None) -> Value:
    return apply_op(frame, "repeat", array(frame, x), repeats if is_size(repeats) else _index(frame, repeats), axis)


def _take_along_axis(frame: Frame, x: Value, indices: Value, axis: Value = -1) -> Value:
    x = flat(frame, x) if axis is None else array(frame, x)
    return apply_op(frame, "take_along_axis", x, _index(frame, indices), axis or 0)


def _windows(frame: Frame, x: Value, window_shape: Value, axis: Value = None) -> Value:
    lengths = window_shape if is_sequence(window_shape) else (window_shape,)
    axes = range(len(lengths)) if axis is None else axis if is_sequence(axis) else (axis,)
    x, rank = array(frame, x), len(_shape(frame, x))
    _only_if(len(axes) == len(lengths) and all(type(each) is int for each in axes) and rank, "for known axes")
    for position, length in zip(axes, lengths, strict=True):
        x = arrays.call_method(frame, x, "unfold", position % rank, length, 1)
    return x


def _unique(frame: Frame, x: Value, *, return_inverse: Value = False, return_counts: Value = False) -> Value:
    _only_if(type(return_inverse) is type(return_counts) is bool, "for known flags")
    values = _ours("unique_values")(frame, x)
    return (
        (values, *[array(frame, x)] * return_inverse, *[values] * return_counts)
        if return_inverse or return_counts
        else values
    )


def _dot(frame: Frame, a: Value, b: Value) -> Value:
    a, b = array(frame, a), array(frame, b)
    if a.shape is None or b.shape is None or (a.shape and 1 <= len(b.shape) <= 2):
        return apply_op(frame, "matmul", a, b)
    return apply_op(frame, "tensordot", a, b, ((-1,), (-2,))) if a.shape and b.shape else broadcast("dot", frame, a, b)


def _inner(frame: Frame, a: Value, b: Value) -> Value:
    _only_if(_shape(frame, a) and _shape(frame, b), "for arrays with axes")
    return apply_op(frame, "tensordot", array(frame, a), array(frame, b), ((-1,), (-1,)))


def _cross(frame: Frame, a: Value, b: Value) -> Value:
    _only_if(2 not in (*_shape(frame, a)[-1:], *_shape(frame, b)[-1:]), "in three dimensions")
    return _ours("cross", 2)(frame, a, b)


def _einsum(frame: Frame, equation: Value, *operands: Value, optimize: Value = False) -> Value:
    _only_if(isinstance(equation, str), "with a written equation")
    return apply_op(frame, "einsum", equation, *each(frame, operands))


def _covariance(frame: Frame, x: Value, *, rowvar: Value = True, bias: Value = False, ddof: Value = None) -> Value:
    shape = _shape(frame, x, 1, 2)
    _only_if(type(rowvar) is bool, "for known flags")
    variables = shape[not rowvar] if len(shape) == 2 else 1
    return Tensor(() if variables == 1 else (variables, variables))


def _least_squares(frame: Frame, a: Value, b: Value, rcond: Value = None) -> Value:
    _only_if(_shape(frame, a, 2) and _shape(frame, b, 1, 2), "for matrices")
    solution = apply_op(frame, "matmul", _transpose(frame, a), array(frame, b))
    return solution, Tensor((opaque(),)), opaque(), Tensor((opaque(),))


def _convolve(frame: Frame, a: Value, v: Value, mode: Value = "full") -> Value:
    _only_if(mode in ("full", "same", "valid"), "for a known mode")
    (ours,), (theirs,) = _shape(frame, a, 1), _shape(frame, v, 1)
    short = frame.path.facts.minimum(ours, theirs)
    return Tensor(
        ({"full": ours + theirs - 1, "same": ours + theirs - short}.get(mode, ours + theirs - 2 * short + 1),)
    )


def _histogram(frame: Frame, x: Value, bins: Value = 10, range: Value = None, density: Value = None) -> Value:
    count = bins if is_size(bins) else _shape(frame, bins, 1)[0] - 1
    return Tensor((count,)), Tensor((count + 1,))


for _name in ("squeeze", "expand_dims", "moveaxis", "swapaxes", "broadcast_to", "tile", "flip", "rot90", "diag"):
    function(_name)(_ours(_name))
function("atleast_1d")(lambda frame, x: _ours("atleast_1d")(frame, x))
function("atleast_2d")(lambda frame, x: _ours("atleast_2d")(frame, x))
for _name in ("concatenate", "stack", "hstack", "vstack", "column_stack"):
    function(_name)(_joining(_name))
function("concat")(_joining("concatenate"))
function("atleast_3d")(lambda frame, x: Tensor((*_shape(frame, x, 2, 3), 1)[:3]))
function("dstack")(_depthwise)
function("ravel")(flat)
function("fliplr flipud")(same_shape)
function("roll")(lambda frame, x, shift, axis=None: array(frame, x))
function("reshape")(
    lambda frame, x, shape=MISSING, *, newshape=MISSING: _ours("reshape")(
        frame, x, newshape if shape is MISSING else shape
    )
)
function("transpose permute_dims")(_transpose)
function("diagonal")(_diagonal)
function("tril triu")(_triangle)
function("diff")(_diff)
function("pad")(_pad)
function("split")(_split)
function("array_split")(lambda frame, x, sections, axis=0: _ours("tensor_split")(frame, x, sections, axis))
function("append", promoted, 2)(_append)
function("insert")(_insert)
function("delete")(_delete)
function("repeat")(_repeat)
function("take")(lambda frame, x, indices, axis=None: _ours("take")(frame, x, _index(frame, indices), axis))
function("take_along_axis")(_take_along_axis)
function("lib.stride_tricks.sliding_window_view")(_windows)
function("meshgrid", promoted, 8)(
    lambda frame, *vectors, indexing="xy": apply_op(frame, "meshgrid", *each(frame, vectors), indexing=indexing)
)
function("nonzero", INDEX)(_ours("nonzero"))
function("argwhere", INDEX)(_ours("argwhere"))
function("flatnonzero", INDEX)(lambda frame, x: _ours("nonzero")(frame, flat(frame, x))[0])
function("unique", lambda operands: first(operands) if dtypes.kind(first(operands)) == "int" else dtypes.UNKNOWN)(
    _unique
)
function("histogram", always(dtypes.UNKNOWN))(_histogram)

for _name in ("matmul", "kron", "tensordot"):
    function(_name, promoted, 2)(_ours(_name, 2))
function("dot", promoted, 2)(_dot)
function("inner", promoted, 2)(_inner)
function("outer", promoted, 2)(lambda frame, a, b: apply_op(frame, "outer", flat(frame, a), flat(frame, b)))
function("cross", promoted, 2)(_cross)
function("convolve", promoted, 2)(_convolve)
function("einsum", lambda operands: promoted(operands[1:]), 8)(_einsum)
function("trace", summed)(lambda frame, x: reduction(frame, _diagonal(frame, x), -1))
function("cov corrcoef", floating)(_covariance)
for _name in ("inv", "pinv", "det", "cholesky", "norm", "eigh", "eigvalsh", "qr", "svd", "slogdet", "matrix_power"):
    function(f"linalg.{_name}", floating)(_ours(f"linalg.{_name}"))
function("linalg.solve", floating, 2)(_ours("linalg.solve", 2))
function("linalg.lstsq", floating, 2)(_least_squares)
for _name in ("fft", "ifft", "fft2", "ifft2", "rfft", "rfft2", "irfft", "irfft2", "fftshift", "ifftshift"):
    _dtype = first if "shift" in _name else always("float" if "irf" in _name else "complex")
    function(f"fft.{_name}", _dtype)(_ours(f"fft.{_name}"))


def _index_trick(name: str) -> Instance:
    """Return `np.c_` or `np.r_`, for parts that are arrays."""

    def join(frame: Frame, trick: Instance, key: Value) -> Value:
        parts = key if type(key) is tuple else (key,)
        are_arrays = not any(isinstance(part, (slice, str)) for part in parts)
        return stubs.CALLS[f"numpy.{name}"].function(frame, parts if are_arrays else (Tensor(None),))

    return Instance(Class(name, {"__getitem__": Native(join)}), None)


function("_concatenate_flat")(
    lambda frame, parts: _joining("concat")(frame, [_ours("atleast_1d")(frame, x) for x in parts])
)
stubs.VALUES.update({"numpy.c_": _index_trick("column_stack"), "numpy.r_": _index_trick("_concatenate_flat")})
