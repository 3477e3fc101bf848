"""Lowerings of convolution, pooling and the norms over images. Their results are channels-last in memory."""

from shapegrad.backends.native.vision import channel_norm, convolution, pooling  # noqa: F401
