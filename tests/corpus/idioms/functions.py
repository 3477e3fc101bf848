"""Functions that rely on broadcasting, optional arguments, loops and facts that no annotation states."""

import math

from jaxtyping import Bool, Complex, Float, Float32, Int, Shaped

import shapegrad as sg
from shapegrad import Tensor
from shapegrad.nn import functional as F


def masked(scores: Float[Tensor, "b h q k"], mask: Bool[Tensor, "#b #h #q k"]) -> Float[Tensor, "b h q k"]:
    return scores.masked_fill(~mask, -math.inf).softmax(-1)


def any_mask(scores: Float[Tensor, "b h q k"], mask: Bool[Tensor, "..."] | None = None) -> Float[Tensor, "b h q k"]:
    if mask is not None:
        while mask.ndim < scores.ndim:
            mask = mask.unsqueeze(1)
        scores = sg.where(mask, scores, -1e9)
    return scores


def stretch(
    values: Float[Tensor, "steps"], t: Int[Tensor, "b"], x: Float[Tensor, "b *rest"]
) -> Float[Tensor, "b *rest"]:
    return values[t].reshape(-1, *((1,) * (x.ndim - 1))) * x


def token_loss(logits: Float[Tensor, "*batch v"], labels: Int[Tensor, "*batch"]) -> Float[Tensor, ""]:
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), labels.flatten())


def loose_loss(logits: Float[Tensor, "..."], labels: Int[Tensor, "..."]) -> Float[Tensor, ""]:
    return F.cross_entropy(logits, labels)


def last_axes(x: Float[Tensor, "*batch"]) -> Float[Tensor, "..."]:
    return x.transpose(-1, -2) @ x


def kernel(x: Float[Tensor, "n 1"], y: Float[Tensor, "m 1"]) -> Float[Tensor, "n m"]:
    return sg.exp(-((x - y.T) ** 2))


def features(x: Float[Tensor, "n 1"], frequencies: Float[Tensor, "k"]) -> Float[Tensor, "n 2*k"]:
    return sg.concat([sg.sin(x * frequencies), sg.cos(x * frequencies)], axis=1)


def distances(x: Float[Tensor, "n d"]) -> Float[Tensor, "n n"]:
    squares = (x * x).sum(axis=1)
    return squares.view(-1, 1) + squares - 2 * x @ x.T


def sinusoids(length: int, dim: int) -> Float[Tensor, "{length} {dim}"]:
    table = sg.zeros(length, dim)
    angles = sg.arange(length).unsqueeze(1) * sg.exp(sg.arange(0, dim, 2) * (-math.log(1e4) / dim))
    table[:, 0::2] = sg.sin(angles)
    table[:, 1::2] = sg.cos(angles)
    return table


def timesteps(t: Int[Tensor, "b"], dim: int) -> Float[Tensor, "b {dim}"]:
    half = dim // 2
    angles = t[:, None].float() * sg.exp(-sg.arange(half) / half)[None]
    out = sg.concat([angles.cos(), angles.sin()], axis=-1)
    if dim % 2:
        out = sg.concat([out, sg.zeros_like(out[:, :1])], axis=-1)
    return out


def padded_windows(x: Float[Tensor, "b t d"], size: int) -> Float[Tensor, "b t d"]:
    b, t, d = x.shape
    extra = (size - t % size) % size
    x = F.pad(x, (0, 0, 0, extra))
    windows = x.reshape(b, (t + extra) // size, size, d).softmax(2)
    return windows.reshape(b, -1, d)[:, :t]


def cropped(skip: Float[Tensor, "b c H W"], x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b 2*c H W"]:
    dy, dx = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
    return sg.concat([skip, F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])], axis=1)


def centre(skip: Float[Tensor, "b c H W"], x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
    h, w = x.shape[-2:]
    top, left = (skip.shape[-2] - h) // 2, (skip.shape[-1] - w) // 2
    return x + skip[..., top : top + h, left : left + w]


def resized(skip: Float[Tensor, "b c H W"], x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c H W"]:
    if x.shape != skip.shape:
        x = F.interpolate(x, size=skip.shape[2:])
    return x + skip


def fit_length(x: Float[Tensor, "b t"], length: int) -> Float[Tensor, "b {length}"]:
    if x.shape[1] > length:
        return x[:, :length]
    return F.pad(x, (0, length - x.shape[1]))


def shuffle(x: Float[Tensor, "b c h w"], groups: int) -> Float[Tensor, "b c h w"]:
    b, c, h, w = x.shape
    return x.view(b, groups, c // groups, h, w).transpose(1, 2).reshape(b, -1, h, w)


def grid(tokens: Float[Tensor, "b n d"]) -> Float[Tensor, "b d s s"]:
    b, n, d = tokens.shape
    side = int(n**0.5)
    return tokens.transpose(1, 2).reshape(b, d, side, side)


def two_views(a: Float[Tensor, "n d"], b: Float[Tensor, "n d"]) -> Float[Tensor, ""]:
    n = a.shape[0]
    z = F.normalize(sg.concat([a, b]), axis=1)
    similar = z @ z.T
    negatives = similar[~sg.eye(2 * n, dtype=sg.bool)].view(2 * n, -1)
    positives = sg.concat([similar.diagonal(n), similar.diagonal(-n)])
    return (negatives.logsumexp(1) - positives).mean()


def off_diagonal(x: Float[Tensor, "n n"]) -> Float[Tensor, "n*n-n"]:
    n = len(x)
    return x.flatten()[:-1].view(n - 1, n + 1)[:, 1:].flatten()


def cached(
    q: Float[Tensor, "b t d"],
    k: Float[Tensor, "b t d"],
    past: Float[Tensor, "b p d"] | None,
    mask: Bool[Tensor, "t s"] | None,
) -> Float[Tensor, "b t s"]:
    if past is not None:
        k = sg.concat([past, k], axis=1)
    scores = q @ k.mT
    return scores if mask is None else scores.masked_fill(mask, 0.0)


def generate(
    table: Float[Tensor, "v v"], ids: Int[Tensor, "b t"], steps: int, context: int
) -> Int[Tensor, "b t+{steps}"]:
    for _ in range(steps):
        window = ids if ids.shape[1] <= context else ids[:, -context:]
        logits = table[window][:, -1]
        ids = sg.concat((ids, logits.argmax(axis=-1, keepdims=True)), axis=1)
    return ids


def returns(
    rewards: Float[Tensor, "t n"], values: Float[Tensor, "t+1 n"], done: Bool[Tensor, "t n"]
) -> Float[Tensor, "t n"]:
    out, last = sg.zeros_like(rewards), 0.0
    for i in reversed(range(len(rewards))):
        last = rewards[i] + values[i + 1] * ~done[i] - values[i] + 0.9 * last
        out[i] = last
    return out


def teacher(x: Float[Tensor, "b s d"], y: Float[Tensor, "b t d"]) -> Float[Tensor, "b t-1 d"]:
    outputs = []
    for i in range(1, y.shape[1]):
        outputs.append(y[:, i - 1] + x.mean(axis=1))
    return sg.stack(outputs, axis=1)


def batches(x: Float[Tensor, "n d"], w: Float[Tensor, "d k"], size: int) -> Float[Tensor, "n k"]:
    return sg.concat([x[i : i + size] @ w for i in range(0, len(x), size)])


def pieces(x: Float[Tensor, "n d"], y: Float[Tensor, "n"], size: int) -> Float[Tensor, "n"]:
    return sg.concat([a.sum(axis=1) * b for a, b in zip(x.split(size), y.split(size))])


def accumulated(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
    out = sg.zeros(x.shape[0], 0, x.shape[2])
    for step in x.unbind(1):
        out = sg.concat([out, step[:, None]], axis=1)
    return out


def halved(x: Float[Tensor, "n d"]) -> Float[Tensor, "1 d"]:
    while x.shape[0] > 1:
        x = x[0::2] + x[1::2]
    return x


def started_small(x: Float[Tensor, "b t d"]) -> Float[Tensor, "b d"]:
    total = sg.zeros(1)
    for i in range(x.shape[1]):
        total = total + x[:, i]
    return total


def per_class(x: Float[Tensor, "n d"], y: Int[Tensor, "n"], classes: int) -> Float[Tensor, "{classes} d"]:
    return sg.stack([x[y == c].mean(axis=0) for c in range(classes)])


def selected(x: Float[Tensor, "n d"], y: Int[Tensor, "n"]) -> Float[Tensor, "k d"]:
    out = sg.zeros_like(x)
    out[y > 0] = x[y > 0] * 2
    (index,) = sg.nonzero(y > 0)
    return out[index] + x[y > 0]


def accuracy(logits: Float[Tensor, "b c"], y: Int[Tensor, "b"]) -> Float[Tensor, ""]:
    return (logits.argmax(axis=1) == y).sum() / len(y)


def top(logits: Float[Tensor, "b c"], y: Int[Tensor, "b"], ks: tuple[int, ...] = (1, 2)) -> list[Float[Tensor, "1"]]:
    best = logits.topk(max(ks), 1)[1].T
    right = best == y.view(1, -1).expand_as(best)
    return [right[:k].reshape(-1).float().sum(0, keepdims=True) for k in ks]


def spectrum(x: Float32[Tensor, "b t"], w: Complex[Tensor, "f"]) -> Float32[Tensor, "b t"]:
    return sg.fft.irfft(sg.fft.rfft(x) * w, n=x.shape[-1])


def even_spectrum(x: Float[Tensor, "b t"]) -> Float[Tensor, "b t"]:
    return sg.fft.irfft(sg.fft.rfft(x))


def principal(x: Float[Tensor, "n d"], k: int) -> tuple[Float[Tensor, "n {k}"], Float[Tensor, "d"]]:
    _, s, vt = sg.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    return x @ vt[:k].T, s


def least_squares(a: Float[Tensor, "m n"], b: Float[Tensor, "m"]) -> Float[Tensor, "n"]:
    q, r = sg.linalg.qr(a)
    return sg.linalg.solve(r, q.T @ b)


def homogeneous(points: Float[Tensor, "n d"], transform: Float[Tensor, "e e"]) -> Float[Tensor, "n d"]:
    moved = sg.concat([points, sg.ones(len(points), 1)], axis=1) @ transform.T
    return moved[:, :-1] / moved[:, -1:]


def corners(boxes: Float[Tensor, "*batch 4"]) -> Float[Tensor, "*batch 4"]:
    x, y, w, h = boxes.unbind(-1)
    return sg.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2], axis=-1)


def normalised(image: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 3 h w"]:
    return (image - sg.tensor([0.4, 0.5, 0.6]).view(1, -1, 1, 1)) / sg.tensor([[[0.2]], [[0.2]], [[0.3]]])


def reduced(x: Float[Tensor, "b d"], reduction: str = "mean") -> Float[Tensor, ""] | Float[Tensor, "b"]:
    losses = x.sum(axis=1)
    return losses.mean() if reduction == "mean" else losses if reduction == "none" else losses.sum()


def along(x: Float[Tensor, "*shape"], axis: int = -1) -> Float[Tensor, "*shape"]:
    e = sg.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def maybe_batched(x: Float[Tensor, "*b d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "*b k"]:
    single = x.ndim == 1
    y = (x[None] if single else x) @ w
    return y[0] if single else y


def repeat_heads(x: Float[Tensor, "b g t d"], times: int) -> Float[Tensor, "b g*{times} t d"]:
    if times == 1:
        return x
    b, g, t, d = x.shape
    return x[:, :, None].expand(b, g, times, t, d).reshape(b, g * times, t, d)


def grouped(q: Float[Tensor, "b h t d"], k: Float[Tensor, "b g t d"]) -> Float[Tensor, "b h t t"]:
    return q @ sg.repeat(k, q.shape[1] // k.shape[1], axis=1).mT


def rotary(x: Float[Tensor, "b t d"], angles: Float[Tensor, "longest half"]) -> Float[Tensor, "b t d"]:
    a, b = x.chunk(2, -1)
    cos, sin = angles[: x.shape[1]].cos(), angles[: x.shape[1]].sin()
    return sg.concat([a * cos - b * sin, a * sin + b * cos], axis=-1)


def affine(x: Float[Tensor, "n d"], w: Float[Tensor, "d1"]) -> Float[Tensor, "n"]:
    return x @ w[1:] + w[0]


def unflattened(theta: Float[Tensor, "p"], x: Float[Tensor, "n d"], hidden: int) -> Float[Tensor, "n"]:
    d = x.shape[1]
    return sg.tanh(x @ theta[: d * hidden].reshape(d, hidden)) @ theta[d * hidden :]


def pad_all(rows: list[Shaped[Tensor, "_ d"]]) -> Shaped[Tensor, "b t d"]:
    longest = max(len(row) for row in rows)
    return sg.stack([F.pad(row, (0, 0, 0, longest - len(row))) for row in rows])


def chain(
    x: Float[Tensor, "b i"], layers: list[tuple[Float[Tensor, "m n"], Float[Tensor, "n"]]]
) -> Float[Tensor, "b o"]:
    for w, b in layers:
        x = sg.tanh(x @ w + b)
    return x


def laplacian(u: Float[Tensor, "h w"]) -> Float[Tensor, "h-2 w-2"]:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def one_or_many(x: Float[Tensor, "n d"], y: Float[Tensor, "m d"]) -> Float[Tensor, "n d"]:
    return x + y.mean(axis=0) if len(y) > 1 else x + y


def scanned(x: Float[Tensor, "b t"]) -> Float[Tensor, "b t"]:
    shift = 1
    while shift < x.shape[1]:
        x = x + F.pad(x[:, :-shift], (shift, 0))
        shift *= 2
    return x


def down_and_up(x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
    return x - F.interpolate(F.avg_pool2d(x, 2), scale_factor=2.0)


if __name__ == "__main__":
    r = sg.randn

    def ints(*shape: int) -> Tensor:
        return sg.ones(shape, dtype=sg.int64)

    one_or_many(r(3, 4), r(1, 4))
    masked(r(2, 3, 4, 5), r(2, 1, 1, 5) > 0), any_mask(r(2, 3, 4, 5), r(2, 5) > 0)
    stretch(r(9), ints(2), r(2, 3, 4)), token_loss(r(2, 3, 4), ints(2, 3)), loose_loss(r(2, 3), ints(2))
    last_axes(r(2, 3)), kernel(r(3, 1), r(4, 1)), features(r(3, 1), r(4)), distances(r(3, 4))
    sinusoids(5, 6), timesteps(ints(2), 7), padded_windows(r(2, 7, 3), 4)
    cropped(r(2, 3, 7, 8), r(2, 3, 4, 5)), centre(r(2, 3, 7, 8), r(2, 3, 4, 5)), resized(r(2, 3, 7, 8), r(2, 3, 4, 5))
    (
        fit_length(r(2, 3), 5),
        shuffle(r(2, 6, 3, 4), 3),
        grid(r(2, 9, 4)),
    )
    two_views(r(3, 4), r(3, 4)), off_diagonal(r(3, 3)), cached(r(2, 3, 4), r(2, 3, 4), r(2, 5, 4), r(3, 8) > 0)
    generate(r(5, 5), ints(2, 3), 4, 4), returns(r(3, 2), r(4, 2), r(3, 2) > 0), teacher(r(2, 3, 4), r(2, 5, 4))
    batches(r(7, 3), r(3, 2), 4), pieces(r(7, 3), r(7), 4), accumulated(r(2, 3, 4)), halved(r(8, 3))
    started_small(r(2, 3, 4)), per_class(r(3, 4), sg.arange(3), 3), selected(r(3, 4), sg.arange(3))
    accuracy(r(2, 3), ints(2)), top(r(2, 3), ints(2))
    spectrum(r(2, 7), sg.fft.rfft(r(7))), even_spectrum(r(2, 8)), principal(r(6, 4), 2), least_squares(r(5, 3), r(5))
    homogeneous(r(5, 3), r(4, 4)), corners(r(4)), normalised(r(2, 3, 4, 5)), reduced(r(2, 3), "none"), along(r(2, 3), 0)
    (
        maybe_batched(r(3), r(3, 4)),
        repeat_heads(r(2, 3, 4, 5), 2),
        grouped(r(2, 6, 4, 5), r(2, 3, 4, 5)),
    )
    rotary(r(2, 3, 8), r(9, 4)), affine(r(5, 3), r(4)), unflattened(r(8), r(5, 3), 2), pad_all([r(2, 3), r(4, 3)])
    chain(r(2, 3), [(r(3, 4), r(4)), (r(4, 5), r(5))]), laplacian(r(5, 6)), scanned(r(2, 7)), down_and_up(r(2, 3, 4, 6))
