"""Norm layers with one weight and bias for each channel."""

from jaxtyping import Float

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.nn import functional as F
from shapegrad.nn import init
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Buffer, Parameter
from shapegrad.ops.assignment import assign_
from shapegrad.ops.creation import ones, zeros
from shapegrad.shapes.errors import ShapeError


class _ChannelNorm(Module):
    weight: Parameter
    bias: Parameter
    """None with `affine=False`. Their type leaves that out, so that code which reads them need not narrow it first."""

    def __init__(self, channels: int, eps: float, affine: bool, dtype: DTypeLike | None) -> None:
        super().__init__()
        self.eps = eps
        self.affine = affine
        self.weight = Parameter(ones(channels, dtype=dtype)) if affine else None  # type: ignore[assignment]
        self.bias = Parameter(zeros(channels, dtype=dtype)) if affine else None  # type: ignore[assignment]

    def reset_parameters(self) -> None:
        """Make the layer as it was when new."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class _TrackingNorm(_ChannelNorm):
    """A norm that can keep running statistics, for use after `eval()`."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    """Like `weight`, these three are None if they are turned off."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_features, eps, affine, dtype)
        self.num_features = num_features
        self.momentum = momentum
        self.track_running_stats = track_running_stats
        if track_running_stats:
            self.running_mean = Buffer(zeros(num_features, dtype=dtype))
            self.running_var = Buffer(ones(num_features, dtype=dtype))
            self.num_batches_tracked = Buffer(zeros((), dtype="int64"))
        else:
            self.running_mean = self.running_var = self.num_batches_tracked = None  # type: ignore[assignment]

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        for statistic, start in ((self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)):
            if statistic is not None:
                assign_(statistic, start)

    def reset_parameters(self) -> None:
        """Make the layer as it was when new."""
        super().reset_parameters()
        self.reset_running_stats()

    def extra_repr(self) -> str:
        options = ("eps", "momentum", "affine", "track_running_stats")
        return ", ".join([str(self.num_features), *(f"{name}={getattr(self, name)}" for name in options)])


class _BatchNorm(_TrackingNorm):
    def _normalize(self, x: Tensor) -> Tensor:
        if not self.training and self.running_mean is not None:
            return F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        seen = self.num_batches_tracked
        if not self.training or not self.track_running_stats or seen is None:
            return F.batch_norm(x, None, None, self.weight, self.bias, training=True, eps=self.eps)
        counted = seen + 1
        momentum = 1 / counted if self.momentum is None else self.momentum
        y = F.batch_norm(x, self.running_mean, self.running_var, self.weight, self.bias, True, momentum, self.eps)
        assign_(seen, counted)
        return y


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (batch, num_features) or (batch, num_features, length), by `F.batch_norm`.

    With `momentum=None`, the running statistics are the plain average of all batches.
    """

    def forward(self, x: Float[Tensor, "batch channels *length"]) -> Float[Tensor, "batch channels *length"]:
        if x.ndim > 3:
            raise ShapeError(
                f"BatchNorm1d: the input must have 2 or 3 axes, not {x.shape}", hint="images take BatchNorm2d"
            )
        return self._normalize(x)


class BatchNorm2d(_BatchNorm):
    """Normalises each channel of (batch, num_features, height, width), by `F.batch_norm`.

    With `momentum=None`, the running statistics are the plain average of all batches.
    """

    def forward(self, x: Float[Tensor, "batch channels height width"]) -> Float[Tensor, "batch channels height width"]:
        return self._normalize(x)


class BatchNorm3d(_BatchNorm):
    """Normalises each channel of (batch, num_features, depth, height, width), by `F.batch_norm`.

    With `momentum=None`, the running statistics are the plain average of all batches.
    """

    def forward(
        self, x: Float[Tensor, "batch channels depth height width"]
    ) -> Float[Tensor, "batch channels depth height width"]:
        return self._normalize(x)


class _InstanceNorm(_TrackingNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype=dtype)

    def _normalize(self, x: Tensor, rank: int) -> Tensor:
        if x.ndim == rank + 1:
            return self._normalize(x[None], rank)[0]
        if x.ndim != rank + 2:
            raise ShapeError(f"InstanceNorm{rank}d: the input must have {rank + 1} or {rank + 2} axes, not {x.shape}")
        own = self.training or not self.track_running_stats
        momentum = 0.0 if self.momentum is None else self.momentum
        return F.instance_norm(x, self.running_mean, self.running_var, self.weight, self.bias, own, momentum, self.eps)


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample of (batch, num_features, length), by `F.instance_norm`."""

    def forward(self, x: Float[Tensor, "*batch channels length"]) -> Float[Tensor, "*batch channels length"]:
        return self._normalize(x, 1)


class InstanceNorm2d(_InstanceNorm):
    """Normalises each channel of each sample of (batch, num_features, height, width), by `F.instance_norm`."""

    def forward(
        self, x: Float[Tensor, "*batch channels height width"]
    ) -> Float[Tensor, "*batch channels height width"]:
        return self._normalize(x, 2)


class InstanceNorm3d(_InstanceNorm):
    """Normalises each channel of each sample of (batch, num_features, depth, height, width), by `F.instance_norm`."""

    def forward(
        self, x: Float[Tensor, "*batch channels depth height width"]
    ) -> Float[Tensor, "*batch channels depth height width"]:
        return self._normalize(x, 3)


class GroupNorm(_ChannelNorm):
    """Normalises each sample of (batch, num_channels, ...) in `num_groups` groups of channels, by `F.group_norm`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups != 0:
            raise ShapeError(f"{num_channels} channels do not split into {num_groups} groups")
        super().__init__(num_channels, eps, affine, dtype)
        self.num_groups = num_groups
        self.num_channels = num_channels

    def forward(self, x: Float[Tensor, "batch channels *image"]) -> Float[Tensor, "batch channels *image"]:
        return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}"
