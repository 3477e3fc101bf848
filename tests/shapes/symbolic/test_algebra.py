"""Symbolic sizes against integers: whatever the algebra claims must hold at every value of the symbols."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import UndecidedError, minimum, opaque, symbol, symbols_of
from shapegrad.shapes.symbolic.solver import SymbolicSolver
from shapegrad.shapes.symbolic.witness import evaluate, find_witness

M, N = symbol("m", "axis"), symbol("n", "axis")
POINTS = list(itertools.product((1, 2, 3, 4, 7, 12), repeat=2))
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}

leaves = st.sampled_from(["m", "n"]) | st.integers(0, 5)
divisors = st.sampled_from(["m", "n", 2, 3, 4])
trees = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from([*OPERATORS, "min"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, divisors)
    ),
    max_leaves=6,
)


def compute(tree, m, n):
    if not isinstance(tree, tuple):
        return {"m": m, "n": n}.get(tree, tree)
    functions = {**OPERATORS, "//": operator.floordiv, "%": operator.mod, "min": min if type(m) is int else minimum}
    return functions[tree[0]](compute(tree[1], m, n), compute(tree[2], m, n))


def at(size, m, n):
    return evaluate(size, {min(symbols_of(M)): m, min(symbols_of(N)): n})


@settings(max_examples=200)
@given(trees)
def test_a_size_has_the_value_of_its_expression_however_it_is_spelled(tree):
    size = compute(tree, M, N)
    for m, n in POINTS:
        expected = compute(tree, m, n)
        assert at(size, m, n) == at(Facts().normal(size), m, n) == eval(str(size), {"m": m, "n": n}) == expected


@settings(max_examples=200)
@given(trees, trees)
def test_what_follows_from_a_bound_is_true(bound, tree):
    facts, size = Facts().with_bound(compute(bound, M, N)), compute(tree, M, N)
    values = [compute(tree, m, n) for m, n in POINTS if compute(bound, m, n) >= 0]
    assert not facts.is_nonnegative(size) or all(value >= 0 for value in values)
    assert not facts.is_different(size, 0) or 0 not in values
    assert not facts.is_equal(size, 0) or set(values) <= {0}
    assert not facts.is_contradictory() or not values


@settings(max_examples=100)
@given(trees, trees)
def test_a_witness_meets_the_facts_and_breaks_the_equality(bound, tree):
    witness = find_witness(Facts().with_bound(compute(bound, M, N)), compute(tree, M, N), (M, N))
    if witness is not None:
        m, n = witness.values()
        assert compute(bound, m, n) >= 0
        assert compute(tree, m, n) != 0


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((M + N) * (M - N), M * M - N * N),
        (M * N // N, M),
        ((2 * M + 1) // 2, M),
        (M // 2 // 3, M // 6),
        ((M + 2 - 3) // 1 + 1, M),
        (minimum(M, M + N), M),
    ],
)
def test_equal_sizes_are_seen_to_be_equal(left, right):
    assert Facts().is_equal(left, right)


def test_a_division_is_exact_once_it_is_known_to_be():
    assert not Facts().is_equal(M // N * N, M)
    assert Facts().with_equal(M % N, 0).is_equal(M // N * N, M)


def test_learning_leaves_the_earlier_facts_alone():
    before = Facts()
    after = before.with_equal(M, N + 1)
    assert after.is_different(M, N)
    assert not before.is_different(M, N)
    assert after.extends(before)
    assert not before.extends(after)


@pytest.mark.parametrize(("start", "stop", "step"), [*itertools.product((None, 1, -2), (None, 3, -1), (None, 2, 3))])
def test_a_slice_is_as_long_as_pythons(start, stop, step):
    sizes = SymbolicSolver(Facts())
    length = sizes.slice_length(M, start, stop, step)
    allowed = [m for m in range(1, 9) if all(at(bound, m, 1) >= 0 for bound in sizes.facts.bounds)]
    assert [at(length, m, 1) for m in allowed] == [len(range(m)[start:stop:step]) for m in allowed]
    assert not any(range(m)[start:stop:step] for m in range(1, 9) if m not in allowed)


def test_two_names_clash_with_a_witness():
    sizes = SymbolicSolver(Facts())
    with pytest.raises(ShapeError, match="m against n"):
        sizes.require_equal(M, N, "sizes")
    m, n = sizes.findings[-1].witness.values()
    assert m != n


def test_a_name_meeting_a_field_is_a_requirement():
    sizes, width = SymbolicSolver(Facts()), symbol("width", "field")
    sizes.require_equal(M, width, "sizes")
    assert sizes.findings == []
    assert sizes.is_equal(M, width)


def test_an_unknown_size_clashes_with_none_and_is_no_constant():
    sizes = SymbolicSolver(Facts())
    assert sizes.require_equal(opaque(), M, "sizes") == M
    with pytest.raises(UndecidedError):
        sizes.known(opaque())
