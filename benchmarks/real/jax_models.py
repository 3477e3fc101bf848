"""The workloads in JAX, on the weights of `models.py`: matrices transposed, and images channels-last."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.real import workloads

Weights = dict[str, Array]


def _linear(w: Weights, name: str, x: Array) -> Array:
    y = (x.reshape(-1, x.shape[-1]) @ w[f"{name}.weight"]).reshape(*x.shape[:-1], -1)
    return y + w[f"{name}.bias"] if f"{name}.bias" in w else y


def _layer_norm(w: Weights, name: str, x: Array) -> Array:
    x = x - x.mean(-1, keepdims=True)
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]


def _rms_norm(w: Weights, name: str, x: Array) -> Array:
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[f"{name}.weight"]


def _split(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _attend(q: Array, k: Array, v: Array, allowed: Array | None) -> Array:
    b, heads, t, size = q.shape
    scores = (q.reshape(b, k.shape[1], -1, size) @ k.mT).reshape(b, heads, t, -1) / math.sqrt(size)
    weights = jax.nn.softmax(scores if allowed is None else jnp.where(allowed, scores, -jnp.inf))
    return (weights.reshape(b, k.shape[1], -1, k.shape[2]) @ v).reshape(q.shape).swapaxes(1, 2).reshape(b, t, -1)


def _cross_entropy(logits: Array, labels: Array) -> Array:
    """Negative labels mark padding."""
    losses = -jnp.take_along_axis(jax.nn.log_softmax(logits), jnp.maximum(labels, 0)[..., None], -1)[..., 0]
    return jnp.where(labels >= 0, losses, 0).sum() / (labels >= 0).sum()


def _blocks(config: workloads.Workload, w: Weights, x: Array, allowed: Array | None) -> Array:
    def attend(name: str, x: Array) -> Array:
        q, k, v = (_split(_linear(w, f"{name}.{part}", x), config.heads) for part in ("query", "key", "value"))
        return _linear(w, f"{name}.project", _attend(q, k, v, allowed))

    def feed(name: str, x: Array) -> Array:
        return _linear(w, f"{name}.contract", jax.nn.gelu(_linear(w, f"{name}.expand", x), approximate=False))

    for index in range(config.depth):
        name = f"blocks.{index}"
        for norm, branch in ((f"{name}.norm1", attend), (f"{name}.norm2", feed)):
            if isinstance(config, workloads.Bert):
                x = _layer_norm(w, norm, x + branch(name, x))
            else:
                x = x + branch(name, _layer_norm(w, norm, x))
    return x


def _embed(w: Weights, tokens: Array) -> Array:
    return w["tokens.weight"][tokens] + w["positions.weight"][: tokens.shape[1]]


def _bert(config: workloads.Bert, w: Weights, tokens: Array, mask: Array) -> Array:
    return _blocks(config, w, _layer_norm(w, "norm", _embed(w, tokens)), mask[:, None, None, :])


def _convolve(x: Array, weight: Array, stride: int, padding: int) -> Array:
    layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // weight.shape[2]
    pads = [(padding, padding)] * 2
    return lax.conv_general_dilated(x, weight, (stride, stride), pads, None, None, layout, groups)


def _vit(config: workloads.ViT, w: Weights, images: Array) -> Array:
    x = _convolve(images, w["patches.weight"], config.patch, 0).reshape(len(images), -1, config.width)
    x = jnp.concatenate([jnp.repeat(w["token"], len(x), 0), x + w["patches.bias"]], 1) + w["positions"]
    return _linear(w, "head", _layer_norm(w, "norm", _blocks(config, w, x, None))[:, 0])


def _normed(w: Weights, name: str, x: Array, stride: int = 1) -> Array:
    weight = w[f"{name}.0.weight"]
    scale = w[f"{name}.1.weight"] * lax.rsqrt(w[f"{name}.1.running_var"] + 1e-5)
    shift = w[f"{name}.1.bias"] - w[f"{name}.1.running_mean"] * scale
    return _convolve(x, weight, stride, len(weight) // 2) * scale + shift


def _resnet(config: workloads.ResNet50, w: Weights, images: Array) -> Array:
    x = jax.nn.relu(_normed(w, "stem", images, 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    strides = [2 if stage and not i else 1 for stage, (_, count) in enumerate(config.stages) for i in range(count)]
    for index, stride in enumerate(strides):
        name = f"blocks.{index}"
        y = jax.nn.relu(_normed(w, f"{name}.mix", jax.nn.relu(_normed(w, f"{name}.reduce", x)), stride))
        y = _normed(w, f"{name}.expand", y)
        x = jax.nn.relu(y + (x if x.shape == y.shape else _normed(w, f"{name}.shortcut", x, stride)))
    return _linear(w, "head", x.mean((1, 2)))


def _mobilenet(config: workloads.MobileNetV2, w: Weights, images: Array) -> Array:
    x = jax.nn.relu6(_normed(w, "stem", images, 2))
    strides = [1 if i else stride for *_, count, stride in config.stages for i in range(count)]
    for index, stride in enumerate(strides):
        name = f"blocks.{index}"
        y = jax.nn.relu6(_normed(w, f"{name}.expand", x)) if index else x
        y = _normed(w, f"{name}.reduce", jax.nn.relu6(_normed(w, f"{name}.mix", y, stride)))
        x = x + y if x.shape == y.shape else y
    return _linear(w, "head", jax.nn.relu6(_normed(w, "last", x)).mean((1, 2)))


def _llama_layer(config: workloads.Llama, w: Weights, name: str, x: Array, positions: Array, *past: Array) -> tuple:
    """`past` holds keys and values for every position up to the longest, so that no step compiles anew."""
    size = config.width // config.heads
    angles = jnp.tile(positions[:, None] * jnp.exp(jnp.arange(0, size, 2) * (-math.log(10000) / size)), 2)

    def rotate(x: Array) -> Array:
        first, second = jnp.split(x, 2, -1)
        return x * jnp.cos(angles) + jnp.concatenate([-second, first], -1) * jnp.sin(angles)

    normed = _rms_norm(w, f"{name}.norm1", x)
    q = rotate(_split(_linear(w, f"{name}.query", normed), config.heads))
    k, v = (_split(_linear(w, f"{name}.{part}", normed), config.kv_heads) for part in ("key", "value"))
    k = rotate(k)
    if past:
        k, v = (lax.dynamic_update_slice_in_dim(*pair, positions[0], 2) for pair in zip(past, (k, v), strict=True))
    x = x + _linear(w, f"{name}.project", _attend(q, k, v, jnp.arange(k.shape[2]) <= positions[:, None]))
    normed = _rms_norm(w, f"{name}.norm2", x)
    gated = jax.nn.silu(_linear(w, f"{name}.gate", normed)) * _linear(w, f"{name}.up", normed)
    return x + _linear(w, f"{name}.down", gated), k, v


def _llama(config: workloads.Llama, w: Weights, tokens: Array, positions: Array, *past: Array) -> tuple[Array, ...]:
    x, cache = w["tokens.weight"][tokens], []
    for i in range(config.depth):
        x, k, v = _llama_layer(config, w, f"layers.{i}", x, positions, *past[2 * i : 2 * i + 2])
        cache += [k, v]
    return _rms_norm(w, "norm", x[:, -1]) @ w["tokens.weight"].T, *cache


def _llama_block(config: workloads.LlamaBlock, w: Weights, x: Array, target: Array) -> Array:
    return ((_llama_layer(config, w, "layer", x, jnp.arange(x.shape[1]))[0] - target) ** 2).mean()


def _varying(config: workloads.Varying, w: Weights, tokens: Array, labels: Array) -> Array:
    x = _blocks(config, w, _embed(w, tokens), np.tri(tokens.shape[1], dtype=bool))
    return _cross_entropy(_linear(w, "head", _layer_norm(w, "norm", x)), labels)


def _lstm(config: workloads.Lstm, w: Weights, tokens: Array, labels: Array) -> Array:
    x = w["tokens.weight"][tokens.T]
    for layer in range(config.depth):

        def cell(state: tuple[Array, Array], gates: Array, layer: int = layer) -> tuple[tuple[Array, Array], Array]:
            i, f, g, o = jnp.split(gates + state[0] @ w[f"lstm.weight_hh_l{layer}"], 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        gates = x @ w[f"lstm.weight_ih_l{layer}"] + w[f"lstm.bias_ih_l{layer}"] + w[f"lstm.bias_hh_l{layer}"]
        _, x = lax.scan(cell, (jnp.zeros_like(x[0]),) * 2, gates)
    return _cross_entropy(_linear(w, "head", x), labels.T)


def _attention(config: workloads.Attention, w: Weights, x: Array, target: Array) -> Array:
    q, k, v = (_split(part, config.heads) for part in jnp.split(_linear(w, "qkv", x), 3, -1))
    return ((_linear(w, "project", _attend(q, k, v, np.tri(x.shape[1], dtype=bool))) - target) ** 2).mean()


def _graph(
    config: workloads.GraphNetwork, w: Weights, x: Array, sources: Array, targets: Array, labels: Array
) -> Array:
    scale = lax.rsqrt(jnp.ones(len(x)).at[targets].add(1))
    strengths = (scale[sources] * scale[targets])[:, None]
    for index in range(config.depth):
        x = _linear(w, f"layers.{index}", x)
        x = jax.nn.relu(x + jax.ops.segment_sum(x[sources] * strengths, targets, len(x)))
    return _cross_entropy(_linear(w, "head", x), labels)


def _recommender(config: workloads.Recommender, w: Weights, users: Array, items: Array, clicks: Array) -> Array:
    logits = (w["users.weight"][users] * w["items.weight"][items]).sum(1)
    return (jax.nn.softplus(logits) - clicks * logits).mean()


def _pinn(config: workloads.Pinn, w: Weights, points: Array, boundary: Array) -> Array:
    def solution(x: Array) -> Array:
        for index in range(config.depth):
            x = jnp.tanh(_linear(w, f"layers.{index}", x))
        return _linear(w, "head", x)[:, 0]

    def slopes(x: Array) -> tuple[Array, tuple[Array, Array]]:
        u, pull = jax.vjp(solution, x)
        (first,) = pull(jnp.ones_like(u))
        return first[:, 0].sum(), (u, first)

    second, (u, first) = jax.grad(slopes, has_aux=True)(points)
    residual = first[:, 1] + u * first[:, 0] - 0.01 * second[:, 0]
    return (residual**2).mean() + ((solution(boundary) + jnp.sin(math.pi * boundary[:, 0])) ** 2).mean()


def _gaussian_process(config: workloads.GaussianProcess, w: Weights, x: Array, y: Array) -> Array:
    x = x / jnp.exp(w["log_lengths"])
    squares = (x * x).sum(1)
    kernel = jnp.exp(w["log_variance"]) * jnp.exp(-0.5 * (squares[:, None] + squares[None, :] - 2 * x @ x.T))
    factor = jnp.linalg.cholesky(kernel + jnp.exp(w["log_noise"]) * jnp.eye(len(x)))
    whitened = jax.scipy.linalg.solve_triangular(factor, y, lower=True)
    return (0.5 * (whitened**2).sum() + jnp.log(factor.diagonal()).sum()) / len(x)


MODELS = {
    workloads.Bert: _bert,
    workloads.ViT: _vit,
    workloads.ResNet50: _resnet,
    workloads.MobileNetV2: _mobilenet,
    workloads.Llama: _llama,
    workloads.Decode: _llama,
    workloads.LlamaBlock: _llama_block,
    workloads.Varying: _varying,
    workloads.Lstm: _lstm,
    workloads.Attention: _attention,
    workloads.GraphNetwork: _graph,
    workloads.Recommender: _recommender,
    workloads.Pinn: _pinn,
    workloads.GaussianProcess: _gaussian_process,
}
