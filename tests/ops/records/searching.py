import bisect
import itertools

import numpy as np

import shapegrad as sg
from tests.ops.records import ALL, ORDERED, REAL, Record, case, error, indices, mask, t


def argsort(x, axis=-1, descending=False):
    lines = np.moveaxis(x, axis, -1)
    order = np.empty(lines.shape, np.int64)
    for row in np.ndindex(lines.shape[:-1]):
        keys = [(True, 0) if value != value else (False, value) for value in lines[row].tolist()]
        order[row] = sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)
    return np.moveaxis(order, -1, axis)


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def topk(x, k, axis=-1, largest=True):
    order = argsort(x, axis, largest)
    if k > x.shape[axis]:
        raise ValueError
    return np.take_along_axis(x, order.take(range(k), axis), axis), order.take(range(k), axis)


def searchsorted(edges, values, side="left"):
    find = np.vectorize(getattr(bisect, f"bisect_{side}"), [np.int64], excluded=[0])
    if edges.ndim == 1:
        return find(edges, values)
    return np.array([find(row, each) for row, each in zip(edges, values, strict=True)])


def unique_all(x):
    flat = x.ravel().tolist()
    values = sorted(set(flat), key=lambda value: (value.real, value.imag))
    found = ([flat.index(v) for v in values], [values.index(v) for v in flat], [flat.count(v) for v in values])
    first, inverse, counts = (np.array(each, np.int64) for each in found)
    return np.array(values, x.dtype), first, inverse.reshape(x.shape), counts


def unique(name, *parts):
    return Record(name, getattr(sg, name), lambda x: [unique_all(x)[part] for part in parts], [case(t(3, 4))], (), ALL)


WITH_NAN = np.where(np.arange(40) == 7, np.nan, np.arange(40) * 7 % 40).astype(np.float32)
SORTS = [case(t(3, 5)), case(t(5, 2), 0, True), case(WITH_NAN), case(WITH_NAN, descending=True)]
UNSORTABLE = [error(sg.DTypeError, "not complex64", t(3, dtype="complex64")), error(IndexError, "axis 1", t(3), 1)]

RECORDS = [
    Record("argsort", sg.argsort, argsort, SORTS, UNSORTABLE, ORDERED),
    Record("sort", sg.sort, sort, SORTS, UNSORTABLE, ("float64", "int64", "bool")),
    Record(
        "topk",
        sg.topk,
        topk,
        [case(t(3, 5), 2), case(t(40, 2), 2, 0, False), case(t(2, 40), 2), case(t(3), 0)]
        + [case(WITH_NAN, 2, largest=largest) for largest in (True, False)],
        [error(sg.ShapeError, "fewer than k", t(3), 4), error(sg.ShapeError, "negative", t(3), -1)],
        ("float32", "float64", "int64", "uint8", "bool"),
    ),
    Record(
        "searchsorted",
        sg.searchsorted,
        searchsorted,
        [case(t(5, then=np.sort), t(2, 3)), case(t(2, 5, then=np.sort), t(2, 3), side="right")],
        [error(ValueError, "side must be", t(3), t(3), side="up"), error(sg.ShapeError, "differ", t(2, 3), t(3, 3))],
        REAL,
    ),
    Record(
        "bucketize",
        sg.bucketize,
        lambda x, edges, right=False: searchsorted(edges, x, "right" if right else "left"),
        [case(t(2, 3), t(5, then=np.sort)), case(t(4), t(5, then=np.sort), right=True)],
        dtypes=REAL,
    ),
    Record("argwhere", sg.argwhere, np.argwhere, [case(mask(3, 4)), case(t(3))], dtypes=ALL),
    Record("nonzero", sg.nonzero, np.nonzero, [case(mask(3, 4))], [error(sg.ShapeError, "at least 1 axis", t())]),
    unique("unique_all", 0, 1, 2, 3),
    unique("unique_counts", 0, 3),
    unique("unique_inverse", 0, 2),
    unique("unique_values", 0),
    Record(
        "isin",
        sg.isin,
        lambda x, members, invert=False: (x[..., None] == np.ravel(members)).any(-1) != invert,
        [case(t(3, 4, high=9), t(5, high=9)), case(t(4), 1, invert=True)],
        dtypes=("int64", "float32"),
    ),
    Record(
        "bincount",
        sg.bincount,
        np.bincount,
        [case(indices(7, high=4)), case(indices(7, high=4), t(7), 6)],
        [error(ValueError, "must not be negative", np.array([-1])), error(sg.DTypeError, "must be int", t(3))],
    ),
    Record(
        "kthvalue",
        sg.kthvalue,
        lambda x, k, axis=-1: [each.take(k - 1, axis) for each in topk(x, k, axis, largest=False)],
        [case(t(3, 5), 2), case(t(4, 2), 4, 0)],
        [error(ValueError, "counts from 1", t(3), 0), error(sg.ShapeError, "fewer than k", t(3), 4)],
        REAL,
    ),
    Record(
        "unique_consecutive",
        sg.unique_consecutive,
        lambda x: np.array([value for value, _ in itertools.groupby(x.ravel())], x.dtype),
        [case(t(3, 4))],
        dtypes=ALL,
    ),
]
