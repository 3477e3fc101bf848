"""`torch.quantization`: only the markers that a float model carries so that it can be quantised later."""

from shapegrad.torch._calls import publish
from shapegrad.torch.nn import Identity

__all__ = ["DeQuantStub", "QuantStub"]


class QuantStub(Identity): ...


class DeQuantStub(Identity): ...


publish(__name__)
