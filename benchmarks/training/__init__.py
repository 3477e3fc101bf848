"""Training steps of four models, in shapegrad, PyTorch and JAX."""
