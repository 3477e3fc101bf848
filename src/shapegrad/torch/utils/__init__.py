"""`torch.utils`."""

from shapegrad.nn.hooks import RemovableHandle
from shapegrad.torch._calls import publish
from shapegrad.torch.utils import checkpoint, data

__all__ = ["RemovableHandle", "checkpoint", "data"]
_SUBMODULES = "hooks"
publish(__name__)
