"""Functions on (batch, channels, ...) tensors: convolution, pooling, resizing and per-channel norms."""
