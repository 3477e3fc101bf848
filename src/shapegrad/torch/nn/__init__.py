"""`torch.nn`."""

# ruff: noqa: F403, F405

from typing import TYPE_CHECKING

from shapegrad.torch._calls import publish
from shapegrad.torch.nn import attention, functional, init, modules, parallel, parameter, quantized, utils
from shapegrad.torch.nn.modules import *
from shapegrad.torch.nn.parallel import DataParallel as DataParallel
from shapegrad.torch.nn.parameter import *

if not TYPE_CHECKING:
    __all__ = [*modules.__all__, "DataParallel", "Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter"]
    __all__ += ["attention", "functional", "init", "modules", "parallel", "parameter", "quantized", "utils"]

publish(__name__)
