"""Seeded random numbers.

A generator's whole state is a tensor `[seed, draws so far]`. Each draw takes that pair as its key and counts itself,
and every random op is a pure function of its key. So a compiled step draws afresh, and a checkpoint resumes exactly.
"""

import copy
import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np

from shapegrad.backends import native
from shapegrad.backends.reference import Array
from shapegrad.core import _dispatch
from shapegrad.core.clock import mark_written
from shapegrad.core.context import GradContext
from shapegrad.core.dtypes import DTypeLike, kind_of
from shapegrad.core.flops import no_flops
from shapegrad.core.memory import host_values
from shapegrad.core.mode import is_interpreted
from shapegrad.core.primitive import Operand, Primitive
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.ops.arguments import as_shape, as_tuple, dtype_name
from shapegrad.ops.assignment import assign_
from shapegrad.ops.conversion import astype
from shapegrad.ops.creation import created
from shapegrad.ops.manipulation import broadcast_arrays, broadcast_shapes, broadcast_to
from shapegrad.ops.special import log_gamma_slope
from shapegrad.shapes.dtypes import NARROW, default_of, kind
from shapegrad.shapes.rules import creation as rules

_FEW_SAMPLES = 4
"""Up to so many from each row, comparing with every edge at once is faster than a search for each row."""


def _first_state(seed: int) -> Tensor:
    return wrap(np.array([operator.index(seed) % 2**64, 0], np.uint64))


class Generator:
    """A stream of random numbers. Without a seed, the operating system supplies one."""

    def __init__(self, seed: int | None = None) -> None:
        self.state = _first_state(int.from_bytes(os.urandom(8)) if seed is None else seed)
        """The uint64 tensor `[seed, draws so far]`. It is only ever changed in place."""

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream from `seed`, and return this generator."""
        assign_(self.state, _first_state(seed))
        return self

    def initial_seed(self) -> int:
        """Return the seed that the stream started from."""
        return int(self.state[0])

    def get_state(self) -> Tensor:
        """Return a copy of the state, of shape `(2,)`."""
        return self.state.clone()

    def set_state(self, state: Tensor) -> Self:
        """Continue from a state that `get_state` returned, and return this generator."""
        if state.shape != (2,) or state.dtype != np.uint64:
            raise ValueError(f"a generator's state is uint64 of shape (2,), not {state.dtype} of shape {state.shape}")
        assign_(self.state, state)
        return self


default_generator = Generator()


def _next_key(state: Array) -> Array:
    key = state.copy()
    state[1] += 1
    return key


class _Reused(threading.local):
    """Making one of NumPy's generators takes ten times as long as a small draw."""

    def __init__(self) -> None:
        bits = np.random.Philox(0)
        start: dict[str, Any] = {"counter": (0,) * 4}
        self.parts = np.random.Generator(bits), bits, start, {**bits.state, "state": start, "buffer": (0,) * 4}


_REUSED = _Reused()
_COUNTING = threading.Lock()
os.register_at_fork(after_in_child=_COUNTING._at_fork_reinit)  # type: ignore[attr-defined]


def _stream(key: Array) -> np.random.Generator:
    """Return the stream of `key`, which lasts until this thread's next call."""
    stream, bits, start, state = _REUSED.parts
    start["key"] = key
    bits.state = state  # type: ignore[assignment]
    return stream


def _uniform(stream: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Any:
    if dtype in NARROW:  # Rounding a wider float could give 1.
        steps = 2**11 if dtype == "float16" else 2**8
        return stream.integers(0, steps, shape, np.int32).astype(np.float32) / steps
    if dtype.startswith("complex"):
        return _uniform(stream, (*shape, 2), np.finfo(dtype).dtype.name).view(dtype)[..., 0]
    return stream.random(shape, np.dtype(dtype))


def _normal(stream: np.random.Generator, shape: tuple[int, ...], dtype: str) -> Any:
    if dtype.startswith("complex"):
        parts = _normal(stream, (*shape, 2), np.finfo(dtype).dtype.name)
        return parts.view(dtype)[..., 0] * math.sqrt(0.5)
    return stream.standard_normal(shape, np.float64 if dtype == "float64" else np.float32)


def _randint(key: Array, shape: tuple[int, ...], dtype: str, *, low: int, high: int) -> Any:
    stream, count = _stream(key), math.prod(shape)
    if dtype == "int64" and 0 < count <= 3:  # NumPy takes longer to read a shape than to draw so few, one by one.
        return np.array([stream.integers(low, high) for _ in range(count)]).reshape(shape)
    return stream.integers(low, high, shape, "int64" if kind(dtype) in ("float", "complex") else dtype)


def _bernoulli(key: Array, p: Array) -> Any:
    if not ((p >= 0) & (p <= 1)).all():
        raise ValueError("bernoulli: each probability must be from 0 to 1")
    return _stream(key).random(p.shape) < p


def _multinomial(key: Array, weights: Array, *, num_samples: int, replacement: bool) -> Any:
    weights = weights.astype(np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("multinomial: the weights must be finite and not negative")
    needed = 1 if replacement else num_samples
    if (np.count_nonzero(weights, axis=-1) < needed).any():
        raise ValueError(f"multinomial: each row needs at least {needed} nonzero weights")
    if not replacement and num_samples > 1:
        # Each category rings after an exponential time at its own rate; the first to ring are the sample.
        times = np.log(_stream(key).standard_exponential(weights.shape)) - np.log(weights)
        return np.argsort(times, axis=-1)[..., :num_samples]
    edges = np.cumsum(weights, axis=-1)
    points = _stream(key).random((*weights.shape[:-1], num_samples))
    if num_samples <= _FEW_SAMPLES:
        return ((edges / edges[..., -1:])[..., None, :] <= points[..., None]).sum(-1)
    samples = np.empty(points.shape, np.int64)
    for row in np.ndindex(weights.shape[:-1]):
        samples[row] = np.searchsorted(edges[row] / edges[row][-1], points[row], side="right")
    return samples


def _poisson(key: Array, rate: Array) -> Any:
    if not ((rate >= 0) & (rate.astype(np.float64) < 2.0**62)).all():
        raise ValueError("poisson: each rate must be from 0 to 2**62")
    return _stream(key).poisson(rate, rate.shape)


def _binomial(key: Array, count: Array, p: Array) -> Any:
    if not ((count >= 0) & (count % 1 == 0) & (p >= 0) & (p <= 1)).all():
        raise ValueError("binomial: each count must be a whole number from 0, and each probability from 0 to 1")
    return _stream(key).binomial(count.astype(np.int64), p)


def _log_gamma(key: Array, concentration: Array) -> Any:
    """A sample for `concentration + 1`, times a power of a uniform one. Only its logarithm never underflows."""
    stream, is_valid = _stream(key), concentration >= 0
    larger = stream.standard_gamma(np.where(is_valid, concentration + 1, np.nan), concentration.shape)
    return np.log(larger) - stream.standard_exponential(concentration.shape) / concentration


def _log_gamma_gradient(ctx: GradContext) -> Tensor:
    return ctx.backward_input * log_gamma_slope(ctx.forward_inputs[1], ctx.forward_output)


_POISSON = Primitive("poisson", rules.draw_each, _poisson, may_raise=True)
_BINOMIAL = Primitive("binomial", rules.draw_each, _binomial, may_raise=True)
_LOG_GAMMA = Primitive("log_gamma", rules.draw_each, _log_gamma, _log_gamma_gradient)
_NEXT_KEY = Primitive("next_key", rules.next_key, _next_key, writes=(0,), flops=no_flops)
_UNIFORM = Primitive("uniform", rules.uniform, lambda key, shape, dtype: _uniform(_stream(key), shape, dtype))
_NORMAL = Primitive("normal", rules.uniform, lambda key, shape, dtype: _normal(_stream(key), shape, dtype))
_RANDINT = Primitive("randint", rules.randint, _randint, may_raise=True)
_RANDPERM = Primitive("randperm", rules.randperm, lambda key, n: _stream(key).permutation(n))
_BERNOULLI = Primitive("bernoulli", rules.bernoulli, _bernoulli, may_raise=True)
_MULTINOMIAL = Primitive("multinomial", rules.multinomial, _multinomial, may_raise=True)


def manual_seed(seed: int) -> Generator:
    """Restart the default generator from `seed`, and return it."""
    return default_generator.manual_seed(seed)


def next_key(generator: Generator | None = None) -> Tensor:
    """Advance a generator, and return the uint64 key of shape `(2,)` for one draw."""
    if generator is None:
        generator = default_generator
    elif not isinstance(generator, Generator):
        raise TypeError(f"generator must be an sg.Generator, not {type(generator).__name__}")
    return _NEXT_KEY(generator.state)


def _draw(primitive: Primitive, generator: Generator | None, **arguments: Any) -> Tensor:
    """Return `primitive(next_key(generator), **arguments)`, for one that takes no tensor but its key.

    A data set makes a few tiny draws for each item. So where nothing watches the ops, their kernels run at once.
    """
    source = default_generator if generator is None else generator
    if is_interpreted() or not isinstance(source, Generator):
        return primitive(next_key(generator), **arguments)
    with _COUNTING:
        mark_written(state := host_values(source.state))
        key = state.copy()
        state[1] = state.item(1) + 1
    try:
        return _dispatch.wrap(_sampler(primitive, **arguments)(key))
    except Exception:
        pass
    return primitive(wrap(key), **arguments)  # It words the error, or converts the arguments.


@functools.lru_cache(maxsize=256)
def _sampler(primitive: Primitive, shape: tuple[int, ...], dtype: str, **bounds: int) -> Callable[[Array], Array]:
    """Return the kernel for these arguments, once the rule has passed them."""
    key, arguments = np.zeros(2, np.uint64), {"shape": shape, "dtype": dtype, **bounds}
    results, _ = primitive.infer([wrap(key)], arguments)
    if program := native.plan(primitive.name, [key], results, arguments):  # Both back ends draw the same numbers.
        return program
    forward, kind = functools.partial(primitive.forward, **bounds) if bounds else primitive.forward, np.dtype(dtype)
    return lambda key: np.asarray(forward(key, shape, dtype), kind)


def draw_in_parts(
    kind: Literal["uniform", "normal"], dtype: DTypeLike, generator: Generator | None
) -> Callable[[tuple[int, ...]], Tensor]:
    """Make one draw, as `rand` or `randn` does, and return a function that gives its next samples in a shape."""
    stream, name = copy.deepcopy(_stream(next_key(generator).numpy())), dtype_name(dtype)
    sample = _uniform if kind == "uniform" else _normal
    return lambda shape: wrap(np.asarray(sample(stream, shape, name), name))


def rand(
    *shape: int | Sequence[int],
    generator: Generator | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return uniform samples from [0, 1), in a shape given as a tuple or as separate sizes."""
    name = default_of("float") if dtype is None else dtype_name(dtype)
    return created(_draw(_UNIFORM, generator, shape=as_shape(shape), dtype=name), device, requires_grad)


def randn(
    *shape: int | Sequence[int],
    generator: Generator | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return normal samples of mean 0 and variance 1, in a shape given as a tuple or as separate sizes."""
    name = default_of("float") if dtype is None else dtype_name(dtype)
    return created(_draw(_NORMAL, generator, shape=as_shape(shape), dtype=name), device, requires_grad)


def rand_like(
    x: Tensor,
    /,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return uniform samples from [0, 1) in the shape of `x`, and by default in its dtype."""
    dtype = x.dtype if dtype is None else dtype
    return rand(x.shape, generator=generator, dtype=dtype, device=device, requires_grad=requires_grad)


def randn_like(
    x: Tensor,
    /,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return standard normal samples in the shape of `x`, and by default in its dtype."""
    dtype = x.dtype if dtype is None else dtype
    return randn(x.shape, generator=generator, dtype=dtype, device=device, requires_grad=requires_grad)


def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Return `mean + std * randn(size)`. `size` defaults to the shape of the operands, which get gradients."""
    if isinstance(std, (int, float)) and std < 0:
        raise ValueError(f"normal: std must not be negative, not {std}")
    tensors = [operand for operand in (mean, std) if isinstance(operand, Tensor)]
    if size is None:
        size = broadcast_shapes(*[operand.shape for operand in tensors])
    if dtype is None and tensors and kind_of(tensors[0].dtype) in "fc":
        dtype = tensors[0].dtype
    return randn(size, generator=generator, dtype=dtype, device=device) * std + mean


def randint(
    low: int,
    high: int | Sequence[int] | None = None,
    size: int | Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Return int64 samples from `low` up to but without `high`, of shape `size`. `randint(high, size)` starts at 0."""
    if isinstance(high, (tuple, list)):
        high, size = None, high
    if high is None:
        low, high = 0, low
    name = "int64" if dtype is None else dtype_name(dtype)
    shape = () if size is None else as_tuple(size)
    return created(_draw(_RANDINT, generator, low=low, high=high, shape=shape, dtype=name), device, False)


def randint_like(
    x: Tensor,
    /,
    low: int,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Return what `randint` does, in the shape of `x`, and by default in its dtype."""
    return randint(low, high, x.shape, generator=generator, dtype=x.dtype if dtype is None else dtype, device=device)


def randperm(n: int, *, generator: Generator | None = None, device: str | None = None) -> Tensor:
    """Return the int64 numbers from 0 to `n - 1` in random order."""
    return created(_RANDPERM(next_key(generator), n=n), device, False)


def bernoulli(p: Tensor, /, *, generator: Generator | None = None) -> Tensor:
    """Return 1 with probability `p` and otherwise 0, in the shape and dtype of `p`."""
    return _BERNOULLI(next_key(generator), p)


def multinomial(
    weights: Tensor, /, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Return int64 categories drawn in proportion to `weights`: `(..., categories)` gives `(..., num_samples)`."""
    return _MULTINOMIAL(next_key(generator), weights, num_samples=num_samples, replacement=replacement)


def poisson(rate: Tensor, /, *, generator: Generator | None = None) -> Tensor:
    """Return Poisson counts with the means `rate`, in its shape and dtype."""
    return _POISSON(next_key(generator), rate)


def binomial(count: Tensor, p: Tensor, /, *, generator: Generator | None = None) -> Tensor:
    """Return the numbers of successes in `count` trials of probability `p`, as floats. The two broadcast."""
    return _BINOMIAL(next_key(generator), *broadcast_arrays(count, p))


def log_gamma(concentration: Tensor, shape: tuple[int, ...], *, generator: Generator | None = None) -> Tensor:
    """Return the float64 logarithms of gamma samples of rate 1. Their gradient keeps each at the same quantile."""
    return _LOG_GAMMA(next_key(generator), broadcast_to(astype(concentration, "float64"), shape))
