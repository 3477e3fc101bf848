"""`sg.special`, against SciPy. The functions that are also at the top level are in elementwise.py."""

import numpy as np
import scipy.special

import shapegrad as sg
from tests.ops.records import Record, case, error, t


def record(name, *cases, errors=(), **options):
    return Record(
        f"special.{name}",
        getattr(sg.special, name),
        getattr(scipy.special, name.removeprefix("bessel_")),
        cases,
        errors,
        **options,
    )


def positive(*shape, high=8.0):
    return t(*shape, low=0.1, high=high)


NEAR, FAR = case(t(2, 3, low=-5, high=5)), case(t(8, low=-60, high=60))
SHAPES = (
    case(positive(2, 3), positive(2, 3)),
    case(positive(3, 1, high=90), positive(4, high=90)),
    case(2.5, positive(3)),
)

RECORDS = [
    *(record(name, NEAR, FAR, order=3) for name in ("i0e", "i1e", "bessel_j0", "bessel_j1", "log_ndtr")),
    *(record(name, NEAR, order=3) for name in ("i0", "i1", "ndtr")),
    record("erfcx", case(t(2, 3)), case(positive(8, high=60))),
    record("ndtri", case(t(2, 3, low=0, high=1))),
    record("entr", case(positive(2, 3))),
    record("xlog1py", case(t(2, 3), positive(2, 3)), case(t(2, 1), positive(3))),
    record("betaln", *SHAPES),
    record("gammainc", *SHAPES, order=1),
    record("gammaincc", *SHAPES, order=1),
    record("zeta", case(2.5, positive(2, 3)), case(t(2, 1, low=1.5, high=9, dtype="int64", then=np.ceil), positive(3))),
    record(
        "polygamma",
        *(case(n, positive(2, 3)) for n in (1, 0, 4)),
        errors=[error(ValueError, "must not be negative", -1, t(2))],
    ),
    record(
        "multigammaln",
        case(t(2, 3, low=1.1, high=9), 3),
        case(positive(3), 1),
        errors=[error(ValueError, "at least 1", t(2), 0)],
    ),
]
