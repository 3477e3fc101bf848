"""Lowerings of convolution, pooling and the norms over images."""
