"""Convolution layers."""

import math
from collections.abc import Sequence

from jaxtyping import Inexact

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.nn import functional as F
from shapegrad.nn import init
from shapegrad.nn.functional.vision.arguments import Sizes, each_axis
from shapegrad.nn.functional.vision.convolution import margins
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.ops.creation import empty
from shapegrad.ops.patterns import PadMode, pad
from shapegrad.shapes.errors import ShapeError

PAD_MODES: dict[str, PadMode] = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Convolution(Module):
    """What the plain and the transposed layers share."""

    _rank: int
    weight: Parameter
    bias: Parameter
    """None with `bias=False`. Its type leaves that out, so that code which reads it need not narrow it first."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes,
        groups: int,
        bias: bool,
        dtype: DTypeLike | None,
        transposed: bool,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups != 0 or out_channels % groups != 0:
            raise ShapeError(
                f"{in_channels} input and {out_channels} output channels do not split into {groups} groups"
            )
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.kernel_size = self._positive(kernel_size, "kernel_size")
        self.stride = self._positive(stride, "stride")
        self.dilation = self._positive(dilation, "dilation")
        self.groups = groups
        channels = (in_channels, out_channels // groups) if transposed else (out_channels, in_channels // groups)
        self.weight = Parameter(empty((*channels, *self.kernel_size), dtype=dtype))
        self.bias = Parameter(empty(out_channels, dtype=dtype)) if bias else None  # type: ignore[assignment]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw weight and bias afresh, as PyTorch does."""
        bound = 1 / math.sqrt(max(math.prod(self.weight.shape[1:]), 1))
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        defaults = {
            "padding": (0,) * self._rank,
            "dilation": (1,) * self._rank,
            "output_padding": (0,) * self._rank,
            "groups": 1,
            "padding_mode": "zeros",
        }
        changed = [
            f"{name}={getattr(self, name)!r}" for name, usual in defaults.items() if getattr(self, name, usual) != usual
        ]
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}"
        return ", ".join([sizes, *changed, *(["bias=False"] if self.bias is None else [])])

    def _positive(self, value: Sizes, name: str) -> tuple[int, ...]:
        sizes = each_axis(value, self._rank)
        if len(sizes) != self._rank:
            raise ShapeError(f"{name} must be one integer or {self._rank} of them, not {value}")
        for size in sizes:
            if size < 1:
                raise ShapeError(f"{name} must be at least 1, not {value}")
        return sizes


class _Conv(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, dtype, transposed=False
        )
        if padding_mode not in PAD_MODES:
            raise ValueError(f"padding_mode must be one of {', '.join(map(repr, PAD_MODES))}, not {padding_mode!r}")
        self.padding: tuple[int, ...] | str = padding if isinstance(padding, str) else each_axis(padding, self._rank)
        self.padding_mode = padding_mode
        # Refuses a wrong string now, not at the first call.
        margins(self.padding, self.kernel_size, self.stride, self.dilation)

    def _padded(self, x: Tensor) -> tuple[Tensor, Sizes | str]:
        """Return the input with any padding but zeros in place, and the padding that is left to the convolution."""
        if self.padding_mode == "zeros":
            return x, self.padding
        widths = ((0, 0),) * (x.ndim - self._rank) + margins(self.padding, self.kernel_size, self.stride, self.dilation)
        return pad(x, widths, mode=PAD_MODES[self.padding_mode]), 0


class _ConvTranspose(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation, groups, bias, dtype, transposed=True)
        if padding_mode != "zeros":
            raise ValueError(f"a transposed convolution's padding_mode must be 'zeros', not {padding_mode!r}")
        self.padding: tuple[int, ...] = each_axis(padding, self._rank)
        self.output_padding: tuple[int, ...] = each_axis(output_padding, self._rank)

    def _extra(self, x: Tensor, output_size: Sequence[int] | None) -> tuple[int, ...]:
        """Return the output padding, which `output_size` decides if it is given."""
        if output_size is None:
            return self.output_padding
        if len(output_size) not in (self._rank, x.ndim):
            raise ShapeError(f"output_size must have {self._rank} or {x.ndim} sizes, not {tuple(output_size)}")
        extra = []
        for axis in range(-self._rank, 0):
            span = self.dilation[axis] * (self.kernel_size[axis] - 1) + 1
            least = (x.shape[axis] - 1) * self.stride[axis] + span - 2 * self.padding[axis]
            most = least + self.stride[axis] - 1
            if not least <= output_size[axis] <= most:
                raise ShapeError(f"output_size asks for {output_size[axis]}, where {x.shape} gives {least} to {most}")
            extra.append(output_size[axis] - least)
        return tuple(extra)


class Conv1d(_Conv):
    """Maps (batch, in_channels, length) to (batch, out_channels, new_length), by `F.conv1d`.

    `weight` is (out_channels, in_channels / groups, *kernel_size). `padding_mode` is `"zeros"`, `"reflect"`,
    `"replicate"` or `"circular"`.
    """

    _rank = 1

    def forward(self, x: Inexact[Tensor, "*batch inputs length"]) -> Inexact[Tensor, "*batch outputs new_length"]:
        padded, padding = self._padded(x)
        return F.conv1d(padded, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv2d(_Conv):
    """Maps (batch, in_channels, height, width) to (batch, out_channels, new_height, new_width), by `F.conv2d`.

    `weight` is (out_channels, in_channels / groups, *kernel_size). `padding_mode` is `"zeros"`, `"reflect"`,
    `"replicate"` or `"circular"`.
    """

    _rank = 2

    def forward(
        self, x: Inexact[Tensor, "*batch inputs height width"]
    ) -> Inexact[Tensor, "*batch outputs new_height new_width"]:
        padded, padding = self._padded(x)
        return F.conv2d(padded, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class Conv3d(_Conv):
    """Maps (batch, in_channels, depth, height, width) to (batch, out_channels, *new_sizes), by `F.conv3d`.

    `weight` is (out_channels, in_channels / groups, *kernel_size). `padding_mode` is `"zeros"`, `"reflect"`,
    `"replicate"` or `"circular"`.
    """

    _rank = 3

    def forward(
        self, x: Inexact[Tensor, "*batch inputs depth height width"]
    ) -> Inexact[Tensor, "*batch outputs new_depth new_height new_width"]:
        padded, padding = self._padded(x)
        return F.conv3d(padded, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)


class ConvTranspose1d(_ConvTranspose):
    """Maps (batch, in_channels, length) to (batch, out_channels, new_length), by `F.conv_transpose1d`.

    `weight` is (in_channels, out_channels / groups, *kernel_size). A call's `output_size` overrides `output_padding`.
    """

    _rank = 1

    def forward(
        self, x: Inexact[Tensor, "*batch inputs length"], output_size: Sequence[int] | None = None
    ) -> Inexact[Tensor, "*batch outputs new_length"]:
        extra = self._extra(x, output_size)
        return F.conv_transpose1d(
            x, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose2d(_ConvTranspose):
    """Maps (batch, in_channels, height, width) to (batch, out_channels, *new_sizes), by `F.conv_transpose2d`.

    `weight` is (in_channels, out_channels / groups, *kernel_size). A call's `output_size` overrides `output_padding`.
    """

    _rank = 2

    def forward(
        self, x: Inexact[Tensor, "*batch inputs height width"], output_size: Sequence[int] | None = None
    ) -> Inexact[Tensor, "*batch outputs new_height new_width"]:
        extra = self._extra(x, output_size)
        return F.conv_transpose2d(
            x, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class ConvTranspose3d(_ConvTranspose):
    """Maps (batch, in_channels, depth, height, width) to (batch, out_channels, *new_sizes), by `F.conv_transpose3d`.

    `weight` is (in_channels, out_channels / groups, *kernel_size). A call's `output_size` overrides `output_padding`.
    """

    _rank = 3

    def forward(
        self, x: Inexact[Tensor, "*batch inputs depth height width"], output_size: Sequence[int] | None = None
    ) -> Inexact[Tensor, "*batch outputs new_depth new_height new_width"]:
        extra = self._extra(x, output_size)
        return F.conv_transpose3d(
            x, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )
