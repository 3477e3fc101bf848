"""Whether a write gets through a reshape depends on who chose the layout, in a replay as in eager code."""

import pytest

import shapegrad as sg
from shapegrad import nn
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error")


def test_a_result_keeps_the_layout_that_the_program_chose():
    function = sg.compile(lambda x: x.permute(0, 3, 1, 2) / 2)
    for _ in range(3):
        y = function(sg.ones(2, 3, 3, 2))
        y.flatten(1).zero_()
        assert y.all()


def test_arguments_with_equal_strides_are_told_apart():
    def scenario(compile):
        function, layer = compile(lambda x: x.flatten(1).zero_()), nn.Conv2d(2, 2, 1)
        for _ in range(2):
            for y in (layer(sg.randn(2, 2, 3, 3)).detach(), sg.randn(2, 3, 3, 2).permute(0, 3, 1, 2) / 2):
                yield function(y), y

    assert_same(scenario, captures=2)


@pytest.mark.parametrize("flat", [sg.Tensor.flatten, sg.Tensor.contiguous, lambda y: y[None].reshape(-1, 3)])
@pytest.mark.parametrize("axis", range(4))
def test_a_write_through_a_part_of_an_image_at_a_position_that_is_a_tensor(axis, flat):
    def scenario(compile):
        layer = nn.Conv2d(2, 2, 1)

        @compile
        def function(x, position):
            y = layer(x).detach()
            flat(y[(*[slice(None)] * axis, position)]).zero_()
            return y

        yield [function(sg.randn(2, 2, 3, 3), sg.tensor(position)) for position in (0, 1, 0)]

    assert_same(scenario, captures=1)
