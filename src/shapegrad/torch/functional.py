"""`torch.functional`, where some of the top-level functions also are."""

from shapegrad.torch import broadcast_tensors, cdist, einsum, meshgrid, norm, split, tensordot, unique
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor
from shapegrad.torch.nn import functional as F

__all__ = ["F", "Tensor", "broadcast_tensors", "cdist", "einsum", "meshgrid", "norm", "split", "tensordot", "unique"]

publish(__name__)
