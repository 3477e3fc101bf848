"""`torch.nn.init`."""

from shapegrad.nn import init as ours
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant",
    "constant_",
    "dirac",
    "dirac_",
    "eye",
    "eye_",
    "kaiming_normal",
    "kaiming_normal_",
    "kaiming_uniform",
    "kaiming_uniform_",
    "normal",
    "normal_",
    "ones_",
    "orthogonal",
    "orthogonal_",
    "sparse",
    "sparse_",
    "trunc_normal_",
    "uniform",
    "uniform_",
    "xavier_normal",
    "xavier_normal_",
    "xavier_uniform",
    "xavier_uniform_",
    "zeros_",
]

calculate_gain = ours.calculate_gain
ones_ = ours.ones_
zeros_ = ours.zeros_
trunc_normal_ = ours.trunc_normal_
# The names without an underscore are deprecated, and still widely used.
constant_ = constant = ours.constant_
dirac_ = dirac = ours.dirac_
eye_ = eye = ours.eye_
kaiming_normal_ = kaiming_normal = ours.kaiming_normal_
kaiming_uniform_ = kaiming_uniform = ours.kaiming_uniform_
normal_ = normal = ours.normal_
orthogonal_ = orthogonal = ours.orthogonal_
sparse_ = sparse = ours.sparse_
uniform_ = uniform = ours.uniform_
xavier_normal_ = xavier_normal = ours.xavier_normal_
xavier_uniform_ = xavier_uniform = ours.xavier_uniform_

_calculate_fan_in_and_fan_out = ours.fans
_no_grad_fill_ = ours.constant_
_no_grad_normal_ = ours.normal_
_no_grad_trunc_normal_ = ours.trunc_normal_
_no_grad_uniform_ = ours.uniform_
_no_grad_zero_ = ours.zeros_


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    return ours.fans(tensor)[("fan_in", "fan_out").index(mode.lower())]


publish(__name__)
