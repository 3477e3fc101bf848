import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shapegrad as sg
from shapegrad.backends import contraction
from shapegrad.shapes.rules.einsum import parse

SIZES = {"a": 2, "b": 3, "c": 1, "d": 2, "e": 4}


@st.composite
def equations(draw):
    terms = draw(st.lists(st.text("abcde", max_size=3), min_size=1, max_size=4))
    letters = draw(st.permutations(sorted(set("".join(terms)))))
    return terms, "".join(letters[: draw(st.integers(0, len(letters)))])


@settings(max_examples=60)
@given(equations())
def test_any_equation_agrees_with_numpy_and_finite_differences(equation):
    terms, output = equation
    text = f"{','.join(terms)}->{output}"
    operands = [sg.randn([SIZES[letter] for letter in term]) for term in terms]
    expected = np.einsum(text, *(each.numpy() for each in operands))
    np.testing.assert_allclose(sg.einsum(text, *operands), expected, 1e-4, 1e-4, strict=True)
    assert sg.gradcheck(lambda *inputs: sg.einsum(text, *inputs), operands, fast_mode=True)


@pytest.mark.parametrize(
    ("text", "ranks", "spelled"),
    [
        ("ij,jk", (2, 2), "ij,jk->ik"),
        ("jA", (2,), "jA->Aj"),
        (" i j -> j i ", (2,), "ij->ji"),
        ("...i,...i", (3, 2), "abi,bi->ab"),
        ("a...,...->...", (2, 0), "ab,->b"),
        ("i...->i", (2,), "ia->i"),
        ("αβ,β", (2, 1), "αβ,β->α"),  # noqa: RUF001
        ("", (0,), "->"),
    ],
)
def test_an_equation_is_spelled_out(text, ranks, spelled):
    assert str(parse(text, ranks)) == spelled


def test_a_chain_is_multiplied_in_the_order_that_stays_small():
    products = []

    def matmul(a, b):
        products.append((a @ b).size)
        return a @ b

    algebra = contraction.Algebra(np.transpose, np.reshape, np.linalg.diagonal, np.sum, np.multiply, matmul)
    algebra.einsum("ij,jk,kl->il", [np.ones((50, 2)), np.ones((2, 50)), np.ones((50, 3))])
    assert products == [2 * 3, 50 * 3]


@pytest.mark.parametrize(("text", "left"), [("ij->ij", 0), ("ij->ji", 0), ("ii->i", 2), ("ij->i", 4), ("ii", 4)])
def test_a_rearrangement_is_a_view_and_a_sum_is_not(text, left, backend):
    x = sg.ones(2, 2)
    sg.einsum(text, x).zero_()
    assert x.sum().item() == left


@pytest.mark.parametrize(
    ("text", "count", "limit"),
    [(",".join("a" * 3000), 3000, "4096 characters"), (",".join("a" * 65), 65, "64 operands")],
    ids=["length", "operands"],
)
def test_an_equation_past_a_limit_is_refused(text, count, limit):
    with pytest.raises(sg.ShapeError, match=limit):
        sg.einsum(text, *[sg.ones(2)] * count)
