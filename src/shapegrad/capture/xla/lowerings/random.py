"""Random numbers as pure functions of a key. Dropout and all that needs only uniform numbers give the host's bits."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shapegrad.capture.xla.lowerings.table import Array, Call, like, lowering
from shapegrad.ops.dropout import SALT, scramble

# Philox 4x64-10, which is NumPy's.
_MULTIPLIERS = 0xD2E7470EE14C6C93, 0xCA5A826395121157
_KEY_STEPS = np.array([0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B], np.uint64)
_ROUNDS = 10
_LOW_HALF = 0xFFFFFFFF


def _halves(words: Array) -> Array:
    """Return each uint64 as two uint32s, the low one first."""
    return jnp.stack([words, words >> 32], -1).astype("uint32").ravel()


def dropout_factors(key: Array, x: Array, p: Any) -> Array:
    """Return 0 for each element of `x` that is dropped, and `1 / (1 - p)` for each other."""
    salt = jnp.asarray(SALT)
    for word in _halves(key):
        salt = scramble(salt + word)
    # Without the barrier, XLA works the salt out again for each element.
    salt = lax.optimization_barrier(salt)
    positions = jnp.arange(x.size, dtype="uint32").reshape(x.shape)
    draws = scramble(scramble(positions ^ salt[0]) + salt[1]) >> 8
    p = jnp.asarray(p, "float64")
    return jnp.where(draws >= (p * 2**24).astype("uint32"), like(x, jnp.where(p < 1, 1 / (1 - p), 0)), 0)


@lowering("dropout", varying=("p",))
def _dropout(call: Call, x: Array, key: Array, *, p: Any) -> tuple[Array, Array]:
    return x * dropout_factors(key, x, p), key


def _wide_product(x: Array, factor: int) -> tuple[Array, Array]:
    """Return the high and the low 64 bits."""
    low, high = x & _LOW_HALF, x >> 32
    middle = high * (factor & _LOW_HALF) + (low * (factor & _LOW_HALF) >> 32)
    carried = low * (factor >> 32) + (middle & _LOW_HALF)
    return high * (factor >> 32) + (middle >> 32) + (carried >> 32), x * np.uint64(factor)


def _words(key: Array, count: int) -> Array:
    """Return the first `count` uint64s of a key's stream."""

    def mix(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        a, b, c, d, key = state
        (high_a, low_a), (high_c, low_c) = map(_wide_product, (a, c), _MULTIPLIERS)
        return high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a, key + _KEY_STEPS

    counters = jnp.arange(1, math.ceil(count / 4) + 1, dtype="uint64")
    *lanes, _ = lax.fori_loop(0, _ROUNDS, mix, (counters, *[jnp.zeros_like(counters)] * 3, key))
    return jnp.stack(lanes, -1).ravel()[:count]


def uniform(key: Array, shape: Sequence[int], dtype: str) -> Array:
    if dtype.startswith("complex"):
        parts = uniform(key, (*shape, 2), np.finfo(dtype).dtype.name)
        return lax.complex(parts[..., 0], parts[..., 1])
    count, digits = math.prod(shape), jnp.finfo(dtype).nmant + 1
    words = _words(key, count) if dtype == "float64" else _halves(_words(key, math.ceil(count / 2)))[:count]
    return ((words >> (8 * words.itemsize - digits)).astype(dtype) * 2.0**-digits).reshape(shape)


@lowering("uniform")
def _uniform(call: Call, key: Array, *, shape: Sequence[int], dtype: str) -> Array:
    return uniform(key, shape, dtype)


@lowering("bernoulli")
def _bernoulli(call: Call, key: Array, p: Array) -> Array:
    call.require((p >= 0) & (p <= 1), ValueError, "bernoulli: each probability must be from 0 to 1")
    return uniform(key, p.shape, "float64") < p


@lowering("multinomial")
def _multinomial(call: Call, key: Array, weights: Array, *, num_samples: int, replacement: bool) -> Array:
    weights, needed = weights.astype("float64"), 1 if replacement else num_samples
    is_valid = jnp.isfinite(weights) & (weights >= 0)
    call.require(is_valid, ValueError, "multinomial: the weights must be finite and not negative")
    is_enough = jnp.count_nonzero(weights, -1) >= needed
    call.require(is_enough, ValueError, f"multinomial: each row needs at least {needed} nonzero weights")
    if not replacement and num_samples > 1:
        times = jnp.log(-jnp.log1p(-uniform(key, weights.shape, "float64"))) - jnp.log(weights)
        return jnp.argsort(times, -1)[..., :num_samples]
    edges = weights.cumsum(-1)
    search = jnp.vectorize(lambda row, points: jnp.searchsorted(row, points, "right"), signature="(n),(m)->(m)")
    return search(edges / edges[..., -1:], uniform(key, call.shape, "float64"))


def _jax_key(key: Array) -> Array:
    """For the samplers that reject draws, whose place in the host's stream no parallel program can know."""
    return jax.random.wrap_key_data(_halves(_words(key, 1)), impl="threefry2x32")


@lowering("poisson")
def _poisson(call: Call, key: Array, rate: Array) -> Array:
    # JAX draws in float32, whose integers end there.
    is_valid = (rate >= 0) & (rate <= 2**24)
    call.require(is_valid, ValueError, "poisson: on a device, each rate must be from 0 to 2**24")
    return jax.random.poisson(_jax_key(key), jnp.where(is_valid, rate, 0), call.shape, "int64")


@lowering("binomial")
def _binomial(call: Call, key: Array, count: Array, p: Array) -> Array:
    is_valid = (count >= 0) & (count % 1 == 0) & (p >= 0) & (p <= 1)
    message = "binomial: each count must be a whole number from 0, and each probability from 0 to 1"
    call.require(is_valid, ValueError, message)
    count, p = (jnp.where(is_valid, each, 0).astype("float64") for each in (count, p))
    return jax.random.binomial(_jax_key(key), count, p, call.shape, "float64")


@lowering("log_gamma")
def _log_gamma(call: Call, key: Array, concentration: Array) -> Array:
    is_valid = concentration >= 0
    sample = jax.random.loggamma(_jax_key(key), jnp.where(is_valid, concentration, 1), call.shape, "float64")
    return jnp.where(is_valid, sample, jnp.nan)
