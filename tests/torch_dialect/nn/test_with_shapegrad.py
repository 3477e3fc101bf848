"""The dialect's modules among our own, and under `sg.compile` and export."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import shapegrad as sg
import shapegrad.torch as torch
from shapegrad.core.mode import Interpreter, interpreting
from shapegrad.torch import nn

F = nn.functional


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.blocks = nn.ModuleList([nn.Conv2d(4, 4, 1)])
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks._modules.values():
            x = F.leaky_relu(block(x) + x, inplace=True)
        return self.head(self.encoder(x.view(x.size(0), 4, -1).transpose(1, 2)).max(dim=1)[0])


@pytest.mark.filterwarnings("error")
def test_a_compiled_step_trains_as_eager_code_does():
    def trained(model, prepare):
        optimizer = sg.optim.SGD(model.parameters(), lr=0.1)

        @prepare
        def step(x, y):
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()

        for x in batches:
            step(x, torch.arange(len(x)) % 2)
        return model.state_dict()

    model, batches = Net(), [torch.randn(size, 3, 5, 5) for size in (4, 4, 4, 6, 5)]
    expected = trained(copy.deepcopy(model), lambda step: step)
    for name, tensor in trained(model, sg.compile).items():
        np.testing.assert_allclose(tensor, expected[name], atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_compiled_module_follows_hooks_and_buffers_that_are_assigned():
    class Tracking(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.utils.spectral_norm(nn.Linear(3, 3))
            self.cell = nn.utils.weight_norm(nn.GRU(3, 3), "weight_hh_l0")
            self.register_buffer("average", torch.zeros(3))

        def forward(self, x):
            x = self.cell(self.layer(x))[0]
            self.average = 0.5 * self.average + x.detach().mean(0)
            return x - self.average

    eager = Tracking()
    compiled = sg.compile(copy.deepcopy(eager))
    for x in torch.randn(4, 2, 3):
        np.testing.assert_allclose(compiled(x).detach(), eager(x).detach(), atol=1e-5)


@pytest.mark.filterwarnings("error")
def test_a_compiled_activation_writes_to_its_argument():
    activate = sg.compile(lambda x: F.relu(x, inplace=True) + 1)
    for _ in range(3):
        x = torch.tensor([-1.0, 2.0])
        assert activate(x).tolist() == [1, 3]
        assert x.tolist() == [0, 2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", range(4))
def test_a_compiled_activation_writes_to_views_without_a_pass_of_its_own(count):
    @sg.compile
    def activate(x):
        hidden = x * 2
        views = [hidden[None] for _ in range(count)]
        return sum(views, F.relu(hidden, inplace=True))

    for _ in range(3):
        assert activate(torch.tensor([-1.0, 2.0])).flatten().tolist() == [0, 4 * (count + 1)]
    assert "assign" not in activate.explain()


def test_an_in_place_activation_copies_nothing_where_its_input_is_alone():
    class Log(Interpreter):
        def __init__(self):
            self.names = []

        def may_move(self, tensor):
            return True

        def process(self, primitive, inputs, arguments):
            self.names.append(primitive.name)
            return primitive.proceed(inputs, arguments)

    hidden = torch.ones(3, requires_grad=True) * 2
    with interpreting(log := Log()):
        F.silu(hidden, inplace=True)
    assert log.names == ["silu"]


def test_a_model_is_exported(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, x = Net().eval(), torch.randn(3, 3, 5, 5)
    sg.export_onnx(model, x[:2], tmp_path / "net.onnx")
    session = runtime.InferenceSession(str(tmp_path / "net.onnx"))
    np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], model(x).detach(), atol=1e-5)


def test_export_and_summary_pass_the_dialects_tensors(tmp_path):
    class Sized(nn.Linear):
        def forward(self, x):
            return super().forward(x.view(x.size(0), -1))

    assert "(5, 2)" in str(sg.summary(Sized(6, 2), (5, 2, 3)))
    pytest.importorskip("onnx")
    sg.export_onnx(Sized(6, 2), torch.ones(5, 2, 3), tmp_path / "sized.onnx")


def test_both_kinds_of_module_hold_each_other():
    def build():
        return nn.Sequential(sg.nn.Sequential(sg.nn.Linear(3, 4), nn.BatchNorm1d(4)), nn.Linear(4, 2)).eval()

    model, other, x = build(), build().double(), torch.randn(5, 3)
    other.load_state_dict(model.state_dict())
    np.testing.assert_allclose(other(x.double()).detach(), model(x).detach(), atol=1e-5)
    assert all(isinstance(each, torch.Tensor) for each in model.state_dict().values())
    assert type(model[0][0].weight) is sg.nn.Parameter


def test_a_parameter_of_ours_stays_ours_when_it_is_tied():
    ours, theirs = sg.nn.Linear(2, 2), nn.Linear(2, 2)
    theirs.weight = ours.weight
    assert theirs.weight is ours.weight
    assert type(ours(sg.ones(2))) is sg.Tensor


def test_a_wrapper_for_several_processes_prefixes_its_keys():
    model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
    with model.no_sync():
        model(torch.ones(2)).backward()
    assert list(model.state_dict()) == ["module.weight", "module.bias"]
    assert model.module.bias.grad.tolist() == [1]


@pytest.mark.parametrize(
    "attempt", [lambda: nn.Linear(1, 1, device="cuda"), lambda: nn.ReLU().cuda(), lambda: nn.ReLU().to("cuda:1")]
)
def test_a_gpu_is_refused(attempt):
    with pytest.raises(NotImplementedError, match="runs on the CPU"):
        attempt()


def test_einops_layers_and_deep_imports_work_under_shapegrad_run(tmp_path):
    pytest.importorskip("einops")
    (script := tmp_path / "script.py").write_text(
        "import torch.functional, torch._jit_internal, torch.jit.annotations, torch.nn.utils.weight_norm\n"
        "from einops.layers.torch import Rearrange, Reduce\n"
        "from torch.nn.modules.pixelshuffle import PixelShuffle\n"
        "from torch.nn.parallel.scatter_gather import gather\n"
        "layers = torch.nn.utils.weight_norm(torch.nn.Linear(3, 4)), Rearrange('b (h p) -> b h p', p=2)\n"
        "print(torch.nn.Sequential(*layers, Reduce('b h p -> b h', 'max'))(torch.ones(5, 3)).size())\n"
    )
    run = subprocess.run([sys.executable, "-m", "shapegrad", "run", script], capture_output=True, text=True, timeout=60)
    assert run.stdout == "torch.Size([5, 2])\n", run.stderr
