import math
import tracemalloc

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import init

FAN_IN, FAN_OUT = 30 * 9, 50 * 9


@pytest.mark.parametrize(
    ("fill", "mean", "std", "bound"),
    [
        (lambda w: init.uniform_(w, 1, 3), 2, 1 / math.sqrt(3), 3),
        (lambda w: init.normal_(w, 1, 2), 1, 2, math.inf),
        (lambda w: init.trunc_normal_(w, a=-1, b=1), 0, 0.5396, 1),
        (init.xavier_uniform_, 0, math.sqrt(2 / (FAN_IN + FAN_OUT)), math.sqrt(6 / (FAN_IN + FAN_OUT))),
        (lambda w: init.xavier_normal_(w, 2), 0, math.sqrt(8 / (FAN_IN + FAN_OUT)), math.inf),
        (lambda w: init.kaiming_uniform_(w, math.sqrt(5)), 0, 1 / math.sqrt(3 * FAN_IN), 1 / math.sqrt(FAN_IN)),
        (lambda w: init.kaiming_normal_(w, mode="fan_out", nonlinearity="relu"), 0, math.sqrt(2 / FAN_OUT), math.inf),
    ],
)
def test_samples_have_the_promised_spread(fill, mean, std, bound):
    weight = nn.Parameter(sg.zeros(50, 30, 3, 3))
    assert fill(weight) is weight and weight.is_leaf
    values = weight.numpy()
    assert values.mean() == pytest.approx(mean, abs=0.04 * std) and values.std() == pytest.approx(std, rel=0.03)
    assert abs(values).max() <= bound * (1 + 1e-6)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)])
def test_orthogonal_has_equal_singular_values(shape):
    weight = init.orthogonal_(sg.zeros(shape), gain=2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(weight)[1], 2, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(70_001,), (301, 333), (2, 3, 70_001)])
def test_a_large_tensor_gets_the_samples_of_one_whole_draw(shape, dtype):
    ours, whole = sg.Generator(3), sg.Generator(3)
    weight = sg.zeros(shape[::-1], dtype=dtype).permute(*reversed(range(len(shape))))
    expected = sg.randn(shape, dtype=dtype, generator=whole) * 0.375 + 1.0
    np.testing.assert_array_equal(init.normal_(weight, 1.0, 0.375, ours), expected)
    expected = sg.rand(shape, dtype=dtype, generator=whole) * 0.75
    np.testing.assert_array_equal(init.uniform_(weight, 0.0, 0.75, ours), expected)


def test_truncation_redraws_only_the_samples_outside():
    whole = sg.randn(400, 400, dtype="float64", generator=sg.Generator(3)).numpy()
    values = init.trunc_normal_(sg.zeros(400, 400, dtype="float64"), generator=sg.Generator(3)).numpy()
    np.testing.assert_array_equal(values == whole, abs(whole) <= 2)


def test_a_compiled_function_fills_afresh():
    weight = sg.zeros(300, 300)
    fill = sg.compile(lambda: init.normal_(weight).sum())
    assert len({fill().item() for _ in range(4)}) == 4


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Embedding(3000, 1000),
        lambda: nn.Embedding.from_pretrained(sg.ones(3000, 1000)),
        lambda: nn.Linear(3_000_000, 1),
        lambda: nn.Conv2d(600, 600, 3),
        lambda: nn.GRU(700, 700),
        lambda: nn.MultiheadAttention(900, 2),
        lambda: nn.Linear(3000, 1000).apply(lambda layer: init.trunc_normal_(layer.weight, std=0.02)),
        lambda: nn.Linear(3000, 1000).apply(lambda layer: init.zeros_(layer.weight)),
    ],
)
def test_building_a_layer_takes_little_more_memory_than_its_weights(build):
    tracemalloc.start()
    try:
        size = sum(parameter.numel() * 4 for parameter in build().parameters())
        assert tracemalloc.get_traced_memory()[1] < 1.25 * size
    finally:
        tracemalloc.stop()


def test_a_view_of_a_parameter_can_be_filled():
    weight = nn.Parameter(sg.zeros(2, 2))
    init.constant_(weight[1], 7)
    assert weight.tolist() == [[0, 0], [7, 7]]


def test_bad_arguments_are_named():
    with pytest.raises(sg.ShapeError, match="at least 2 axes"):
        init.xavier_uniform_(sg.zeros(3))
    with pytest.raises(ValueError, match="no gain is known for 'gelu'"):
        init.calculate_gain("gelu")


def test_a_model_built_without_drawing_is_loud_until_it_is_loaded():
    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.layers = nn.Sequential(nn.Embedding(9, width, padding_idx=0), nn.TransformerEncoderLayer(width, 2, 8))
            self.gate, self.table = nn.GRU(width, width), nn.Parameter(sg.empty(width, width))
            nn.init.orthogonal_(nn.init.trunc_normal_(self.table))
            self.fixed = nn.Buffer(nn.init.normal_(sg.empty(width), generator=sg.Generator(1)), persistent=False)

        def forward(self, ids):
            return self.gate(self.layers(ids))[0] @ self.table + self.fixed

    drawn, ids = Model(4).eval(), sg.tensor([[1, 2]])
    generator = sg.manual_seed(0)
    skipped = nn.utils.skip_init(Model, width=4).eval()
    assert generator.get_state().tolist() == [0, 0] and skipped(ids).isnan().all()
    skipped.load_state_dict(drawn.state_dict())
    assert skipped(ids).tolist() == drawn(ids).tolist() and nn.Linear(2, 2).weight.isfinite().all()
