"""The expressions that `benchmarks.ops` times, and the operands that they name."""

from collections.abc import Callable
from typing import Any

import numpy as np

Make = Callable[[np.random.Generator], Any]
MATRIX = (500, 600)


def _normal(*shape: int, scale: float = 1.0) -> Make:
    return lambda rng: rng.standard_normal(shape) * scale


def _uniform(low: float, high: float, *shape: int) -> Make:
    return lambda rng: rng.uniform(low, high, shape)


def _indices(count: int, *shape: int) -> Make:
    return lambda rng: rng.integers(count, size=shape)


def _distinct(rng: np.random.Generator) -> Any:
    """Values that differ within each row and each column, in 16 bits too: the order of ties is not defined."""
    rows, columns = (rng.permutation(size) for size in MATRIX)
    ranks = rng.permutation(MATRIX[1])[(rows[:, None] + columns) % MATRIX[1]]
    return (1 + ranks % 128 / 128) * 2.0 ** (ranks // 128)


def _positive_definite(rng: np.random.Generator) -> Any:
    factor = rng.standard_normal((256, 256))
    return factor @ factor.T / 256 + np.eye(256)


OPERANDS: dict[str, Make] = {
    "x": _normal(*MATRIX),
    "y": _normal(*MATRIX),
    "pos": _uniform(0.5, 4.0, *MATRIX),
    "unit": _uniform(0.05, 0.95, *MATRIX),
    "near1": _uniform(0.98, 1.02, *MATRIX),
    "keys": _distinct,
    "mask": lambda rng: rng.random(MATRIX) < 0.5,
    "row": _normal(600),
    "bias": _normal(600),
    "small": _normal(32, 20),
    "w": _normal(128, 600, scale=0.05),
    "batch": _normal(16, 64, 64),
    "heads": _normal(2, 4, 128, 32),
    "points": _normal(400, 32),
    "centres": _normal(300, 32),
    "spd": _positive_definite,
    "lower": lambda rng: np.linalg.cholesky(_positive_definite(rng)),
    "rhs": _normal(256, 64),
    "signal": _normal(8, 16, 512),
    "image": _normal(4, 16, 48, 48),
    "volume": _normal(2, 8, 16, 16, 16),
    "patches": _normal(4, 72, 576),
    "k1": _normal(16, 16, 5, scale=0.1),
    "k2": _normal(16, 16, 3, 3, scale=0.1),
    "k3": _normal(8, 8, 3, 3, 3, scale=0.1),
    "depthwise": _normal(16, 1, 3, 3),
    "gain": _normal(16),
    "grid": lambda rng: (rng.integers(-64, 64, (4, 48, 48, 2)) + 0.25) / 64,
    "labels": _indices(600, 500),
    "rows": _indices(500, 500),
    "tokens": _indices(500, 64, 8),
    "columns": _indices(600, *MATRIX),
}

_ELEMENTWISE = """
x + y; x + row; x * y; x * 2.5; x / pos; -x; x.abs(); x.sign(); x.floor(); x.round(); x > y; small + small
x.exp(); x.expm1(); pos.log(); pos.log1p(); pos.log2(); pos.sqrt(); pos.rsqrt(); pos.reciprocal()
x ** 2; pos ** 1.7; pos ** unit; torch.remainder(x, 0.75); torch.fmod(x, 0.75); torch.maximum(x, y)
x.sin(); x.cos(); unit.tan(); unit.asin(); unit.acos(); x.atan(); torch.atan2(x, y); torch.hypot(x, y)
x.sinh(); x.cosh(); x.tanh(); x.asinh(); unit.atanh(); x.erf(); x.erfc(); unit.erfinv(); pos.lgamma(); pos.digamma()
unit.logit(); torch.xlogy(x, pos); torch.logaddexp(x, y); torch.lerp(x, y, 0.3); torch.addcmul(x, y, pos)
x.clamp(-0.5, 0.5); torch.where(mask, x, y); x.masked_fill(mask, 0.0); x.nan_to_num(); x.isnan()
x.relu(); x.sigmoid(); F.gelu(x); F.silu(x); F.softplus(x); F.mish(x); F.elu(x); F.leaky_relu(x); F.hardswish(x)
F.logsigmoid(x); F.glu(x); F.prelu(image, gain)
"""
_REDUCTIONS = """
x.sum(); x.sum(0); x.sum(1); x.mean(1); x.amax(1); keys.max(0).values; keys.max(1).values; keys.argmax(0)
keys.argmax(1); x.var(0); x.std(1); x.norm(); x.norm(dim=1); near1.prod(1); x.logsumexp(1); mask.any(1)
x.cumsum(0); x.cumsum(1); near1.cumprod(1); keys.cummax(1).values; x.logcumsumexp(1)
keys.sort(1).values; keys.argsort(0); keys.topk(10).values; keys.kthvalue(100).values; keys.median(1).values
x.median(); keys.quantile(0.3, dim=1); x.softmax(0); x.softmax(1); x.log_softmax(1); F.normalize(x)
"""
_MOVES = """
x.clone(); x.t().contiguous(); torch.cat([x, y], 1); torch.stack([x, y]); x.flip(1); x.roll(7, 1); x.tril()
x.repeat(2, 1); x.repeat_interleave(2, 0); F.pad(image, (2, 2, 2, 2)); F.pad(image, (2, 2, 2, 2), 'reflect')
F.pad(image, (2, 2, 2, 2), 'replicate'); F.pixel_shuffle(image, 2); F.one_hot(labels, 600); x[mask]; x[rows]
x.index_select(0, rows); x.gather(1, columns); x.scatter_add(1, columns, y); x.index_add(0, rows, y)
F.embedding(tokens, x); F.embedding_bag(tokens, x)
"""
_PRODUCTS = """
F.linear(x, w); x @ row; torch.bmm(batch, batch); torch.einsum('bij,bkj->bik', batch, batch); torch.outer(row, bias)
torch.cdist(points, centres); torch.cdist(points, centres, p=1); F.cosine_similarity(x, y); torch.fft.rfft(x)
torch.linalg.cholesky(spd); torch.linalg.solve_triangular(lower, rhs, upper=False); torch.linalg.solve(spd, rhs)
torch.linalg.inv(spd); F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
"""
_LAYERS = """
F.conv1d(signal, k1); F.conv2d(image, k2, padding=1); F.conv2d(image, depthwise, groups=16); F.conv3d(volume, k3)
F.conv_transpose2d(image, k2, stride=2); F.max_pool2d(image, 2); F.avg_pool2d(image, 2); F.max_pool3d(volume, 2)
F.adaptive_avg_pool2d(image, 7); F.unfold(image, 3); F.fold(patches, 26, 3); F.interpolate(image, scale_factor=2)
F.interpolate(image, scale_factor=2, mode='bilinear'); F.interpolate(image, scale_factor=2, mode='bicubic')
F.grid_sample(image, grid); F.grid_sample(image[:, :3], grid); F.avg_pool3d(volume, 2); torch.fft.fft2(image)
F.layer_norm(x, (600,), row, bias); F.rms_norm(x, (600,), row); F.group_norm(image, 4, gain)
F.batch_norm(image, None, None, gain, training=True); F.instance_norm(image); F.cross_entropy(x, labels)
F.nll_loss(x, labels); F.mse_loss(x, y, reduction='none'); F.l1_loss(x, y); F.smooth_l1_loss(x, y)
F.binary_cross_entropy(unit, mask.to(dtype)); F.binary_cross_entropy_with_logits(x, unit); F.kl_div(x, unit)
"""
_RANDOM = """
torch.randn_like(x); torch.randn_like(small); torch.rand_like(x); torch.bernoulli(unit.detach()); F.dropout(x, 0.1)
torch.multinomial(unit, 1); torch.randperm(100000); torch.randint(100, (500, 600))
"""


def _split(*tables: str) -> list[str]:
    return [each for table in tables for line in table.strip().splitlines() for each in line.split("; ")]


RANDOM = _split(_RANDOM)
EXPRESSIONS = _split(_ELEMENTWISE, _REDUCTIONS, _MOVES, _PRODUCTS, _LAYERS, _RANDOM)
