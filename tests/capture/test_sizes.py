"""One capture serves every size of an axis that is named, or is seen to vary."""

import math
import subprocess
import sys

import pytest
from jaxtyping import Float

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.backends.native import _runtime
from shapegrad.nn import functional as F
from tests.capture.test_training_steps import batch, cnn, everything, mlp, training_step
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions, self.head = nn.Embedding(5, 8), nn.Embedding(64, 8), nn.Linear(8, 5)
        self.layer, self.gru = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), nn.GRU(8, 8, batch_first=True)

    def forward(self, ids):
        b, t = ids.shape
        x = self.layer(self.tokens(ids) + self.positions(sg.arange(t)), is_causal=True) / math.sqrt(t)
        return self.head(self.gru(x)[0].reshape(b * t, -1))


def test_forty_lengths_take_two_recordings_and_few_programs():
    compiled = []

    def scenario(compile):
        model = Tagger()
        compiled.append(compile(training_step(model, optim.Adam(model.parameters()))))
        for length in range(50, 10, -1):
            yield compiled[-1](sg.randint(5, (3, length)), sg.randint(5, (3 * length,)))
        yield everything(model)

    assert_same(scenario, captures=2)
    assert len(compiled[-1]._captures.entries[0].executable._templates.entries) <= 4


@pytest.mark.parametrize("build", [mlp, cnn])
def test_batches_of_any_size(build):
    def scenario(compile):
        model, shape = build()
        step = compile(training_step(model, optim.SGD(model.parameters(), lr=0.1, momentum=0.9)))
        for size in (6, 7, 30, 2, 300, 1, 6, 1):
            yield step(*batch((size, *shape[1:]))), everything(model)

    assert_same(scenario, captures=3)


@pytest.mark.parametrize("rank", [1, 2])
def test_signals_and_images_of_any_size(rank):
    compiled, layer = [], lambda name: getattr(nn, f"{name}{rank}d")

    def scenario(compile):
        model = nn.Sequential(
            *(layer("Conv")(2, 8, 3, 2, 1), layer("BatchNorm")(8), nn.ReLU(), layer("MaxPool")(3, 2, 1)),
            *(layer("Conv")(8, 8, 3, 2, 1), nn.ReLU(), layer("AdaptiveAvgPool")(1), nn.Flatten(), nn.Linear(8, 5)),
        )
        compiled.append(compile(training_step(model, optim.SGD(model.parameters(), lr=0.1))))
        for size in range(40, 200 // rank, 8 // rank):
            yield compiled[-1](*batch((2, 2, *[size] * rank)))
        yield everything(model)

    assert_same(scenario, captures=2)
    assert len(compiled[-1]._captures.entries[0].executable._templates.entries) <= 6


def test_a_number_of_classes_or_a_head_size_that_varies_needs_no_program_of_its_own():
    compiled = []

    def scenario(compile):
        compiled.append(compile(lambda x: F.nll_loss(F.scaled_dot_product_attention(x, x, x), sg.arange(len(x)))))
        yield [compiled[-1](sg.randn(size, size)) for size in range(5, 25)]

    assert_same(scenario, captures=2)
    assert len(compiled[-1]._captures.entries[0].executable._templates.entries) <= 2


def test_an_axis_with_a_name_needs_no_second_recording():
    @sg.compile
    def centred(x: Float[sg.Tensor, "b 3"]):
        return x - x.sum(0) / len(x)

    assert [centred(sg.ones(size, 3)).abs().sum().item() for size in (4, 9, 100)] == [0, 0, 0]
    assert len(centred._captures.entries) == 1


def shifted(x, t):
    y = sg.zeros(2, t + 3)
    y[:, -t:], y[:, 3] = x, 0
    y[:, [1, 1, t]] = x[:, :1]
    return y.sin().sum()


class Joined(nn.Module):
    def forward(self, parts: list[Float[sg.Tensor, "b t"]]):
        return sg.concat(parts)


@pytest.mark.parametrize(
    ("body", "captures"),
    [
        (lambda x, t: x.sum() if t > 6 else x.mean(), 3),
        (lambda x, t: F.pad(x, (0, -t % 4)).reshape(2, -1, 4).mean(1), 4),
        (lambda x, t: x[:, -min(t, 5) :] * x.shape[1] ** -0.5, 3),
        (lambda x, t: sum(part.sum() for part in x.split(6, 1)), 6),
        (lambda x, t: (x.shape, t // 2, t / 2), 2),
        (lambda x, t: (sg.arange(0, 1, 1 / t), x[:, :: t // 3 + 1] * t.bit_length()), 2),
        (lambda x, t: F.interpolate(x[None], scale_factor=1.7), 2),
        (lambda x, t: sg.gradients(shifted(x.requires_grad_(), t))[x], 2),
        (lambda x, t: Joined()([x, x * 2]), 2),
    ],
)
def test_python_on_sizes(body, captures):
    def scenario(compile):
        function = compile(lambda x: body(x, x.shape[1]))
        yield [function(sg.randn(2, t)) for t in [*range(3, 13)] * 2]

    assert assert_same(scenario) <= captures


def test_a_mistake_at_a_new_size_raises_what_eager_code_does():
    function = sg.compile(lambda x, y, index: (x + y)[index])
    for size in (3, 4, 5):
        function(sg.ones(size), sg.ones(size), size - 1)
    with pytest.raises(sg.ShapeError, match="add"):
        function(sg.ones(6), sg.ones(7), 0)
    with pytest.raises(IndexError):
        function(sg.ones(6), sg.ones(6), 6)
    assert function(sg.ones(6), sg.ones(1), -6).item() == 2


def test_a_reshape_that_is_a_view_at_one_size_only():
    def scenario(compile):
        function = compile(lambda x, n: x[:, :n].reshape(-1).add_(1))
        for n in (2, 3, 4, 5, 4, 5, 2):
            x = sg.zeros(2, 5)
            yield function(x, n), x

    assert_same(scenario)


def test_backward_outside_a_compiled_forward_at_each_size():
    def scenario(compile):
        model = Tagger()
        forward = compile(model)
        for length in (5, 6, 9, 20, 5):
            forward(sg.randint(5, (2, length))).sin().mean().backward()
            yield everything(model)

    assert_same(scenario, captures=2)


def test_captures_share_one_arena():
    def use_after(sizes):
        for size in sizes:
            step(sg.ones(size, 64), str(size))
        return _runtime.memory_use()[0]

    model = nn.Sequential(*(each for _ in range(3) for each in (nn.Linear(64, 64), nn.Tanh())))
    step = sg.compile(lambda x, name: (name == "", model.zero_grad(), model(x).sum().backward()))
    before = _runtime.memory_use()[0]
    assert use_after([2000] * 2 + [size for size in range(500, 2001, 300) for _ in range(2)]) - before < 4e6


LIMITED = """
import resource
import numpy as np
import shapegrad as sg

sg.set_num_threads(1)
function = sg.compile(lambda x: (x[:, None] * x).sum(0))
for size in (10, 11, 7000):
    function(sg.ones(size))
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 30_000_000,) * 2)
{}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a limit on the address space")
@pytest.mark.parametrize(
    "then",
    [
        "sg.ones(40_000_000)",
        "sg.cumulative_prod(sg.ones(1).expand(10_000_000))",
        "try: function(sg.ones(20_000))\nexcept MemoryError: np.ones(20_000_000)\nelse: exit(1)",
    ],
    ids=["a kernel", "NumPy's kernel", "after an error"],
)
def test_the_arena_is_given_back_when_memory_runs_out(then):
    if _runtime.memory_use()[2] == 0:
        pytest.skip("a sanitizer needs its address space")
    subprocess.run([sys.executable, "-c", LIMITED.format(then)], check=True)
