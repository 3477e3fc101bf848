"""On random graphs at awkward sizes, compiled code gives eager's bits, and both agree with the NumPy back end."""

import math
import random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import shapegrad as sg
from shapegrad.nn import functional as F

SIZES = [1, 2, 3, 5, 7, 15, 16, 17, 33, 65]
UNARY = [
    sg.tanh, sg.sigmoid, sg.sin, sg.negative, F.gelu, F.silu, F.elu, sg.Tensor.clone, sg.Tensor.detach,
    lambda x: 0.5 * x + 1, lambda x: sg.tanh(x) ** 3, lambda x: (x * x + 1).rsqrt(), lambda x: (-x * x).exp(),
    lambda x: F.softmax(x, -1), lambda x: x.astype(sg.float64).astype(sg.float32), lambda x: F.dropout(x, 0.25),
    lambda x: x - x.mean(axis=-1, keepdims=True), lambda x: x.mean(axis=0, keepdims=True), lambda x: x.mT,
    lambda x: x.permute(*reversed(range(x.ndim))), lambda x: x.reshape(-1, x.shape[-1]), lambda x: x[..., ::-1],
    lambda x: x.reshape(x.shape[::-1]), lambda x: x[::2], lambda x: x[None] if x.ndim < 4 else x[0],
    lambda x: x[[0, -1, 0]], lambda x: F.layer_norm(x, x.shape[-1:], eps=0.1),
]  # fmt: skip
KINKED = [
    F.relu,
    F.leaky_relu,
    sg.abs,
    lambda x: x.clip(-0.5, 0.5),
    lambda x: x.max(axis=-1, keepdims=True),
    lambda x: x * (x > 0.1),
]
"""Rounding can put an element on the other side of a kink, so these are left out where back ends are compared."""
BINARY = [sg.add, sg.add, sg.subtract, lambda x, y: x * sg.tanh(y), lambda x, y: x / (y * y + 1)]


class RandomGraph:
    """Builds the same computation from the same seed. Its weights are made at first use."""

    def __init__(self, seed, kinked):
        self.seed, self.unary, self.weights = seed, UNARY + KINKED * kinked, []
        self.shape = tuple(random.Random(seed).choices(SIZES[:8], k=2 + seed % 2))

    def weight(self, *shape):
        self.used += 1
        if self.used > len(self.weights):
            values = np.random.default_rng(self.used).uniform(-1, 1, shape).astype(np.float32)
            self.weights.append(sg.from_numpy(values).requires_grad_())
        return self.weights[self.used - 1]

    def partner(self, x):
        """Return an earlier value or a weight that broadcasts to `x`."""
        fitting = [each for each in self.values if each.shape in (x.shape, (*x.shape[:-1], 1), x.shape[-2:])]
        fitting += [each.mT for each in self.values if each.mT.shape == x.shape]
        fitting += [each.reshape(x.shape) for each in self.values if each.size == x.size]
        return self.choose(fitting) if self.choose(range(4)) else self.weight(x.shape[-1])

    def product(self, x):
        inner, columns = x.shape[-1], self.choose(SIZES)
        if self.choose((True, False)):
            return F.linear(x, self.weight(columns, inner) / math.sqrt(inner), self.weight(columns))
        return x @ (self.weight(inner, columns) / math.sqrt(inner) if self.choose((1, 1, 0)) else sg.tanh(x).mT / inner)

    def written(self, x):
        y = x * 1
        before = y + 1
        y[..., ::2] += self.partner(x).mean()
        y[0] = 0.5
        return y + before

    def parts(self, x):
        pieces = x.split(self.choose((1, 2, 3)) + x.shape[-1] // 4, -1)
        return sg.concat(
            [sg.tanh(piece) * index for index, piece in enumerate(pieces)][:: self.choose((1, -1, 2))], axis=-1
        )

    def __call__(self, x):
        self.choose, self.used = random.Random(self.seed).choice, 0
        self.values = [x * self.weight(x.shape[-1])]
        for _ in range(self.choose(range(3, 16))):
            x = self.choose(self.values[-3:])
            kind = self.choose(["unary"] * 5 + ["binary"] * 4 + ["product"] * 3 + ["written", "parts"])
            if kind == "unary":
                self.values.append(self.choose(self.unary)(x))
            else:
                self.values.append(
                    self.choose(BINARY)(x, self.partner(x)) if kind == "binary" else getattr(self, kind)(x)
                )
        values, self.values = self.values, None
        shown = [values[-1], self.choose(values), self.choose(values)]
        gradients = sg.gradients(sum(sg.sin(each).mean() for each in (values[0], *shown)))
        results = [each.detach().clone() for each in shown]
        with sg.no_grad():
            for weight, gradient in gradients.items():
                weight -= 0.125 * gradient
        return results + [gradients[weight] for weight in self.weights if weight in gradients]


def three_steps(seed, kinked, compile=lambda function: function):
    graph = RandomGraph(seed, kinked)
    function = compile(lambda x: graph(x))
    sg.manual_seed(0)
    return [each.numpy() for _ in range(3) for each in function(sg.randn(graph.shape))]


@pytest.mark.parametrize("exponent", [3, -2, 1.5, -0.5, 2.3])
def test_a_power_rounds_alike_wherever_its_element_falls_in_a_vector(exponent):
    def function(x, scale):
        return (x * scale) ** exponent

    compiled, x, scale = sg.compile(function), sg.randn(50, 17), sg.rand(17)
    compiled(x, scale)
    np.testing.assert_array_equal(compiled(x, scale).numpy(), function(x, scale).numpy())


@pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")
@settings(max_examples=25, phases=[Phase.generate])
@given(st.integers(0, 2**32), st.booleans())
def test_compiled_equals_eager_equals_numpy(seed, kinked):
    eager = three_steps(seed, kinked)
    np.testing.assert_equal(three_steps(seed, kinked, sg.compile), eager)
    if not kinked:
        with sg.use_backend("numpy"):
            for found, expected in zip(eager, three_steps(seed, kinked), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
