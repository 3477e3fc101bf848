"""The workloads as people write them for PyTorch. The same source runs on our dialect.

A model that trains returns its loss.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.real import workloads


class Block(nn.Module):
    """A transformer layer, with its norms first, or after each sum as in BERT."""

    def __init__(self, width: int, heads: int, *, norm_first: bool = True, causal: bool = False) -> None:
        super().__init__()
        self.heads, self.norm_first, self.causal = heads, norm_first, causal
        self.query, self.key, self.value, self.project = (nn.Linear(width, width) for _ in range(4))
        self.expand, self.contract = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x: Tensor, mask: Tensor | None) -> Tensor:
        b, t, c = x.shape
        q, k, v = (each(x).view(b, t, self.heads, -1).transpose(1, 2) for each in (self.query, self.key, self.value))
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=self.causal)
        return self.project(y.transpose(1, 2).reshape(b, t, c))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if self.norm_first:
            x = x + self.attend(self.norm1(x), mask)
            return x + self.contract(F.gelu(self.expand(self.norm2(x))))
        x = self.norm1(x + self.attend(x, mask))
        return self.norm2(x + self.contract(F.gelu(self.expand(x))))


class Bert(nn.Module):
    def __init__(self, config: workloads.Bert) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(config.vocabulary, config.width), nn.Embedding(512, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.blocks = nn.ModuleList(Block(config.width, config.heads, norm_first=False) for _ in range(config.depth))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1])))
        for block in self.blocks:
            x = block(x, mask[:, None, None, :])
        return x


class ViT(nn.Module):
    def __init__(self, config: workloads.ViT) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, config.width, config.patch, config.patch)
        self.token = nn.Parameter(torch.zeros(1, 1, config.width))
        self.positions = nn.Parameter(torch.zeros(1, (config.image // config.patch) ** 2 + 1, config.width))
        self.blocks = nn.Sequential(*(Block(config.width, config.heads) for _ in range(config.depth)))
        self.norm, self.head = nn.LayerNorm(config.width), nn.Linear(config.width, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.norm(self.blocks(x))[:, 0])


def _normed(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.reduce, self.mix = _normed(inputs, width, 1), _normed(width, width, 3, stride)
        self.expand, self.relu = _normed(width, 4 * width, 1), nn.ReLU(inplace=True)
        self.shortcut = nn.Identity() if inputs == 4 * width else _normed(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        out = self.expand(self.relu(self.mix(self.relu(self.reduce(x)))))
        out += self.shortcut(x)
        return self.relu(out)


class ResNet50(nn.Module):
    def __init__(self, config: workloads.ResNet50) -> None:
        super().__init__()
        self.stem, self.blocks, channels = _normed(3, 64, 7, 2), nn.Sequential(), 64
        for stage, (width, count) in enumerate(config.stages):
            for index in range(count):
                self.blocks.append(Bottleneck(channels, width, 2 if stage and not index else 1))
                channels = 4 * width
        self.head = nn.Linear(channels, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(F.max_pool2d(F.relu(self.stem(images)), 3, 2, 1))
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        hidden, self.adds = inputs * expansion, stride == 1 and inputs == outputs
        self.expand = _normed(inputs, hidden, 1) if expansion > 1 else None
        self.mix, self.reduce = _normed(hidden, hidden, 3, stride, hidden), _normed(hidden, outputs, 1)
        self.relu = nn.ReLU6(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        out = self.reduce(self.relu(self.mix(x if self.expand is None else self.relu(self.expand(x)))))
        return x + out if self.adds else out


class MobileNetV2(nn.Module):
    def __init__(self, config: workloads.MobileNetV2) -> None:
        super().__init__()
        self.stem, self.blocks, channels = _normed(3, 32, 3, 2), nn.Sequential(), 32
        for expansion, width, count, stride in config.stages:
            for index in range(count):
                self.blocks.append(InvertedResidual(channels, width, 1 if index else stride, expansion))
                channels = width
        self.last, self.head = _normed(channels, 1280, 1), nn.Linear(1280, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = F.relu6(self.last(self.blocks(F.relu6(self.stem(images)))))
        return self.head(F.adaptive_avg_pool2d(x, 1).flatten(1))


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))


def _rotation(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    angles = positions[:, None].float() * torch.exp(torch.arange(0, size, 2).float() * (-math.log(10000) / size))
    angles = torch.cat([angles, angles], -1)
    return angles.cos(), angles.sin()


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


class LlamaLayer(nn.Module):
    def __init__(self, config: workloads.Llama) -> None:
        super().__init__()
        width, self.size = config.width, config.width // config.heads
        self.query, self.project = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, config.kv_heads * self.size, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, config.hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(config.hidden, width, bias=False)
        self.norm1, self.norm2 = RMSNorm(width), RMSNorm(width)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, *past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        b, t, c = x.shape
        normed = self.norm1(x)
        q, k, v = (f(normed).view(b, t, -1, self.size).transpose(1, 2) for f in (self.query, self.key, self.value))
        q, k = _rotate(q, cos, sin), _rotate(k, cos, sin)
        if past:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=not past, enable_gqa=True)
        x = x + self.project(y.transpose(1, 2).reshape(b, t, c))
        normed = self.norm2(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed)), k, v


class Llama(nn.Module):
    """Returns the last position's logits, and then each layer's keys and values."""

    def __init__(self, config: workloads.Llama) -> None:
        super().__init__()
        self.size = config.width // config.heads
        self.tokens, self.norm = nn.Embedding(config.vocabulary, config.width), RMSNorm(config.width)
        self.layers = nn.ModuleList(LlamaLayer(config) for _ in range(config.depth))

    def forward(self, tokens: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x, rotation, cache = self.tokens(tokens), _rotation(positions, self.size), []
        for index, layer in enumerate(self.layers):
            x, k, v = layer(x, *rotation, *past[2 * index : 2 * index + 2])
            cache += [k, v]
        return F.linear(self.norm(x[:, -1]), self.tokens.weight), *cache


class LlamaBlock(nn.Module):
    def __init__(self, config: workloads.LlamaBlock) -> None:
        super().__init__()
        self.layer = LlamaLayer(config)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(self.layer(x, *_rotation(torch.arange(x.shape[1]), self.layer.size))[0], target)


class Varying(nn.Module):
    def __init__(self, config: workloads.Varying) -> None:
        super().__init__()
        self.tokens, self.positions = (nn.Embedding(n, config.width) for n in (config.vocabulary, config.longest))
        self.blocks = nn.Sequential(*(Block(config.width, config.heads, causal=True) for _ in range(config.depth)))
        self.norm, self.head = nn.LayerNorm(config.width), nn.Linear(config.width, config.vocabulary)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        x = self.blocks(self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1])))
        return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1), labels.flatten())


class Lstm(nn.Module):
    def __init__(self, config: workloads.Lstm) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.lstm = nn.LSTM(config.width, config.width, config.depth, batch_first=True)
        self.head = nn.Linear(config.width, config.vocabulary)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.lstm(self.tokens(tokens))[0]).flatten(0, 1), labels.flatten())


class Attention(nn.Module):
    def __init__(self, config: workloads.Attention) -> None:
        super().__init__()
        self.heads = config.heads
        self.qkv, self.project = nn.Linear(config.width, 3 * config.width), nn.Linear(config.width, config.width)
        self.register_buffer("allowed", torch.ones(config.length, config.length).tril(), persistent=False)

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        b, t, c = x.shape
        q, k, v = (part.view(b, t, self.heads, -1).transpose(1, 2) for part in self.qkv(x).split(c, 2))
        scores = (q @ k.transpose(-2, -1)) * (1 / math.sqrt(k.size(-1)))
        weights = F.softmax(scores.masked_fill(self.allowed[:t, :t] == 0, float("-inf")), dim=-1)
        return F.mse_loss(self.project((weights @ v).transpose(1, 2).contiguous().view(b, t, c)), target)


class GraphNetwork(nn.Module):
    """Graph convolutions, with messages scaled by the degrees at both ends."""

    def __init__(self, config: workloads.GraphNetwork) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(config.width, config.width) for _ in range(config.depth))
        self.head = nn.Linear(config.width, config.classes)

    def forward(self, x: Tensor, sources: Tensor, targets: Tensor, labels: Tensor) -> Tensor:
        scale = torch.ones(x.shape[0]).scatter_add(0, targets, torch.ones(targets.shape[0])).rsqrt()
        strengths = (scale[sources] * scale[targets]).unsqueeze(1)
        for layer in self.layers:
            x = layer(x)
            messages = x.index_select(0, sources) * strengths
            x = F.relu(x + torch.zeros_like(x).scatter_add(0, targets.unsqueeze(1).expand_as(messages), messages))
        return F.cross_entropy(self.head(x), labels)


class Recommender(nn.Module):
    def __init__(self, config: workloads.Recommender) -> None:
        super().__init__()
        self.users, self.items = (nn.Embedding(config.rows, config.width, sparse=config.sparse) for _ in range(2))

    def forward(self, users: Tensor, items: Tensor, clicks: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits((self.users(users) * self.items(items)).sum(1), clicks)


class Pinn(nn.Module):
    def __init__(self, config: workloads.Pinn) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(config.width if i else 2, config.width) for i in range(config.depth))
        self.head = nn.Linear(config.width, 1)

    def solution(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = torch.tanh(layer(x))
        return self.head(x)[:, 0]

    def forward(self, points: Tensor, boundary: Tensor) -> Tensor:
        points = points.detach().requires_grad_()
        u = self.solution(points)
        (first,) = torch.autograd.grad(u.sum(), points, create_graph=True)
        (second,) = torch.autograd.grad(first[:, 0].sum(), points, create_graph=True)
        residual = first[:, 1] + u * first[:, 0] - 0.01 * second[:, 0]
        return residual.pow(2).mean() + (self.solution(boundary) + torch.sin(math.pi * boundary[:, 0])).pow(2).mean()


class GaussianProcess(nn.Module):
    """The negative log marginal likelihood under a squared exponential kernel, less its constant."""

    def __init__(self, config: workloads.GaussianProcess) -> None:
        super().__init__()
        self.log_lengths = nn.Parameter(torch.zeros(config.features))
        self.log_variance, self.log_noise = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        x = x / self.log_lengths.exp()
        squares = (x * x).sum(1)
        kernel = self.log_variance.exp() * torch.exp(-0.5 * (squares[:, None] + squares[None, :] - 2 * x @ x.T))
        factor = torch.linalg.cholesky(kernel + self.log_noise.exp() * torch.eye(x.shape[0], dtype=x.dtype))
        whitened = torch.linalg.solve_triangular(factor, y, upper=False)
        return (0.5 * whitened.pow(2).sum() + factor.diagonal().log().sum()) / x.shape[0]


def build(workload: workloads.Workload) -> nn.Module:
    """Return the model that is named as the workload's class, with its random weights."""
    kind = Llama if isinstance(workload, workloads.Decode) else globals()[type(workload).__name__]
    model = kind(workload).to(getattr(torch, workload.dtype)).train(workload.trains)
    for name, weight in model.state_dict().items():
        start, flat = 0, weight.view(-1)
        for run in workloads.random_weight(name, tuple(weight.shape)) if weight.is_floating_point() else ():
            flat[start : start + len(run)] = torch.from_numpy(run)
            start += len(run)
    return model
