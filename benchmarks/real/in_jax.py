"""Runs the models of `jax_models.py` as one jitted step, with donated buffers."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.real import models, workloads
from benchmarks.real.jax_models import MODELS, Weights
from benchmarks.real.session import Runner

_BUCKET = 32
_TABLES = ("tokens.weight", "positions.weight", "users.weight", "items.weight")


def _relaid(name: str, array: np.ndarray) -> np.ndarray:
    if array.ndim == 4:
        return array.transpose(2, 3, 1, 0)
    return array.T if array.ndim == 2 and name not in _TABLES else array


def _training(loss_of: Callable[..., jax.Array], weights: Weights) -> Callable[..., jax.Array]:
    @partial(jax.jit, donate_argnums=0)
    def update(state: tuple, *inputs: jax.Array) -> tuple[tuple, jax.Array]:
        weights, mean, square, count = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, *inputs)
        count += 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradients)
        rate, correction = workloads.LEARNING_RATE / (1 - 0.9**count), 1 / (1 - 0.999**count)
        weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v * correction) + 1e-8), weights, mean, square)
        return (weights, mean, square, count), loss

    state = weights, jax.tree.map(jnp.zeros_like, weights), jax.tree.map(jnp.zeros_like, weights), jnp.zeros(())

    def step(*inputs: jax.Array) -> jax.Array:
        nonlocal state
        state, loss = update(state, *inputs)
        return loss.block_until_ready()

    return step


def _inference(forward: Callable[..., jax.Array], weights: Weights, cache: list) -> Callable[..., jax.Array]:
    jitted = jax.jit(lambda weights, cache, *inputs: forward(weights, *inputs, *cache), donate_argnums=1)

    def step(*inputs: jax.Array) -> jax.Array:
        results = jitted(weights, cache, *inputs)
        if cache:
            cache[:] = results[1:]
        return (results[0] if isinstance(results, tuple) else results).block_until_ready()

    return step


def runner(contender: str, workload: workloads.Workload, threads: int) -> Runner:
    """XLA sizes its thread pool from the process's affinity, which the worker has set."""
    jax.config.update("jax_cpu_enable_async_dispatch", threads > 1)
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    state = models.build(workload).state_dict()
    weights = {name: jnp.array(_relaid(name, weight.numpy())) for name, weight in state.items()}
    model, cache = partial(MODELS[type(workload)], workload), []
    if isinstance(workload, workloads.Decode):
        shape = workload.batch, workload.kv_heads, workload.longest, workload.width // workload.heads
        cache = [jnp.zeros(shape) for _ in range(2 * workload.depth)]

    def prepare(arrays: workloads.Arrays) -> tuple[jax.Array, ...]:
        if isinstance(workload, workloads.Images):
            arrays = [images.transpose(0, 2, 3, 1) for images in arrays]
        if isinstance(workload, workloads.Varying):  # Padded, since each new length would compile for a second.
            length = arrays[0].shape[1]
            padding = (0, 0), (0, min(-length % _BUCKET, workload.longest - length))
            arrays = [np.pad(array, padding, constant_values=-1) for array in arrays]
        return tuple(map(jnp.array, arrays))

    return Runner(_training(model, weights) if workload.trains else _inference(model, weights, cache), prepare)
