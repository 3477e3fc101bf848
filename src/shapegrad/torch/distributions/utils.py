"""`torch.distributions.utils`."""

from collections.abc import Sequence

from shapegrad.distributions import parameters as ours
from shapegrad.distributions.parameters import lazy_property
from shapegrad.torch._calls import publish, retyped
from shapegrad.torch._sampling import randn
from shapegrad.torch._tensor import Tensor, adopt
from shapegrad.torch._types import Device
from shapegrad.torch._types import dtype as DType

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

clamp_probs = retyped(ours.clamp_probs)
logits_to_probs = retyped(ours.logits_to_probs)
probs_to_logits = retyped(ours.probs_to_logits)
_sum_rightmost = retyped(ours.sum_rightmost)


def broadcast_all(*values: ours.Value) -> tuple[Tensor, ...]:
    return tuple([adopt(each) for each in ours.broadcast_all(*values)])


def _standard_normal(shape: Sequence[int], dtype: DType, device: Device) -> Tensor:
    return randn(shape, dtype=dtype, device=device)


publish(__name__)
