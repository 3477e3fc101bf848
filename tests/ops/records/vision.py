import itertools
import math

import numpy as np

import shapegrad as sg
from shapegrad.nn import functional as F
from shapegrad.ops import channel_norm, convolution, pooling
from tests.ops.records import FLOAT, INEXACT, Record, case, error, indices, t


def each(value, rank):
    return np.broadcast_to(value, rank)


def conv(x, weight, bias=0, stride=1, padding=0, dilation=1, groups=1):
    rank = weight.ndim - 2
    stride, padding, dilation = (each(value, rank) for value in (stride, padding, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
    spans = dilation * (np.array(weight.shape[2:]) - 1) + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, tuple(spans), tuple(range(2, x.ndim)))
    windows = windows[:, :, *(slice(None, None, step) for step in (*stride, *dilation))]
    summed = ([1, *range(-rank, 0)], list(range(1, weight.ndim)))
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(*part, summed) for part in parts], -1) + bias, -1, 1)


def conv_transpose(x, weight, bias=0, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    """Spreads the input out among zeros, and convolves it with the flipped kernel."""
    rank = weight.ndim - 2
    stride, padding, extra, dilation = (each(value, rank) for value in (stride, padding, output_padding, dilation))
    spread = np.zeros((*x.shape[:2], *((np.array(x.shape[2:]) - 1) * stride + 1 + extra)), x.dtype)
    spread[:, :, *(slice(0, size * step, step) for size, step in zip(x.shape[2:], stride, strict=True))] = x
    swapped = np.concatenate([part.swapaxes(0, 1) for part in np.split(weight, groups)])
    flipped = np.flip(swapped, tuple(range(2, weight.ndim)))
    full = conv(spread, flipped, bias, 1, dilation * (np.array(weight.shape[2:]) - 1), dilation, groups)
    return full[:, :, *(slice(margin, -margin or None) for margin in padding)]


def over_windows(reduce, x, windows):
    """`windows` lists, for each spatial axis, the positions in each window."""
    y = np.empty((*x.shape[:2], *map(len, windows)), x.dtype)
    for at in np.ndindex(y.shape[2:]):
        chosen = np.ix_(*(axis[index] for axis, index in zip(windows, at, strict=True)))
        y[:, :, *at] = reduce(x[:, :, *chosen], axis=tuple(range(2, x.ndim)))
    return y


def sliding(x, kernel, stride, padding, dilation):
    rank = x.ndim - 2
    axes = zip(
        x.shape[2:], *(each(value, rank) for value in (kernel, stride or kernel, padding, dilation)), strict=True
    )
    return [
        [
            [at for at in range(start, start + taps * gap, gap) if 0 <= at < size]
            for start in range(-margin, size + margin - gap * (taps - 1), step)
        ]
        for size, taps, step, margin, gap in axes
    ]


def max_pool(x, kernel_size, stride=None, padding=0, dilation=1):
    return over_windows(np.max, x, sliding(x, kernel_size, stride, padding, dilation))


def max_pool_with_indices(x, kernel_size, stride=None, padding=0, return_indices=True):
    """No two values are equal, so each maximum is found again by its value."""
    values, rows = max_pool(x, kernel_size, stride, padding), (*x.shape[:2], -1)
    return values, (x.reshape(rows)[:, :, None] == values.reshape(rows)[..., None]).argmax(-1).reshape(values.shape)


def grid_sample(x, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    """Pads the image widely, and weighs all its pixels by their distances from each point."""
    margin, rank = 12, x.ndim - 2
    outside = {"zeros": "constant", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    wide = np.pad(x, [(0, 0)] * 2 + [(margin, margin)] * rank, outside[padding_mode])
    weights = []
    for axis, size in enumerate(x.shape[2:]):
        at = (grid[..., rank - 1 - axis] * (size - align_corners) + size - 1) / 2
        d = np.abs(at[..., None] + margin - np.arange(size + 2 * margin))
        cubic = np.where(d < 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (np.minimum(d, 2) - 2) ** 2)
        weights += [cubic if mode == "bicubic" else np.maximum(1 - d, 0), [0, ..., 2 + axis]]
    return np.einsum(wide, list(range(x.ndim)), *weights, [0, 1, ...])


def max_unpool(x, positions, kernel_size, stride=None, padding=0, output_size=None):
    image = output_size or (np.array(x.shape[2:]) - 1) * (stride or kernel_size) + kernel_size - 2 * padding
    y = np.zeros((*x.shape[:2], *image), x.dtype)
    for at in np.ndindex(x.shape):
        y[*at[:2], *np.unravel_index(positions[at], image)] = x[at]
    return y


def avg_pool(x, kernel_size, stride=None, padding=0, count_include_pad=True):
    windows = sliding(x, kernel_size, stride, padding, 1)
    if count_include_pad:
        return over_windows(np.sum, x, windows) / each(kernel_size, x.ndim - 2).prod()
    return over_windows(np.mean, x, windows)


def adaptive(reduce):
    def pool(x, output_size):
        axes = zip(x.shape[2:], each(output_size, x.ndim - 2), strict=True)
        windows = [[range(i * size // n, math.ceil((i + 1) * size / n)) for i in range(n)] for size, n in axes]
        return over_windows(reduce, x, windows)

    return pool


def interpolate(x, size, mode="nearest", align_corners=None):
    for axis, count in enumerate(each(size, x.ndim - 2), 2):
        length = x.shape[axis]
        if mode == "nearest":
            x = x.take(np.arange(count) * length // count, axis)
            continue
        at = np.linspace(0, length - 1, count) if align_corners else (np.arange(count) + 0.5) * length / count - 0.5
        matrix = np.array([np.interp(at, np.arange(length), unit) for unit in np.eye(length)])
        x = np.moveaxis(np.tensordot(x, matrix, (axis, 0)), -1, axis)
    return x


def by_channel(vector, x):
    return np.reshape(vector, (-1, *[1] * (x.ndim - 2)))


def batch_norm(x, mean, var, weight=1, bias=0, training=False):
    if training:
        others = (0, *range(2, x.ndim))
        mean, var = x.mean(others), x.var(others)
    mean, var, weight, bias = (by_channel(vector, x) for vector in (mean, var, weight, bias))
    return (x - mean) / np.sqrt(var + 1e-5) * weight + bias


def group_norm(x, groups, weight=1, bias=0):
    rows = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    unit = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    return unit.reshape(x.shape) * by_channel(weight, x) + by_channel(bias, x)


def tracked(x, mean, var):
    mean, var = mean.clone(), var.clone()
    F.batch_norm(x, mean, var, training=True, momentum=0.25)
    return mean, var


def tracked_reference(x, mean, var):
    if not x.size:
        return mean, var
    return 0.75 * mean + 0.25 * x.mean((0, 2)), 0.75 * var + 0.25 * x.var((0, 2), ddof=1)


def clamped(function):
    return lambda *inputs, activation: np.clip(function(*inputs), 0, {"relu": np.inf, "relu6": 6}[activation])


def fused(primitive, **arguments):
    return lambda *inputs, activation: primitive(*inputs, activation=activation, **arguments)


def both_activations(*inputs):
    return [case(*inputs, activation=name) for name in ("relu", "relu6")]


def variance(channels):
    return t(channels, low=0.5, high=2)


PADDED = {"rank": 2, "stride": (1, 1), "padding": ((1, 1), (1, 1)), "dilation": (1, 1), "groups": 1}
OVERLAPPING = {"rank": 2, "kernel": (3, 3), "stride": (2, 2), "padding": (1, 1), "dilation": (1, 1), "ceil_mode": False}

RECORDS = [
    Record(
        "conv2d",
        F.conv2d,
        conv,
        cases=[
            case(t(2, 3, 5, 6), t(4, 3, 1, 1), t(4)),
            case(t(2, 4, 6, 5), t(6, 2, 3, 2), t(6), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
            case(t(1, 3, 5, 5), t(3, 1, 3, 3), stride=2, padding=1, groups=3),
        ],
        errors=[
            error(sg.ShapeError, "channels of the input and of the weight differ", t(1, 2, 5, 5), t(4, 3, 3, 3)),
            error(sg.ShapeError, "did you mean `permute", t(1, 5, 5, 3), t(4, 3, 3, 3)),
            error(sg.ShapeError, "height is smaller than the kernel's", t(1, 3, 2, 5), t(4, 3, 3, 3)),
            error(sg.ShapeError, "sizes of the bias", t(1, 3, 5, 5), t(4, 3, 3, 3), t(3)),
            error(sg.ShapeError, "do not split into the groups", t(1, 4, 5, 5), t(3, 2, 3, 3), groups=2),
            error(ValueError, "stride is too small", t(1, 3, 5, 5), t(4, 3, 3, 3), stride=0),
            error(ValueError, "padding is too small", t(1, 3, 5, 5), t(4, 3, 3, 3), padding=-1),
            error(ValueError, "dilation must be one integer or 2", t(1, 3, 5, 5), t(4, 3, 3, 3), dilation=(1, 1, 1)),
            error(ValueError, "needs a stride of 1", t(1, 3, 5, 5), t(4, 3, 3, 3), stride=2, padding="same"),
            error(TypeError, "stride must be an integer", t(1, 3, 5, 5), t(4, 3, 3, 3), stride=1.5),
            error(TypeError, "must be float or complex", t(1, 3, 5, 5, dtype="uint8"), t(4, 3, 3, 3)),
        ],
        dtypes=INEXACT,
        large=[
            case(t(3, 67, 9, 11), t(83, 67, 3, 3), t(83), padding=1),
            case(t(2, 70, 13, 12), t(45, 70, 3, 3), t(45), stride=2, padding=1),
            case(t(2, 3, 23, 21), t(24, 3, 7, 7), stride=2, padding=3),
            case(t(2, 85, 9, 19), t(85, 1, 3, 3), t(85), padding=1, groups=85),
        ],
        needs_elements=True,
    ),
    Record(
        "conv1d",
        F.conv1d,
        conv,
        cases=[case(t(2, 4, 9), t(6, 2, 3), t(6), stride=2, padding=2, dilation=2, groups=2)],
        large=[case(t(2, 21, 301), t(37, 21, 5), t(37), padding=2)],
        needs_elements=True,
    ),
    Record(
        "conv_transpose2d",
        F.conv_transpose2d,
        conv_transpose,
        cases=[
            case(t(2, 3, 5, 6), t(3, 4, 1, 1), t(4), stride=2),
            case(t(2, 4, 3, 4), t(4, 3, 3, 2), t(6), stride=(2, 3), padding=1, output_padding=(1, 2), groups=2),
            case(t(1, 2, 3, 3), t(2, 2, 3, 3), dilation=3, output_padding=2),
        ],
        errors=[
            error(ValueError, "output_padding must be less than", t(1, 3, 5, 5), t(3, 4, 3, 3), output_padding=1),
            error(sg.ShapeError, "leaves the output no height", t(1, 3, 1, 9), t(3, 4, 3, 3), padding=2),
        ],
        dtypes=INEXACT,
        large=[case(t(2, 35, 7, 9), t(35, 19, 4, 4), t(19), stride=2, padding=1)],
        needs_elements=True,
    ),
    Record(
        "conv_transpose1d",
        F.conv_transpose1d,
        conv_transpose,
        cases=[case(t(2, 3, 5), t(3, 2, 4), t(2), stride=3, padding=2, dilation=2)],
        needs_elements=True,
    ),
    Record(
        "conv2d clamped",
        fused(convolution.conv, **PADDED),
        clamped(lambda *inputs: conv(*inputs, padding=1)),
        cases=both_activations(t(2, 2, 4, 5), t(3, 2, 3, 3), t(3)),
        large=both_activations(t(3, 9, 6, 5), t(19, 9, 3, 3), t(19)),
        needs_elements=True,
    ),
    Record(
        "max_pool2d",
        F.max_pool2d,
        max_pool,
        cases=[case(t(2, 3, 5, 6), 2), case(t(1, 2, 7, 6), (3, 2), (2, 1), padding=1, dilation=(1, 2))],
        errors=[
            error(ValueError, "more than half of the kernel", t(1, 2, 5, 5), 2, padding=2),
            error(sg.ShapeError, "width is smaller than the kernel's", t(1, 2, 5, 2), 3),
            error(sg.ShapeError, r"must be \(batch, channels, height, width\)", t(5, 5), 2),
        ],
        dtypes=(*FLOAT, "int64"),
        large=[case(t(2, 53, 9, 11), 3, 2, 1)],
        needs_elements=True,
    ),
    Record("max_pool1d", F.max_pool1d, max_pool, cases=[case(t(2, 3, 9), 3, 2, 1)], needs_elements=True),
    Record(
        "max_pool2d with indices",
        F.max_pool2d,
        max_pool_with_indices,
        cases=[case(t(2, 3, 5, 6), 2, return_indices=True), case(t(1, 2, 7, 6), 3, 2, 1, return_indices=True)],
        dtypes=FLOAT[:2],
        large=[case(t(2, 53, 9, 11), 3, 2, 1, return_indices=True)],
        needs_elements=True,
    ),
    Record(
        "max_unpool2d",
        F.max_unpool2d,
        max_unpool,
        cases=[
            case(t(2, 3, 2, 3), indices(2, 3, 2, 3, high=24), 2),
            case(t(1, 2, 3, 3), indices(1, 2, 3, 3, high=4), 3, 2, 1, output_size=(6, 5)),
        ],
        errors=[
            error(IndexError, "index 4 is out of range", t(1, 1, 1, 1), np.full((1, 1, 1, 1), 4), 2),
            error(IndexError, "index -1 is out of range", t(1, 1, 1, 1), np.full((1, 1, 1, 1), -1), 2),
            error(sg.ShapeError, "sizes of the indices and the input", t(1, 1, 2, 2), indices(1, 1, 2, 3, high=4), 2),
            error(ValueError, "width .* too large", t(1, 1, 2, 2), indices(1, 1, 2, 2, high=4), 2, output_size=(5, 6)),
        ],
        dtypes=(*FLOAT, "int64"),
        needs_elements=True,
    ),
    Record(
        "max_unpool1d", F.max_unpool1d, max_unpool, [case(t(2, 3, 4), indices(2, 3, 4, high=8), 2)], needs_elements=True
    ),
    Record(
        "max_pool2d clamped",
        fused(pooling.max_pool, **OVERLAPPING),
        clamped(lambda x: max_pool(x, 3, 2, 1)),
        cases=both_activations(t(2, 3, 5, 6, low=-40, high=10)),
        needs_elements=True,
    ),
    Record(
        "avg_pool2d",
        F.avg_pool2d,
        avg_pool,
        cases=[
            case(t(2, 3, 5, 6), 2),
            *(case(t(1, 2, 5, 6), 3, 2, 1, count_include_pad=count) for count in (False, True)),
        ],
        large=[case(t(2, 53, 9, 11), 3, 2, 1)],
        needs_elements=True,
    ),
    Record("avg_pool1d", F.avg_pool1d, avg_pool, cases=[case(t(2, 3, 9), 3, 2, 1)], needs_elements=True),
    *(
        Record(
            f"adaptive_{name}_pool{rank}d",
            getattr(F, f"adaptive_{name}_pool{rank}d"),
            adaptive(reduce),
            cases=[case(t(2, 3, *[5, 7][:rank]), size) for size in (1, 3, 8)],
            errors=[error(ValueError, "output_size is too small", t(2, 3, *[5, 7][:rank]), 0)],
            needs_elements=True,
        )
        for (name, reduce), rank in itertools.product([("avg", np.mean), ("max", np.max)], (1, 2))
    ),
    Record(
        "interpolate",
        F.interpolate,
        interpolate,
        cases=[
            case(t(2, 3, 4, 5), (8, 3)),
            case(t(2, 3, 4, 5), (7, 3), mode="bilinear"),
            case(t(1, 2, 5), 9, mode="linear", align_corners=True),
            case(t(1, 2, 2, 3, 2), 4, mode="trilinear"),
        ],
        errors=[
            error(ValueError, "either size or scale_factor", t(1, 2, 3, 3)),
            error(ValueError, "mode must be one of", t(1, 2, 3, 3), 4, mode="cubic"),
            error(ValueError, "positive and finite", t(1, 2, 3, 3), scale_factor=math.nan),
            error(sg.ShapeError, "height, width", t(1, 2, 3), 4, mode="bilinear"),
        ],
        large=[case(t(2, 37, 6, 7), (13, 9), mode="bilinear")],
        needs_elements=True,
    ),
    Record(
        "batch_norm",
        F.batch_norm,
        batch_norm,
        cases=[
            case(t(4, 3, 2, 5), None, None, t(3), t(3), training=True),
            case(t(6, 3), None, None, training=True),
            case(t(2, 3, 4), t(3), variance(3), t(3), t(3)),
        ],
        errors=[
            error(sg.ShapeError, "more than one value for each channel", t(1, 3), None, None, training=True),
            error(sg.ShapeError, "channels of the input and of the norm differ", t(2, 3, 4), t(4), variance(4)),
            error(ValueError, "give running_mean and running_var", t(2, 3), None, None),
        ],
        large=[
            case(t(5, 37, 9, 11), None, None, t(37), t(37), training=True),
            case(t(3, 37, 170), t(37), variance(37)),
        ],
        needs_elements=True,
    ),
    Record(
        "batch_norm statistics",
        tracked,
        tracked_reference,
        cases=[case(t(4, 3, 5), t(3), variance(3))],
        order=0,
        needs_elements=True,
    ),
    Record(
        "batch_norm clamped",
        fused(channel_norm.batch_norm, eps=1e-5),
        clamped(lambda x, weight, bias: batch_norm(x, None, None, weight, bias, True)),
        cases=both_activations(t(4, 3, 5), t(3, low=3, high=8), t(3)),
        large=both_activations(t(4, 21, 9), t(21, low=3, high=8), t(21)),
        needs_elements=True,
    ),
    Record(
        "batch_norm clamped inference",
        fused(channel_norm.batch_norm_inference, eps=1e-5),
        clamped(lambda x, weight, bias, mean, var: batch_norm(x, mean, var, weight, bias)),
        cases=both_activations(t(4, 3, 5), t(3, low=3, high=8), t(3), t(3), variance(3)),
        needs_elements=True,
    ),
    Record(
        "grid_sample",
        F.grid_sample,
        grid_sample,
        cases=[
            case(t(2, 3, 4, 5), t(2, 2, 3, 2, low=-1.3, high=1.3)),
            case(t(1, 2, 3, 4), t(1, 2, 2, 2, low=-3, high=3), padding_mode="reflection", align_corners=True),
        ],
        large=[
            case(t(2, 67, 5, 6), t(2, 2, 7, 2)),
            case(t(2, 9, 5, 6), t(2, 2, 7, 2), "bicubic", "reflection"),
            case(t(1, 2, 2, 3, 4), t(1, 3, 2, 2, 3), padding_mode="border"),
        ],
        tolerance=4,
        needs_elements=True,
    ),
    Record(
        "group_norm",
        F.group_norm,
        group_norm,
        cases=[case(t(3, 4, 5, 6), 2, t(4), t(4)), case(t(2, 6), 1)],
        errors=[error(sg.ShapeError, "do not split into the groups", t(2, 5, 3), 2)],
        large=[case(t(3, 42, 17, 19), 6, t(42), t(42))],
        needs_elements=True,
    ),
]
