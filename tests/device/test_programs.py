"""What a program on the device promises besides each op's values."""

import re
import subprocess
import sys
import tomllib
import warnings
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.core.primitive import Primitive
from shapegrad.nn import functional as F
from shapegrad.shapes.rules import elementwise

pytestmark = pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")


def replayed(function, device, *arguments, **options):
    compiled = sg.compile(function, device=device, **options)
    compiled(*arguments)
    sg.manual_seed(1)
    return compiled(*arguments)


def assert_as_eager(function, device, *arguments):
    found = replayed(function, device, *arguments)
    sg.manual_seed(1)
    for each, wanted in zip(found, function(*arguments), strict=True):
        np.testing.assert_array_equal(each.numpy(), wanted.numpy(), strict=True)


def test_writes_reach_every_view(device):
    def write(x, index, mask):
        y = x.clone()
        row, turned, flat = y[1], y.permute(2, 0, 1), y.reshape(-1)
        turned[::-2, 1:] += 1
        y[0].diagonal()[...] = -1
        flat.unfold(0, 2, 5)[1:3] *= 2
        y[2, index] = x[0, :3]
        y[:, mask] = x[:, :1] * 4
        y[1, mask, 3:] = 7
        row[None, ..., -1].mul_(3)
        return y, row, flat[7:]

    assert_as_eager(write, device, sg.randn(3, 4, 5), sg.tensor([3, 0, -1]), sg.tensor([False, True, False, False]))


def test_state_that_overlaps_sees_each_write(device):
    def trace(device):
        whole = sg.arange(12.0).reshape(3, 4)
        column, row = whole[:, 1], whole[2]

        @sg.compile(device=device)
        def step(x):
            column.add_(x)
            row.mul_(2)
            return whole.sum() + column

        return [step(sg.ones(3)).tolist() for _ in range(3)], whole.tolist()

    assert trace(device) == trace("cpu")


def test_an_empty_tensor_may_be_written_by_two_names(device):
    x = sg.zeros(0, 3)
    assert replayed(lambda a, b: a.add_(1) + b.add_(1), device, x, x[:]).shape == (0, 3)


def test_positions_and_rates_that_vary_need_no_new_program(device, compilations):
    def trace(device):
        cache = sg.zeros(2, 24)

        @sg.compile(device=device)
        def step(x, position, rate):
            cache[:, position] = F.dropout(x, rate) * rate
            window = cache[:, position - 2 : position + 1] + sg.arange(position, position + 3)
            return F.leaky_relu(window - 9, rate) + cache[0, -position]

        sg.manual_seed(0)
        return [step(sg.randn(2), position, position / 50).numpy() for position in range(3, 20)]

    np.testing.assert_allclose(trace(device), trace("cpu"), 1e-6, 1e-6)
    assert len(compilations) == 1


def test_each_size_compiles_once_and_many_get_one_warning(device, compilations):
    total = sg.compile(lambda x: x.sum(), device=device)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for size in [*range(2, 16), *range(4, 16)]:
            assert total(sg.ones(size)).item() == size
    assert len(compilations) == 12
    assert [(each.category, each.filename) for each in caught] == [(sg.CaptureWarning, __file__)]
    assert "x.shape[0]" in str(caught[0].message)


CHECKED = {
    "index": lambda x, i: x[:, i],
    "assign": lambda x, i: x.clone().__setitem__(i, 0),
    "gather": lambda x, i: x.gather(1, i[None]),
    "scatter": lambda x, i: x.scatter(1, i[None], 1.0),
    "scatter_add": lambda x, i: x.scatter_add(1, i[None], x),
    "index_add": lambda x, i: x.index_add(0, i, x[:2]),
    "embedding": lambda x, i: F.embedding(i, x),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i),
    "nll_loss": lambda x, i: F.nll_loss(x[:2], i),
    "one_hot": lambda x, i: F.one_hot(i, 3),
    "binary_cross_entropy": lambda x, i: F.binary_cross_entropy(i / 2, x[0, :2]),
    "cholesky": lambda x, i: sg.linalg.cholesky(x * (3 - abs(i[1]))),
    "inv": lambda x, i: sg.linalg.inv(x * (abs(i[1]) < 3)),
    "distribution": lambda x, i: sg.distributions.Normal(0.0, 3.0 - abs(i), validate_args=True).mean,
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_bad_value_raises_as_in_eager_code_and_changes_nothing(device, name):
    calls, x = sg.zeros(()), sg.eye(3)

    @sg.compile(device=device)
    def step(index):
        calls.add_(1)
        return CHECKED[name](x, index)

    for _ in range(3):
        step(sg.tensor([0, 2]))
    for bad in (3, -4, 2**40):
        with pytest.raises((IndexError, ValueError)) as eager:
            CHECKED[name](x, sg.tensor([0, bad]))
        with pytest.raises(eager.type):
            step(sg.tensor([0, bad]))
    assert calls.item() == 3


def test_draws_are_those_of_the_host(device):
    def draw(p):
        uniform = [sg.rand(7, dtype=dtype) for dtype in ("float16", "bfloat16", "float32", "float64", "complex64")]
        others = sg.randn(3), sg.randint(9, (4,)), sg.randperm(6), sg.bernoulli(p), sg.multinomial(p, 9, True)
        return *uniform, *others, F.dropout(p, 0.5), sg.rand(2, generator=sg.Generator(5))

    assert_as_eager(draw, device, sg.rand(50))


def test_the_other_samplers_are_seeded_and_have_the_right_moments(device):
    def draw(x):
        gamma = sg.distributions.Gamma(3 * x, x).sample()
        picks = sg.multinomial(sg.stack([x, 3 * x, 0 * x], 1), 2)
        return sg.stack([sg.poisson(4 * x), sg.binomial(10 * x, x / 4), gamma, picks[:, 0] * x])

    compiled, x = sg.compile(draw, device=device), sg.ones(20_000)
    compiled(x)
    sg.manual_seed(3)
    first, second = compiled(x), compiled(x)
    sg.manual_seed(3)
    assert (compiled(x) == first).all() and (first != second).any(1).all()
    np.testing.assert_allclose(first.mean(1).numpy(), [4, 2.5, 3, 0.75], 0.03)
    np.testing.assert_allclose(first.var(1).numpy(), [4, 1.875, 3, 0.1875], 0.06)


@pytest.mark.quick
def test_dtypes_stay_what_they_are_whatever_the_settings_of_jax(device):
    import jax

    def compute(x, n):
        return x + 2.0**-40, n * n, x.float().half().float(), x.bfloat16() * 3, x[:, None] + x

    before = dict(jax.config.values)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert_as_eager(compute, device, sg.tensor([1 / 3], "float64"), sg.tensor([2**31]))
    assert jax.config.values == before and jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_narrow_product_runs_in_the_layout_that_a_channels_last_op_gives_it(device, dtype):
    model = nn.Sequential(nn.Conv1d(4, 4, 1), nn.Linear(8, 24)).to(dtype)

    def gradients(x):
        return list(sg.gradients(model(x).sin().sum()).values())

    x = sg.randn(6, 4, 8).to(dtype)
    for found, wanted in zip(replayed(gradients, device, x), gradients(x), strict=True):
        assert abs(found - wanted).max() <= 0.02 * abs(wanted).max()


@pytest.mark.parametrize(("options", "asked"), [({}, "HIGHEST"), ({"precision": "tensorfloat32"}, "HIGH")])
def test_products_ask_for_float32_unless_told_otherwise(device, options, asked, monkeypatch):
    import jax

    texts, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *call: texts.append(call[0].as_text()) or compile(*call))
    model = nn.Sequential(nn.Conv1d(4, 4, 3), nn.Linear(6, 5))
    with jax.default_matmul_precision("bfloat16"), sg.no_grad():
        replayed(model, device, sg.randn(2, 4, 8), **options)
    products = [line for line in texts[0].splitlines() if "dot_general" in line or "convolution" in line]
    assert len(products) == 2 and all(f"{asked}," in line or f"{asked}>" in line for line in products)


def test_a_fused_op_without_a_lowering_runs_as_its_definition(device):
    cube = Primitive("cube", elementwise.floating, lambda x: x**3, unfused=lambda x: x * x * x + 0)
    assert replayed(lambda x: cube(x), device, sg.tensor([2.0, 3.0])).tolist() == [8, 27]


def test_an_op_without_a_lowering_is_an_error_with_its_line(device):
    def bessel(x):
        return sg.special.bessel_j0(x)

    def scatter(x):
        x[x > 0] = sg.arange(3.0) + 1

    for function, name in ((bessel, "bessel_j"), (scatter, "assign_at")):
        with pytest.raises(sg.CaptureError, match=rf"`{name}`.* at {__file__}:{function.__code__.co_firstlineno + 1}"):
            replayed(function, device, sg.ones(3))


@pytest.mark.quick
def test_a_missing_device_is_an_error_at_once(device, monkeypatch):
    import jax

    with pytest.raises(RuntimeError, match="there is no device 'xla:cpu:99', only xla:cpu"):
        sg.compile(sg.exp, device="xla:cpu:99")
    with pytest.raises(ValueError, match="precision must be one of"):
        sg.compile(sg.exp, device=device, precision="double")
    if jax.default_backend() == "cpu":
        for name in ("cuda", "cuda:1", "tpu"):
            with pytest.raises(RuntimeError, match=rf"pip install 'jax\[{name.split(':')[0]}"):
                sg.compile(sg.exp, device=name)


def test_a_jax_without_any_platform_is_a_missing_device(device, monkeypatch):
    import jax

    from shapegrad.capture.xla.devices import describe_devices

    monkeypatch.setenv("JAX_PLATFORMS", "cuda")
    monkeypatch.setattr(jax, "local_devices", Mock(side_effect=AssertionError))
    assert describe_devices() == "cpu"
    with pytest.raises(RuntimeError, match="unset JAX_PLATFORMS, which is 'cuda'"):
        sg.compile(sg.exp, device="xla:cpu")


def test_a_missing_extra_is_an_error_with_a_command_that_installs_just_that(monkeypatch):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    monkeypatch.setitem(sys.modules, "jax", None)
    for name in ("cuda", "tpu", "xla:cpu"):
        (requirement,) = project["optional-dependencies"][name.split(":")[0]]
        with pytest.raises(ImportError, match=re.escape(f"pip install '{requirement}'")):
            sg.compile(sg.exp, device=name)
    with pytest.raises(ValueError, match="not 'gpu'"):
        sg.compile(sg.exp, device="gpu")


def test_only_a_device_loads_jax_and_info_lists_it(device):
    script = (
        "import sys, shapegrad as sg; f = sg.compile(sg.exp, device='cpu'); f(sg.ones(1)); f(sg.ones(1));"
        "assert 'jax' not in sys.modules; from shapegrad.cli import main; main(['info'])"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert device in dict(line.split(": ", 1) for line in output.splitlines())["devices"]
