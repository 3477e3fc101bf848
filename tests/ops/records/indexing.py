import numpy as np

import shapegrad as sg
from tests.ops.records import ALL, INEXACT, Record, case, error, indices, mask, t

rest = slice(None)


def read(x, *key):
    return x[key]


def write(x, value, *key):
    x = x.copy() if isinstance(x, np.ndarray) else x.clone()
    x[key] = value
    return x


def joined_slices(x):
    return x[:1] * x[1:], x[::2, 1:] ** 2, x[-1] * x


def accumulated(x, y):
    leaf = sg.zeros_like(x).requires_grad_()
    leaf.grad = x.detach().clone()
    leaf.backward(y.detach())
    return leaf.grad


RECORDS = [
    Record("backward accumulation", accumulated, np.add, [case(t(3, 4), t(3, 4))], dtypes=INEXACT, order=0),
    Record(
        "getitem 0-d tensors",
        read,
        read,
        [case(t(3, 4), indices(high=3)), case(t(3, 4), rest, indices(high=4))],
        dtypes=ALL,
        needs_elements=True,
    ),
    Record(
        "getitem slices",
        read,
        read,
        cases=[
            case(t(3, 4), ..., None),
            case(t(3, 4), -1, slice(None, None, -2)),
            case(t(2, 3, 4), slice(1, 9), ..., 2),
        ],
        errors=[
            error(IndexError, "index 3 is out of range for axis 0", t(3, 4), 3),
            error(TypeError, "not float", t(3), 1.0),
        ],
        large=[case(t(37, 70), slice(3, 30), slice(1, None, 2))],
        dtypes=ALL,
    ),
    Record(
        "getitem tensors",
        read,
        read,
        cases=[
            case(t(3, 4), indices(5, low=-3, high=3)),
            case(t(3, 4, 2), indices(2, 1, high=3), rest, indices(3, high=2)),
            case(t(3, 4), mask(3, 4)),
            case(t(3, 4), rest, mask(4)),
        ],
        errors=[error(IndexError, "7", t(3, 4), np.array([0, 7]))],
        large=[case(t(37, 70), indices(90, high=37)), case(t(37, 70), indices(37, high=37), indices(37, high=70))],
        dtypes=ALL,
        needs_elements=True,
    ),
    Record(
        "getitem slices that meet",
        joined_slices,
        joined_slices,
        cases=[case(t(4, 3))],
        large=[case(t(37, 70))],
        dtypes=INEXACT,
        needs_elements=True,
    ),
    Record(
        "setitem",
        write,
        write,
        cases=[
            case(t(3, 4), t(4), ...),
            case(t(3, 4), t(2), 1, slice(None, None, -2)),
            case(t(3, 4), t(2, 4), np.array([2, 0])),
            case(t(3, 4), t(), mask(3, 4)),
        ],
        errors=[error(ValueError, "differ", t(3, 4), t(5), 0), error(IndexError, "7", t(3), t(), np.array([0, 7]))],
        dtypes=ALL,
    ),
]
