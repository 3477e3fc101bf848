"""Wherever a trace's conditions hold, its formulas give what Python gives."""

import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapegrad.formulas.environment import Environment
from shapegrad.formulas.numbers import apply, counted, example, maximum, minimum, symbolic, to_terms
from shapegrad.formulas.solver import BranchlessSolver, TracingSolver
from shapegrad.formulas.source import evaluator
from shapegrad.shapes.symbolic.sizes import as_atom

OPERATIONS = [
    operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.truediv, minimum, maximum,
    lambda a, b: a if a > b else -b, lambda a, b: a + (a == b), lambda a, b: abs(a) ** 2, lambda a, b: a or b,
    lambda a, b: math.ceil(a / 3), lambda a, b: apply(math.cos, a), lambda a, b: int(a), np.maximum,
]  # fmt: skip
LEAVES = st.sampled_from(["x", "y"]) | st.integers(-3, 5)
EXPRESSIONS = st.recursive(LEAVES, lambda parts: st.tuples(st.sampled_from(OPERATIONS), parts, parts), max_leaves=8)
POINTS = [(x, y) for x in range(-4, 9) for y in range(-4, 9)]


def value(expression, x, y):
    if isinstance(expression, tuple):
        return expression[0](*(value(part, x, y) for part in expression[1:]))
    return {"x": x, "y": y}.get(expression, expression)


def traced(function, *examples):
    """Return what `function` gives, as a function that returns None where a condition fails."""
    environment = Environment()
    terms = [environment.new(f"n{index}", each) for index, each in enumerate(examples)]
    result = function(*(symbolic(environment, term) for term in terms))
    return example(result), evaluator(environment, list(map(as_atom, terms)), [to_terms(result)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=150)
@given(EXPRESSIONS, st.sampled_from(POINTS))
def test_random_arithmetic(expression, point):
    def plainly(x, y):
        try:
            return value(expression, x, y)
        except ZeroDivisionError:
            return "raises"

    found, replay = traced(plainly, *point)
    assert repr(found) == repr(plainly(*point)) and replay(*point) is not None
    for other in POINTS:
        try:
            replayed = replay(*other)
        except ZeroDivisionError:  # A replay takes that for a miss.
            continue
        assert replayed is None or repr(replayed[0]) == repr(plainly(*other))


@pytest.mark.parametrize("solver", [TracingSolver, BranchlessSolver])
@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_the_length_of_a_slice(solver, step):
    def length(start, stop):
        environment = start._environment
        return symbolic(environment, solver(environment).slice_length(5, *to_terms((start, stop)), step))

    for point in POINTS[::17]:
        replay = traced(length, *point)[1]
        found = {other: replayed[0] for other in POINTS if (replayed := replay(*other)) is not None}
        assert found == {(start, stop): len(range(5)[start:stop:step]) for start, stop in found}
        assert point in found and (solver is TracingSolver or len(found) == len(POINTS))


def test_a_loop_pins_only_how_often_it_runs():
    replay = traced(lambda start, stop: list(counted(start, stop, 4)), 1, 7)[1]
    assert [replay(10, 15), replay(10, 18), replay(10, 19)] == [([10, 14],), ([10, 14],), None]


@pytest.mark.parametrize("way_out", [str, hash, float, operator.index, lambda n: [0] * n, lambda n: np.zeros(n).size])
def test_each_way_out_pins_a_number(way_out):
    replay = traced(way_out, 3)[1]
    assert replay(3) == (way_out(3),) and replay(4) is None
