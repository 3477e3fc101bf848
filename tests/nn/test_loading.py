import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float16", "float64"])
@pytest.mark.parametrize("keep_vars", [False, True])
def test_a_pytorch_state_of_any_float_loads_from_memory(dtype, keep_vars):
    torch = pytest.importorskip("torch")
    theirs, ours = torch.nn.Linear(3, 2).to(getattr(torch, dtype)), nn.Linear(3, 2)
    ours.load_state_dict(theirs.state_dict(keep_vars=keep_vars))
    assert ours.weight.tolist() == theirs.weight.float().tolist()


@pytest.mark.torch
def test_a_bfloat16_optimiser_of_pytorchs_loads_from_memory():
    torch = pytest.importorskip("torch")
    weight = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    weight.sum().backward()
    theirs, ours = torch.optim.Adam([weight], betas=(0.5, 0.5)), optim.Adam([sg.ones(2, requires_grad=True)])
    theirs.step()
    ours.load_state_dict(theirs.state_dict())
    assert ours.state_dict()["state"][0]["exp_avg"].tolist() == [0.5, 0.5]


def test_jaxs_bfloat16_loads():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    layer = nn.Linear(2, 1, bias=False)
    layer.load_state_dict({"weight": np.array([[1.5, -3]], bfloat16)})
    assert layer.weight.tolist() == [[1.5, -3]]


def test_what_is_no_array_is_named():
    with pytest.raises(sg.CheckpointError, match="weight: this list cannot be read as an array"):
        nn.Linear(2, 2, bias=False).load_state_dict({"weight": [[1, 2], [3]]})


@pytest.mark.parametrize("prefix", ["", "bert."])
def test_old_names_of_a_norms_tensors_get_a_hint(prefix):
    names = ["gamma", "beta", "moving_mean", "moving_variance"]
    with pytest.raises(sg.CheckpointError) as caught:
        nn.Sequential(nn.BatchNorm1d(2)).load_state_dict({f"{prefix}0.{name}": sg.ones(2) for name in names})
    for old, new in zip(names, ["weight", "bias", "running_mean", "running_var"], strict=True):
        assert f"hint: {old!r} is an old name; rename it to {new!r}" in str(caught.value)
    assert ("take 'bert.' off" in str(caught.value)) == bool(prefix)
