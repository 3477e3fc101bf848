"""After an edit, a project infers again only what the edit can affect, and says what a new project would."""

import ast
import random
import re
from pathlib import Path

import pytest

from shapegrad.checker import Project
from shapegrad.checker.contracts.exploration import Exploration

MODELS = Path(__file__).parents[1] / "corpus" / "models"
HEADER = "from jaxtyping import Float\nimport shapegrad as sg\nfrom shapegrad import Tensor, nn\n"
LAYERS = f"""{HEADER}WIDTH = 4
def turned(x: Float[Tensor, "m n"]) -> Tensor:
    return x.T
def made(n):
    return sg.zeros(n, WIDTH)
class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = made(3)
    def reset(self):
        print(self)
    def forward(self, x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 4"]:
        return x @ self.w
def gram(x: Float[Tensor, "m n"]) -> Float[Tensor, "m m"]:
    return x @ turned(x)
def alone(x: Float[Tensor, "m n"], y=made(2)) -> Tensor:
    return x * 2
def lost(x: Float[Tensor, "m n"]) -> Float[Tensor, "m n"]:
    return eval("x")
def outer(x: Float[Tensor, "m n"]) -> Float[Tensor, "m n"]:
    return lost(x)
"""
MAIN = f"""{HEADER}from layers import Scale, turned
def use(x: Float[Tensor, "b 3"]) -> Float[Tensor, "4 b"]:
    return turned(Scale()(x))
"""


class Files(dict):
    def __init__(self, **sources):
        super().__init__({f"/project/{name}.py": source for name, source in sources.items()})
        self.project = self.new_project()

    def new_project(self):
        return Project(self.find, self.read, raise_faults=True)

    def find(self, name):
        return path if (path := f"/project/{name}.py") in self else None

    def read(self, path):
        if path not in self:
            raise FileNotFoundError(path)
        return self[path]

    def findings(self, project):
        reports = [project.check(path, Path(path).stem) for path in self]
        return [
            (
                each.errors,
                each.verdicts,
                each.notes,
                each.losses,
                [shape[:3] for shape in each.shapes],
                each.expressions,
            )
            for each in reports
        ]

    def updated(self):
        self.project.update()
        return self.findings(self.project)

    def replace(self, name, old, new):
        path = f"/project/{name}.py"
        assert old in self[path]
        self[path] = self[path].replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return x.T", "return x"),
        ("WIDTH = 4", "WIDTH = 5"),
        ("zeros(n, WIDTH)", "zeros(WIDTH, n)"),
        ("made(3)", "made(2)"),
        ("print(self)", "self.w = eval('1')"),
        ("print(self)", "global WIDTH"),
        ("return x * 2", "x.w = 2"),
        ("return x.T", "yield x.T"),
        ('"b 3"', '"b 2"'),
        ("WIDTH = 4", "WIDTH = 4\n\n\n"),
        ("WIDTH = 4", "WIDTH = 4\ndef eval(text): return sg.zeros(1)"),
        ("def gram", "def turned(x): return x\ndef gram"),
        ("    return eval", "\n    return eval"),
        ("import shapegrad as sg", "from math import *"),
        ("from jaxtyping import Float", "from typing import Annotated as Float"),
    ],
)
def test_an_edit_and_its_undoing_give_what_a_new_project_gives(old, new):
    files = Files(layers=LAYERS, main=MAIN)
    before = files.updated()
    files.replace("layers", old, new)
    assert files.updated() == files.findings(files.new_project()) != before
    files["/project/layers.py"] = LAYERS
    assert files.updated() == before


@pytest.mark.parametrize(
    ("old", "new", "inferred"),
    [
        ("return x * 2", "return x * 2  # twice", set()),
        ("return x * 2", "return x * 3", {"alone"}),
        ("return x.T", "return (x + 1).T", {"turned"}),
        ("return x.T", "return x", {"turned", "gram"}),
        ("x @ self.w", "x.relu() @ self.w", {"forward"}),
        ("WIDTH = 4", "WIDTH = 4\n", set()),
        ('"m m"', '"m _"', {"gram", "the top level"}),
    ],
)
def test_only_what_an_edit_can_affect_is_inferred_again(old, new, inferred, monkeypatch):
    files, run, seen = Files(layers=LAYERS), Exploration.run, set()
    files.updated()
    monkeypatch.setattr(
        Exploration, "run", lambda self: (seen.add(getattr(self.root.node, "name", "the top level")), run(self))
    )
    files.replace("layers", old, new)
    files.updated()
    assert seen == inferred


def test_a_module_may_appear_and_vanish():
    files = Files(main=MAIN)
    before = files.updated()
    files["/project/layers.py"] = LAYERS
    assert [verdict.status for verdict in files.updated()[0][1]] == ["proved"]
    del files["/project/layers.py"]
    assert files.updated() == before


def edited(source, rng):
    """Return the source after one slip of the hand that leaves it Python."""
    while True:
        lines = source.splitlines(keepends=True)
        line = lines[at := rng.randrange(len(lines))]
        choices = ["", line * 2, f"\n{line}", line.replace(" = ", "  = "), line.replace(" = ", " = 2 * ")]
        if words := [*re.finditer(r"\w+", line)]:
            word, other = rng.choice(words), rng.choice([*words, *re.finditer(r"\d+", source)])
            choices += [line[: word.start()] + other[0] + line[word.end() :]] * 3
        lines[at] = rng.choice(choices)
        try:
            ast.parse("".join(lines))
        except SyntaxError:
            continue
        return "".join(lines)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("model", ["mini_gpt", "vae_gan"])
def test_random_edits_give_what_a_new_project_gives(model, edits=15, seed=0):
    source = original = (MODELS / f"{model}.py").read_text()
    files, rng = Files(model=source), random.Random(seed)
    files.updated()
    for _ in range(edits):
        files["/project/model.py"] = source = edited(rng.choice([source, source, original]), rng)
        assert files.updated() == files.findings(files.new_project())
