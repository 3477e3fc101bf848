"""`torch.utils.tensorboard`, which is tensorboardX's writer. That library takes our tensors as it does PyTorch's."""

from typing import Any

from shapegrad.torch._calls import publish

try:
    from tensorboardX import SummaryWriter as _Writer  # type: ignore[import-not-found, unused-ignore]
except ImportError as error:
    raise ImportError("torch.utils.tensorboard needs tensorboardX here: pip install tensorboardX") from error


class SummaryWriter(_Writer):  # type: ignore[misc, unused-ignore]
    def __init__(self, log_dir: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(None if log_dir is None else str(log_dir), *args, **kwargs)
        self.log_dir = self.logdir


__all__ = ["SummaryWriter"]
_SUBMODULES = "writer"
publish(__name__)
