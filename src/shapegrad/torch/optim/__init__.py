"""`torch.optim`."""

from typing import Any

from shapegrad import optim as ours
from shapegrad.torch._calls import publish
from shapegrad.torch.optim import lr_scheduler, swa_utils
from shapegrad.torch.optim._optimizer import Fused, Optimizer, required

_USUAL = "foreach differentiable capturable"


class SGD(Fused, ours.SGD, switches="foreach differentiable fused"):
    _counts_steps = False


class Adam(Fused, ours.Adam, switches=f"{_USUAL} fused"): ...


class AdamW(Adam, ours.AdamW, switches=f"{_USUAL} fused"): ...


class Adagrad(Fused, ours.Adagrad, switches="foreach differentiable fused"): ...


class Adadelta(Fused, ours.Adadelta, switches=_USUAL): ...


class Adamax(Fused, ours.Adamax, switches=_USUAL): ...


class ASGD(Fused, ours.ASGD, switches=_USUAL): ...


class NAdam(Fused, ours.NAdam, switches=_USUAL): ...


class RAdam(Fused, ours.RAdam, switches=_USUAL): ...


class RMSprop(Fused, ours.RMSprop, switches=_USUAL): ...


class Rprop(Fused, ours.Rprop, switches=_USUAL): ...


class SparseAdam(Fused, ours.SparseAdam): ...


class LBFGS(ours.LBFGS, Optimizer): ...  # type: ignore[misc]


ParamsT = StateDict = Any

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "Optimizer", "RAdam", "RMSprop",
    "Rprop", "SparseAdam", "lr_scheduler", "required", "swa_utils",
]  # fmt: skip
_SUBMODULES = "adadelta adagrad adam adamax adamw asgd lbfgs nadam optimizer radam rmsprop rprop sgd sparse_adam"
publish(__name__)
