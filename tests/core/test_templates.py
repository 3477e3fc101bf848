"""A plan that comes from a template is the plan that the rule and the lowering would have given."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.core import templates
from shapegrad.core.primitive import MAX_PLANS, Primitive
from tests.ops import running
from tests.ops.records import all_records
from tests.ops.resizing import resized

RECORDS = [record for record in all_records() if "float32" in record.dtypes]


@pytest.fixture
def planned(monkeypatch):
    """The names of the primitives that work a plan out in full, starting from none."""
    names, plan = [], Primitive._plan
    monkeypatch.setattr(Primitive, "_plan", lambda self, *rest: names.append(self.name) or plan(self, *rest))
    forget()
    return names


def forget():
    for primitive in running.primitives():
        primitive._plans.clear()
        primitive._templates = templates.Templates()


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_each_op_gives_the_same_bits(record, monkeypatch):
    def run(arrays):
        sg.manual_seed(0)
        variables = [sg.tensor(array, requires_grad=record.order > 0) for array in arrays]
        results = sample.call(*variables)
        if tracked := [sg.sin(each).real.sum() for each in results if each.requires_grad]:
            results += sg.gradients(sum(tracked)).values()
        return [(np.array(each.detach()), each._data.strides) for each in results]

    sample = running.Sample(record, record.cases[0], "float32")
    changes = [lambda size: size + 8, lambda size: size + 24]
    inputs = [sample.variables, *resized(sample, record.cases[0], changes)]
    forget()
    expected = list(map(run, inputs))
    forget()
    monkeypatch.setattr(templates, "_FEW_PLANS", 2)
    np.testing.assert_equal(list(map(run, inputs)), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: x[n, n % 8 :],
        lambda x, n: x[:n, 0] * 2,
        lambda x, n: x[:n].reshape(2 * n, 4).sum(0),
        lambda x, n: x[:n] @ x[:8],
        lambda x, n: sg.concat([x[:n], x[n : 2 * n]]).softmax(0),
        lambda x, n: sg.nn.functional.max_pool1d(x[None, :n].mT, 3, 2, 1),
        lambda x, n: x[:n].astype(sg.float64).exp(),
        lambda x, n: x[:n, :2] + sg.arange(n)[:, None],
    ],
)
def test_few_of_many_sizes_need_a_plan_of_their_own(call, planned):
    x = sg.randn(4 * MAX_PLANS, 8)
    for n in range(2, 2 * MAX_PLANS):
        found = call(x, n)
    assert len(planned) < 150
    with sg.use_backend("numpy"):
        np.testing.assert_allclose(found, call(x, n), rtol=1e-4, atol=1e-4)


def test_a_template_does_not_let_a_mistake_through(planned):
    x = sg.randn(200)
    for n in range(10, 100):
        x[:n] + x[n : 2 * n], x[: 2 * n].reshape(n, 2), x[:n].topk(n - 1)
    for mistake in (lambda: x[:50] + x[:51], lambda: x[:101].reshape(50, 2), lambda: x[:50].topk(51)):
        with pytest.raises(sg.ShapeError):
            mistake()
    assert (x[:50] + x[:1]).shape == (50,)
