"""`torch.cuda.amp`: the older spelling of `torch.amp`."""

from typing import Any

from shapegrad.torch import amp
from shapegrad.torch._calls import publish
from shapegrad.torch.amp import custom_bwd, custom_fwd


class autocast(amp.autocast):
    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled)


class GradScaler(amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]
_SUBMODULES = "autocast_mode grad_scaler"
publish(__name__)
