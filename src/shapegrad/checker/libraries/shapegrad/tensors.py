"""Tensor's attributes, the making of tensors from data, and dtypes."""

from __future__ import annotations

import functools

from shapegrad.checker.interp import arrays, attributes, calls, classes, failures, functions, losses, names
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import ARRAY_TYPES, ARRAYS, METHODS, VALUES, replaces, stub
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List
from shapegrad.checker.values.joins import flattened
from shapegrad.checker.values.kinds import (
    MISSING,
    OURS,
    SOME_BOOL,
    SOME_FLOAT,
    SOME_INT,
    SOME_NUMBER,
    SOME_STR,
    UNKNOWN,
    DType,
    Maybe,
    Ratio,
    Run,
    Tensor,
    Value,
    is_guessed,
    is_sequence,
    present,
    scalar_type,
)
from shapegrad.checker.values.objects import Descriptor, External, Function, Native, Partial, dtype_name
from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.spec import MAX_RANK, product
from shapegrad.shapes.symbolic.provenance import factors_of, merged
from shapegrad.shapes.symbolic.sizes import opaque
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver

_TENSOR = "shapegrad._methods.Tensor"

VALUES.update({f"{module}.{name}": DType(name) for name in dtypes.BITS for module in ("shapegrad", "numpy")})
VALUES["numpy.bool_"] = DType("bool")


class Tensors:
    """Their methods are those of the class `TensorMethods`, in the first of some modules that has each."""

    def __init__(self, *modules: str) -> None:
        self._modules = modules
        self._methods: dict[str, Value] = {}

    def attribute(self, frame: Frame, x: Tensor, name: str) -> Value:
        if name in _DESCRIBING:
            return describe(frame, x, name)
        if name == "data":
            return x
        if name == "grad":
            return Maybe(Tensor(x.shape, x.dtype))
        if name in ("requires_grad", "is_leaf", "is_sparse"):
            return SOME_BOOL
        found = self.method(frame, name)
        if not isinstance(found, (Descriptor, Function, Native, External)):
            return found
        return calls.call(frame, found.function, [x], {}) if type(found) is Descriptor else Partial(found, (x,))

    def method(self, frame: Frame, name: str) -> Value:
        """Return the function behind a method, or a property."""
        if name not in self._methods:
            found = (_member_of(frame, module, name) for module in self._modules)
            self._methods[name] = next((each for each in found if each is not MISSING), MISSING)
        return self._methods[name]


def _member_of(frame: Frame, module: str, name: str) -> Value:
    table = attributes.read(frame, names.module_named(frame, module), "TensorMethods")
    return VALUES.get(f"{module}.Tensor.{name}") or classes.member(frame, table, name)


VALUES["shapegrad.read_only"] = External("builtins.property")
ARRAYS[OURS] = Tensors("shapegrad._methods")
ARRAY_TYPES.update({f"shapegrad.{name}": OURS for name in ("Tensor", "Parameter", "Buffer")})
_DESCRIBING = ("shape", "ndim", "size", "dtype")


def describe(frame: Frame, x: Tensor, name: str) -> Value:
    """Return the `shape`, `ndim`, `size` or `dtype` of an array."""
    if name == "dtype":
        return DType(x.dtype)
    if x.shape is None:
        losses.lose_operand(frame)
        return tuple(sequences.any_number_of(SOME_INT)) if name == "shape" else opaque()
    if name == "shape":  # As a mere number, a size says nothing of the order of any elements.
        is_plain = frame.is_library or not any(map(factors_of, x.shape))
        return x.shape if is_plain else tuple([merged(size, ()) for size in x.shape])
    return len(x.shape) if name == "ndim" else merged(product(x.shape), ())  # type: ignore[arg-type]


def apply_op(frame: Frame, name: str, /, *arguments: Value, **keywords: Value) -> Value:
    """Return what one of our ops gives, such as `linalg.inv`, for another library's function that has its rule."""
    if name not in _ops:
        *packages, _ = words = name.split(".")
        _ops[name] = attributes.read(
            frame, names.module_named(frame, ".".join(["shapegrad", *(packages or ["ops"])])), words[-1]
        )
    inner = Frame(frame.path, frame.module, None, frame)
    inner.is_library, op = True, _ops[name]
    arguments = tuple([_as_ours(each) for each in arguments])
    if type(op) is Function:
        result = frame.path.contracts.call_op(inner, op, arguments, keywords, functions.call)
    else:
        result = calls.call(inner, op, arguments, keywords)
    if result is UNKNOWN:
        losses.lose(frame, "{} is not followed", is_new=False)
    return result


_ops: dict[str, Value] = {}


def _as_ours(value: Value) -> Value:
    if is_sequence(value):
        return type(value)(sequences.mapped(value, _as_ours))
    return Tensor(value.shape, value.dtype) if type(value) is Tensor and value.library != OURS else value


@replaces(f"{_TENSOR}.numpy")
def to_numpy(frame: Frame, x: Value, **options: Value) -> Value:
    return Tensor(x.shape, x.dtype, library="numpy") if isinstance(x, Tensor) else UNKNOWN


@replaces(f"{_TENSOR}.detach", f"{_TENSOR}.requires_grad_", f"{_TENSOR}.contiguous")
def _same(frame: Frame, x: Value, requires_grad: Value = True) -> Value:
    return x


@replaces("shapegrad.ops.conversion.astype")
def _as_type(frame: Frame, x: Value, dtype: Value, /, **options: Value) -> Value:
    """Whether this copies does not matter, and the branch on it would blur the dtype."""
    return (
        Tensor(x.shape, dtype_name(dtype)) if isinstance(x := present(x), Tensor) else Tensor(None, dtype_name(dtype))
    )


@replaces(f"{_TENSOR}.item")
def item(frame: Frame, x: Value) -> Value:
    if isinstance(x, Tensor) and frame.module is frame.path.module and frame.path.observations is not None:
        frame.path.observations.item(frame, x)
    arrays.require_scalar(frame, x, "item")
    return arrays.number_in(frame, x) if _element(x) is SOME_INT else _element(x)


def _element(x: Value) -> Value:
    kind = dtypes.kind(x.dtype) if isinstance(x, Tensor) else dtypes.UNKNOWN
    return {"bool": SOME_BOOL, "int": SOME_INT, "float": SOME_FLOAT}.get(kind, SOME_NUMBER)


@replaces(f"{_TENSOR}.tolist")
def to_list(frame: Frame, x: Value) -> Value:
    if not isinstance(x, Tensor) or x.shape is None:
        return UNKNOWN
    nested = _element(x)
    for size in reversed(x.shape):
        nested = List([Run((nested,), size)])
    return nested


@replaces(f"{_TENSOR}.backward")
@stub("shapegrad.backward")
def backward(frame: Frame, y: Value, dy: Value = None, **options: Value) -> None:
    def rule(sizes: SymbolicSolver) -> None:
        if len(y.shape) != len(dy.shape):
            raise ShapeError("the tensor and `dy` differ in their numbers of axes")
        for axis, (ours, theirs) in enumerate(zip(y.shape, dy.shape, strict=True)):
            sizes.require_equal(ours, theirs, "sizes of the tensor and `dy`", (axis, axis))

    if dy is None:
        arrays.require_scalar(frame, y, "backward", "reduce it, or pass `dy`")
    elif all(isinstance(each, Tensor) and each.shape is not None for each in (y, dy)):
        arrays.recovering(arrays.solve)(frame, "backward", [y, dy], rule)
    else:
        losses.lose_operand(frame)


@stub("shapegrad.tensor")
def _tensor(frame: Frame, data: Value, dtype: Value = None, requires_grad: Value = False, **options: Value) -> Tensor:
    x = from_data(frame, data)
    return x if dtype is None else Tensor(x.shape, dtype_name(dtype))


@stub("shapegrad.from_numpy", "shapegrad.from_dlpack", "shapegrad.wrap")
def _from_array(frame: Frame, array: Value, *rest: Value, **options: Value) -> Tensor:
    if isinstance(array := present(array), Tensor):
        return array if array.library == OURS else Tensor(array.shape, array.dtype)
    losses.lose(frame, "the array in {} is unknown")
    return Tensor(None)


@replaces("shapegrad.ops.inspection.asarray")
def _as_array(frame: Frame, data: Value, /, *, dtype: Value = None, **options: Value) -> Tensor:
    return _tensor(frame, data, dtype)


def from_data(frame: Frame, data: Value, depth: int = 0, *, as_numbers: str = "") -> Tensor:
    """Return the tensor that a number, a tensor or nested sequences of them make.

    In a sequence, a tensor of the library `as_numbers` counts as one number.
    """
    data = present(data)
    if isinstance(data, Tensor):
        return Tensor(() if depth and data.library == as_numbers else data.shape, data.dtype)
    if (kind := scalar_type(data)) and not is_guessed(data.numerator if type(data) is Ratio else data):
        return Tensor((), dtypes.default_of(kind))
    if not is_sequence(data) or depth > MAX_RANK:
        losses.lose(frame, "the data in {} is unknown")
        return Tensor(None)
    frame.path.spend(1 + len(data) // 8)
    parts = [from_data(frame, each, depth + 1, as_numbers=as_numbers) for each in flattened(data)]
    parts = parts or [Tensor((), dtypes.default_of("float"))]
    lengths = {part.shape[0] for part in parts if part.shape and isinstance(part.shape[0], int)}
    if len(lengths) > 1 and not sequences.has_runs(data):
        failures.report(frame, Finding(ShapeError("tensor: the rows of the data differ in length")))
    if len({part.shape for part in parts}) > 1 and len(lengths) < 2:
        losses.lose(frame, "the rows in {} are not known to be alike")
    row, dtype = frame.path.join.all(parts), functools.reduce(dtypes.promote, {part.dtype for part in parts})
    return Tensor(None if row.shape is None else (sequences.length(data), *row.shape), dtype)


@stub("shapegrad.Parameter", "shapegrad.Buffer")
def _parameter(frame: Frame, data: Value, *flags: Value, **options: Value) -> Tensor:
    if not isinstance(data := present(data), Tensor):
        return Tensor(None)
    # `Module.to` may change the width later.
    return Tensor(data.shape, data.dtype if data.dtype == "bool" else dtypes.kind(data.dtype), frame.site())


replaces("shapegrad.nn.utils.weight_norms.parameter_like")(lambda frame, old, values: _parameter(frame, values))


@replaces("shapegrad.ops.arguments.dtype_name")
def _dtype_name(frame: Frame, dtype: Value) -> Value:
    return dtype_name(dtype)


@stub("shapegrad.as_dtype", "numpy.dtype")
def _as_dtype(frame: Frame, dtype: Value) -> Value:
    is_numeric = not (is_sequence(dtype) or isinstance(dtype, str)) or dtype_name(dtype) != dtypes.UNKNOWN
    return DType(dtype_name(dtype)) if is_numeric else UNKNOWN  # NumPy also has records and objects.


@stub("shapegrad.get_default_dtype")
def _default_dtype(frame: Frame) -> Value:
    return DType(dtypes.default_of("float"))


def _kind_letter(name: str) -> Value:
    return SOME_STR if name == dtypes.UNKNOWN else "f" if name == "bfloat16" else name[0]


@stub("shapegrad.kind_of")
def _kind_of(frame: Frame, dtype: Value) -> Value:
    return _kind_letter(dtype_name(dtype))


def _dtype_attribute(dtype: DType, name: str) -> Value:
    if name == "__call__":  # NumPy's scalar types convert, as in `np.float32(x)`.
        return Partial(External("numpy.array"), (), {"dtype": dtype})
    if name in ("is_floating_point", "is_complex"):  # PyTorch's dtypes have these.
        return SOME_BOOL if dtype.name == dtypes.UNKNOWN else dtypes.kind(dtype.name) in name.replace("ing", "")
    if name == "kind":
        return "V" if dtype.name == "bfloat16" else _kind_letter(dtype.name)
    if name == "itemsize":
        return dtypes.BITS[dtype.name] // 8 if dtype.name in dtypes.BITS else opaque()
    return dtype.name if name == "name" else UNKNOWN


METHODS[DType] = _dtype_attribute


def _limits(frame: Frame, dtype: Value) -> Value:
    return External("<limits>")


VALUES.update(dict.fromkeys(("shapegrad.ops.inspection.finfo", "shapegrad.ops.inspection.iinfo"), Native(_limits)))
VALUES.update({f"<limits>.{name}": SOME_NUMBER for name in ("min", "max")})
VALUES.update({f"<limits>.{name}": SOME_FLOAT for name in ("eps", "tiny", "smallest_normal")})
stub("numpy.finfo", "numpy.iinfo")(_limits)
