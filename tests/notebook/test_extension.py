"""`%load_ext shapegrad`, in a real kernel. One notebook runs, and each test reads the output of its cells."""

import nbclient
import nbformat
import pytest

from shapegrad.checker import Project
from shapegrad.checker.frontend.notebooks import Notebook
from shapegrad.notebook.history import History, parse_cell
from shapegrad.notebook.live import Prelude

CELLS = {
    "before": "import numpy as np\ndef double(x):\n    return np.concatenate([x, x])",
    "load": "%load_ext shapegrad\nimport shapegrad as sg\nfrom shapegrad import Tensor, nn\nfrom jaxtyping import *",
    "data": "rows = int('5')\nx = sg.tensor(np.loadtxt(['1 2 3'] * rows)).float()\na = x.numpy()",
    "live": "print('ran')\nx @ x",
    "fits": "y = x @ x.T\nx = x.T\nx @ y",
    "helper": "%time double(a) + a",
    "definition": 'Rows = Float[Tensor, "m n"]\ndef wrong(x: Rows):\n    return x @ x\nprint("defined")',
    "mended": "def wrong(x: Rows):\n    return x @ x.T\nwrong(x).shape",
    "failing": "1 / 0\ndef wrong(x):\n    return x[0]",
    "survivor": "sg.reveal_shape(wrong(x));",
    "model": (
        "class Net(nn.Module):\n    def __init__(self, n):\n        super().__init__()\n"
        "        self.layers = nn.Sequential(nn.Linear(n, 4), nn.ReLU())\n"
        "    def forward(self, x):\n        return self.layers(x)\n"
        "net = Net(int('7'))\nbatch = {'x': x}"
    ),
    "call": "net(batch['x'])",
    "surgery": "setattr(net, 'lay' + 'ers', nn.Linear(5, 2))",
    "recall": "sg.reveal_shape(net(x));",
    "stale": "class Net(nn.Module):\n    def forward(self, x):\n        return x @ x\nnet(x);",
    "patch": "Net.forward = lambda self, x: x\ndef first(x):\n    return x @ x\nfirst = len",
    "patched": "Net()(x), first(x);",
    "watched": (
        "class Spy:\n    def __getattribute__(self, name):\n        print('touched')\n"
        "spy = Spy()\nloop = [spy]\nloop.append(loop)"
    ),
    "untouched": "loop;",
    "broken": "x = (",
    "defaults": (
        "n = 3\ndef ones(k=n):\n    return np.ones(k)\nclass Table:\n    w = np.ones(n)\n"
        "open('other.py', 'w').write('a = a[:3]')\nday = np.timedelta64(1, 'D')"
    ),
    "rebound": "n = 4\ndef twos(k=n):\n    return np.ones(k)\nn = 5",
    "bound once": "ones() + Table.w + np.ones(3), twos() + np.ones(4), day;",
    "modes": "idle, learning = nn.BatchNorm1d(3).eval(), nn.BatchNorm1d(3)",
    "inference": "idle(sg.ones(1, 3));",
    "training": "learning(sg.ones(1, 3));",
    "script": "%run -i other.py\na @ a;",
    "unload": "%unload_ext shapegrad",
    "after": "x @ x",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, CELLS.values())])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        nbclient.execute(notebook, cwd=folder, allow_errors=True, timeout=120)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def printed(outputs):
    return "".join(each.get("text", "") for each in outputs)


def place(name, line):
    return f"In[{[*CELLS].index(name) + 1}]:{line}"


def test_a_cell_is_checked_with_the_real_shapes_before_it_runs_and_still_runs(outputs):
    error, *_, ran = printed(outputs["live"]).splitlines()
    assert error.startswith(f"{place('live', 2)}: error: matmul: inner sizes differ: (5, 3) @ (5, 3)")
    assert (ran, outputs["live"][-1].ename) == ("ran", "ShapeError")


def test_functions_are_read_from_earlier_cells_even_those_before_the_extension(outputs):
    assert "(10, 3) + (5, 3)" in printed(outputs["helper"])


def test_a_definition_is_checked_though_nothing_calls_it(outputs):
    lines = printed(outputs["definition"]).splitlines()
    assert lines[0].startswith(f"{place('definition', 3)}: error: matmul") and lines[-1] == "defined"


def test_a_definition_that_never_ran_does_not_count(outputs):
    assert printed(outputs["survivor"]) == f"{place('survivor', 1)}: note: Revealed shape is (3, 3)\n"


def test_a_live_model_is_in_its_real_mode(outputs):
    assert printed(outputs["inference"]) == ""
    assert "more than one value" in printed(outputs["training"])


def test_a_live_model_has_the_layers_that_it_really_has(outputs):
    error, note = printed(outputs["call"]).splitlines()
    assert error.startswith(f"{place('call', 1)}: error: ") and "(3, 5)" in error and "7" in error
    assert note == f"{place('model', 6)}: note: in `forward`"
    assert "Revealed shape is (3, 2)" in printed(outputs["recall"])


@pytest.mark.parametrize(
    "name",
    [
        "load",
        "data",
        "fits",
        "mended",
        "model",
        "stale",
        "patched",
        "untouched",
        "broken",
        "bound once",
        "script",
        "after",
    ],
)
def test_nothing_else_is_printed(outputs, name):
    assert printed(outputs[name]) == ""


@pytest.mark.torch
def test_live_pytorch_tensors_and_models_are_read():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(100, 2))
    history = History({"model": model, "x": torch.zeros(2, 3, 9, 9)})
    cells = [*Prelude(history, parse_cell(cell := "model(x.max(0, keepdim=True).values)")[0]).cells(), (1, cell)]
    (error,) = Project(lambda name: None, lambda path: Notebook("", cells).source).check("a.py", "a").errors
    assert "(1, 196), (2, 100)" in error.message
