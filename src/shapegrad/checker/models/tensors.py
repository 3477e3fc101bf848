"""Tensor's attributes, the making of tensors from data, and dtypes."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable

from shapegrad.checker import failures
from shapegrad.checker.models import primitives
from shapegrad.checker.models.registry import MODELS, models, replaces
from shapegrad.checker.modules import Module
from shapegrad.checker.path import Frame, RaisedError
from shapegrad.checker.python import calls, expressions
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List
from shapegrad.checker.values.joins import flattened
from shapegrad.checker.values.kinds import (
    MISSING,
    SOME_BOOL,
    SOME_FLOAT,
    SOME_INT,
    SOME_NUMBER,
    SOME_STR,
    UNKNOWN,
    DType,
    Maybe,
    Run,
    Tensor,
    Value,
    is_guessed,
    is_sequence,
    present,
    scalar_type,
)
from shapegrad.checker.values.objects import External, Native, Partial
from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.spec import MAX_RANK, product
from shapegrad.shapes.symbolic.sizes import Dim, UndecidedError, is_vague, opaque
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver

_ROW = re.compile(r'^    "(\w+)": (.+),$', re.MULTILINE)
_methods: dict[str, Value] = {}

MODELS.update({f"{module}.{name}": DType(name) for name in dtypes.BITS for module in ("shapegrad", "numpy")})
MODELS["numpy.bool_"] = DType("bool")


def attribute(frame: Frame, x: Tensor, name: str) -> Value:
    if name == "shape":
        return tuple(sequences.any_number_of(SOME_INT)) if x.shape is None else x.shape
    if name == "ndim":
        return opaque() if x.shape is None else len(x.shape)
    if name == "dtype":
        return DType(x.dtype)
    if name == "size":
        return opaque() if x.shape is None else product(x.shape)
    if name == "data":
        return x
    if name == "grad":
        return Maybe(Tensor(x.shape, x.dtype))
    if name in ("requires_grad", "is_leaf"):
        return SOME_BOOL
    found = method(frame, name)
    if found is MISSING:
        return found
    return calls.call(frame, found, [x], {}) if name in _table(frame)[2] else Partial(found, (x,))


def method(frame: Frame, name: str) -> Value:
    """Return the function behind a method or a property, or `MISSING`."""
    if name not in _methods:
        module, sources, _ = _table(frame)
        if name in sources and f"Tensor.{name}" not in MODELS:
            source = ast.parse(sources[name], mode="eval").body
            _methods[name] = expressions.evaluate(Frame(frame.path, module), source)
        else:
            _methods[name] = MODELS.get(f"Tensor.{name}", MISSING)
    return _methods[name]


def _table(frame: Frame) -> tuple[Module, dict[str, str], set[str]]:
    return _read_table(frame.module.loader.find("shapegrad._methods"))


@functools.cache
def _read_table(module: Module) -> tuple[Module, dict[str, str], set[str]]:
    """Return the source of each entry of `_methods.py`, and which are properties. Most are never parsed."""
    text = module.text.decode()
    properties = {name for name, _ in _ROW.findall(text.partition("\nPROPERTIES")[2])}
    return module, dict(_ROW.findall(text)), properties


def call_method(frame: Frame, x: Tensor, name: str, *arguments: Value) -> Value:
    found = method(frame, name)
    return UNKNOWN if found is MISSING else calls.call(frame, found, [x, *arguments], {})


def recovering(model: Callable[..., Value]) -> Callable[..., Value]:
    """Let the user's code go on with an unknown tensor after a model has reported an error or given up."""

    @functools.wraps(model)
    def recover(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        try:
            return model(frame, *arguments, **keywords)
        except UndecidedError as error:
            frame.path.lost = frame.path.lost or str(error)
        except RaisedError:
            if frame.module.is_library:
                raise
        return Tensor(None)

    return recover


def replace_data(frame: Frame, x: Tensor, value: Value) -> None:
    """`x.data = value` may change the shape of a tensor that is held elsewhere too."""
    joined = frame.path.join.values(x, value)
    x.shape = joined.shape if isinstance(joined, Tensor) else None


@replaces("Tensor.detach", "Tensor.requires_grad_", "Tensor.contiguous")
def _same(frame: Frame, x: Value, requires_grad: Value = True) -> Value:
    return x


def require_scalar(frame: Frame, x: Value, op: str, hint: str = "") -> None:
    def rule(sizes: SymbolicSolver) -> None:
        for size in x.shape:
            if not is_vague(size) and not sizes.is_equal(size, 1):
                sizes.equate(size, 1, lambda _: ShapeError("the tensor is no scalar", hint=hint))

    if isinstance(x, Tensor) and x.shape:
        recovering(primitives.solve)(frame, op, [x], rule)


@replaces("Tensor.item")
def item(frame: Frame, x: Value) -> Value:
    if isinstance(x, Tensor):
        frame.path.observations.item(frame, x)
    require_scalar(frame, x, "item")
    return number_in(frame, x) if _element(x) is SOME_INT else _element(x)


def is_index(x: Value) -> bool:
    return isinstance(x, Tensor) and x.shape == () and dtypes.kind(x.dtype) == "int"


def number_in(frame: Frame, x: Tensor) -> Dim:
    """Return the same unknown number each time, so that `data[i : i + n]` is `n` long."""
    return frame.path.numbers.setdefault(x, opaque(least=None))


def _element(x: Value) -> Value:
    kind = dtypes.kind(x.dtype) if isinstance(x, Tensor) else dtypes.UNKNOWN
    return {"bool": SOME_BOOL, "int": SOME_INT, "float": SOME_FLOAT}.get(kind, SOME_NUMBER)


@replaces("Tensor.tolist")
def _to_list(frame: Frame, x: Value) -> Value:
    if not isinstance(x, Tensor) or not x.shape:
        return UNKNOWN
    nested = _element(x)
    for size in reversed(x.shape):
        nested = List([Run((nested,), size)])
    return nested


@replaces("Tensor.backward")
@models("shapegrad.backward")
def backward(frame: Frame, y: Value, dy: Value = None, **options: Value) -> None:
    def rule(sizes: SymbolicSolver) -> None:
        if len(y.shape) != len(dy.shape):
            raise ShapeError("the tensor and `dy` differ in their numbers of axes")
        for axis, (ours, theirs) in enumerate(zip(y.shape, dy.shape, strict=True)):
            sizes.require_equal(ours, theirs, "sizes of the tensor and `dy`", (axis, axis))

    if dy is None:
        require_scalar(frame, y, "backward", "reduce it, or pass `dy`")
    elif all(isinstance(each, Tensor) and each.shape is not None for each in (y, dy)):
        recovering(primitives.solve)(frame, "backward", [y, dy], rule)


@models("shapegrad.tensor")
def _tensor(frame: Frame, data: Value, dtype: Value = None, requires_grad: Value = False, **options: Value) -> Tensor:
    x = from_data(frame, data)
    return x if dtype is None else Tensor(x.shape, dtype_name(dtype))


@models("shapegrad.from_numpy", "shapegrad.from_dlpack", "shapegrad.wrap")
def _from_array(frame: Frame, array: Value, *rest: Value, **options: Value) -> Tensor:
    if isinstance(array, Tensor):
        return array
    frame.path.lost = frame.path.lost or "the shapes of arrays are not followed"
    return Tensor(None)


@replaces("shapegrad.ops.inspection.asarray")
def _as_array(frame: Frame, data: Value, /, *, dtype: Value = None, **options: Value) -> Tensor:
    return _tensor(frame, data, dtype)


def from_data(frame: Frame, data: Value, depth: int = 0) -> Tensor:
    """Return the tensor that a number, a tensor or nested sequences of them make."""
    data = present(data)
    if isinstance(data, Tensor):
        return Tensor(data.shape, data.dtype)
    if (kind := scalar_type(data)) and not is_guessed(data):
        return Tensor((), dtypes.DEFAULTS.get(kind, dtypes.UNKNOWN))
    if not is_sequence(data) or depth > MAX_RANK:
        frame.path.lost = frame.path.lost or "the data of a tensor is unknown"
        return Tensor(None)
    frame.path.spend(1 + len(data) // 8)
    parts = [from_data(frame, each, depth + 1) for each in flattened(data)] or [Tensor((), "float32")]
    lengths = {part.shape[0] for part in parts if part.shape and isinstance(part.shape[0], int)}
    if len(lengths) > 1 and not sequences.has_runs(data):
        failures.report(frame, Finding(ShapeError("tensor: the rows of the data differ in length")))
    row, dtype = frame.path.join.all(parts), functools.reduce(dtypes.promote, {part.dtype for part in parts})
    return Tensor(None if row.shape is None else (sequences.length(data), *row.shape), dtype)


@models("shapegrad.Parameter", "shapegrad.Buffer")
def _parameter(frame: Frame, data: Value, *flags: Value, **options: Value) -> Tensor:
    if not isinstance(data := present(data), Tensor):
        return Tensor(None)
    # `Module.to` may change the width later.
    return Tensor(data.shape, data.dtype if data.dtype == "bool" else dtypes.kind(data.dtype), frame.site())


def dtype_name(dtype: Value) -> str:
    """Return the name or the kind of whatever stands for a dtype."""
    if isinstance(dtype, DType):
        return dtype.name
    if isinstance(dtype, External):
        return dtypes.DEFAULTS.get(dtype.name.removeprefix("builtins."), dtypes.UNKNOWN)
    return dtype if type(dtype) is str and (dtype in dtypes.BITS or dtype in dtypes.KINDS) else dtypes.UNKNOWN


@replaces("shapegrad.ops.arguments.dtype_name")
def _dtype_name(frame: Frame, dtype: Value) -> Value:
    return dtype_name(dtype)


@models("shapegrad.as_dtype", "numpy.dtype")
def _as_dtype(frame: Frame, dtype: Value) -> Value:
    return DType(dtype_name(dtype))


def dtype_attribute(dtype: DType, name: str) -> Value:
    if name == "kind":
        return SOME_STR if dtype.name == dtypes.UNKNOWN else dtype.name[0]
    if name == "itemsize":
        return dtypes.BITS[dtype.name] // 8 if dtype.name in dtypes.BITS else opaque()
    return dtype.name if name == "name" else UNKNOWN


def _limits(frame: Frame, dtype: Value) -> Value:
    return External("<limits>")


MODELS.update(dict.fromkeys(("shapegrad.ops.inspection.finfo", "shapegrad.ops.inspection.iinfo"), Native(_limits)))
MODELS.update({f"<limits>.{name}": SOME_NUMBER for name in ("min", "max")})
MODELS.update({f"<limits>.{name}": SOME_FLOAT for name in ("eps", "tiny", "smallest_normal")})
models("numpy.finfo", "numpy.iinfo")(_limits)
