"""What the names in a symbolic axis mean."""

import dataclasses
import types
import warnings

import numpy as np
import pytest
from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn

pytestmark = pytest.mark.filterwarnings("error")

WIDTH = 4
CONFIG = types.SimpleNamespace(heads=2)
steps = 9


def test_braces_read_the_modules_names_at_each_call(monkeypatch):
    @sg.checked
    def f(x: Float[Tensor, "{WIDTH} n*{CONFIG.heads} n"]): ...

    f(sg.zeros(4, 6, 3))
    with pytest.raises(sg.ShapeError, match="WIDTH is 4"):
        f(sg.zeros(5, 6, 3))
    monkeypatch.setitem(globals(), "WIDTH", 5)
    with pytest.raises(sg.ShapeError, match="WIDTH is 5"):
        f(sg.zeros(4, 6, 3))


def test_an_argument_hides_an_enclosing_local_and_that_a_global():
    def build(CONFIG, WIDTH):
        @sg.checked
        def f(x: Float[Tensor, "{CONFIG.heads} {WIDTH} {len(CONFIG.names)}"], WIDTH: int): ...

        return f

    f = build(types.SimpleNamespace(heads=3, names="ab"), 7)
    f(sg.zeros(3, 1, 2), 1)
    with pytest.raises(sg.ShapeError, match=r"CONFIG\.heads is 3"):
        f(sg.zeros(2, 1, 2), 1)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}])
def test_a_dataclasss_field_may_mention_the_others(options):
    @sg.checked
    @dataclasses.dataclass(**options)
    class Table:
        rows: Float[Tensor, "n {self.size}"]
        doubled: Float[Tensor, "n {self.twice}"]
        size: int = 2
        bias: Float[Tensor, "{WIDTH}"] | None = None
        twice = property(lambda self: 2 * self.size)

    for _ in range(2):
        Table(sg.zeros(5, 3), sg.zeros(5, 6), 3, sg.zeros(4))
        with pytest.raises(sg.ShapeError, match=r"Table\.__init__: rows has shape \(5, 3\).*self\.size is 2"):
            Table(sg.zeros(5, 3), sg.zeros(5, 6))


def test_a_constructors_argument_may_mention_what_the_constructor_sets():
    class Gain(nn.Module):
        @sg.checked
        def __init__(self, gain: Float[Tensor, "{self.width}"], heads: int):
            super().__init__()
            self.width = 2 * heads

    Gain(sg.zeros(4), 2)
    with pytest.raises(sg.ShapeError, match=r"self\.width is 6"):
        Gain(sg.zeros(4), 3)


def test_a_name_that_no_axis_binds_is_an_int_argument():
    @sg.checked
    def double(x: Float[Tensor, "n"], factor: int | None = 2) -> Float[Tensor, "n*factor"]:
        return sg.concat([x, x])

    for factor in (2, np.int64(2), None):
        double(sg.zeros(3), factor)
    with pytest.raises(sg.ShapeError, match=r"n\*factor is 9"):
        double(sg.zeros(3), 3)


def test_or_else_an_int_attribute_or_a_constant():
    class Repeat(nn.Module):
        times = 2

        def forward(self, x: Float[Tensor, "n WIDTH+1"]) -> Float[Tensor, "n*times _"]:
            return sg.concat([x, x])

    layer = Repeat()
    layer(sg.zeros(3, 5))
    with pytest.raises(sg.ShapeError, match=r"WIDTH\+1 is 5"):
        layer(sg.zeros(3, 4))
    layer.times = 3
    with pytest.raises(sg.ShapeError, match=r"n\*times is 9"):
        layer(sg.zeros(3, 5))


def test_an_axis_is_never_tied_to_what_shares_its_name():
    @sg.checked
    def f(x: Float[Tensor, "n WIDTH"], past: Float[Tensor, "k"] | None, n: int, k: int) -> Float[Tensor, "n+1 k+1"]:
        return sg.zeros(len(x) + 1, 1)

    assert f(sg.zeros(3, 1), None, 7, 7).shape == (4, 1)


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ("sqe-1", "`sqe` is no axis.*did you mean `seq`"),
        ("seq*steps", "`steps` is no axis"),
        ("seq*scale", "`scale` is no axis"),
        ("ceil(seq/2)", "`ceil` is no axis"),
    ],
)
def test_a_name_that_nothing_binds_gives_one_warning(axis, message):
    @sg.checked
    def shift(x: Float[Tensor, "seq"], scale: float = 0.5) -> Float[Tensor, axis]:
        return x[1:]

    with pytest.warns(UserWarning, match=f"shift: the axis .* is not checked, because {message}") as caught:
        warnings.simplefilter("always")
        for size in (3, 4, 5):
            shift(sg.zeros(size))
    assert [each.filename for each in caught] == [__file__]


def test_an_axis_may_be_named_as_a_builtin_is():
    @sg.checked
    def f(padded: Float[Tensor, "max(len,2)+1"], x: Float[Tensor, "len"]): ...

    f(sg.zeros(4), sg.zeros(3))
    with pytest.raises(sg.ShapeError):
        f(sg.zeros(3), sg.zeros(3))


def test_an_argument_may_use_a_name_that_only_the_result_binds():
    @sg.checked
    def halve(x: Float[Tensor, "2*n"]) -> Float[Tensor, "n"]:
        return x[:2]

    halve(sg.zeros(4))
    with pytest.raises(sg.ShapeError, match=r"x has shape \(6,\), expected \(4,\)"):
        halve(sg.zeros(6))


def test_each_item_of_a_ragged_list_meets_its_own_names():
    @sg.checked
    def f(items: list[Float[Tensor, "t+1 t"]]): ...

    f([sg.zeros(3, 2), sg.zeros(4, 3)])
    with pytest.raises(sg.ShapeError, match=r"items\[1\]"):
        f([sg.zeros(3, 2), sg.zeros(3, 3)])


def test_an_assertion_reads_names_in_the_same_way():
    def f(x, factor):
        sg.assert_shape(x, "n n*factor")

    f(sg.zeros(2, 6), 3)
    with pytest.raises(sg.ShapeError, match=r"n\*factor is 4"):
        f(sg.zeros(2, 6), 2)
    with pytest.warns(UserWarning, match="did you mean `seq`"):
        sg.assert_shape(sg.zeros(2, 6), "seq sqe-1")
