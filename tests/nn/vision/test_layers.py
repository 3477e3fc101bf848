"""What needs no PyTorch: refusals, types, state and printing. Each op's own errors are in tests/ops/records."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F


def image(channels=3):
    return sg.randn(2, channels, 8, 8)


REFUSALS = {
    "kernel_size must be at least 1": (ValueError, lambda: nn.Conv2d(3, 4, 0)),
    "kernel_size must be one integer or 2": (ValueError, lambda: nn.Conv2d(3, 4, (3, 3, 3))),
    "must be an integer, not 3.0": (TypeError, lambda: nn.Conv2d(6 / 2, 4, 3)),
    "do not split into 2 groups": (ValueError, lambda: nn.Conv1d(3, 4, 3, groups=2)),
    "'same' or 'valid', not 'full'": (ValueError, lambda: nn.Conv2d(3, 4, 3, padding="full")),
    "needs a stride of 1": (ValueError, lambda: nn.Conv2d(3, 4, 3, 2, "same")),
    "padding_mode must be one of": (ValueError, lambda: nn.Conv2d(3, 4, 3, padding_mode="edge")),
    "padding_mode must be 'zeros'": (ValueError, lambda: nn.ConvTranspose2d(3, 4, 3, padding_mode="reflect")),
    "channels of the input and of the weight": (sg.ShapeError, lambda: nn.Conv2d(4, 4, 3)(image())),
    "it has 5 axes": (sg.ShapeError, lambda: nn.Conv2d(3, 4, 3)(image()[None])),
    "asks for 30, .* gives 17 to 18": (sg.ShapeError, lambda: nn.ConvTranspose2d(3, 4, 3, 2)(image(), (30, 17))),
    "output_size must have 2 or 4": (sg.ShapeError, lambda: nn.ConvTranspose2d(3, 4, 3, 2)(image(), (17,))),
    "stride is too small": (ValueError, lambda: nn.MaxPool2d(2, 0)(image())),
    "kernel_size must be an integer": (TypeError, lambda: nn.AvgPool2d(2.5)(image())),
    "divisor_override must not be 0": (ValueError, lambda: nn.AvgPool2d(2, divisor_override=0)(image())),
    "images take BatchNorm2d": (sg.ShapeError, lambda: nn.BatchNorm1d(3)(image())),
    "it has 3 axes": (sg.ShapeError, lambda: nn.BatchNorm2d(8)(image()[0])),
    "eps must not be negative": (ValueError, lambda: nn.BatchNorm2d(3, eps=-1)(image())),
    "4 channels do not split into 3": (sg.ShapeError, lambda: nn.GroupNorm(3, 4)),
    "must have 2 or 3 axes": (sg.ShapeError, lambda: nn.InstanceNorm1d(8)(image())),
    "the output's size is too small": (sg.ShapeError, lambda: nn.Upsample(scale_factor=0.01)(image())),
    "align_corners has no meaning": (ValueError, lambda: nn.Upsample(4, align_corners=True)(image())),
    "antialias needs the mode": (ValueError, lambda: F.interpolate(image(), 4, antialias=True)),
    "3 channels are no multiple of 2": (sg.ShapeError, lambda: nn.PixelShuffle(2)(image())),
    "must be multiples of 3": (sg.ShapeError, lambda: nn.PixelUnshuffle(3)(image())),
    "must be .batch, channels . 4, 9., not": (sg.ShapeError, lambda: nn.Fold(4, 2)(sg.randn(2, 8, 8))),
    "the input and the grid must be": (sg.ShapeError, lambda: F.grid_sample(image(), sg.zeros(2, 2, 8, 8))),
    "'nearest' or 'bicubic'": (ValueError, lambda: F.grid_sample(image(), sg.zeros(2, 8, 8, 2), "area")),
    "theta .* must be": (sg.ShapeError, lambda: F.affine_grid(sg.zeros(2, 3, 3), (2, 3, 8, 8))),
    "do not fit in a padded size of 8": (sg.ShapeError, lambda: nn.Unfold(9)(image())),
    "stride must be one integer or two, of at least 1": (ValueError, lambda: nn.Unfold(2, stride=0)(image())),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_with_its_cause(message):
    kind, call = REFUSALS[message]
    with pytest.raises(kind, match=message):
        call()


def test_a_refused_batch_leaves_the_statistics_alone():
    norm = nn.BatchNorm2d(3)
    for x in (image(4), sg.randn(1, 3, 1, 1)):
        with pytest.raises(sg.ShapeError):
            norm(x)
    np.testing.assert_equal([each.numpy() for each in norm.buffers()], [[0, 0, 0], [1, 1, 1], 0])


def test_without_momentum_the_statistics_average_every_batch():
    norm, batches = nn.BatchNorm1d(4, momentum=None), sg.randn(3, 10, 4)
    for batch in batches:
        norm(batch)
    np.testing.assert_allclose(norm.running_mean, batches.numpy().mean((0, 1)), atol=1e-6)
    np.testing.assert_allclose(norm.running_var, batches.numpy().var(1, ddof=1).mean(0), atol=1e-6)
    norm.reset_running_stats()
    np.testing.assert_equal([each.numpy() for each in norm.buffers()], [[0] * 4, [1] * 4, 0])


def test_layers_take_a_dtype():
    double = {"dtype": sg.float64}
    layers = [nn.Conv2d(3, 4, 3, **double), nn.BatchNorm2d(4, **double), nn.GroupNorm(2, 4, **double)]
    model = nn.Sequential(*layers, nn.ConvTranspose2d(4, 3, 3, **double))
    assert {value.dtype for value in model.state_dict().values()} == {sg.float64, sg.int64}
    assert sg.gradcheck(model, [sg.randn(2, 3, 4, 4, **double)])


def test_an_empty_batch_passes_through_and_gives_zero_gradients():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Upsample(scale_factor=2))
    y = model(image()[:0])
    y.sum().backward()
    assert y.shape == (0, 4, 6, 6)
    assert not any(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize(
    "text",
    [
        "Conv2d(4, 8, kernel_size=(3, 3), stride=(2, 1), padding=(1, 1), groups=2, bias=False)",
        "ConvTranspose1d(4, 8, kernel_size=(3,), stride=(2,), output_padding=(1,))",
        "Conv1d(4, 8, kernel_size=(3,), stride=(1,), padding='same', padding_mode='reflect')",
        "MaxPool2d(kernel_size=3, stride=2, padding=1, ceil_mode=True, dilation=2)",
        "AdaptiveAvgPool2d(output_size=(1, None))",
        "BatchNorm2d(4, eps=1e-05, momentum=None, affine=True, track_running_stats=True)",
        "GroupNorm(2, 4, eps=1e-05, affine=False)",
        "Upsample(scale_factor=2, mode='bilinear')",
    ],
)
def test_a_layer_prints_as_the_call_that_builds_it(text):
    assert repr(eval(text, vars(nn))) == text
