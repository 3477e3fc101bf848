"""The dialect's functions and methods, held to PyTorch, and the checker held to both."""

import functools
import re

import numpy as np
import pytest

import shapegrad as sg
import shapegrad.torch as dialect
from shapegrad.checker import Project, search_path
from tests.ops.records import Values, all_records
from tests.torch_dialect.comparing import assert_same, flat, outcome
from tests.torch_dialect.expressions import ARRAYS, EXPRESSIONS


def evaluating(expression):
    return lambda torch, *tensors: eval(expression, {**dict(zip(ARRAYS, tensors, strict=True)), "torch": torch})


@pytest.mark.torch
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression_gives_pytorchs_values_and_gradients(expression):
    torch = pytest.importorskip("torch")
    assert_same(*[outcome(each, evaluating(expression), ARRAYS.values()) for each in (dialect, torch)])


def test_the_checker_finds_the_shape_that_each_expression_has(tmp_path):
    head = ["import torch", "i = torch.zeros(3, 4, dtype=torch.long)"]
    head += [f"{name} = torch.rand{array.shape}" for name, array in ARRAYS.items() if name != "i"]
    cases = {}
    for expression in EXPRESSIONS:
        result = evaluating(expression)(dialect, *map(dialect.tensor, ARRAYS.values()))
        if isinstance(result, dialect.Tensor):
            cases[f"r = {expression}"] = str(tuple(result.shape))
    path = tmp_path / "calls.py"
    path.write_text("\n".join([*head, *cases]))
    report = Project(search_path([]), raise_faults=True).check(str(path), "calls")
    assert [(list(cases)[each.location.line - len(head) - 1], each.message) for each in report.errors] == []
    found = {each.line: each.shape for each in report.shapes}
    shapes = {code: found.get(line, "?") for line, code in enumerate(cases, len(head) + 1)}
    is_known = re.compile(r"\([\d, ]*\)").fullmatch
    assert {code: shape for code, shape in shapes.items() if is_known(shape) and shape != cases[code]} == {}
    unknown = [code for code, shape in shapes.items() if not is_known(shape)]
    assert len(unknown) < len(cases) / 15, unknown  # Values decide some sizes.


def with_tensors(case, make):
    def made(value):
        if isinstance(value, (Values, np.ndarray)):
            return make(value)
        return type(value)(map(made, value)) if type(value) in (tuple, list) else value

    return made(case.args), {name: made(value) for name, value in case.kwargs.items()}


def call_of(function, case):
    """Return a case's arrays, and a function of a library and as many tensors that makes the call."""
    random, arrays = np.random.default_rng(0), []
    with_tensors(case, lambda each: arrays.append(each.draw("float32", random) if isinstance(each, Values) else each))

    def call(torch, *tensors):
        remaining = iter(tensors)
        args, kwargs = with_tensors(case, lambda _: next(remaining))
        return function(torch)(*args, **kwargs)

    return call, arrays


def named(name, torch):
    return functools.reduce(getattr, re.sub(r"^F\.", "nn.functional.", name.split()[0]).split("."), torch)


def has(name):
    try:
        return callable(named(name, dialect))
    except AttributeError:
        return False


LEFT_OPEN = (
    *("linalg.svd", "linalg.eig(", "linalg.eigh("),  # The signs of vectors
    "empty",
    *("polar", "cholesky_solve"),  # A negative magnitude, and a factor that is not triangular
    "scatter(t(3, 4), 1, t(3, 6)",  # The gradient where an index repeats
    *("var(t(2, 3), axis=())", "std(t(2, 3), axis=())", "nanmean(array"),  # PyTorch's gradient is not finite.
)
"""Calls whose results PyTorch does not define."""
RANDOM = ("rand", "normal", "bernoulli", "multinomial", "poisson", "binomial")


def assert_same_distribution(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    noise = 6 * theirs.std() / np.sqrt(theirs.size)
    np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=noise + 1e-6)


@pytest.mark.torch
def test_every_record_that_pytorch_takes_gives_its_values_and_gradients():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    compared, wrong = 0, []
    for record in [each for each in all_records() if has(each.name)]:
        for case in record.cases if "float32" in record.dtypes else ():
            if f"{record.name}({case})".startswith(LEFT_OPEN):
                continue
            call, arrays = call_of(functools.partial(named, record.name), case)
            try:
                expected = outcome(torch, call, arrays)
            except (TypeError, RuntimeError, IndexError, ValueError):  # It is spelled for our namespace.
                continue
            try:
                found = outcome(dialect, call, arrays)
                if record.name.startswith(RANDOM) or "dropout" in record.name:
                    assert_same_distribution(found[0], expected[0])
                else:
                    assert_same(found, expected)
                compared += 1
            except Exception as error:
                wrong.append(f"{record.name}({case}): {' '.join(str(error).split())[:200]}")
    assert not wrong, "\n".join(wrong)
    assert compared > 400


def test_our_own_ops_give_the_same_on_the_dialects_tensors():
    for record in all_records():
        if "float32" in record.dtypes and record.name != "quantized_linear":  # Its scales cannot be trained.
            call, arrays = call_of(lambda _, op=record.op: op, record.cases[0])
            results = []
            for library in (sg, dialect):
                sg.manual_seed(0)
                leaves = [library.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
                outputs = [each for each in flat(call(None, *leaves)) if isinstance(each, sg.Tensor)]
                for each in outputs:
                    if each.requires_grad:
                        each.backward(sg.ones_like(each), retain_graph=True)
                results.append([np.asarray(each) for each in (*outputs, *[x.grad for x in leaves]) if each is not None])
            for ours, theirs in zip(*results, strict=True):
                np.testing.assert_array_equal(theirs, ours, record.name, strict=True)
