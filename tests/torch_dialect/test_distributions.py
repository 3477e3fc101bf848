"""`torch.distributions`. tests/distributions/ holds the numbers to PyTorch, so this is about types and subclasses."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import shapegrad.torch as dialect
from shapegrad.checker import Project, search_path
from tests.distributions.cases import ARRAYS, DISTRIBUTIONS, TRANSFORMS, namespace
from tests.torch_dialect.comparing import assert_same, outcome

FROM_NUMBERS = [
    *(f"D.{name}(0.25, 0.75)" for name in "Normal Uniform Gamma Beta Cauchy Pareto LogNormal RelaxedBernoulli".split()),
    *(f"D.{name}(0.25)" for name in "Bernoulli Geometric Poisson Chi2 StudentT Exponential HalfCauchy".split()),
]
QUERIES = [
    *(
        "d.sample()",
        "d.rsample([2])",
        "d.mean",
        "d.mode",
        "d.stddev",
        "d.entropy()",
        "d.enumerate_support()",
        "d.probs",
    ),
    *("d.expand((2, *d.batch_shape)).sample()", "D.kl_divergence(d, d)", "D.kl_divergence(d, D.Beta(1.0, 1.0))"),
]
PROGRAM = Path(__file__).with_name("subclassed_distributions.py")


def answers(source, queries):
    names = namespace(dialect)
    names["d"] = eval(source, names)
    for query in queries:
        try:
            yield query, eval(query, names)
        except (NotImplementedError, AttributeError):
            continue


@pytest.mark.parametrize("source", DISTRIBUTIONS + FROM_NUMBERS)
def test_every_result_has_the_dialects_type(source):
    found = dict(answers(source, [*QUERIES, "d.batch_shape", "d.event_shape", "isinstance(d, D.Distribution)"]))
    assert [type(found.pop(f"d.{name}_shape")) for name in ("batch", "event")] == [dialect.Size] * 2
    assert found.pop("isinstance(d, D.Distribution)")
    assert {query: type(result) for query, result in found.items()} == dict.fromkeys(
        ["d.sample()", *found], dialect.Tensor
    )


@pytest.mark.parametrize(("source", "name"), TRANSFORMS.items())
def test_every_transformed_tensor_has_the_dialects_type(source, name):
    queries = [f"d({name})", f"d.inv(d({name}))", f"d.log_abs_det_jacobian({name}, d({name}))"]
    assert {type(result) for _, result in answers(source, queries)} == {dialect.Tensor}


@pytest.mark.torch
def test_each_class_is_in_the_module_where_pytorch_has_it():
    theirs = pytest.importorskip("torch.distributions")
    for name in dialect.distributions.__all__:
        if hasattr(found := getattr(theirs, name, None), "__module__"):
            assert hasattr(importlib.import_module(f"shapegrad.{found.__module__}"), name)


def run(torch, *tensors):
    source, names = re.sub(r"^(from|import) torch\b", rf"\1 {torch.__name__}", PROGRAM.read_text(), flags=re.M), {}
    exec(source.replace(f"import {torch.__name__}\n", f"import {torch.__name__} as torch\n"), names)
    return names["scores"](*tensors)


@pytest.mark.torch
def test_subclasses_in_pytorchs_spelling_give_pytorchs_results():
    arrays = [ARRAYS[name].astype(np.float32) for name in ("x", "p")]
    assert_same(*[outcome(each, run, arrays) for each in (dialect, pytest.importorskip("torch"))])


def test_the_checker_proves_them(tmp_path):
    slipped = tmp_path / "slipped.py"
    slipped.write_text(PROGRAM.read_text().replace("actions.squeeze(-1)", "actions"))
    right, wrong = (
        Project(search_path([]), raise_faults=True).check(str(each), each.stem) for each in (PROGRAM, slipped)
    )
    assert right.errors == []
    assert [(each.status, each.cause) for each in right.verdicts if each.name == "scores"] == [("proved", None)]
    assert wrong.errors
