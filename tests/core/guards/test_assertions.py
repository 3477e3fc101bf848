import pytest
from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor


def test_both_return_their_argument():
    x = sg.zeros(2, 3, 6)
    assert sg.assert_shape(x, "b t b*t") is sg.reveal_shape(x) is x


@pytest.mark.parametrize(
    ("shape", "cause"),
    [("n n", "axis 1 is 3, but n is 2"), ("n", "2 axes instead of 1"), ("_ {width}", "width is 4"), ("n+2 n", "is 5")],
)
def test_a_wrong_shape_names_the_cause(shape, cause):
    width = 4  # noqa: F841
    with pytest.raises(sg.ShapeError, match=cause):
        sg.assert_shape(sg.zeros(2, 3), shape)


def test_a_malformed_string_is_refused():
    with pytest.raises(ValueError, match="not commas"):
        sg.assert_shape(sg.zeros(2, 3), "b, t")
    with pytest.raises(TypeError, match="shape string"):
        sg.assert_shape(sg.zeros(2, 3), (2, 3))


def test_names_hold_across_a_guarded_function():
    @sg.checked
    def f(x: Float[Tensor, "b"], y: Tensor, z: Tensor):
        sg.assert_shape(y, "b k")
        sg.assert_shape(z, "k")

    f(sg.zeros(2), sg.zeros(2, 3), sg.zeros(3))
    f(sg.zeros(2), sg.zeros(2, 4), sg.zeros(4))
    with pytest.raises(sg.ShapeError, match="b is 2"):
        f(sg.zeros(2), sg.zeros(1, 3), sg.zeros(3))
    with pytest.raises(sg.ShapeError, match="k is 3"):
        f(sg.zeros(2), sg.zeros(2, 3), sg.zeros(4))


def test_names_do_not_leak_into_helpers_or_the_next_turn_of_a_loop():
    def helper(x):
        return sg.assert_shape(x, "b")

    @sg.checked
    def f(x: Float[Tensor, "b"]):
        return [helper(sg.zeros(7)).shape, *grow(x)]

    @sg.checked
    def grow(x: Float[Tensor, "b"]):
        shapes = []
        for t in (1, 2):
            shapes.append(sg.assert_shape(sg.zeros(2, t), "b t").shape)
        return shapes

    assert f(sg.zeros(2)) == [(7,), (2, 1), (2, 2)]
