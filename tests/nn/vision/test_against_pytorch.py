"""Each layer is built alike in both libraries, given the same weights, and must give the same results and state."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::UserWarning")]


def case(shape, name, *args, **kwargs):
    shown = [*map(str, args), *(f"{key}={value}" for key, value in kwargs.items())]
    return pytest.param(shape, name, args, kwargs, id=f"{name}({', '.join(shown)}) {shape}")


IMAGE, SIGNAL, VOLUME = (3, 6, 11, 14), (3, 6, 17), (2, 6, 5, 6, 7)
CASES = [
    case(SIGNAL, "Conv1d", 6, 10, 3),
    case(SIGNAL[1:], "Conv1d", 6, 4, 4, 2, 3, 2, 2, False),
    case(SIGNAL, "Conv1d", 6, 6, 4, padding="same", groups=6, padding_mode="circular"),
    case((3, 9, 11, 14), "Conv2d", 9, 17, 3, padding=1),
    case(IMAGE[1:], "Conv2d", 6, 5, (2, 5), (2, 1), (0, 3), (3, 1)),
    case(IMAGE, "Conv2d", 6, 12, 3, 2, 1, groups=6),
    case(IMAGE, "Conv2d", 6, 3, (4, 2), padding="same", dilation=(1, 3), groups=3),
    case(IMAGE, "Conv2d", 6, 3, 1, padding="valid", bias=False),
    *(case(IMAGE, "Conv2d", 6, 4, 3, 1, (2, 1), padding_mode=mode) for mode in ("reflect", "replicate", "circular")),
    case(SIGNAL, "ConvTranspose1d", 6, 4, 5, 3, 2, 1, 2),
    case(IMAGE, "ConvTranspose2d", 6, 3, 4, 2, 1),
    case(IMAGE[1:], "ConvTranspose2d", 6, 6, (2, 3), (3, 2), (0, 2), (2, 1), 6, False, (1, 2)),
    case(IMAGE, "ConvTranspose2d", 6, 4, 3, 1, 1, 1, dilation=2),
    case(SIGNAL, "MaxPool1d", 3, 2, 1),
    case(IMAGE, "MaxPool2d", 2),
    case(IMAGE[1:], "MaxPool2d", (3, 2), (2, 3), 1, (2, 1), ceil_mode=True),
    case(SIGNAL, "AvgPool1d", 4, 3, 2, True, False),
    case(IMAGE, "AvgPool2d", 3, 2, 1),
    case(IMAGE, "AvgPool2d", 3, 3, 1, True),
    case(IMAGE, "AvgPool2d", (2, 3), divisor_override=5),
    case(SIGNAL[1:], "AdaptiveAvgPool1d", 5),
    case(IMAGE, "AdaptiveAvgPool2d", 1),
    case(IMAGE, "AdaptiveAvgPool2d", (None, 20)),
    case(SIGNAL, "AdaptiveMaxPool1d", 5),
    case(IMAGE, "AdaptiveMaxPool2d", (4, 3)),
    case(SIGNAL[:2], "BatchNorm1d", 6),
    case(SIGNAL, "BatchNorm1d", 6, momentum=None),
    case(IMAGE, "BatchNorm2d", 6, 1e-2, 0.3),
    case(IMAGE, "BatchNorm2d", 6, affine=False),
    case(IMAGE, "BatchNorm2d", 6, track_running_stats=False),
    case(SIGNAL[1:], "InstanceNorm1d", 6),
    case(IMAGE, "InstanceNorm2d", 6, affine=True, track_running_stats=True),
    case(IMAGE, "GroupNorm", 2, 6),
    case(VOLUME, "GroupNorm", 1, 6, affine=False),
    case(IMAGE, "Upsample", scale_factor=2),
    case(IMAGE, "Upsample", scale_factor=(1.7, 0.6)),
    case(IMAGE, "Upsample", (7, 30), mode="nearest-exact"),
    case(IMAGE, "Upsample", (7, 5), mode="area"),
    case(SIGNAL, "Upsample", 40, mode="linear", align_corners=True),
    case(IMAGE, "Upsample", scale_factor=1.3, mode="bilinear"),
    case(IMAGE, "Upsample", scale_factor=1.3, mode="bilinear", recompute_scale_factor=True),
    case(IMAGE, "Upsample", (20, 9), mode="bicubic"),
    case(IMAGE, "Upsample", (20, 9), mode="bicubic", align_corners=True),
    case(VOLUME, "Upsample", scale_factor=2, mode="trilinear"),
    case(IMAGE, "UpsamplingNearest2d", scale_factor=3),
    case(IMAGE, "UpsamplingBilinear2d", (5, 20)),
    case(VOLUME, "Conv3d", 6, 4, (2, 3, 3), (1, 2, 1), 1, groups=2),
    case(VOLUME[1:], "ConvTranspose3d", 6, 2, 3, 2, 1, 1),
    case(VOLUME, "MaxPool3d", 3, 2, 1),
    case(VOLUME, "AvgPool3d", (1, 2, 3), divisor_override=2),
    case(VOLUME, "AdaptiveAvgPool3d", (2, None, 3)),
    case(VOLUME[1:], "AdaptiveMaxPool3d", 2),
    case(VOLUME, "BatchNorm3d", 6),
    case(VOLUME, "InstanceNorm3d", 6),
    case(IMAGE, "Unfold", (2, 3), (2, 1), (0, 1), (1, 3)),
    case(IMAGE[1:], "Unfold", 4, stride=4),
    case((2, 18, 36), "Fold", (11, 10), (2, 3), (2, 1), (0, 1), (1, 3)),
    case((8, 6), "Fold", (4, 6), 2, stride=2),
    case((2, 18, 3, 4), "PixelShuffle", 3),
    case((2, 3, 4, 6), "PixelUnshuffle", 2),
]


def assert_close(ours, theirs):
    expected = theirs.detach().numpy()
    assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(ours.numpy(), expected, rtol=0, atol=2e-5 * max(np.abs(expected).max(), 1))


@pytest.mark.parametrize(("shape", "name", "args", "kwargs"), CASES)
def test_outputs_gradients_and_state_match(backend, shape, name, args, kwargs):
    random = np.random.default_rng(0)
    ours, theirs = getattr(nn, name)(*args, **kwargs), getattr(torch.nn, name)(*args, **kwargs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for parameter in theirs.parameters():
        parameter.data = torch.tensor(random.standard_normal(parameter.shape, np.float32))
    ours.load_state_dict({key: sg.tensor(value.numpy()) for key, value in theirs.state_dict().items()})

    for training in (True, True, False):
        values = random.standard_normal(shape, np.float32) * 2 + 1
        our_x, their_x = sg.tensor(values, requires_grad=True), torch.tensor(values, requires_grad=True)
        our_y, their_y = ours.train(training)(our_x), theirs.train(training)(their_x)
        assert_close(our_y, their_y)
        dy = random.standard_normal(our_y.shape, np.float32)
        our_y.backward(sg.tensor(dy))
        their_y.backward(torch.tensor(dy))
        for our, their in zip([our_x, *ours.parameters()], [their_x, *theirs.parameters()], strict=True):
            assert_close(our.grad, their.grad)
        for key, value in theirs.state_dict().items():
            assert_close(ours.state_dict()[key], value)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("target", [{"size": (4, 5)}, {"size": (30, 3)}, {"size": 1}, {"scale_factor": 0.45}], ids=str)
def test_antialiasing_matches(backend, mode, target):
    our_x = sg.randn(*IMAGE, requires_grad=True)
    their_x = torch.tensor(our_x.numpy(), requires_grad=True)
    our_y = nn.functional.interpolate(our_x, mode=mode, antialias=True, **target)
    their_y = torch.nn.functional.interpolate(their_x, mode=mode, antialias=True, **target)
    assert_close(our_y, their_y)
    our_y.sin().sum().backward()
    their_y.sin().sum().backward()
    assert_close(our_x.grad, their_x.grad)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_warping_matches(mode, padding_mode, align_corners):
    random = np.random.default_rng(0)
    values = random.standard_normal(IMAGE), 2 * random.standard_normal((3, 2, 3))
    results = []
    for library in (sg, torch):
        x, theta = (library.tensor(each, requires_grad=True) for each in values)
        grid = library.nn.functional.affine_grid(theta, (3, 6, 5, 8), align_corners)
        y = library.nn.functional.grid_sample(x, grid, mode, padding_mode, align_corners)
        (y.sin().sum() + grid.sum()).backward()
        results.append((grid, y, x.grad, theta.grad))
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("size", [(21, 28), (3, 4, 22, 27)])
def test_output_size_picks_the_same_padding(size):
    theirs = torch.nn.ConvTranspose2d(6, 4, 3, 2, 1)
    ours = nn.ConvTranspose2d(6, 4, 3, 2, 1)
    ours.load_state_dict({key: sg.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
    x = sg.randn(*IMAGE)
    assert_close(ours(x, size), theirs(torch.tensor(x.numpy()), size))


@pytest.mark.parametrize("name", ["Conv2d", "ConvTranspose2d"])
def test_weights_start_in_the_same_range(name):
    ours, theirs = (getattr(library, name)(32, 200, 3, groups=2) for library in (nn, torch.nn))
    for our, their in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert abs(our).max().item() == pytest.approx(their.abs().max().item(), rel=0.1)


@pytest.mark.parametrize("shape", [SIGNAL, IMAGE, VOLUME])
@pytest.mark.parametrize("is_batched", [True, False])
def test_indices_and_unpooling_match(shape, is_batched, backend):
    rank, x = len(shape) - 2, sg.randn(shape[not is_batched :]).round().numpy()  # Rounded, for ties.
    found = []
    for library, layers in ((sg, nn), (torch, torch.nn)):
        values, indices = getattr(layers, f"MaxPool{rank}d")(3, 2, 1, 1, True)(library.tensor(x))
        unpooled = getattr(layers, f"MaxUnpool{rank}d")(3, 2, 1)(values, indices, output_size=x.shape[-rank:])
        adaptive = getattr(layers, f"AdaptiveMaxPool{rank}d")(3, return_indices=True)(library.tensor(x))
        found.append([values, indices, unpooled, *adaptive])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)
