"""Special functions, under the names that PyTorch and SciPy give them, with gradients."""

import shapegrad._methods  # noqa: F401
from shapegrad.core import spelling as _spelling
from shapegrad.ops import digamma as psi
from shapegrad.ops import erf, exp2, expm1, log1p, log_softmax, logsumexp, round, sinc, softmax
from shapegrad.ops import lgamma as gammaln
from shapegrad.ops import sigmoid as expit
from shapegrad.ops.special import (
    bessel_j0,
    bessel_j1,
    betaln,
    digamma,
    entr,
    erfc,
    erfcx,
    erfinv,
    gammainc,
    gammaincc,
    i0,
    i0e,
    i1,
    i1e,
    log_ndtr,
    logit,
    multigammaln,
    ndtr,
    ndtri,
    polygamma,
    xlog1py,
    xlogy,
    zeta,
)

__all__ = [
    "bessel_j0",
    "bessel_j1",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "sinc",
    "softmax",
    "xlog1py",
    "xlogy",
    "zeta",
]

_spelling.add_hints(__name__)
