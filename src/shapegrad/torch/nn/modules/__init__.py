"""`torch.nn.modules`."""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from shapegrad.torch._calls import publish
from shapegrad.torch.nn.modules.activation import *
from shapegrad.torch.nn.modules.adaptive import *
from shapegrad.torch.nn.modules.batchnorm import *
from shapegrad.torch.nn.modules.container import *
from shapegrad.torch.nn.modules.conv import *
from shapegrad.torch.nn.modules.distance import *
from shapegrad.torch.nn.modules.dropout import *
from shapegrad.torch.nn.modules.flatten import *
from shapegrad.torch.nn.modules.instancenorm import *
from shapegrad.torch.nn.modules.lazy import *
from shapegrad.torch.nn.modules.linear import *
from shapegrad.torch.nn.modules.loss import *
from shapegrad.torch.nn.modules.module import *
from shapegrad.torch.nn.modules.normalization import *
from shapegrad.torch.nn.modules.padding import *
from shapegrad.torch.nn.modules.pooling import *
from shapegrad.torch.nn.modules.rnn import *
from shapegrad.torch.nn.modules.sparse import *
from shapegrad.torch.nn.modules.transformer import *
from shapegrad.torch.nn.modules.upsampling import *

if not TYPE_CHECKING:
    from shapegrad.torch.nn.modules import utils  # noqa: F401

    __all__ = [name for name, value in globals().items() if isinstance(value, type)]

_SUBMODULES = "channelshuffle fold pixelshuffle"
publish(__name__)
