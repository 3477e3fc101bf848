import numpy as np

import shapegrad as sg
from tests.ops.records import ALL, FLOAT, NUMERIC, REAL, Record, case, error, indices, mask, t


def places(index, axis):
    """Yield each position of `index`, with the place that it points to."""
    for position in np.ndindex(index.shape):
        place = list(position)
        place[axis] = index[position]
        yield position, tuple(place)


def gather(x, axis, index):
    np.moveaxis(x, axis, 0)
    return np.array([x[place] for _, place in places(index, axis)], x.dtype).reshape(index.shape)


def scatter_with(reduce):
    def scatter(x, axis, index, src, include_self=True):
        np.moveaxis(x, axis, 0)
        received, result = {}, x.copy()
        for position, place in places(index, axis):
            place = tuple(each % size for each, size in zip(place, x.shape, strict=True))
            values = received.setdefault(place, [x[place]] if include_self else [])
            values.append(src[position] if np.ndim(src) else src)
        for place, values in received.items():
            result[place] = reduce(values)
        return result

    return scatter


def scatter_reduce(x, axis, index, src, reduce, include_self=True):
    return scatter_with(getattr(np, reduce))(x, axis, index, src, include_self)


def index_add(x, axis, index, source, alpha=1):
    result = x.copy()
    for entry, place in enumerate(index):
        np.moveaxis(result, axis, 0)[place] += alpha * np.take(source, entry, axis)
    return result


SCATTERS = [
    case(t(3, 4), 1, indices(3, 6, high=4), t(3, 6)),
    case(t(3, 4), -2, indices(5, 2, low=-3, high=3), t(6, 3)),
    case(t(4), 0, indices(3, high=4), t()),
    case(t(4), 0, indices(3, high=4), 1),
]
SCATTER_ERRORS = [
    error(IndexError, "index 3 is out of range for axis 0 of size 3", t(3), 0, np.array([3]), t(1)),
    error(sg.ShapeError, "longer than the source on axis 0", t(3), 0, indices(4, high=3), t(2)),
    error(sg.ShapeError, "source must have as many axes", t(3), 0, indices(4, high=3), t(4, 1)),
    error(sg.DTypeError, "a source for int64 must be bool or int", indices(3, high=3), 0, indices(2, high=3), t(2)),
]


def written(x, key, values):
    result = x.copy()
    result[key] = values
    return result


def masked_scatter(x, keep, source):
    keep = np.broadcast_to(keep, x.shape)
    return written(x, keep, source.ravel()[: keep.sum()])


RECORDS = [
    Record(
        "take",
        sg.take,
        np.take,
        [case(t(3, 4), indices(5, low=-4, high=4), axis=1), case(t(3, 4), indices(2, 2, high=12))],
        [
            error(IndexError, "index 7", t(3), np.array([7])),
            error(sg.DTypeError, "integers", t(3), mask(3)),
        ],
        ALL,
    ),
    Record(
        "index_select",
        sg.index_select,
        lambda x, axis, index: np.take(x, index.reshape(-1), range(x.ndim)[axis]),
        [case(t(3, 4), 0, indices(5, high=3)), case(t(3, 4), -1, indices(high=4))],
        [error(sg.ShapeError, "must have 1 axis", t(3), 0, indices(2, 2, high=3))],
    ),
    Record(
        "masked_select",
        sg.masked_select,
        lambda x, keep: x[np.broadcast_to(keep, x.shape)],
        [case(t(3, 4), mask(3, 4)), case(t(3, 4), mask(4))],
        [error(sg.DTypeError, "must be bool", t(3), indices(3, high=2))],
    ),
    Record(
        "take_along_dim",
        sg.take_along_dim,
        lambda x, index, axis=None: np.take_along_axis(x, index.ravel() if axis is None else index, axis),
        [case(t(3, 4), indices(2, 2, high=12)), case(t(3, 4), indices(3, 2, high=4), 1)],
        dtypes=ALL,
        needs_elements=True,
    ),
    Record(
        "take_along_axis",
        sg.take_along_axis,
        np.take_along_axis,
        [
            case(t(3, 4), indices(3, 5, low=-4, high=4), axis=-1),
            case(t(3, 4), indices(2, 1, high=3), axis=0),
            case(t(1, 4), indices(3, 2, high=4), axis=1),
        ],
        [
            error(IndexError, "index -4 is out of range", t(3), np.array([-4])),
            error(sg.ShapeError, "3 against 2", t(3, 4), indices(2, 1, high=3)),
        ],
        ALL,
    ),
    Record(
        "gather",
        sg.gather,
        gather,
        [case(t(3, 4), 1, indices(3, 6, high=4)), case(t(3, 4, 2), -3, indices(5, 2, 1, low=-3, high=3))],
        [
            error(IndexError, "index 3 is out of range for axis 0 of size 3", t(3), 0, np.array([0, 3])),
            error(sg.ShapeError, "as many axes", t(3, 4), 0, indices(3, high=3)),
            error(sg.ShapeError, "longer than the input on axis 1", t(3, 4), 0, indices(3, 5, high=3)),
            error(sg.DTypeError, "the index must be int", t(3), 0, t(3)),
            error(IndexError, "axis 1 is out of range", t(3), 1, indices(3, high=3)),
        ],
        ALL,
    ),
    Record("scatter", sg.scatter, scatter_with(lambda values: values[-1]), SCATTERS, SCATTER_ERRORS, ALL),
    Record("scatter_add", sg.scatter_add, scatter_with(sum), SCATTERS, SCATTER_ERRORS, NUMERIC),
    Record(
        "scatter_reduce extreme",
        sg.scatter_reduce,
        scatter_reduce,
        [
            case(t(3, 4), 1, indices(3, 5, high=4), t(3, 5), "amax"),
            case(t(5, 2), 0, indices(3, 2, high=3), t(4, 2), "amin", include_self=False),
        ],
        [error(ValueError, "one of sum, mean", t(3), 0, indices(2, high=3), t(2), "median")],
        FLOAT,
    ),
    Record(
        "scatter_reduce total",
        sg.scatter_reduce,
        scatter_reduce,
        [
            case(t(5), 0, indices(6, high=3), t(6), reduce, include_self=include_self)
            for reduce in ("sum", "mean")
            for include_self in (True, False)
        ],
    ),
    Record(
        "index_add",
        sg.index_add,
        index_add,
        [case(t(3, 4), 0, indices(5, high=3), t(5, 4)), case(t(2, 3, 2), -2, indices(4, high=3), t(2, 4, 2), alpha=2)],
        [
            error(IndexError, "index 5 is out of range", t(3), 0, np.array([5]), t(1)),
            error(sg.ShapeError, "the index and the source differ", t(3), 0, indices(2, high=3), t(3)),
        ],
        REAL,
    ),
    Record(
        "index_copy",
        sg.index_copy,
        lambda x, axis, index, source: written(x, (*[slice(None)] * range(x.ndim)[axis], index), source),
        [case(t(3, 4), 1, indices(2, high=4), t(3, 2)), case(t(3, 4), -2, indices(2, high=3), 1)],
        [error(IndexError, "index 3", t(3), 0, np.array([3]), 0)],
        ALL,
    ),
    Record(
        "masked_scatter",
        sg.masked_scatter,
        masked_scatter,
        [case(t(3, 4), mask(3, 4), t(3, 4)), case(t(2, 4), mask(4), t(5))],
        [error(IndexError, "index 2", t(2), np.ones(2, bool), t(1))],
        ALL,
    ),
    Record(
        "unravel_index",
        sg.unravel_index,
        np.unravel_index,
        [case(indices(5, high=24), (2, 3, 4))],
        [error(sg.DTypeError, "must be integers", t(2), (2, 2))],
    ),
]
