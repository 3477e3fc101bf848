"""`torch.special`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from shapegrad import special as ours
from shapegrad.torch import log_softmax, logit, logsumexp, polygamma, round, softmax, xlogy
from shapegrad.torch import mvlgamma as multigammaln
from shapegrad.torch._calls import binary, publish, unary
from shapegrad.torch._tensor import Tensor

__all__ = [
    "bessel_j0", "bessel_j1", "digamma", "entr", "erf", "erfc", "erfcx", "erfinv", "exp2", "expit", "expm1", "gammainc",
    "gammaincc", "gammaln", "i0", "i0e", "i1", "i1e", "log1p", "log_ndtr", "log_softmax", "logit", "logsumexp",
    "modified_bessel_i0", "modified_bessel_i1", "multigammaln", "ndtr", "ndtri", "polygamma", "psi", "round", "sinc",
    "softmax", "spherical_bessel_j0", "xlog1py", "xlogy", "zeta",
]  # fmt: skip

entr = unary(ours.entr)
erf = unary(ours.erf)
erfc = unary(ours.erfc)
erfcx = unary(ours.erfcx)
erfinv = unary(ours.erfinv)
exp2 = unary(ours.exp2)
expit = unary(ours.expit)
expm1 = unary(ours.expm1)
gammaln = unary(ours.gammaln)
i0e = unary(ours.i0e)
i1e = unary(ours.i1e)
log1p = unary(ours.log1p)
log_ndtr = unary(ours.log_ndtr)
ndtr = unary(ours.ndtr)
ndtri = unary(ours.ndtri)
sinc = unary(ours.sinc)
digamma = psi = unary(ours.digamma)
i0 = unary(ours.i0)
i1 = unary(ours.i1)
gammainc = binary(ours.gammainc)
gammaincc = binary(ours.gammaincc)
xlog1py = binary(ours.xlog1py)
zeta = binary(ours.zeta)


def _without_gradient(op: Callable[[Tensor], Any]) -> Callable[[Tensor], Tensor]:
    """PyTorch does not differentiate these. `sg.special` does."""

    def function(input: Tensor) -> Tensor:
        return op(input.detach())

    return function


bessel_j0 = _without_gradient(ours.bessel_j0)
bessel_j1 = _without_gradient(ours.bessel_j1)
modified_bessel_i0 = _without_gradient(ours.i0)
modified_bessel_i1 = _without_gradient(ours.i1)
spherical_bessel_j0 = _without_gradient(lambda x: ours.sinc(x / math.pi))

publish(__name__)
