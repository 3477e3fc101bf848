"""`torch.optim.swa_utils`."""

from shapegrad.optim import swa_utils as ours
from shapegrad.optim.swa_utils import get_ema_avg_fn, get_ema_multi_avg_fn, update_bn
from shapegrad.torch._calls import publish
from shapegrad.torch.nn.modules.module import Layer
from shapegrad.torch.optim.lr_scheduler import LRScheduler


class AveragedModel(ours.AveragedModel, Layer): ...


class SWALR(ours.SWALR, LRScheduler): ...


__all__ = ["SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "update_bn"]
publish(__name__)
