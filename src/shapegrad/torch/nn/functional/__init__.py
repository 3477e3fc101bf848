"""`torch.nn.functional`."""

# ruff: noqa: F403

from typing import TYPE_CHECKING

from shapegrad.torch._calls import publish
from shapegrad.torch.nn import _reduction
from shapegrad.torch.nn.functional import _activation, _loss, _sequence, _vision
from shapegrad.torch.nn.functional._activation import *
from shapegrad.torch.nn.functional._loss import *
from shapegrad.torch.nn.functional._sequence import *
from shapegrad.torch.nn.functional._vision import *

_Reduction = _reduction

if not TYPE_CHECKING:
    __all__ = [name for part in (_activation, _loss, _sequence, _vision) for name in part.__all__]

publish(__name__)
