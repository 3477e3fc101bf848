"""`torch.optim`."""

from typing import Any

from shapegrad import optim as ours
from shapegrad.torch._calls import publish
from shapegrad.torch.optim import lr_scheduler, swa_utils
from shapegrad.torch.optim._optimizer import Fused, Optimizer, required


class SGD(Fused, ours.SGD):
    _switches = "foreach differentiable fused"
    _counts_steps = False


class Adam(Fused, ours.Adam):
    _switches = "foreach capturable differentiable fused"


class AdamW(Adam, ours.AdamW): ...


class Adagrad(Fused, ours.Adagrad):
    _switches = "foreach differentiable fused"


class Adadelta(Fused, ours.Adadelta): ...


class Adamax(Fused, ours.Adamax): ...


class ASGD(Fused, ours.ASGD): ...


class NAdam(Fused, ours.NAdam): ...


class RAdam(Fused, ours.RAdam): ...


class RMSprop(Fused, ours.RMSprop): ...


class Rprop(Fused, ours.Rprop): ...


class LBFGS(ours.LBFGS, Optimizer): ...  # type: ignore[misc]


ParamsT = StateDict = Any

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "Optimizer", "RAdam", "RMSprop",
    "Rprop", "lr_scheduler", "required", "swa_utils",
]  # fmt: skip
_SUBMODULES = "adadelta adagrad adam adamax adamw asgd lbfgs nadam optimizer radam rmsprop rprop sgd"
publish(__name__)
