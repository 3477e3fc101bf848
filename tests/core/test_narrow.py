"""float16 and bfloat16 as a user meets them. tests/ops/test_narrow.py has each op's values."""

import copy
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jaxtyping import BFloat16, Float, Float16

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F
from shapegrad.shapes.dtypes import NARROW

each_dtype = pytest.mark.parametrize("dtype", NARROW)


def test_ml_dtypes_loads_at_the_first_use_of_bfloat16_even_in_a_compiled_function():
    program = """
import sys, shapegrad as sg, shapegrad.torch as torch
x = sg.ones(2).half() * 2
assert x.dtype != "bfloat16" and "ml_dtypes" not in sys.modules
step = sg.compile(lambda x: x.to(sg.bfloat16) + 1)
assert [step(x).tolist() for _ in range(3)] == [[3, 3]] * 3 and torch.bfloat16 is sg.bfloat16
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_source_asks_numpy_whether_a_tensor_holds_floats():
    """NumPy's `kind` for bfloat16 is "V". `kind_of` says "f"."""
    question = re.compile(r'(?<!values)\.dtype\.kind (==|!=|in|not in) "[biuc]*f')
    assert [path.name for path in Path(sg.__file__).parent.rglob("*.py") if question.search(path.read_text())] == []


def test_bfloat16_reaches_python_and_numpy():
    x = sg.tensor([1.0, 1.2345, -300.7], sg.bfloat16)
    assert x.tolist() == [1.0, 1.234375, -300.0]
    assert (x[1].item(), float(x[1]), int(x[2]), f"{x[1]:.2f}") == (1.234375, 1.234375, -300, "1.23")
    assert repr(x) == "tensor([   1.    ,    1.2344, -300.    ], dtype=bfloat16)"
    assert np.shares_memory(sg.from_numpy(x.numpy()).numpy(), x.numpy())
    assert sg.tensor([[x[0], x[1]]]).tolist() == [[1.0, 1.234375]]
    assert sg.tensor(x.numpy()).dtype == sg.tensor([x[0]]).dtype == (x * x.numpy()[1]).dtype == sg.bfloat16
    for twin in (copy.deepcopy(x), *(pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 5))):
        assert (twin.dtype, (twin + 0).tolist()) == (sg.bfloat16, x.tolist())


def test_bfloat16_is_described_as_a_float():
    info = sg.finfo(sg.bfloat16)
    assert (info.bits, info.eps, info.max, info.smallest_normal) == (16, 2**-7, (2 - 2**-7) * 2**127, 2**-126)
    assert sg.isdtype(sg.bfloat16, ("bool", "real floating"))
    assert not sg.isdtype(sg.bfloat16, (sg.float16, "integral"))
    assert sg.ones(1).bfloat16().is_floating_point()
    assert (sg.ones(1).bfloat16() + sg.ones(1).half()).dtype == sg.float32


def test_guards_tell_bfloat16_from_float16():
    @sg.checked
    def double(x: BFloat16[sg.Tensor, "n"]) -> Float[sg.Tensor, "n"]:
        return x * 2

    assert isinstance(double(sg.ones(2).bfloat16()), BFloat16[sg.Tensor, "2"])
    assert not isinstance(sg.ones(2).bfloat16(), Float16[sg.Tensor, "2"])
    with pytest.raises(sg.DTypeError, match="BFloat16"):
        double(sg.ones(2).half())


@each_dtype
@pytest.mark.filterwarnings("error")
def test_a_python_number_is_not_rounded(dtype, backend):
    x = sg.tensor([0.5, 3 / 2**10, 7.0], dtype, requires_grad=True)
    for number in (0.1, 100000, 1e-8):
        y = x * number
        expected = sg.tensor(x.detach().float().numpy() * np.float32(number), dtype)
        assert (y.dtype, y.tolist()) == (x.dtype, expected.tolist())
    assert sg.gradients((x * 100000 / 2**10)[1])[x][1] == (sg.tensor(100000 / 2**10, dtype))
    assert x.clip(None, 1e9).tolist() == sg.where(x > 0, x, -1e9).tolist() == x.tolist()
    assert sg.where(x > 1, 1e9, 0.0).dtype == sg.float32
    assert sg.nextafter(x[0], 2).item() == 0.5 + sg.finfo(dtype).eps / 2


@each_dtype
def test_long_sums_do_not_stall(dtype, backend):
    ones, first = sg.ones(8192, dtype=dtype), sg.zeros(8192, dtype=sg.int64)
    totals = [ones.sum(), ones @ ones, ones.cumsum(0)[-1], ones[:1].mul(0).index_add(0, first, ones)[0]]
    table = sg.ones(1, 1, dtype=dtype, requires_grad=True)
    totals += [sg.gradients(y.sum())[table] for y in (F.embedding(first, table), table[first], table * ones)]
    assert [total.item() for total in totals] == [8192] * 7


@each_dtype
def test_a_batch_norm_keeps_its_statistics_wide(dtype):
    x = (sg.randn(64, 3, generator=sg.Generator().manual_seed(0)) * 400 + 3000).astype(dtype)
    found = []
    for each in (dtype, "float64"):
        given = x.astype(each).requires_grad_()
        found.append(sg.gradients(nn.BatchNorm1d(3).to(each)(given)[:8].sum() * 100)[given].double())
    assert abs(found[0] - found[1]).max() < 2 * sg.finfo(dtype).eps * abs(found[1]).max()


@each_dtype
def test_uniform_samples_stay_below_one(dtype):
    samples = sg.rand(20000, dtype=dtype, generator=sg.Generator().manual_seed(0))
    assert (samples.min().item(), samples.max().item()) == (0, 1 - sg.finfo(dtype).eps / 2)


@each_dtype
def test_a_compiled_function_gives_the_bits_of_eager_code(dtype):
    model = nn.Sequential(nn.Linear(9, 33), nn.GELU(), nn.LayerNorm(33), nn.Linear(33, 5)).to(dtype)

    def function(x):
        y = F.softplus(model(x) * 0.37 + 1e-3).lerp(x[:, :5], model[3].bias)
        loss = ((y.float() / 3).astype(dtype) - x[:, 4:].atan()).square().mean()
        return [y, *sg.gradients(loss).values()]

    compiled = sg.compile(function)
    for rows in (7, 7, 12, 19):
        x = sg.randn(rows, 9, dtype=dtype)
        assert [each.tolist() for each in compiled(x)] == [each.tolist() for each in function(x)]


def test_bfloat16_arrays_are_collated():
    items = [sg.full((2,), index, dtype=sg.bfloat16) for index in range(3)]
    for batch in map(sg.data.default_collate, (items, [each.numpy() for each in items])):
        assert (batch.dtype, batch[:, 0].tolist()) == (sg.bfloat16, [0, 1, 2])
