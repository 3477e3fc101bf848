"""The image kernels against NumPy in float64, on every instruction set.

Small whole numbers make every method exact, so one misplaced pixel fails. Rounding has tests of its own.
"""

from typing import NamedTuple

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.backends import axis_maps
from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import lower
from shapegrad.shapes.spec import Spec
from tests.backends.lowered import normal, primitives, scrambled

EPSILON = 2.0**-24


def run(name, specs, arrays, arguments):
    """Return a lowering's results, and the names of its kernels."""
    program = Builder()
    views = lower(program, name, specs, [program.input(array) for array in arrays], arguments)
    assert views is not None, f"{name} was not lowered"
    return program.finish(views)(*arrays), {step.kernel for step in program.steps}


def native(name, *arrays, **arguments):
    specs, _ = primitives()[name].infer([sg.from_numpy(array) for array in arrays], arguments)
    return run(name, specs, arrays, arguments)


def reference(name, *arrays, **arguments):
    widened = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]
    with np.errstate(all="ignore"):
        results = primitives()[name].forward(*widened, **arguments)
    return results if isinstance(results, tuple) else (results,)


def assert_exact(name, *arrays, **arguments):
    results, kernels = native(name, *arrays, **arguments)
    for found, expected in zip(results, reference(name, *arrays, **arguments), strict=True):
        np.testing.assert_array_equal(found, expected, err_msg=f"{name} {[a.shape for a in arrays]} {arguments}")
    return kernels


def assert_close(name, *arrays, tolerance, **arguments):
    """Each result is within `tolerance` times its largest element."""
    results, _ = native(name, *arrays, **arguments)
    for found, expected in zip(results, reference(name, *arrays, **arguments), strict=True):
        np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max(), err_msg=name)
    return results


def whole(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


class Layer(NamedTuple):
    image: tuple[int, ...]
    outputs: int
    kernel: tuple[int, ...]
    stride: int | tuple[int, ...] = 1
    padding: int | tuple[tuple[int, int], ...] = 0
    dilation: int | tuple[int, ...] = 1
    groups: int = 1

    @property
    def geometry(self):
        rank = len(self.kernel)
        stride, dilation = (tuple(np.broadcast_to(value, rank).tolist()) for value in (self.stride, self.dilation))
        padding = tuple(map(tuple, np.broadcast_to(self.padding, (rank, 2)).tolist()))
        return {"rank": rank, "stride": stride, "padding": padding, "dilation": dilation, "groups": self.groups}

    def steps(self, draw):
        """Return the primitive, the operands and the arguments of the forward pass and of both gradients."""
        geometry = self.geometry
        padded = np.add(self.image[2:], np.sum(geometry["padding"], 1))
        spans = np.subtract(self.kernel, 1) * geometry["dilation"] + 1
        last, unread = np.divmod(padded - spans, geometry["stride"])
        x, dy = draw(*self.image), draw(self.image[0], self.outputs, *(last + 1).tolist())
        weight = draw(self.outputs, self.image[1] // self.groups, *self.kernel)
        return [
            ("conv", (x, weight, draw(self.outputs)), geometry),
            (
                "conv_transpose",
                (dy, weight, draw(self.image[1])),
                {**geometry, "output_padding": tuple(unread.tolist())},
            ),
            ("conv_weight_gradient", (x, dy), {**geometry, "kernel": self.kernel}),
        ]


# Each with the kernel of its forward pass. The sizes straddle the vector widths and the kernels' blocks.
LAYERS = {
    "one input": ("conv", Layer((3, 1, 13, 11), 33, (3, 3), padding=1)),
    "colour stem": ("conv", Layer((2, 3, 19, 17), 70, (7, 7), 2, 3)),
    "5x5 unpadded": ("conv", Layer((3, 20, 12, 11), 50, (5, 5))),
    "5x5 deep": ("conv", Layer((2, 53, 7, 6), 19, (5, 5), padding=2)),
    "1x1": ("conv", Layer((3, 67, 9, 11), 131, (1, 1))),
    "1x1 strided": ("conv", Layer((2, 17, 9, 8), 47, (1, 1), 2)),
    "strided": ("conv", Layer((3, 37, 15, 14), 53, (3, 3), 2, 1)),
    "patches": ("conv", Layer((2, 3, 17, 18), 35, (4, 4), 4)),
    "dilated": ("conv", Layer((2, 9, 9, 10), 21, (3, 3), padding=2, dilation=2)),
    "few outputs": ("conv_scatter", Layer((2, 35, 13, 21), 3, (3, 3), padding=1)),
    "few outputs, tall": (
        "conv_scatter",
        Layer((1, 40, 150, 37), 2, (3, 5), padding=((5, 0), (1, 6)), dilation=(2, 1)),
    ),
    "one output": ("conv", Layer((2, 18, 9, 7), 1, (4, 4), 2, 1)),
    "wide groups": ("conv", Layer((2, 38, 7, 9), 42, (3, 3), padding=1, groups=2)),
    "narrow groups": ("conv", Layer((2, 36, 7, 9), 36, (3, 3), padding=1, groups=9)),
    "narrow groups strided": ("conv", Layer((2, 40, 9, 8), 40, (3, 3), 2, 1, groups=5)),
    "multiplier": ("conv", Layer((2, 11, 7, 9), 22, (3, 3), padding=1, groups=11)),
    "signal": ("conv", Layer((2, 5, 301), 18, (9,), 3, 4)),
    "winograd": ("winograd", Layer((3, 23, 13, 11), 37, (3, 3), padding=1)),
    "winograd unpadded": ("winograd", Layer((2, 8, 12, 9), 9, (3, 3))),
    "winograd lopsided": ("winograd", Layer((2, 17, 7, 8), 65, (3, 3), padding=((0, 3), (2, 1)))),
    "winograd deep": ("winograd", Layer((5, 131, 5, 7), 97, (3, 3), padding=1)),
    "winograd unpacked": ("winograd", Layer((3, 131, 5, 7), 145, (3, 3), padding=1)),
    "winograd unpacked, two blocks": ("winograd", Layer((34, 170, 3, 3), 140, (3, 3), padding=1)),
    "depthwise": ("depthwise", Layer((2, 83, 9, 13), 83, (3, 3), padding=1, groups=83)),
    "depthwise strided": ("depthwise", Layer((2, 19, 14, 21), 19, (5, 5), 2, 2, groups=19)),
    "depthwise 3x3 strided": ("depthwise", Layer((2, 17, 6, 43), 17, (3, 3), 2, 1, groups=17)),
    "depthwise 5x5": ("depthwise", Layer((1, 35, 6, 27), 35, (5, 5), padding=2, groups=35)),
    "depthwise 7x7": ("depthwise", Layer((2, 33, 5, 16), 33, (7, 7), padding=3, groups=33)),
    "depthwise dilated": ("depthwise", Layer((1, 7, 9, 30), 7, (2, 3), (1, 3), 4, (3, 2), 7)),
    "depthwise causal": ("depthwise", Layer((2, 150, 75), 150, (4,), padding=((3, 0),), groups=150)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_method_is_exact_on_whole_numbers(instruction_set, name):
    rng = np.random.default_rng(0)
    kernel, layer = LAYERS[name]
    steps = layer.steps(lambda *shape: whole(rng, *shape))
    used = [assert_exact(primitive, *arrays, **arguments) for primitive, arrays, arguments in steps]
    assert kernel in used[0]
    _, (x, weight, _), geometry = steps[0]
    assert_exact("conv", channels_last(x), channels_last(weight), **geometry, activation="relu6")


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("padding", [0, 1, 4])
def test_a_depthwise_kernel_slides_along_rows_of_any_length(instruction_set, stride, padding):
    rng = np.random.default_rng(7)
    arguments = {"stride": (2, stride), "padding": ((3, 1), (padding, 1)), "dilation": (2, 1), "groups": 35}
    for width in (2, 3, 71):
        x = channels_last(whole(rng, 2, 35, 4, width))
        assert_exact("conv", x, whole(rng, 35, 1, 3, 3), whole(rng, 35), rank=2, activation="relu", **arguments)


def random_layer(rng):
    rank, groups = int(rng.choice([1, 2, 2])), int(rng.choice([1, 1, 1, 2, 5, 17]))
    inputs, outputs = rng.choice([1, 2, 3, 9, 16, 21] if groups < 5 else [1, 1, 1, 2, 4], 2).tolist()
    kernel, padding = rng.choice([1, 2, 3, 3, 3, 5], rank), rng.integers(4, size=(rank, 2))
    stride, dilation = rng.choice([1, 1, 1, 2, 3], (2, rank))
    image = np.maximum((kernel - 1) * dilation + 1 - padding.sum(1), 1) + rng.integers(12, size=rank)
    shape = (int(rng.integers(1, 4)), inputs * groups, *image.tolist())
    return Layer(shape, outputs * groups, tuple(kernel.tolist()), stride, padding, dilation, groups)


def test_random_layers_in_random_layouts_are_exact(instruction_set):
    rng = np.random.default_rng(1)
    for _ in range(50):
        for primitive, arrays, arguments in random_layer(rng).steps(lambda *shape: scrambled(rng, whole(rng, *shape))):
            assert_exact(primitive, *arrays, **arguments)


@pytest.mark.parametrize("name", ["5x5 deep", "1x1", "few outputs", "winograd", "winograd deep", "depthwise"])
def test_the_error_is_at_most_sixteen_roundings_of_the_sum_of_absolute_terms(instruction_set, name):
    rng = np.random.default_rng(2)
    for primitive, arrays, arguments in LAYERS[name][1].steps(lambda *shape: normal(rng, *shape) + 0.5):
        found, _ = native(primitive, *arrays, **arguments)
        expected = reference(primitive, *arrays, **arguments)
        scales = reference(primitive, *map(np.abs, arrays), **arguments)
        for ours, exact, scale in zip(found, expected, scales, strict=True):
            assert (np.abs(ours - exact) / scale).max() <= 16 * EPSILON


@pytest.mark.parametrize("name", LAYERS)
def test_a_nan_reaches_only_the_outputs_that_read_it(name):
    rng = np.random.default_rng(3)
    for primitive, (x, weight, bias), arguments in LAYERS[name][1].steps(lambda *shape: whole(rng, *shape))[:2]:
        x[0, -1, *(size // 2 for size in x.shape[2:])] = np.nan
        assert_exact(primitive, x, weight, bias, **arguments)


@pytest.mark.parametrize("name", ["5x5 unpadded", "1x1", "few outputs, tall", "winograd unpacked", "depthwise"])
def test_the_bits_do_not_depend_on_the_threads(threads, name):
    rng = np.random.default_rng(4)
    layer = LAYERS[name][1]
    layer = layer._replace(image=(2 * layer.image[0], *layer.image[1:]))
    for primitive, arrays, arguments in layer.steps(lambda *shape: normal(rng, *shape)):
        results = []
        for count in (1, 3):
            threads(count)
            results.append(native(primitive, *arrays, **arguments)[0])
        np.testing.assert_equal(*results)


@pytest.mark.parametrize("name", ["one input", "5x5 unpadded", "winograd", "winograd lopsided", "winograd unpacked"])
def test_pooling_inside_a_convolution_equals_pooling_beside_it(instruction_set, name):
    rng = np.random.default_rng(5)
    (_, operands, geometry), (_, _, backwards), (_, _, sized) = LAYERS[name][1].steps(lambda *shape: whole(rng, *shape))
    x, weight, _ = operands
    (y,) = reference("conv", *operands, **geometry)
    squares = {"kernel": (2, 2), "stride": (2, 2), "padding": (0, 0), "dilation": (1, 1)}
    pooled, positions = reference("max_pool", y, rank=2, ceil_mode=False, activation="relu", **squares)
    dy = whole(rng, *pooled.shape)
    axes = axis_maps.transposed(axis_maps.max_pool_maps(y.shape[2:], dy.shape[2:], **squares))
    (spread,) = reference("max_pool_gradient", dy, positions, axes=axes)

    def assert_fused(primitive, arrays, arguments, expected):
        specs = [Spec(array.shape, "float32" if array.dtype.kind == "f" else "int32") for array in expected]
        np.testing.assert_equal(run(primitive, specs, arrays, {**arguments, "unpooled": y.shape[2:]})[0], expected)

    assert_fused("conv_max_pool", operands, {**geometry, "activation": "relu"}, (pooled, positions))
    gradients = reference("conv_weight_gradient", x, spread, **sized)
    assert_fused("pooled_conv_weight_gradient", (x, dy, positions), sized, gradients)
    if name.startswith("winograd"):
        dx = reference("conv_transpose", spread, weight, **backwards)
        assert_fused("pooled_conv_transpose", (dy, positions, weight), backwards, dx)


@pytest.mark.parametrize("channels", [1, 3, 16, 51])
@pytest.mark.parametrize(("kernel", "stride", "padding", "dilation"), [(2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 1, 2)])
def test_max_pooling_picks_the_same_pixels(instruction_set, channels, kernel, stride, padding, dilation):
    rng = np.random.default_rng(6)
    window = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "padding": (padding,) * 2, "dilation": (dilation,) * 2}
    x = rng.choice([-np.inf, -1, 0, 1, 1, 2, 6, 7, np.inf, np.nan], (2, channels, 9, 12)).astype(np.float32)
    for activation, ceil_mode in [(None, False), ("relu", True), ("relu6", False)]:
        arguments = {"rank": 2, "ceil_mode": ceil_mode, "activation": activation, **window}
        assert_exact("max_pool", scrambled(rng, x), **arguments)
        _, positions = reference("max_pool", x, **arguments)
        axes = axis_maps.transposed(axis_maps.max_pool_maps(x.shape[2:], positions.shape[2:], **window))
        assert_exact("max_pool_gradient", scrambled(rng, whole(rng, *positions.shape)), positions, axes=axes)


@pytest.mark.parametrize("channels", [1, 3, 16, 51])
@pytest.mark.parametrize("mode", ["nearest", "area", "bilinear", "bicubic"])
def test_resampling_and_its_transpose_agree_to_eight_roundings(instruction_set, channels, mode):
    rng = np.random.default_rng(7)
    options = {"scale_factor": None, "mode": mode, "align_corners": None, "recompute_scale_factor": False}
    axes = axis_maps.interpolate_maps((17, 6), (5, 19), **options)
    for maps, image in [(axes, (17, 6)), (axis_maps.transposed(axes), (5, 19))]:
        assert_close("resample", scrambled(rng, normal(rng, 2, channels, *image)), axes=maps, tolerance=8 * EPSILON)


@pytest.mark.parametrize("activation", [None, "relu6"])
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((7, 1), None),
        ((70, 19), None),
        ((3, 51, 45), None),
        ((5, 3, 23, 21), None),
        ((3, 34, 7, 9), 2),
        ((2, 9, 300), 9),
    ],
)
def test_norms_agree_to_a_few_roundings(instruction_set, shape, groups, activation):
    rng = np.random.default_rng(8)
    x, dy = (scrambled(rng, normal(rng, *shape) * 2 + 1) for _ in range(2))
    weight, bias = normal(rng, 2, shape[1]) * 3
    options = {"eps": 1e-5, "activation": activation, "tolerance": 32 * EPSILON}
    if groups is None:
        _, mean, var = assert_close("batch_norm", x, weight, bias, **options)
        assert_close("batch_norm_inference", x, weight, bias, mean, var, **options)
    else:
        _, mean, var = assert_close("group_norm", x, weight, bias, groups=groups, **options)
    assert_close("channel_norm_gradient", dy, x, weight, mean, var, bias, **options)


def test_a_large_mean_does_not_swamp_the_variance(instruction_set):
    x = normal(np.random.default_rng(9), 8, 5, 40, 40) + 10_000
    (_, _, var), _ = native("batch_norm", x, *np.ones((2, 5), np.float32), eps=1e-5)
    np.testing.assert_allclose(var, x.astype(np.float64).var((0, 2, 3)), rtol=1e-5)
