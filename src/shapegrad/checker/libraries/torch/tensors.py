"""`torch.Tensor`: its type, its conversions, and the methods that work on memory."""

from __future__ import annotations

import ast
import functools
from itertools import zip_longest

from shapegrad.checker.frontend.survey import is_a_shape
from shapegrad.checker.interp import arrays, attributes, calls, comparisons, failures, losses, names
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import ARRAY_TYPES, ARRAYS, VALUES, replaces, stub
from shapegrad.checker.libraries.python.stdlib import unchanged
from shapegrad.checker.libraries.shapegrad import indexing, tensors
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import (
    FOREIGN,
    SOME_BOOL,
    SOME_INT,
    SOME_STR,
    TORCH,
    UNKNOWN,
    DType,
    Maybe,
    Tensor,
    Value,
    is_guessed,
    is_size,
    is_unknown,
    present,
)
from shapegrad.checker.values.objects import External, Partial, dtype_name
from shapegrad.shapes import dtypes
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, as_atom, opaque

DIALECT = "shapegrad.torch"
_TENSOR = f"{DIALECT}._methods.Tensor"
_TYPED = {
    **{"BoolTensor": "bool", "ByteTensor": "uint8", "CharTensor": "int8", "ShortTensor": "int16", "IntTensor": "int32"},
    **{"LongTensor": "int64", "HalfTensor": "float16", "FloatTensor": "float32", "DoubleTensor": "float64"},
    **{"BFloat16Tensor": "bfloat16", "Tensor": "float"},
}
_WIDEST = {"builtins.float": DType("float64"), "builtins.complex": DType("complex128")}
_WHEREABOUTS = {
    **dict.fromkeys(("is_cuda", "is_cpu", "is_mps", "is_meta"), SOME_BOOL),
    **{"device": FOREIGN, "layout": FOREIGN, "grad_fn": Maybe(FOREIGN)},
}
"""The code may run on any device."""


class _TorchTensors(tensors.Tensors):
    def attribute(self, frame: Frame, x: Tensor, name: str) -> Value:
        if name in _WHEREABOUTS:
            return _WHEREABOUTS[name]
        return Partial(self.method(frame, name), (x,)) if name == "size" else super().attribute(frame, x, name)


ARRAYS[TORCH] = _TorchTensors(f"{DIALECT}._methods", "shapegrad._methods")
ARRAY_TYPES.update({f"{DIALECT}.nn.{name}": TORCH for name in ("Parameter", "Buffer")})
VALUES[f"{DIALECT}._tensor.Size"] = External("builtins.tuple")
VALUES[f"{DIALECT}._types.dtype"] = External("numpy.dtype")
VALUES[f"{DIALECT}.bfloat16"] = DType("bfloat16")
stub(*[f"{DIALECT}._calls.{name}" for name in ("unary", "binary", "retyped", "published", "publish_class")])(unchanged)
replaces(f"{_TENSOR}.numpy")(tensors.to_numpy)


def _construct(dtype: str, frame: Frame, /, *arguments: Value, device: Value = None) -> Tensor:
    if len(arguments) != 1 or (is_size(arguments[0]) and not is_guessed(arguments[0])) or _is_given_a_size(frame):
        made = attributes.read(frame, names.module_named(frame, DIALECT), "empty")
        x = calls.call(frame, made, arguments or (0,), {})
    elif type(arguments[0]) is tuple and all(map(is_size, arguments[0])):
        losses.lose(frame, "the tuple in {} may be a shape, or data")
        x = Tensor(None)
    else:
        x = _from_data(frame, arguments[0])
    return Tensor(x.shape if isinstance(x, Tensor) else None, dtype, library=TORCH)


def _is_given_a_size(frame: Frame) -> bool:
    """A tuple is data unless it is a `torch.Size`, which only its spelling tells the checker."""
    given = frame.node.args[0] if isinstance(frame.node, ast.Call) and frame.node.args else None
    return is_a_shape(given) or (isinstance(given, ast.Call) and getattr(given.func, "attr", None) == "Size")


for _name, _dtype in _TYPED.items():
    _kind = f"{DIALECT}._tensor.{_name}"
    ARRAY_TYPES[_kind] = TORCH
    VALUES.update(dict.fromkeys((f"{DIALECT}.{_name}", f"{DIALECT}.cuda.{_name}"), External(_kind)))
    stub(_kind)(functools.partial(_construct, dtypes.UNKNOWN if _name == "Tensor" else _dtype))


@replaces(f"{_TENSOR}.new")
def _new(frame: Frame, x: Value, /, *arguments: Value, device: Value = None) -> Tensor:
    return _construct(x.dtype if isinstance(x, Tensor) else dtypes.UNKNOWN, frame, *arguments)


@stub(f"{DIALECT}._tensor.adopt", f"{DIALECT}._tensor.adopt_all")
@replaces(f"{DIALECT}._creation.made", f"{DIALECT}._in_place._kept")
@replaces(*[f"{_TENSOR}.{name}" for name in ("cuda", "cpu", "pin_memory", "share_memory_", "detach_", "contiguous")])
def same(frame: Frame, x: Value, /, *arguments: Value, **options: Value) -> Value:
    return x


@replaces(f"{DIALECT}._types.exact")
def _exact(frame: Frame, dtype: Value) -> Value:
    return _WIDEST.get(dtype.name, dtype) if isinstance(dtype, External) else dtype


@replaces(f"{DIALECT}._creation.as_tensor", f"{DIALECT}._creation.tensor")
def _from_data(frame: Frame, data: Value, dtype: Value = None, *flags: Value, **options: Value) -> Tensor:
    x = tensors.from_data(frame, data, as_numbers=TORCH)
    return _converted(x, None if dtype is None else dtype_name(_exact(frame, dtype)))


@replaces(f"{_TENSOR}.new_tensor")
def _new_tensor(frame: Frame, x: Value, data: Value, dtype: Value = None, *flags: Value, **options: Value) -> Tensor:
    return _from_data(frame, data, DType(_converted(x, None).dtype) if dtype is None else dtype)


def _converted(x: Value, dtype: str | None) -> Tensor:
    x = x if isinstance(x := present(x), Tensor) else Tensor(None)
    return x if dtype is None else Tensor(x.shape, dtype)


@replaces(f"{_TENSOR}.to")
def _to(frame: Frame, x: Value, /, *targets: Value, dtype: Value = None, **options: Value) -> Tensor:
    for each in map(present, targets):
        if isinstance(each, (Tensor, DType, External)):
            dtype = DType(each.dtype) if isinstance(each, Tensor) else each
        elif dtype is None and each is not FOREIGN and (is_unknown(each) or is_guessed(each)):
            dtype = UNKNOWN
    return _converted(x, None if dtype is None else dtype_name(_exact(frame, dtype)))


@replaces(f"{_TENSOR}.type")
def _type(frame: Frame, x: Value, dtype: Value = None, non_blocking: Value = False) -> Value:
    name = dtype.name if isinstance(dtype, External) else dtype if isinstance(dtype, str) else ""
    return SOME_STR if dtype is None else _converted(x, _TYPED.get(name.rpartition(".")[2]) or dtype_name(dtype))


@replaces(f"{DIALECT}._elementwise.as_mask")
def _as_mask(frame: Frame, mask: Value) -> Value:
    """Integers of an unknown width are taken for positions."""
    return Tensor(mask.shape, "bool") if isinstance(mask, Tensor) and mask.dtype == "uint8" else mask


@replaces(f"{DIALECT}._shapes._is_one")
def _is_one(frame: Frame, size: Value) -> Value:
    """An axis of an annotation stands for any size, so it stays. Another, such as a width, may be meant as 1."""
    known = comparisons.equal(frame, size, 1)
    if isinstance(known, bool):
        return known
    frame.path.guesses += 1
    is_an_axis = isinstance(name := as_atom(frame.path.facts.normal(size)), Symbol) and name.kind == "axis"
    return False if is_an_axis else SOME_BOOL


@replaces(f"{DIALECT}.nn.functional._loss._warn_of_broadcast")
def _warn_of_broadcast(frame: Frame, input: Value, target: Value) -> None:
    frame.path.guesses += 1
    shapes = [x.shape for x in (input, target) if isinstance(x, Tensor) and x.shape is not None]
    if len(shapes) == 2 and frame.path.is_annotated and all(_stretches(*pair) for pair in (shapes, shapes[::-1])):
        cause = f"a loss broadcasts both its input and its target: {', '.join(map(format_shape, shapes))}"
        failures.lint(frame, "shape-broadcast", cause, "", "give them one shape, with `squeeze` or `unsqueeze`")


def _stretches(shape: tuple[Dim, ...], other: tuple[Dim, ...]) -> bool:
    return any(mine == 1 != theirs for mine, theirs in zip_longest(shape[::-1], other[::-1], fillvalue=1))


@replaces(f"{_TENSOR}.stride")
def _stride(frame: Frame, x: Value, dim: Value = None) -> Value:
    return tuple(sequences.any_number_of(SOME_INT)) if dim is None else opaque()


@replaces(f"{_TENSOR}.get_device", f"{_TENSOR}.record_stream")
def _place(frame: Frame, x: Value, stream: Value = None) -> Value:
    return FOREIGN


@replaces(f"{_TENSOR}.is_contiguous", f"{DIALECT}._elementwise.equal")
def _either(frame: Frame, /, *arguments: Value, **options: Value) -> Value:
    return SOME_BOOL


@replaces(f"{DIALECT}._in_place.store")
def _store(frame: Frame, x: Value, result: Value) -> Value:
    is_truth = isinstance(result, Tensor) and isinstance(x, Tensor) and result.dtype == "bool"
    indexing.require_storable(frame, x, Tensor(result.shape, x.dtype) if is_truth else result)
    if isinstance(x, Tensor):
        arrays.forget_values(frame, x)
    return x


@replaces(f"{DIALECT}._in_place.become")
def _become(frame: Frame, x: Value, change: Value) -> Value:
    return _reshaped(x, calls.call(frame, change, [x], {}))


@replaces(f"{DIALECT}._in_place.resize_")
def _resize(frame: Frame, x: Value, /, *sizes: Value) -> Value:
    return _reshaped(x, calls.call(frame, attributes.read(frame, x, "new_zeros"), sizes, {}))


def _reshaped(x: Value, result: Value) -> Value:
    """Others may hold the tensor, so only the call's result is known to have the new shape."""
    if isinstance(x, Tensor):
        x.shape = None
    return result
