"""Random ops are held to the moments of their distributions."""

import numpy as np
import scipy.special

import shapegrad as sg
from shapegrad.ops.expectation import expect_all, expect_event, expect_same_event
from shapegrad.ops.random import log_gamma
from tests.ops.records import ALL, FLOAT, Record, case, error, t

COUNT = 20_000
NEGATIVE = error(sg.ShapeError, "is negative", (2, -1))


def filled(name, reference):
    cases = [case((2, 3)), case(4, dtype="int32"), case((0, 2), dtype="bool"), case((), dtype="complex64")]
    like = [case(t(2, 3)), case(t(2), dtype="int32")]
    return [
        Record(name, getattr(sg, name), getattr(np, reference), cases, [NEGATIVE], FLOAT[:1]),
        Record(f"{name}_like", getattr(sg, f"{name}_like"), getattr(np, f"{reference}_like"), like, dtypes=ALL),
    ]


def random(name, mean, variance, *args, errors=(), **kwargs):
    def moments(*args, **kwargs):
        samples = getattr(sg, name.split()[0])(*args, **kwargs, generator=sg.Generator(0)).astype("float64")
        return samples.mean().astype("float16"), samples.var().astype("float16")

    cases = [case(*args, **kwargs)]
    return Record(name, moments, lambda *_, **__: (mean, variance), cases, errors, FLOAT[:1], tolerance=8)


def expected_event(x, batch, event, other):
    expect_event(x, batch, event)
    expect_same_event(event, other, "the events")
    return +x


def window(symmetric):
    return lambda length, periodic=True: symmetric(length + periodic)[:length]


RECORDS = [
    *filled("zeros", "zeros"),
    *filled("ones", "ones"),
    *filled("empty", "zeros"),
    Record(
        "full",
        sg.full,
        np.full,
        [case((2, 3), t()), case(2, 7), case([2], True), case((2,), 1j), case((2,), 2.5, dtype="int64")],
        [error(sg.ShapeError, "is negative", (-1,), 0), error(OverflowError, "300", 2, 300, dtype="uint8")],
        ALL,
    ),
    Record("full_like", sg.full_like, np.full_like, [case(t(2, 3), 1), case(t(2), t())], dtypes=ALL),
    Record(
        "asarray",
        sg.asarray,
        np.asarray,
        [case(t(2, 3)), case(t(2), copy=True), case([[1, 2]]), case(2.5), case(bytearray(b"ab"))],
        [error(ValueError, "without a copy", [1], copy=False), error(ValueError, "only device", 1, device="cuda")],
        ALL,
    ),
    Record(
        "arange",
        sg.arange,
        np.arange,
        [case(5), case(2, 9, 3), case(5, 0, -2), case(3, 1), case(0, 1, 0.3), case(3, dtype="float64")],
        [error(ValueError, "must not be zero", 0, 1, 0), error(ValueError, "has no length", np.inf)],
        FLOAT[:1],
    ),
    Record(
        "linspace",
        sg.linspace,
        np.linspace,
        [case(0, 1, 5), case(1, -1j, 3), case(0, 1, 4, endpoint=False), case(0, 1, 1), case(0, 1, 0)],
        [error(sg.ShapeError, "negative", 0, 1, -1)],
        FLOAT[:1],
    ),
    Record(
        "linspace between tensors",
        lambda start, stop: sg.linspace(start, stop, 4, dtype=start.dtype),
        lambda start, stop: start + (stop - start) * np.arange(4) / 3,
        [case(t(), t())],
    ),
    Record("eye", sg.eye, np.eye, [case(3), case(2, 4, k=1), case(0), case(2, dtype="bool")], dtypes=FLOAT[:1]),
    random("rand", 1 / 2, 1 / 12, COUNT, errors=[error(sg.DTypeError, "must be float", 2, dtype="int64")]),
    random("rand in half precision", 1 / 2, 1 / 12, COUNT, dtype="float16"),
    random("rand_like", 1 / 2, 1 / 12, np.zeros(COUNT)),
    random("randn", 0.0, 1.0, COUNT // 2, 2, errors=[NEGATIVE]),
    random("randn complex", 0.0, 0.5, COUNT, dtype="complex64"),
    random("randn_like", 0.0, 1.0, np.zeros(COUNT)),
    random("normal", 3.0, 4.0, 3, 2, (COUNT,)),
    random("randint", 3.5, 35 / 12, 1, 7, (COUNT,), errors=[error(ValueError, "high must be above low", 3, 3, (2,))]),
    random("randint_like", 1.0, 2 / 3, np.zeros(COUNT), 3),
    random("randperm", 49.5, 9999 / 12, 100),
    random("bernoulli", 0.25, 0.1875, np.full(COUNT, 0.25), errors=[error(ValueError, "from 0 to 1", np.array(1.5))]),
    random("poisson", 3.5, 3.5, np.full(COUNT, 3.5), errors=[error(ValueError, "from 0 to", np.array(-1.0))]),
    random(
        "binomial",
        2.5,
        1.875,
        np.full(COUNT, 10),
        np.array(0.25),
        errors=[error(ValueError, "whole", np.array(1.5), np.array(0.5))],
    ),
    Record(
        "log_gamma",
        lambda a: log_gamma(a, (COUNT, 2), generator=sg.Generator(0)).mean(0).astype("float16"),
        scipy.special.digamma,
        [case(np.array([0.5, 7.0]))],
        dtypes=FLOAT[:1],
        tolerance=8,
    ),
    Record(
        "expect_all",
        lambda x: expect_all(x > 0, x, "it must be positive"),
        lambda x: x > 0,
        [case(t(2, 3, low=0.1))],
        [error(ValueError, "must be positive, but it holds -2.0", np.array([1.0, -2]))],
    ),
    Record(
        "expect_event",
        expected_event,
        lambda x, batch, event, other: x,
        [case(t(2, 3), (4, 1), (3,), (3,))],
        [
            error(sg.ShapeError, "sizes of the value and the event", t(2, 1), (), (3,), (3,)),
            error(sg.ShapeError, "fewer axes than the event", t(), (), (3,), (3,)),
            error(sg.ShapeError, "2 against 4", t(2, 3), (4,), (3,), (3,)),
            error(sg.ShapeError, "sizes of the events differ", t(3), (), (3,), (1,)),
        ],
        needs_elements=True,
    ),
    random("multinomial", 1.5, 0.75, np.array([1.0, 0, 3]), COUNT, True),
    random(
        "multinomial without replacement",
        1.175,  # The pair holds category 2 nine times in ten, so the shares are 0.275, 0.275 and 0.45.
        2.075 - 1.175**2,
        np.tile([1.0, 1, 3], (COUNT, 1)),
        2,
        errors=[
            error(ValueError, "at least 2 nonzero weights", np.array([1.0, 0]), 2),
            error(ValueError, "finite and not negative", np.array([1.0, -1]), 1),
            error(sg.ShapeError, "too few categories", np.ones(2), 3),
        ],
    ),
    Record("logspace", sg.logspace, np.logspace, [case(-1, 2, 4), case(0, 3, 3, base=2)], dtypes=FLOAT[:1]),
    *(
        Record(name, getattr(sg, name), window(symmetric), [case(6), case(5, False), case(0)], dtypes=FLOAT[:1])
        for name, symmetric in {"hann_window": np.hanning, "hamming_window": np.hamming}.items()
    ),
]
