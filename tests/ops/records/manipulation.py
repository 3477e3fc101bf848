import itertools

import numpy as np

import shapegrad as sg
from shapegrad import Tensor
from tests.ops.records import ALL, Record, case, error, indices, t

SOME = ("float32", "float64", "complex128", "int64", "bool")


def record(name, reference, cases, *errors, op=None, dtypes=SOME, **options):
    return Record(name, op or getattr(sg, name.split()[0]), reference, cases, errors, dtypes, **options)


def flatten(x, start=0, end=-1):
    shape = x.shape or (1,)
    end = range(len(shape))[end] + 1
    return x.reshape(*shape[:start], int(np.prod(shape[start:end])), *shape[end:])


def split(x, size, axis=0):
    return np.split(x, range(size, x.shape[axis], size) if isinstance(size, int) else np.cumsum(size)[:-1], axis)


def diag_embed(x, offset=0):
    size = x.shape[-1] + abs(offset)
    rows = [np.diag(row, offset) for row in x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])]
    return np.array(rows, x.dtype).reshape(*x.shape[:-1], size, size)


def unfold(x, axis, size, step):
    starts = range(0, x.shape[axis] - size + 1, step)
    windows = [np.moveaxis(x.take(range(start, start + size), axis), axis, -1) for start in starts]
    return np.stack(windows, axis % x.ndim)


def matrices(function):
    return lambda x, *k: function(x.mT.mT, *k)


NO_MATRIX = error(sg.ShapeError, "at least 2 axes", t(3))


def block_diag(*blocks):
    blocks = np.atleast_2d(*blocks)
    return np.block([[a if a is b else np.zeros((len(a), b.shape[1]), a.dtype) for b in blocks] for a in blocks])


RECORDS = [
    Record("view", lambda x: x.mT.view(-1), lambda x: x.mT.reshape(-1), [case(t(2, 3))], dtypes=ALL),
    Record(
        "reshape_as", sg.Tensor.reshape_as, lambda x, y: x.reshape(y.shape), [case(t(2, 3), t(3, 2, dtype="int64"))]
    ),
    Record("contiguous", lambda x: x.mT.contiguous(), lambda x: x.mT, [case(t(2, 3))], dtypes=ALL),
    record(
        "reshape",
        np.reshape,
        [case(t(2, 3, 4), (-1, 2)), case(t(6), [2, 1, 3]), case(t(1, 1), ())],
        error(sg.ShapeError, "6 against 4", t(6), (2, 2)),
        error(sg.ShapeError, "only one size", t(6), (-1, -1)),
        error(sg.ShapeError, "6 is no multiple of 4", t(6), (-1, 4)),
        error(sg.ShapeError, "is negative", t(6), (-2, -3)),
        error(TypeError, "must be an integer, not 1.5", t(6), (1.5, 4)),
        dtypes=ALL,
    ),
    record(
        "flatten",
        flatten,
        [case(t(2, 3, 4)), case(t(2, 3, 4), 1), case(t(2, 3, 4), 0, -2)],
        error(sg.ShapeError, "comes after", t(2, 3), 1, 0),
    ),
    record(
        "unflatten",
        lambda x, axis, sizes: x.reshape(*x.shape[:axis], *sizes, *x.shape[axis:][1:]),
        [case(t(2, 6), -1, (2, 3)), case(t(6, 2), 0, (-1, 2))],
    ),
    record(
        "expand_dims",
        np.expand_dims,
        [case(t(2, 3), -1), case(t(2, 3), (3, 0))],
        error(IndexError, "axis 3 is out of range", t(2, 3), 3),
    ),
    record(
        "squeeze",
        np.squeeze,
        [case(t(1, 3, 1)), case(t(1, 3, 1), -1), case(t(1, 3, 1), (0, 2))],
        error(sg.ShapeError, "axis 1", t(1, 3), 1),
    ),
    record(
        "permute_dims",
        np.transpose,
        [case(t(2, 3, 4), (1, -1, 0))],
        error(sg.ShapeError, "each of the 3 axes once", t(2, 3, 4), (1, 0)),
        error(sg.ShapeError, "repeated", t(2, 3), (1, 1)),
    ),
    record("transpose", np.swapaxes, [case(t(2, 3, 4), 0, -1)], error(IndexError, "axis 2", t(2, 3), 0, 2)),
    record("matrix_transpose", lambda x: np.swapaxes(x, -1, -2), [case(t(2, 3, 4))], NO_MATRIX),
    record("moveaxis", np.moveaxis, [case(t(2, 3, 4), 0, -1), case(t(2, 3, 4), (0, 1), (2, 0))]),
    record(
        "broadcast_to",
        np.broadcast_to,
        [case(t(3, 1), (2, 3, 4))],
        error(sg.ShapeError, "3 against 4", t(3), (2, 4)),
        error(sg.ShapeError, "too many axes", t(1, 3), (3,)),
    ),
    record("broadcast_arrays", np.broadcast_arrays, [case(t(3, 1), t(4))], error(sg.ShapeError, "differ", t(3), t(4))),
    record(
        "concat",
        np.concatenate,
        [case([t(2, 3), t(4, 3)]), case((t(2, 1), t(2, 0), t(2, 3)), -1), case([t(2, 3), t()], None)],
        error(sg.ShapeError, "3 against 4 on axis 1", [t(2, 3), t(2, 4)]),
        error(sg.ShapeError, "at least one tensor", []),
        dtypes=ALL,
        large=[case([t(5, 35), t(5, 67)], 1)],
    ),
    record(
        "stack",
        np.stack,
        [case([t(2, 3), t(2, 3)]), case([t(2), t(2), t(2)], -1)],
        error(sg.ShapeError, "numbers of axes differ", [t(2, 3), t(2)]),
    ),
    record("vstack", np.vstack, [case([t(2, 3), t(3)])]),
    record("hstack", np.hstack, [case([t(2, 3), t(2, 1)]), case([t(2), t()])]),
    record("tril_indices", lambda rows, columns, k: np.array(np.tril_indices(rows, k, columns)), [case(3, 4, -1)]),
    record("triu_indices", lambda rows, columns, k: np.array(np.triu_indices(rows, k, columns)), [case(3, 4, 1)]),
    record("unstack", np.unstack, [case(t(2, 3), axis=-1)]),
    record(
        "split",
        split,
        [case(t(5, 3), 2), case(t(2, 5), [1, 0, 4], 1)],
        error(sg.ShapeError, "do not add up", t(5), [1, 2]),
        error(sg.ShapeError, "at least 1", t(5), 0),
    ),
    record(
        "chunk",
        lambda x, chunks, axis=0: np.split(x, np.arange(1, chunks) * -(-x.shape[axis] // chunks), axis),
        [case(t(4, 3), 2), case(t(2, 5), 3, -1)],
        error(sg.ShapeError, "at least 1", t(5), 0),
    ),
    record(
        "narrow",
        lambda x, axis, start, length: x.take(range(start, start + length), axis),
        [case(t(2, 5), 1, 1, 3), case(t(5), 0, -2, 2)],
        error(sg.ShapeError, "do not lie within", t(5), 0, 3, 3),
        needs_elements=True,
    ),
    record(
        "pad",
        np.pad,
        [case(t(2, 3), ((1, 0), (2, 3))), case(t(2, 3), (1, 2), constant_values=t()), case(t(2, 2), 1)],
        error(sg.ShapeError, "one pair of widths for each axis", t(2, 3, 4), ((1, 1), (1, 1))),
        error(sg.ShapeError, "negative", t(3), (-1, 1)),
        error(ValueError, "mode must be one of", t(3), 1, "mirror"),
    ),
    record(
        "pad from the edges",
        np.pad,
        [case(t(2, 3), ((1, 0), (2, 7)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
        error(sg.ShapeError, "axis 0 is empty", t(0), 1, "edge"),
    ),
    record("flip", np.flip, [case(t(2, 3)), case(t(2, 3, 4), (0, -1)), case(t(2, 3), 1)]),
    record(
        "roll",
        np.roll,
        [case(t(2, 3), 2), case(t(2, 3, 4), (1, -5), (0, -1)), case(t(2, 3), 1, (0, 1))],
        error(sg.ShapeError, "2 shifts for 1 axes", t(3), (1, 2), 0),
    ),
    record(
        "tile",
        np.tile,
        [case(t(2, 3), (2, 1, 2)), case(t(2, 3), 2), case(t(2), (0,))],
        error(sg.ShapeError, "negative", t(3), (-1,)),
    ),
    record(
        "repeat",
        np.repeat,
        [case(t(2, 3), 2, axis=0), case(t(2, 3), 1), case(t(2, 3), indices(3, high=3), axis=-1)],
        error(ValueError, "must not be negative", t(2), np.array([1, -1])),
        error(sg.ShapeError, "the counts", t(2), indices(3, high=3)),
        needs_elements=True,
    ),
    record(
        "meshgrid",
        np.meshgrid,
        [case(t(2), t(3), t(4)), case(t(2), t(3), indexing="ij")],
        error(ValueError, "indexing must be", t(2), indexing="ji"),
        needs_elements=True,
    ),
    record("tril", matrices(np.tril), [case(t(2, 3, 4)), case(t(3, 2), -1), case(t(2, 4), 1)], NO_MATRIX, dtypes=ALL),
    record("triu", matrices(np.triu), [case(t(2, 3, 4)), case(t(3, 2), -1), case(t(2, 4), 1)], NO_MATRIX, dtypes=ALL),
    record(
        "diagonal",
        lambda x, offset=0, axis1=-2, axis2=-1: np.diagonal(x, offset, axis1, axis2),
        [case(t(2, 3, 4)), case(t(3, 4), -1), case(t(3, 2), 5), case(t(3, 2, 4), 1, 2, 0)],
        NO_MATRIX,
    ),
    record("diag_embed", diag_embed, [case(t(2, 3)), case(t(2), 1), case(t(2), -2)]),
    record("diag", np.diag, [case(t(3)), case(t(3, 4), 1)], error(sg.ShapeError, "1 or 2 axes", t(2, 2, 2))),
    record(
        "unfold",
        unfold,
        [case(t(2, 6), -1, 3, 2), case(t(5, 2), 0, 2, 1)],
        error(sg.ShapeError, "shorter than a window", t(3), 0, 4, 1),
        op=Tensor.unfold,
    ),
    record("ravel", np.ravel, [case(t(2, 3))]),
    record("atleast_1d", np.atleast_1d, [case(t(2, 3))]),
    record("atleast_2d", np.atleast_2d, [case(t(3)), case(t(2, 3))]),
    record("column_stack", np.column_stack, [case([t(2, 3), t(2)])]),
    record("block_diag", block_diag, [case(t(2, 3), t(2), t())], error(sg.ShapeError, "at most 2 axes", t(2, 2, 2))),
    record(
        "cartesian_prod",
        lambda a, b: np.array(list(itertools.product(a, b)), a.dtype).reshape(-1, 2),
        [case(t(2), t(3))],
    ),
    record(
        "tensor_split",
        np.array_split,
        [case(t(7, 2), 3), case(t(2, 5), [1, 4, 9], 1), case(t(2), 3)],
        error(sg.ShapeError, "at least 1", t(5), 0),
    ),
    record(
        "rot90",
        np.rot90,
        [case(t(2, 3)), *(case(t(2, 3, 4), k, (2, 1)) for k in (0, 2, -1))],
        error(sg.ShapeError, "needs 2 axes", t(2, 3), 1, (0,)),
    ),
]
