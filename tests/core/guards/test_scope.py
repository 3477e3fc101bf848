"""What guards share with jaxtyping's own checks."""

import itertools

import jaxtyping
import pytest
from beartype import beartype
from jaxtyping import Float, Int, jaxtyped

import shapegrad as sg
from shapegrad import Tensor
from shapegrad.core.guards import scope
from tests.core.guards.test_checked import passes

Vector = Float[Tensor, "n"]
WIDTH = 3


@pytest.fixture(scope="module")
def PyTree():
    pytest.importorskip("jax")
    return jaxtyping.PyTree


@pytest.mark.parametrize(
    ("structure", "axis"), [("T", "n"), ("T", "?n"), ("S", "n"), ("T ...", "n"), ("... T", "?n"), ("T T", "n")]
)
def test_pytrees_get_the_verdicts_of_jaxtyping(PyTree, structure, axis):
    Leaf = Float[Tensor, axis]
    a, b = sg.zeros(2), sg.zeros(3)
    trees = [a, (a, a), (a, b), [a, a], {"w": a}, {"w": (a, a)}, ((a, a), (a, a)), (a, (a, a))]

    def f(x: PyTree[Leaf, "T"], y: PyTree[Leaf, structure]): ...

    def g(x: PyTree[Leaf, "T"], y) -> PyTree[Leaf, structure]:
        return y

    for function in (f, g):
        ours, theirs = sg.checked(function), jaxtyped(typechecker=beartype)(function)
        verdicts = [(passes(ours, *pair), passes(theirs, *pair)) for pair in itertools.product(trees, repeat=2)]
        assert set(verdicts) == {(True, True), (False, False)}


def test_a_pytrees_leaves_bind_and_read_names_as_other_axes_do(PyTree):
    @sg.checked
    def f(tree: PyTree[Float[Tensor, "7 n"] | Float[Tensor, "n {WIDTH}"] | Int[Tensor, "2*k"], "T"], x: Vector, k: int):
        return isinstance([x, x], PyTree[Vector, "T"]), isinstance([x], PyTree[Vector, "T"])

    assert f([sg.zeros(2, 3), sg.arange(4)], sg.zeros(2), 2) == (True, False)
    assert not passes(f, [sg.zeros(2, 3)], sg.zeros(5), 2)
    assert not passes(f, [sg.arange(4)], sg.zeros(2), 3)


def moved(monkeypatch):
    monkeypatch.delattr(jaxtyping._storage, "_shape_storage")


def unused(monkeypatch):
    monkeypatch.setattr(jaxtyping._storage, "_has_shape_memo", lambda: False)


def rearranged(monkeypatch):
    read = jaxtyping._array_types.get_shape_memo
    monkeypatch.setattr(jaxtyping._array_types, "get_shape_memo", lambda: read()[::-1])


@pytest.mark.parametrize("change", [moved, unused, rearranged])
def test_a_jaxtyping_whose_storage_has_changed_is_named(change, monkeypatch):
    @sg.checked
    def f(x: Vector): ...

    change(monkeypatch)
    scope._storage.cache_clear()
    with pytest.raises(RuntimeError, match=r"has changed in jaxtyping \d.*pip install.*SHAPEGRAD_CHECKS=0"):
        f(sg.zeros(1))
    monkeypatch.undo()
    assert not passes(f, sg.zeros(1, 1))
