import numpy as np

import shapegrad as sg
from shapegrad.ops.quantization import quantized_linear
from tests.ops.records import FLOAT, INEXACT, NUMERIC, Record, case, error, t
from tests.ops.records.elementwise import ACTIVATIONS, each

SIGNED = (*INEXACT, "int64")


def matmul(a, b):
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return np.einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", a, b)


def fused_matmul(a, b, transpose_a=False, transpose_b=False, bias=0, activation=None):
    product = matmul(a.mT if transpose_a else a, b.mT if transpose_b else b) + bias
    return each(ACTIVATIONS[activation])(product) if activation else product


def einsum(equation, *shapes):
    return case(equation, *(t(*shape) for shape in shapes))


def quantized(*batch, outputs, inputs, bias=True):
    """The scales have a fixed dtype, so that they are not differentiated."""
    values = t(outputs, inputs, low=-128, high=127, dtype="int8")
    scales = t(outputs, 1, low=0.001, high=0.01, dtype="float16")
    return case(t(*batch, inputs), values, scales, *[t(outputs)] * bias)


RECORDS = [
    Record(
        "quantized_linear",
        quantized_linear,
        lambda x, values, scales, bias=0: x @ (values * scales.astype(float)).T + bias,
        [quantized(2, 3, outputs=4, inputs=5), quantized(outputs=3, inputs=2, bias=False)],
        [
            error(sg.ShapeError, "inner sizes", t(3), t(4, 2, dtype="int8"), t(4, 1)),
            error(sg.DTypeError, "must be int8", t(2), t(4, 2), t(4, 1)),
        ],
        dtypes=FLOAT[:2],
        large=[quantized(1, outputs=35, inputs=70), quantized(2, 19, outputs=67, inputs=530)],
        needs_elements=True,
    ),
    Record(
        "matmul with narrow weights",
        sg.matmul,
        matmul,
        [
            case(t(2, 3, 4), t(4, 5, dtype="float16")),
            case(t(5, 4, dtype="float16"), t(4)),
            case(t(2, 3, dtype="float16"), t(2, 3, 4)),
        ],
        dtypes=FLOAT[:2],
        large=[case(t(2, 70), t(70, 67, dtype="float16"))],
    ),
    Record("einsum view", sg.einsum, np.einsum, [case("ij->ji", t(2, 3)), case("iij->ji", t(3, 3, 2))], dtypes=NUMERIC),
    Record(
        "matmul",
        sg.matmul,
        matmul,
        [
            case(t(*left), t(*right))
            for left, right in [
                ((2, 3, 4), (4, 5)),
                ((2, 3), (3, 4)),
                ((2, 3), (4, 3, 2)),
                ((2, 1, 2, 3), (3, 3, 2)),
                ((3,), (2, 3, 4)),
                ((2, 4, 3), (3,)),
                ((3,), (3,)),
            ]
        ],
        [
            error(sg.ShapeError, r"inner sizes differ: \(2, 3\) @ \(4, 3\).*\.T", t(2, 3), t(4, 3)),
            error(sg.ShapeError, "2 against 3", t(2, 3, 3), t(3, 3, 3)),
            error(sg.ShapeError, "at least 1 axis", t(3), t()),
            error(sg.DTypeError, "not bool", t(3, dtype="bool"), t(3, dtype="bool")),
        ],
        NUMERIC,
        large=[case(t(37, 70), t(70, 67)), case(t(3, 13, 33), t(3, 33, 17)), case(t(70), t(70, 35))],
    ),
    Record(
        "fused_matmul",
        sg.fused_matmul,
        fused_matmul,
        [case(t(2, 3), t(4, 3), transpose_b=True, bias=t(4), activation=name) for name in (None, *ACTIVATIONS)]
        + [case(t(3, 2), t(2, 3, 4), transpose_a=True, bias=t(2, 1))],
        [
            error(ValueError, "activation must be one of", t(2, 2), t(2, 2), activation="swish"),
            error(sg.ShapeError, "the bias", t(2, 2), t(2, 2), bias=t(3)),
        ],
        FLOAT,
        large=[case(t(15, 9), t(35, 9), transpose_b=True, bias=t(35), activation=name) for name in ACTIVATIONS],
    ),
    Record(
        "einsum",
        sg.einsum,
        np.einsum,
        [
            einsum("bij,bjk->bik", (2, 3, 4), (2, 4, 5)),
            einsum("bhqd, bhkd -> bkqh", (2, 2, 3, 2), (2, 2, 4, 2)),
            einsum("ij,jk,kl", (2, 3), (3, 4), (4, 2)),
            einsum("...ij,...j->...i", (2, 1, 2, 3), (3, 3)),
            einsum("iij,jk->ik", (3, 3, 2), (2, 2)),
            einsum("ii", (3, 3)),
            einsum("ijk->kj", (2, 3, 4)),
            einsum("ba", (2, 3)),
            einsum("i,j,->ji", (2,), (3,), ()),
            einsum("bi,bi->b", (2, 3), (2, 3)),
            einsum("ij,jk->k", (2, 1), (3, 4)),
        ],
        [
            error(sg.ShapeError, "sizes of `j` in 'ij,jk' differ.*3 against 4", "ij,jk", t(2, 3), t(4, 2)),
            error(sg.ShapeError, "has 2 inputs, but the call has 1", "i,i", t(2)),
            error(sg.ShapeError, "'ij' names 2 axes, but its operand has 1", "ij", t(2)),
            error(sg.ShapeError, "`j`, which no input has", "i->j", t(2)),
            error(sg.ShapeError, "`i` twice", "i->ii", t(2)),
            error(sg.ShapeError, "holds '1'", "i1", t(2, 2)),
            error(sg.ShapeError, r"holds '\.'", "..i", t(2, 2)),
            error(sg.ShapeError, "1 against 2", "ii", t(1, 2)),
            error(TypeError, "must be a string", 5, t(2)),
        ],
        SIGNED,
        large=[einsum("bthd,bshd->bhts", (2, 17, 3, 9), (2, 19, 3, 9))],
    ),
    Record(
        "tensordot",
        sg.tensordot,
        np.tensordot,
        [case(t(2, 3, 4), t(3, 4, 5)), case(t(2, 3, 4), t(4, 2), ((0, -1), (1, 0))), case(t(2), t(3), 0)],
        [
            error(sg.ShapeError, "paired axes differ", t(2, 1), t(3, 2), 1),
            error(sg.ShapeError, "no 2 axes", t(2), t(2)),
        ],
        SIGNED,
    ),
    Record(
        "vecdot",
        sg.vecdot,
        np.vecdot,
        [case(t(2, 3), t(3)), case(t(3, 1), t(2, 3, 4), axis=-2)],
        [error(sg.ShapeError, "paired axes differ", t(3), t(1))],
        SIGNED,
    ),
    Record("dot", sg.dot, matmul, [case(t(3), t(3))], [error(sg.ShapeError, "1 axis", t(3, 3), t(3))], SIGNED),
    Record("outer", sg.outer, np.linalg.outer, [case(t(2), t(3))], [error(sg.ShapeError, "1 axis", t(), t(3))], SIGNED),
    Record(
        "cross",
        sg.cross,
        np.linalg.cross,
        [case(t(2, 3), t(3)), case(t(3, 2), t(3, 1), axis=-2)],
        [error(sg.ShapeError, "must have size 3", t(2), t(2))],
        SIGNED,
    ),
    Record(
        "addmm",
        sg.addmm,
        lambda x, a, b, beta=1, alpha=1: beta * x + alpha * matmul(a, b),
        [case(t(4), t(2, 3), t(3, 4)), case(t(2, 1), t(2, 2, 3), t(2, 3, 4), beta=2, alpha=3)],
        dtypes=SIGNED,
    ),
    Record("kron", sg.kron, np.kron, [case(t(2, 3), t(3, 2)), case(t(2), t(2, 3))], dtypes=SIGNED),
    Record("trace", sg.trace, np.linalg.trace, [case(t(2, 3, 4)), case(t(3, 3), offset=-1)], dtypes=NUMERIC),
]
