import math

import numpy as np

import shapegrad as sg
from tests.ops.records import ALL, FLOAT, INEXACT, NUMERIC, ORDERED, REAL, Record, case, error, t

OVER_ONE_AXIS = [case(t(2, 3, 4), axis=1), case(t(2, 3)), case(t(2, 3), axis=-1, keepdims=True)]
OVER_AXES = [*OVER_ONE_AXIS, case(t(2, 3, 4), axis=(2, 0)), case(t(2, 3), axis=()), case(t())]
LARGE = [case(t(37, 131, low=-1), axis=axis) for axis in (0, 1, None)] + [case(t(3, 70, 19), axis=1)]
BAD_AXES = [
    error(IndexError, "axis 2 is out of range for 2 axes", t(2, 3), axis=2),
    error(TypeError, "an axis must be an integer", t(2, 3), axis=1.0),
]
REPEATED = error(ValueError, "an axis is repeated", t(2, 3), axis=(1, -1))
EMPTY = error(sg.ShapeError, "axis 0 is empty", t(0, 3), axis=0)


def with_zeros(values):
    return np.where(values.real > 0.5, 0, values)


def reduction(name, dtypes, *errors, reference=None, more=(), **options):
    reference = reference or getattr(np, name)
    errors = [*BAD_AXES, REPEATED, *errors]
    return Record(name, getattr(sg, name), reference, [*OVER_AXES, *more], errors, dtypes, **options)


def running(scan, initial):
    def reference(x, axis=0, include_initial=False):
        result = scan(np.moveaxis(x, axis, -1), -1)
        start = np.full((*result.shape[:-1], int(include_initial)), initial, result.dtype)
        return np.moveaxis(np.concatenate([start, result], -1), -1, axis)

    return reference


def vector_norm(x, ord=2, axis=None, keepdims=False):
    if math.isinf(ord):
        return np.max(abs(x), axis, keepdims=keepdims) if ord > 0 else np.min(abs(x), axis, keepdims=keepdims)
    return np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord) if ord else 1.0 * np.sum(x != 0, axis)


RUNNING = [case(t(3, 5), axis=-1), case(t(6, then=with_zeros)), case(t(3, 2), axis=0, include_initial=True)]
WIDE = [case(t(2, 5, 300), axis=1)]
HOLES = np.array([[1, np.nan, 4], [2, 5, 3], [np.nan] * 3], np.float32)
NEEDS_AXIS = error(sg.ShapeError, "needs an axis", t(2, 3))
CORRECTED = [case(t(3, 4), axis=0, correction=1), case(t(3, 4), correction=2.5)]
ORDERS = [case(t(3, 4), ord, 1) for ord in (1, 3, 0.5, -1, 0, math.inf, -math.inf)]


def mode(x, axis=-1):
    def place(line):
        return max(range(len(line)), key=lambda at: ((line == line[at]).sum(), -float(line[at]), at))

    lines = np.moveaxis(x, axis, -1)
    positions = np.array([place(lines[row]) for row in np.ndindex(lines.shape[:-1])], int).reshape(lines.shape[:-1])
    return np.take_along_axis(lines, positions[..., None], -1)[..., 0], positions


def best_so_far(find):
    def reference(x, axis):
        lines = np.moveaxis(x, axis, -1)
        positions = np.zeros(lines.shape, np.int64)
        for end in range(lines.shape[-1]):
            positions[..., end] = end - find(lines[..., end::-1], -1)
        positions = np.moveaxis(positions, -1, axis)
        return np.take_along_axis(x, positions, axis), positions

    return reference


RECORDS = [
    reduction("sum", ALL, large=LARGE),
    reduction("mean", ALL, large=LARGE),
    reduction("prod", ALL, more=[case(t(2, 4, then=with_zeros), axis=1)], order=3),
    reduction("max", ORDERED, EMPTY, large=LARGE),
    reduction("min", ORDERED, EMPTY, large=LARGE),
    reduction("all", ("bool", "float32", "int64")),
    reduction("any", ("bool", "float32", "int64")),
    reduction("count_nonzero", ("bool", "float32", "int64")),
    reduction("var", NUMERIC, more=CORRECTED),
    reduction("std", NUMERIC, more=CORRECTED),
    reduction("logsumexp", REAL, reference=lambda x, **how: np.log(np.exp(1.0 * x).sum(**how)), order=3),
    Record("argmax", sg.argmax, np.argmax, OVER_ONE_AXIS, [*BAD_AXES, EMPTY], ORDERED, large=LARGE),
    Record("argmin", sg.argmin, np.argmin, OVER_ONE_AXIS, [*BAD_AXES, EMPTY], ORDERED, large=LARGE),
    Record(
        "cumulative_sum", sg.cumulative_sum, running(np.cumsum, 0), RUNNING, [*BAD_AXES, NEEDS_AXIS], ALL, large=WIDE
    ),
    Record(
        "cumulative_prod",
        sg.cumulative_prod,
        running(np.cumprod, 1),
        RUNNING,
        [*BAD_AXES, NEEDS_AXIS],
        NUMERIC,
        large=WIDE,
    ),
    Record(
        "diff",
        sg.diff,
        np.diff,
        [case(t(3, 4)), case(t(4, 2), n=2, axis=0, prepend=t(1, 2), append=t(2, 2)), case(t(3), n=0)],
        [*BAD_AXES, error(ValueError, "n must not be negative", t(3), n=-1)],
        ALL,
    ),
    Record(
        "linalg.vector_norm",
        sg.linalg.vector_norm,
        vector_norm,
        OVER_AXES + ORDERS,
        [*BAD_AXES, error(ValueError, "ord must be a number", t(3), "fro")],
        INEXACT,
    ),
    reduction("nansum", NUMERIC, more=[case(HOLES, 1)]),
    reduction("nanmean", INEXACT, more=[case(HOLES, 1)]),
    Record("median", sg.median, np.median, [*OVER_ONE_AXIS, case(HOLES, 1)], [EMPTY], REAL, needs_elements=True),
    Record(
        "quantile",
        sg.quantile,
        np.quantile,
        [case(t(3, 5), 0.3, 1), case(t(2, 3), 1.0, keepdims=True), case(t(4), 0.0), case(t(3, 4), [0.1, 0.5], 0)],
        [error(ValueError, "q must be from 0 to 1", t(3), 50)],
    ),
    Record(
        "cdist",
        sg.cdist,
        lambda a, b, p=2: np.linalg.norm(a[..., None, :] - b[..., None, :, :], p, -1),
        [case(t(2, 3, 4), t(5, 4)), case(t(2, 3), t(4, 3), 1)],
        [error(sg.ShapeError, "rows of one length", t(2, 3), t(2, 1))],
        large=[case(t(2, 40, 5, low=100, high=101), t(30, 5, low=100, high=101))],
    ),
    Record("norm", sg.norm, vector_norm, [case(t(2, 3)), case(t(2, 3), 1, -1, True)], dtypes=FLOAT),
    Record("mode", sg.mode, mode, [case(t(3, 7)), case(t(6, 2), 0)], [error(sg.ShapeError, "is empty", t(0))], ORDERED),
    Record("var_mean", sg.var_mean, lambda x, **how: (x.var(**how), x.mean(**how)), OVER_ONE_AXIS),
    Record("std_mean", sg.std_mean, lambda x, **how: (x.std(**how), x.mean(**how)), OVER_ONE_AXIS),
    Record(
        "cov",
        sg.cov,
        np.cov,
        [case(t(3, 5))],
        [error(sg.ShapeError, "a row for each", t(3))],
        INEXACT,
        needs_elements=True,
    ),
    Record("corrcoef", sg.corrcoef, np.corrcoef, [case(t(3, 5))], dtypes=INEXACT, needs_elements=True),
    Record(
        "logcumsumexp",
        sg.logcumsumexp,
        lambda x, axis: np.log(running(np.cumsum, 0)(np.exp(1.0 * x), axis)),
        [case(t(3, 5), -1), case(t(4, 2), 0)],
        BAD_AXES,
        REAL,
    ),
    Record("cummax", sg.cummax, best_so_far(np.argmax), [case(t(3, 5), -1), case(t(4, 2), 0)], BAD_AXES, ORDERED),
    Record("cummin", sg.cummin, best_so_far(np.argmin), [case(t(3, 5), -1), case(HOLES, 0)], BAD_AXES, ORDERED),
]
