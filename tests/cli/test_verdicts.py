"""Verdicts, settings and example calls on the command line."""

import json

import pytest

from tests.mypy_plugin.sources import errors

MODEL = """\
import mystery
from jaxtyping import Float
from shapegrad import Tensor
def halved(x: Float[Tensor, "b h"]) -> Tensor:
    return x.reshape(len(x), -1, 2)
def lost(x: Float[Tensor, "b h"]) -> Tensor:
    return mystery.smooth(x)
def plain(x: Tensor) -> Tensor:
    return x + 1
def without_tensors(name: str) -> str:
    return name
"""
WRONG = 'def wrong(x: Float[Tensor, "b h"]) -> Tensor:\n    return x @ x'
NET = """\
from dataclasses import dataclass
from shapegrad import nn
@dataclass
class Config:
    classes: int = 10
class Net(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Linear(4 * 15 * 15, config.classes)
    def forward(self, x):
        return self.head(self.features(x).flatten(1))
"""


def test_json_has_a_row_for_each_function_with_tensors(run):
    code, lines = run("check --json m.py", {"m.py": MODEL + WRONG})
    (found,) = map(json.loads, lines)
    assert code == 1
    assert [(each["file"], each["line"], each["column"], each["code"]) for each in found["errors"]] == [
        ("m.py", 13, 12, "shape")
    ]
    assert [list(each.values()) for each in found["functions"]] == [
        ["m.py", 4, "halved", "proved", ["h % 2 == 0"], None],
        ["m.py", 6, "lost", "unchecked", [], "line 7: `mystery.smooth(...)` is not followed"],
        ["m.py", 8, "plain", "unchecked", [], "line 9: the shape of `x` is unknown"],
        ["m.py", 12, "wrong", "error", [], None],
    ]


def test_only_a_function_with_a_shape_string_has_to_be_proved(run):
    assert run("check m.py", {"m.py": MODEL})[0] == 0
    code, lines = run("check --require-proved m.py")
    assert (code, errors(lines)) == (1, ["m.py:6 [shape-unchecked]"])


def test_a_silenced_error_proves_nothing(run):
    code, lines = run("check m.py", {"m.py": f"{MODEL}{WRONG}  # type: ignore[shape]\n"})
    assert code == 0 and lines[-1].startswith("4 functions: 1 proved, 3 unchecked, 0 in error")


def test_shapes_shows_requirements_and_causes(run):
    _, lines = run("shapes m.py", {"m.py": MODEL})
    assert lines[3].endswith("# proved; requires h % 2 == 0")
    assert lines[5].endswith("# unchecked (line 7: `mystery.smooth(...)` is not followed)")


def test_a_project_can_ask_for_proofs_and_name_its_batches(run):
    source = MODEL + 'def mixed(x: Float[Tensor, "samples k"]) -> Tensor:\n    return x.softmax(0)\n'
    assert run("check m.py", {"m.py": source})[0] == 0
    settings = '[tool.shapegrad]\nrequire-proved = true\nbatch-names = ["samples"]\n'
    _, lines = run("check m.py", {"pyproject.toml": settings})
    assert errors(lines) == ["m.py:13 [shape-batch]", "m.py:6 [shape-unchecked]"]


@pytest.mark.parametrize(
    ("setting", "cause"), [("batch = 1", "no setting `batch`"), ("batch-names = 'b'", "a list"), ("=", "pyproject")]
)
def test_a_bad_setting_names_its_cause(run, setting, cause):
    code, lines = run("check m.py", {"m.py": MODEL, "pyproject.toml": f"[tool.shapegrad]\n{setting}\n"})
    assert code == 2 and cause in lines[0]


def test_an_example_call_is_followed_without_annotations(run):
    code, lines = run(["check", "--call", "Net(Config())(zeros(2, 3, 32, 32))", "net.py"], {"net.py": NET})
    assert code == 0 and lines[0].endswith("gives (2, 10)")
    code, lines = run(["check", "--call", "Net(Config())(sg.zeros(2, 3, 28, 28))", "net.py"])
    assert (code, errors(lines)) == (1, ["net.py:12 [shape]"])


def test_an_example_call_is_followed_into_an_installed_package(run, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    files = {"site-packages/zoo/__init__.py": "from .net import *", "site-packages/zoo/net.py": NET}
    script = "import argparse, zoo, shapegrad as sg\ndef main():\n    argparse.ArgumentParser().parse_args().go()\n"
    script += "    zoo.Net(zoo.Config())(sg.zeros(2, 3, 28, 28))\n"
    assert errors(run("check main.py", {**files, "main.py": script})[1]) == ["main.py:4 [shape]"]


@pytest.mark.parametrize(("call", "cause"), [("Net(", "a Python expression"), ("Nett(zeros(2))", "`Nett`")])
def test_a_call_that_cannot_be_followed_is_no_success(run, call, cause):
    code, lines = run(["check", "--call", call, "net.py"], {"net.py": NET})
    assert code != 0 and cause in lines[0]


def test_a_package_needs_no_init_file(run):
    files = {
        "project/layers/maths.py": "def turn(x):\n    return x.T\n",
        "project/models/a.py": "from shapegrad import ones\nfrom ..layers.maths import turn\nturn(ones(2, 3))+ones(3)",
        "b.py": "import shapegrad as sg\nfrom project.layers import maths\nmaths.turn(sg.ones(2, 3)) + sg.ones(3)",
    }
    assert sorted(errors(run("check .", files)[1])) == ["b.py:3 [shape]", "project/models/a.py:3 [shape]"]
