"""Lowerings of batch and group norm. csrc/vision/channel_norm.h explains the steps."""

from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.view import View
from shapegrad.backends.native.vision.images import allocate, channels_last
from shapegrad.formulas.numbers import maximum, minimum
from shapegrad.shapes.rules.windows import CLAMPS

_SUM_TASKS = 16
"""Sums are cut up by shape alone, so that their bits do not depend on the number of threads."""
_PART_PIXELS = 128


def _require(x: View, *others: View | None) -> None:
    if x.size == 0 or not all_real(x, *others):
        raise Unsupported("the kernels take float32 or float64 values")


def _by_sample(program: Builder, x: View, statistic: View) -> View:
    """`x` as dense (samples, pixels, channels). Where the statistic has no batch axis, the batch is one sample."""
    pixels = program.dense(x.permute(channels_last(x.ndim)))
    return program.reshape(pixels, (x.shape[0] if statistic.ndim == 2 else 1, -1, x.shape[1]))


def _by_group(program: Builder, statistic: View) -> View:
    return program.reshape(program.dense(statistic), (-1, statistic.shape[-1]))


def _allocate_sums(program: Builder, x: View) -> View:
    samples, pixels, channels = x.shape
    parts = maximum(minimum(-(-_SUM_TASKS // samples), pixels // _PART_PIXELS), 1)
    return program.allocate((samples, parts, 2, channels), "float64")


def coefficients(program: Builder, weight: View, bias: View | None, mean: View, var: View, *, eps: float) -> View:
    """Return the centre, scale and shift of each channel, as (samples, 3, channels)."""
    table = program.allocate((mean.size // mean.shape[-1], 3, weight.size))
    with program.deriving(table):
        statistics = _by_group(program, mean), _by_group(program, var)
        operands = (table, *statistics, program.dense(weight), bias and program.dense(bias))
        program.emit("channel_coefficients", operands, (), (eps,))
    return table


@lowering("batch_norm", "group_norm")
def _normalize(
    program: Builder,
    results: Results,
    x: View,
    weight: View,
    bias: View,
    *,
    eps: float,
    groups: int | None = None,
    activation: str | None = None,
) -> tuple[View, View, View]:
    _require(x, weight, bias)
    mean, var = program.allocate(results[1].shape), program.allocate(results[2].shape)
    x = program.dense(x, channels_last(x.ndim))
    pixels = _by_sample(program, x, mean)
    sums = _allocate_sums(program, pixels)
    program.emit("channel_moments", (sums, pixels))
    program.emit("channel_statistics", (_by_group(program, mean), _by_group(program, var), sums), (pixels.shape[1],))
    return _apply(program, results, x, weight, bias, mean, var, eps=eps, activation=activation), mean, var


@lowering("batch_norm_inference")
def _apply(
    program: Builder,
    results: Results,
    x: View,
    weight: View,
    bias: View,
    mean: View,
    var: View,
    *,
    eps: float,
    activation: str | None = None,
) -> View:
    _require(x, weight, bias, mean, var)
    y = allocate(program, results[0])
    table = coefficients(program, weight, bias, mean, var, eps=eps)
    program.emit(
        "channel_affine",
        (_by_sample(program, y, mean), _by_sample(program, x, mean), table),
        (),
        CLAMPS[activation],
    )
    return y


@lowering("channel_norm_gradient")
def _gradient(
    program: Builder,
    results: Results,
    dy: View,
    x: View,
    weight: View,
    mean: View,
    var: View,
    bias: View | None = None,
    *,
    eps: float,
    activation: str | None = None,
) -> tuple[View, View, View]:
    _require(x, dy, weight, mean, var, bias)
    dx, d_weight, d_bias = allocate(program, results[0]), program.allocate(weight.shape), program.allocate(weight.shape)
    dy, x = _by_sample(program, dy, mean), _by_sample(program, x, mean)
    samples, pixels, channels = x.shape
    table = coefficients(program, weight, bias, mean, var, eps=eps)
    sums, corrections = _allocate_sums(program, x), program.allocate((samples, 2, channels))
    program.emit("channel_gradient_sums", (sums, x, dy, table), (), CLAMPS[activation])
    operands = (corrections, d_weight, d_bias, sums, _by_group(program, var), program.dense(weight))
    program.emit("channel_corrections", operands, (pixels,), (eps,))
    program.emit(
        "channel_norm_gradient",
        (_by_sample(program, dx, mean), x, table, dy, corrections),
        (),
        CLAMPS[activation],
    )
    return dx, d_weight, d_bias


@lowering("update_statistics")
def _update(
    program: Builder,
    results: Results,
    running_mean: View,
    running_var: View,
    mean: View,
    var: View,
    momentum: View,
    *,
    count: int,
) -> tuple[()] | None:
    if not (
        all_real(running_mean, running_var, mean, var, momentum) and running_mean.is_dense() and running_var.is_dense()
    ):
        return None
    if count > 1:
        program.emit("running_average", (running_mean, program.dense(mean), momentum), (), (1,))
        program.emit("running_average", (running_var, program.dense(var), momentum), (), (count / (count - 1),))
    return ()
