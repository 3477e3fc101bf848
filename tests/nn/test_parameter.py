import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "build", [lambda: nn.Linear(4, 2), lambda: nn.Conv1d(3, 2, 1), lambda: nn.LayerNorm(4), lambda: nn.GRU(4, 2)]
)
def test_float64_data_in_a_float32_layer_warns_until_either_is_converted(build):
    layer, x = build(), sg.tensor(np.ones((2, 3, 4)))
    with pytest.warns(UserWarning, match=r"float32 parameter met a float64 tensor.*x\.float\(\)"):
        layer(x)
    layer(x.float())
    layer.double()(x)


def test_a_widening_that_is_meant_does_not_warn():
    layer = nn.Linear(2, 1)
    assert (layer.weight.double() * sg.ones(2, dtype=sg.float64)).dtype == sg.float64
    assert sg.gradcheck(layer, sg.randn(3, 2))
