"""The workloads in JAX: one jitted step with donated buffers, on weights in the layouts that XLA prefers."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.training import workloads
from benchmarks.training.contenders import Trainer

Weights = dict[str, jax.Array]


def _linear(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _layer_norm(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    return centred * scale * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _mlp(config: workloads.MLP, weights: Weights, x: jax.Array) -> jax.Array:
    for index in range(config.depth):
        x = jax.nn.relu(_linear(weights, f"layers.{2 * index}", x))
    return _linear(weights, f"layers.{2 * config.depth}", x)


def _cnn(config: workloads.CNN, weights: Weights, x: jax.Array) -> jax.Array:
    for stage in range(2):
        for index in range(config.depth):
            name = f"stages.{stage}.{2 * index}"
            x = jax.lax.conv_general_dilated(
                x, weights[f"{name}.weight"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = jax.nn.relu(x + weights[f"{name}.bias"])
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return _linear(weights, "head", jax.nn.relu(_linear(weights, "hidden", x.reshape(len(x), -1))))


def _gpt(config: workloads.GPT, weights: Weights, tokens: jax.Array) -> jax.Array:
    b, t = tokens.shape
    x = (weights["tokens.weight"][tokens] + weights["positions.weight"][:t]).reshape(b * t, -1)
    for index in range(config.depth):
        block = f"blocks.{index}"
        qkv = _linear(weights, f"{block}.qkv", _layer_norm(weights, f"{block}.attention_norm", x))
        q, k, v = (part.reshape(b, t, config.heads, -1).swapaxes(1, 2) for part in jnp.split(qkv, 3, -1))
        scores = jnp.where(np.tri(t, dtype=bool), q @ k.mT / math.sqrt(q.shape[-1]), -jnp.inf)
        x = x + _linear(weights, f"{block}.project", (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(b * t, -1))
        hidden = _linear(weights, f"{block}.expand", _layer_norm(weights, f"{block}.mlp_norm", x))
        x = x + _linear(weights, f"{block}.contract", jax.nn.gelu(hidden, approximate=False))
    return _linear(weights, "head", _layer_norm(weights, "norm", x))


def _relaid(workload: workloads.Workload, name: str, array: np.ndarray) -> np.ndarray:
    if array.ndim == 4:
        return array.transpose(2, 3, 1, 0)
    if isinstance(workload, workloads.CNN) and name == "hidden.weight":  # features are flattened channels-last
        return array.reshape(len(array), 2 * workload.channels, -1).transpose(2, 1, 0).reshape(-1, len(array))
    return array if name in ("tokens.weight", "positions.weight") else array.T


def trainer(contender: str, workload: workloads.Workload, threads: int) -> Trainer:
    """XLA sizes its thread pool from the process's affinity, which the worker has set."""
    jax.config.update("jax_cpu_enable_async_dispatch", threads > 1)
    model = partial({workloads.MLP: _mlp, workloads.CNN: _cnn, workloads.GPT: _gpt}[type(workload)], workload)

    def compute_loss(weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(model(weights, x)), y.reshape(-1, 1), 1).mean()

    @partial(jax.jit, donate_argnums=0)
    def update(state: tuple, x: jax.Array, y: jax.Array) -> tuple[tuple, jax.Array]:
        weights, mean, square, count = state
        loss, gradients = jax.value_and_grad(compute_loss)(weights, x, y)
        count += 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradients)
        rate, correction = workloads.LEARNING_RATE / (1 - 0.9**count), 1 / (1 - 0.999**count)
        weights = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v * correction) + 1e-8), weights, mean, square)
        return (weights, mean, square, count), loss

    initial = {name: _relaid(workload, name, array) for name, array in workloads.initial_weights(workload).items()}
    zeros = jax.tree.map(np.zeros_like, initial)
    state = jax.tree.map(jnp.array, (initial, zeros, zeros, np.float32(0)))

    def step(x: jax.Array, y: jax.Array) -> jax.Array:
        nonlocal state
        state, loss = update(state, x, y)
        return loss

    batches = [
        (jnp.array(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x), jnp.array(y)) for x, y in workloads.batches(workload)
    ]
    return Trainer(step, batches, lambda loss: jax.block_until_ready((loss, state[3])))
