"""The checker reads distributions from their source, and must find the shapes that a run gives."""

import re
import sys
from pathlib import Path

import pytest

import shapegrad as sg
from shapegrad.checker import Project, search_path
from tests.distributions.cases import ARRAYS, DISTRIBUTIONS, TRANSFORMS, namespace

NAMES = {2: "m", 3: "n"}
HEADER = """
from jaxtyping import Float
from shapegrad import Tensor, distributions as D

def use({}):
"""
QUERIES = [
    *("d.sample()", "d.rsample((5,))", "d.log_prob(d.sample((5, 7)))", "d.entropy()", "d.mean", "d.mode", "d.stddev"),
    *("d.cdf(d.sample())", "d.icdf(p)", "d.logits", "d.expand((4, *d.batch_shape)).sample()", "D.kl_divergence(d, d)"),
]


@pytest.fixture(scope="module")
def assert_followed():
    sources = {}
    project = Project(search_path(sys.path), lambda path: sources.get(path) or Path(path).read_bytes())

    def assert_followed(source, queries, spell):
        names, expected = namespace(sg), {}
        names["d"] = eval(source, names)
        for query in queries:
            try:
                expected[query] = eval(query, names).shape
            except (NotImplementedError, AttributeError):
                continue
        parameters = [f'{name}: Float[Tensor, "{" ".join(map(spell, x.shape))}"]' for name, x in ARRAYS.items()]
        lines = [f"d = {source}", *(f"y{index} = {query}" for index, query in enumerate(expected))]
        sources[path := f"use{len(sources)}.py"] = HEADER.format(", ".join(parameters)) + "".join(
            f"    {line}\n" for line in lines
        )
        report = project.check(path, path.removesuffix(".py"))
        assert [each.message for each in report.errors] == []
        found = {line.name: re.sub("[?]", "None", line.shape) for line in report.shapes}
        shapes = {query: eval(found.get(f"y{index}", "None"), {"m": 2, "n": 3}) for index, query in enumerate(expected)}
        assert shapes == expected
        assert [(each.status, each.cause) for each in report.verdicts] == [("proved", None)]

    return assert_followed


@pytest.mark.parametrize("source", DISTRIBUTIONS)
def test_the_checker_follows_a_distribution(source, assert_followed):
    by_values = ["d.entropy()"] if "D.Binomial" in source else []  # It lists the counts.
    assert_followed(source, [query for query in QUERIES if query not in by_values], NAMES.get)


@pytest.mark.parametrize(("source", "name"), TRANSFORMS.items())
def test_the_checker_follows_a_transform(source, name, assert_followed):
    queries = [f"d({name})", f"d.inv(d({name}))", f"d.log_abs_det_jacobian({name}, d({name}))"]
    assert_followed(source, queries, str if re.search("Cat|Stack|Reshape", source) else NAMES.get)
