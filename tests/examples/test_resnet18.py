"""Random weights, stored as the published ones are, stand in for them."""

import re
import sys
from pathlib import Path

import pytest

import shapegrad as sg
from examples import resnet18
from shapegrad import nn


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    sg.manual_seed(0)
    state = resnet18.ResNet18().state_dict()
    for name, value in state.items():
        if value.ndim == 4:
            nn.init.kaiming_normal_(value)
        elif value.ndim == 1:
            nn.init.uniform_(value, *((0.6, 1.0) if name.endswith(("weight", "var")) else (-0.1, 0.1)))
    path = tmp_path_factory.mktemp("resnet18") / "model.safetensors"
    sg.save(state, path)
    return path


def test_it_has_the_published_size():
    model = resnet18.ResNet18()
    assert sum(parameter.size for parameter in model.parameters()) == 11_689_512
    assert len(model.state_dict()) == 122


@pytest.mark.torch
def test_its_logits_are_pytorchs_and_a_new_head_learns(weights, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(Path(resnet18.__file__).parent)
    monkeypatch.setattr(sys, "argv", ["resnet18.py", str(weights), "--compare", "--size", "16"])
    resnet18.main()
    output = capsys.readouterr().out
    assert float(re.search(r"PyTorch's logits: (\S+)", output)[1]) < 1e-3
    assert float(re.search(r"new head: ([\d.]+)%", output)[1]) > 80
