"""NumPy's ways of making an array: from data, from a shape, and at random."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapegrad.checker.interp import calls, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.libraries.numpy import bridge
from shapegrad.checker.libraries.numpy.bridge import NUMPY, always, array, function, promoted
from shapegrad.checker.libraries.shapegrad import indexing, tensors
from shapegrad.checker.libraries.shapegrad.tensors import apply_op
from shapegrad.checker.values.kinds import SOME_FLOAT, Tensor, Value, is_sequence, is_size, scalar_type
from shapegrad.checker.values.objects import Class, Instance, Native
from shapegrad.shapes import dtypes
from shapegrad.shapes.spec import MAX_RANK
from shapegrad.shapes.symbolic.sizes import UndecidedError, opaque

_FLOAT, _INT = always("float64"), always("int64")


@stubs.stub("numpy.array", "numpy.asarray", "numpy.asanyarray")
def _array(frame: Frame, data: Value, dtype: Value = None, *, copy: Value = None) -> Value:
    if bridge.holds_records(dtype):
        return calls.unfollowed(frame, [data], may_change=False)
    x = tensors.from_data(frame, data)
    own = x.dtype if isinstance(data, Tensor) else dtypes.kind(x.dtype)
    return Tensor(x.shape, own if dtype is None else bridge.dtype_of(dtype), library=NUMPY)


def _new(frame: Frame, shape: Value) -> Value:
    if is_sequence(shape) and len(shape) > MAX_RANK:
        raise UndecidedError("{} has more axes than a tensor may")
    return apply_op(frame, "zeros", shape)


def _filled(frame: Frame, x: Value, *values: Value) -> Value:
    """Return `x`, once each of `values` is seen to broadcast to it."""
    for value in values:
        if value is not None and not scalar_type(value) and not isinstance(value, str):
            indexing.write(frame, x, (), array(frame, value))
    return x


def _range(frame: Frame, /, *bounds: Value, **step: Value) -> Value:
    if any(isinstance(each, (str, bool)) for each in bounds):
        raise UndecidedError("{} is followed only for numbers")
    return apply_op(frame, "arange", *bounds, **step)


def _fill_dtype(operands: Sequence[Value]) -> str:
    return dtypes.kind(dtypes.default_of(scalar_type(operands[-1]) or "")) if operands[1:] else dtypes.UNKNOWN


def _range_dtype(bounds: Sequence[Value]) -> str:
    return "int64" if all(map(is_size, bounds)) else "float" if "float" in map(scalar_type, bounds) else dtypes.UNKNOWN


def _with_dtype_at(position: int, name: str) -> None:
    """Let a function take its dtype by position too."""
    by_keyword = stubs.CALLS[f"numpy.{name}"].function

    def call(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        named = {"dtype": arguments[position]} if len(arguments) > position else {}
        return by_keyword(frame, *arguments[:position], **named, **keywords)

    stubs.CALLS[f"numpy.{name}"] = Native(call, name)


function("zeros ones empty", _FLOAT)(_new)
function("full", _fill_dtype, 2)(lambda frame, shape, fill_value: _filled(frame, _new(frame, shape), fill_value))
function("zeros_like ones_like empty_like")(lambda frame, x: array(frame, x))
function("full_like")(lambda frame, x, fill_value: _filled(frame, array(frame, x), fill_value))
function("eye identity", _FLOAT)(lambda frame, rows, columns=None, k=0: apply_op(frame, "eye", rows, columns))
function("linspace logspace geomspace", _FLOAT)(
    lambda frame, start, stop, num=50, endpoint=True: Tensor(
        None if (ends := array(frame, start).shape) is None or not is_size(num) else (num, *ends)
    )
)
function("arange", _range_dtype, 3)(_range)
function("hanning hamming blackman", _FLOAT)(lambda frame, length: _new(frame, (length,)))
for _name in ("zeros", "ones", "empty", "zeros_like", "ones_like", "empty_like"):
    _with_dtype_at(1, _name)
_with_dtype_at(2, "full")


def _draw(parameters: int, one: Callable[[], Value]) -> Callable[..., Value]:
    """Return a stub for a sampler whose `size` follows so many parameters, and which gives `one` without it."""

    def draw(frame: Frame, /, *arguments: Value, size: Value = None, **named: Value) -> Value:
        size = arguments[parameters] if len(arguments) > parameters else size
        if size is not None:
            return _filled(frame, _new(frame, size), *arguments[:parameters], *named.values())
        given = [each for each in (*arguments, *named.values()) if each is not None and not scalar_type(each)]
        return calls.call(frame, stubs.external("numpy.add"), [given[0], given[-1]], {}) if given else one()

    return draw


def _choice(frame: Frame, pool: Value, size: Value = None, replace: Value = True, p: Value = None) -> Value:
    items = () if is_size(pool) else array(frame, pool).shape
    if p is not None and items is not None:
        apply_op(frame, "stack", (array(frame, p), Tensor((pool,) if is_size(pool) else items[:1])))
    drawn = () if size is None else _new(frame, size).shape
    return (
        opaque()
        if is_size(pool) and size is None
        else Tensor(None if items is None or drawn is None else (*drawn, *items[1:]))
    )


def _of_pool(operands: Value) -> str:
    return "int64" if operands and is_size(operands[0]) else promoted(operands)


_SAMPLERS: dict[str, tuple[Callable[..., Value], bridge.DTypeRule]] = {
    **dict.fromkeys(("random", "standard_normal", "random_sample"), (_draw(0, lambda: SOME_FLOAT), _FLOAT)),
    **dict.fromkeys(("normal", "uniform", "beta", "gamma"), (_draw(2, lambda: SOME_FLOAT), _FLOAT)),
    **dict.fromkeys(("randint", "integers", "binomial"), (_draw(2, lambda: opaque(least=None)), _INT)),
    **dict.fromkeys(("rand", "randn"), (lambda frame, *shape: _new(frame, shape) if shape else SOME_FLOAT, _FLOAT)),
    "exponential": (_draw(1, lambda: SOME_FLOAT), _FLOAT),
    "poisson": (_draw(1, opaque), _INT),
    "permutation": (lambda frame, x: Tensor((x,)) if is_size(x) else array(frame, x), _of_pool),
    "choice": (_choice, _of_pool),
    **dict.fromkeys(("shuffle", "seed"), (lambda frame, x=None: None, _FLOAT)),
}
for _name, (_sampler, _dtype) in _SAMPLERS.items():
    function(f"random.{_name}", _dtype)(_sampler)


def _method(name: str) -> Native:
    sampler = stubs.CALLS[f"numpy.random.{name}"].function
    return Native(lambda frame, generator, /, *arguments, **keywords: sampler(frame, *arguments, **keywords), name)


_GENERATOR = Class(
    "Generator",
    {name: _method(name) for name in _SAMPLERS} | {"__init__": Native(lambda frame, generator, seed=None: None)},
)
_GENERATOR.is_open = True
stubs.VALUES["numpy.random.Generator"] = stubs.VALUES["numpy.random.RandomState"] = _GENERATOR
stubs.stub("numpy.random.default_rng")(lambda frame, seed=None: Instance(_GENERATOR, None))
