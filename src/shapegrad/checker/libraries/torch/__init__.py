"""PyTorch. The dialect is read from its source, but for the parts that have no bearing on shapes or that need a CPU."""

from shapegrad.checker.libraries.torch import devices, gradients, layers, tensors, training

__all__ = ["devices", "gradients", "layers", "tensors", "training"]
