"""`inplace=True` makes no write, so a call that counts on one says so."""

import inspect

import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error")


def taking_inplace(module):
    members = [getattr(module, name) for name in module.__all__]
    return [each for each in members if callable(each) and "inplace" in inspect.signature(each).parameters]


@pytest.mark.parametrize("function", taking_inplace(F))
def test_a_function_warns_at_the_line_that_drops_its_result(function):
    x = -sg.ones(2, 2, 2)
    with pytest.warns(UserWarning, match="no effect") as caught:
        function(x, inplace=True)
    assert [each.filename for each in caught] == [__file__]
    function(x)
    assert function(x, inplace=True).shape == x.shape and (x == -1).all()


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("kind", taking_inplace(nn))
def test_a_layer_warns_but_not_inside_a_model(kind, hooked):
    layer, x = kind(inplace=True), sg.ones(2, 2, 2)
    if hooked:
        layer.register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="no effect"):
        layer(x)
    nn.Sequential(layer)(x)
    assert layer(x).shape == x.shape
