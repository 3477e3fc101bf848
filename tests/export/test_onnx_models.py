"""onnxruntime gives a model's outputs, at sizes that the export never saw."""

import functools
import math
import re
import sys

import numpy as np
import pytest
from jaxtyping import Bool, Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.core import trees
from shapegrad.nn import functional as F

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def axes(values):
    return {each.name: [dim.dim_param or dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in values}


def assert_agrees(model, path, example, *others):
    """Export with `example`, compare on it and on `others`, and return the file's graph."""
    sg.export_onnx(model, example, path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    if isinstance(model, nn.Module):
        model.eval()
    for given in (example, *others):
        arguments = given if isinstance(given, tuple) else (given,)
        tensors = [leaf.numpy() for leaf in trees.leaves(arguments) if isinstance(leaf, Tensor)]
        found = session.run(None, dict(zip([each.name for each in session.get_inputs()], tensors, strict=True)))
        expected = [leaf for leaf in trees.leaves(model(*arguments)) if isinstance(leaf, Tensor)]
        for array, tensor in zip(found, expected, strict=True):
            np.testing.assert_allclose(array, tensor.numpy(), rtol=1e-4, atol=1e-5, strict=True)
    return onnx.load(path).graph


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.last = nn.Linear(12, 9), nn.Dropout(), nn.Linear(9, 4)

    def forward(self, x: Float[Tensor, "rows 3 4"]) -> Float[Tensor, "rows 4"]:
        return self.last(self.drop(F.relu(self.first(x.reshape(x.shape[0], 12)))))


@pytest.mark.parametrize("rows", [1, 3, 4, 12])
def test_an_mlp_keeps_its_names_even_where_sizes_coincide(path, rows):
    model = MLP()
    sg.export_onnx(model, sg.randn(rows, 3, 4), path)
    assert model.training and model.drop.training
    graph = assert_agrees(model, path, *(sg.randn(n, 3, 4) for n in (rows, 1, 37)))
    assert axes(graph.input) == {"x": ["rows", 3, 4]}
    assert axes(graph.output) == {"output": ["rows", 4]}
    assert set(model.state_dict()) <= {each.name for each in graph.initializer}


def test_without_an_annotation_the_first_axis_is_the_batch(path):
    layers = nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 6, 3, groups=2), nn.AvgPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(24, 3), nn.LogSoftmax(-1))
    graph = assert_agrees(sg.compile(model), path, *(sg.randn(n, 1, 12, 12) for n in (2, 1, 9)))
    assert axes(graph.input) == {"x": ["batch", 1, 12, 12]}


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 5, 2, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())
        self.pool, self.head = nn.AdaptiveAvgPool2d(2), nn.Linear(16, 5)

    def forward(self, x: Float[Tensor, "b c h w"]) -> tuple[Tensor, Tensor]:
        features = self.stem(x)
        out = self.block(features)
        out += features
        return self.head(self.pool(out).flatten(1)), F.interpolate(out, size=x.shape[2:], mode="bilinear")


def test_a_residual_network_at_other_image_sizes(path):
    model = ResNet()
    model(3 * sg.randn(4, 3, 16, 16) + 1)
    graph = assert_agrees(model, path, sg.randn(1, 3, 16, 16), sg.randn(5, 3, 41, 22))
    assert axes(graph.output) == {"output_0": ["b", 5], "output_1": ["b", 4, "h", "w"]}


class GPT(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.fused = fused
        self.tokens, self.positions = nn.Embedding(11, 8), nn.Embedding(16, 8)
        self.norm, self.qkv, self.last = nn.LayerNorm(8), nn.Linear(8, 24), nn.RMSNorm(8)
        self.register_buffer("mask", sg.tril(sg.ones(16, 16)))

    def forward(self, tokens: Int[Tensor, "b t"]) -> Float[Tensor, "b t vocabulary"]:
        b, t = tokens.shape
        x = self.tokens(tokens) + self.positions(sg.arange(t))
        q, k, v = (part.reshape(b, t, 2, 4).transpose(1, 2) for part in self.qkv(self.norm(x)).split(8, 2))
        if self.fused:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            y = F.softmax((q @ k.mT / 2).masked_fill(self.mask[:t, :t] == 0, -math.inf), -1) @ v
        x = x + F.gelu(y.transpose(1, 2).reshape(b * t, 8)).reshape(b, t, 8)
        return self.last(x) @ self.tokens.weight.T


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("shape", [(1, 16), (4, 4), (2, 1)])
def test_a_gpt_at_other_lengths(path, fused, shape):
    graph = assert_agrees(GPT(fused), path, *(sg.randint(11, each) for each in (shape, (7, 13), (1, 1))))
    assert axes(graph.output) == {"output": ["b", "t", 11]}


def test_a_transformer_with_a_padding_mask(path):
    class Translator(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
            self.decoder = nn.TransformerDecoderLayer(8, 2, 12, batch_first=True)

        def forward(self, source: Float[Tensor, "b s 8"], target: Float[Tensor, "b t 8"], pad: Bool[Tensor, "b s"]):
            memory = self.encoder(source, src_key_padding_mask=pad)
            mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
            return self.decoder(target, memory, mask, memory_key_padding_mask=pad)

    def inputs(b, s, t):
        return sg.randn(b, s, 8), sg.randn(b, t, 8), sg.arange(s) > sg.randint(s, (b, 1))

    assert_agrees(Translator(), path, inputs(2, 3, 3), inputs(5, 10, 7))


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_model_at_other_lengths(path, layer):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = layer(3, 4, 2, batch_first=True, bidirectional=True)

        def forward(self, x: Float[Tensor, "b t 3"]):
            outputs, state = self.rnn(x)
            return {"last": outputs[:, -1], "state": state}

    graph = assert_agrees(Tagger(), path, sg.randn(2, 5, 3), sg.randn(6, 17, 3), sg.randn(1, 1, 3))
    assert axes(graph.output)["last"] == ["b", 8]


@pytest.mark.parametrize(
    "body",
    [
        lambda x, b, t: x.sum(axis=1) / t + x.sum() / math.sqrt(b * t) + x.var(correction=1),
        lambda x, b, t: x[:, t // 2 :].sum(axis=1) + x[:, t - 1] + x[:, : (t + 2) // 3].sum(axis=1),
        lambda x, b, t: sg.concat([x, sg.ones(b, 2 * t + 1)], axis=1).reshape(b * (3 * t + 1)),
        lambda x, b, t: x[sg.arange(b), x.argmax(axis=1)] + sg.tensor([b + t]),
        lambda x, b, t: sg.roll(sg.pad(x, [(0, 0), (t, 1)]), 3, 1).cumsum(axis=1),
    ],
)
def test_python_arithmetic_on_sizes_follows_the_axes(path, body):
    def function(x: Float[Tensor, "b t"]):
        return body(x, *x.shape)

    assert_agrees(function, path, sg.randn(2, 6), sg.randn(9, 31), sg.randn(1, 20))


@pytest.mark.parametrize("length", [5, 40, 200])
def test_a_window_holds_on_both_sides_of_its_limit(path, length):
    def function(x: Float[Tensor, "b t"]):
        recent = x[:, -40:]
        return recent * sg.arange(recent.shape[1]) / x.shape[1]

    assert_agrees(function, path, *(sg.randn(2, t) for t in (length, 1, 17, 40, 77)))


def at_lengths(body, path, example, *others):
    def function(x: Float[Tensor, "b t"]):
        return body(x, x.shape[1])

    return assert_agrees(function, path, *(sg.arange(2.0 * t).reshape(2, t) for t in (example, *others)))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, t: F.pad(x, (0, -t % 64)).mean(1),
        lambda x, t: F.pad(x, (0, math.ceil(t / 64) * 64 - t)).reshape(2, -1, 64).mean(1),
        lambda x, t: F.pad(x, (0, 2 ** math.ceil(math.log2(t)) - t)).mean(1),
        lambda x, t: x[:, -min(t, 64) :].mean(1) / max(t - 64, 1),
        lambda x, t: x[:, : int(t * 0.3) + 1].sum(1) + round(t / 4) + abs(t - 50) + np.sqrt(t) + np.prod(x.shape),
        lambda x, t: x * len(x[0]) * sg.tensor([[t, 1], [2, t / 2]]).sum(),
        lambda x, t: F.pad(x, (0, (1 << (t - 1).bit_length()) - t))[:, math.isqrt(t) :] * int(math.log10(t)),
        lambda x, t: (x[:, -20::-1], x[:, t - 70 : 2 : -3], x[:, :: max(1, t // 8)], x[:, 63:].mean(1)),
        lambda x, t: (sg.arange(0, t, 0.3), sg.linspace(0, t, t), (x.long() ^ t).sort(1), (x[:, 64:] > 0).any(1)),
        lambda x, t: (F.avg_pool1d(x[None], (t + 1) // 2), F.max_pool1d(x[None], (t + 2) // 3, 2)),
        lambda x, t: (f"{x.shape}", x[x > 0].mean(), x * functools.cache(sg.arange)(t))[2],
    ],
)
def test_sizes_are_exact_far_from_the_example(path, body):
    graph = at_lengths(body, path, 10, 1, 63, 64, 65, 100, 1000)
    assert "If" not in {node.op_type for node in graph.node}


@pytest.mark.parametrize(
    "body",
    [
        lambda x, t: (F.pad(x, (0, 64 - t % 64)) if t % 64 else x).mean(1),
        lambda x, t: x.sum(1) if t > 64 else x.mean(1) if t != 2 else -x[:, 0],
        lambda x, t: x * max(1, math.sqrt(t) / 8) * 2 ** -(t // 50),
        lambda x, t: x.chunk(3, 1)[-1] * {100: 3, 64: 4}.get(t, 1),
        lambda x, t: x * (1, 2, 3)[t % 3],
        lambda x, t: ((y := x * 1)[:, t // 64 :].reshape(-1).add_(1), y),
        lambda x, t: (x / t).squeeze().softmax(-1).reshape(-1),
    ],
)
def test_both_sides_of_a_branch_on_a_size_are_in_the_file(path, body):
    at_lengths(body, path, 10, 1, 2, 63, 64, 65, 100, 1000)


@pytest.mark.parametrize(
    ("body", "condition", "other"),
    [
        (lambda x, t: x.sum(1) if t > 40_000 else x.mean(1), "t <= 40000", 40_001),
        (lambda x, t: x * x.sum().item() if t > 64 else x, "t <= 64", 65),
        (lambda x, t: sum(part.sum(1) for part in x.split(64, 1)), "(t+63)//64 == 1", 65),
    ],
)
def test_a_side_that_the_file_cannot_hold_is_named_and_fails(path, body, condition, other):
    with pytest.warns(UserWarning, match=rf"fails unless `{re.escape(condition)}`.*test_onnx_models.py:\d+"):
        at_lengths(body, path, 10, 64)
    with pytest.raises(Exception, match=re.escape(f"requires {condition}")):
        onnxruntime.InferenceSession(path).run(None, {"x": np.ones((2, other), np.float32)})


@pytest.mark.parametrize(
    "body",
    [
        lambda x, t: x.sum(1) / max(t, 1) + max(t, 1),
        lambda x, t: x.sum(1) + 1 if x.numel() else x.sum(1) - 1,
        lambda x, t: (x.mean(1), (x > 0).any(1), x.roll(2, 1), (x[..., None] * x[:, None]).flatten(0, 1)),
    ],
)
def test_an_axis_may_be_empty(path, body):
    at_lengths(body, path, 10, 0, 1)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_resizing_picks_the_same_pixels(path, mode):
    def function(x: Float[Tensor, "1 2 h w"]):
        options = {"size": (14, 30)}, {"scale_factor": (0.6, 1.05)}, {"scale_factor": 2}
        return [F.interpolate(x, mode=mode, **each) for each in options]

    assert_agrees(function, path, *(sg.rand(1, 2, *each) for each in [(12, 12), (26, 15), (62, 94), (2, 1)]))


def test_a_transposed_convolution_restores_odd_and_even_sizes(path):
    down, up = nn.Conv1d(1, 2, 3, 2, 1), nn.ConvTranspose1d(2, 1, 3, 2, 1)
    at_lengths(lambda x, t: up(down(x[:, None]), output_size=[t]), path, 10, 11, 64, 65)


def test_an_axis_that_squeeze_takes_at_one_size_stays_with_a_warning(path):
    with pytest.warns(UserWarning, match=r"where `batch == 1`.*test_onnx_models.py:\d+.* an axis of size 1"):
        graph = assert_agrees(lambda x: x.sum(1, keepdims=True).squeeze(), path, sg.ones(3, 2), sg.ones(7, 2))
    assert "If" not in {node.op_type for node in graph.node}
    assert onnxruntime.InferenceSession(path).run(None, {"x": np.ones((1, 2), np.float32)})[0].tolist() == [2]


def test_first_axes_share_a_name_only_if_the_model_ties_them(path):
    def inputs(n, m):
        return sg.randn(n, 3), sg.randn(m, 3), sg.randn(m, 1), sg.randn(n, 1)

    graph = assert_agrees(lambda a, b, c, d: a + d + (b * c).sum(0) / len(b), path, inputs(4, 4), inputs(2, 9))
    assert [shape[0] for shape in axes(graph.input).values()] == ["batch", "b_0", "b_0", "batch"]


def test_the_items_of_a_guarded_list_may_differ_in_a_name(path):
    class Pooled(nn.Module):
        def forward(self, parts: list[Float[Tensor, "t d"]]):
            return sg.stack([part.sum(0) / len(part) for part in parts])

    graph = assert_agrees(Pooled(), path, ([sg.randn(2, 3), sg.randn(4, 3)],), ([sg.randn(9, 5), sg.randn(1, 5)],))
    assert axes(graph.input) == {"parts_0": ["t", "d"], "parts_1": ["parts_1_0", "d"]}


def test_random_numbers_take_the_size_of_an_axis(path):
    sg.export_onnx(lambda x: (sg.rand_like(x), sg.randn_like(x)), sg.ones(3), path)
    uniform, normal = onnxruntime.InferenceSession(path).run(None, {"x": np.ones(20_000, np.float32)})
    assert (uniform.mean(), uniform.var(), normal.mean(), normal.var()) == pytest.approx((0.5, 1 / 12, 0, 1), abs=0.06)


def test_a_side_is_found_although_the_model_refuses_most_of_it(path):
    at_lengths(lambda x, t: x.reshape(2, -1, 7).sum(1) * (2 if t > 20 else 1), path, 14, 7, 21, 700)
    at_lengths(lambda x, t: x[:, 9] * (2 if t < 32 else 1), path, 40, 10, 31, 32)


def test_sizes_that_the_model_refuses_need_no_warning(path):
    def limited(x, t):
        assert t <= 128 and t % 2 == 0, f"{t} is too long, or odd"
        return x[:, ::2] + x[:, 1::2]

    at_lengths(limited, path, 10, 2, 128)


def test_names_inside_containers_are_dynamic(path):
    def function(parts: list[Float[Tensor, "b t"]], named: dict[str, Float[Tensor, "t n"]]):
        return sg.concat(parts) @ named["weight"]

    def inputs(b, t, n):
        return [sg.randn(b, t), sg.randn(b, t)], {"weight": sg.randn(t, n)}

    graph = assert_agrees(function, path, inputs(2, 3, 4), inputs(5, 70, 1))
    assert axes(graph.input) == {"parts_0": ["b", "t"], "parts_1": ["b", "t"], "named_weight": ["t", "n"]}


def test_python_state_is_left_as_it_was(path):
    lengths, cache = [], {"t": 0}
    sg.export_onnx(lambda x: (lengths.append(len(x)), cache.update(t=len(x), x=x), x + 1)[2], sg.ones(3), path)
    assert (lengths, cache) == ([], {"t": 0})


def test_a_model_that_differs_from_call_to_call_is_refused(path):
    with pytest.raises(sg.ExportError, match=r"differs from call to call.*np.random.rand"):
        sg.export_onnx(lambda x: x * np.random.rand(), sg.ones(3), path)


def test_a_wrapped_model_keeps_its_names_and_its_cache(path):
    class Cached(MLP):
        def forward(self, x: Float[Tensor, "rows 3 4"]):
            self.latest = x
            return super().forward(x)

    model = Cached()
    sg.export_onnx(sg.compile(sg.distributed.DataParallel(model)), sg.randn(2, 3, 4), path)
    assert axes(onnx.load(path).graph.input) == {"x": ["rows", 3, 4]} and not hasattr(model, "latest")


def test_writes_are_seen_through_every_view(path):
    def function(x: Float[Tensor, "b 4"]):
        y = x * 2
        earlier, column = y.clone(), y.T[1]
        y[:, 1:3] += 1
        y[y > 1] = 0
        column *= 3
        return y, column, earlier

    assert_agrees(function, path, sg.randn(2, 4), sg.randn(11, 4))


def test_an_axis_in_terms_of_another(path):
    def function(x: Float[Tensor, "*batch n"], y: Float[Tensor, "*batch 2*n"], scale: float):
        return x * scale + y[..., ::2]

    graph = assert_agrees(function, path, (sg.randn(2, 3), sg.randn(2, 6), 3.0), (sg.randn(5, 9), sg.randn(5, 18), 3.0))
    assert axes(graph.input) == {"x": ["batch", "n"], "y": ["batch", "2*n"]}


@pytest.mark.parametrize(
    "body",
    [
        lambda x: sum(x[:, t] for t in range(x.shape[1])),
        lambda x: x + sg.tensor(np.hanning(x.shape[1])),
        lambda x: x * math.lgamma(x.shape[1]),
        lambda x: F.leaky_relu(x, 1 / x.shape[1]),
        lambda x: x * len(str(x.shape[1])),
    ],
)
def test_an_axis_that_cannot_vary_is_fixed_with_a_warning(path, body):
    def function(x: Float[Tensor, "b t"]):
        return body(x)

    with pytest.warns(UserWarning, match="axis `t` is fixed at 4"):
        graph = assert_agrees(function, path, sg.randn(2, 4), sg.randn(7, 4))
    assert axes(graph.input) == {"x": ["b", 4]}


def through_numpy(x):
    return sg.from_numpy(np.cbrt(x.numpy()))


COUNTER = sg.zeros(())


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: sg.linalg.inv(x[:2]), "`inv`"),
        (lambda x: -x.astype(sg.uint8), "`negative` on uint8"),
        (lambda x: x[x > 0], "`index` with a mask"),
        (lambda x: x * len(x[x > 0]), "`index` with a mask"),
        (lambda x: x * x.sum().item(), r"item\(\)"),
        (lambda x: sg.custom_op(through_numpy, None)(x), "`through_numpy`"),
        (lambda x: (COUNTER.__iadd__(1), x)[1], "`assign` to a tensor that outlives"),
    ],
)
def test_what_cannot_be_exported_is_named_and_leaves_the_file_alone(path, function, named):
    path.write_text("earlier")
    with pytest.raises(sg.ExportError, match=rf"{named}.*test_onnx_models.py:\d+"):
        sg.export_onnx(function, sg.randn(2, 2), path)
    assert path.read_text() == "earlier"
    assert COUNTER.item() == 0


def test_names_stay_text_and_never_collide(path):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.output = nn.Parameter(sg.randn(2))
            self.add_module('<b>"é\n', nn.Linear(2, 2))

        def forward(self, add_0: Float[Tensor, "größe 2"]):
            return getattr(self, '<b>"é\n')(add_0 + self.output)

    graph = assert_agrees(Odd(), path, sg.randn(3, 2), sg.randn(5, 2))
    assert axes(graph.input) == {"add_0": ["größe", 2]}
    assert '<b>"é\n.weight' in {each.name for each in graph.initializer}


def test_a_missing_extra_gives_the_install_command(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        sg.export_onnx(nn.ReLU(), sg.ones(1), path)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_model_keeps_its_weights_and_its_numbers(path, dtype):
    layer = nn.Linear(3, 4).to(dtype)
    for parameter in layer.parameters():
        nn.init.constant_(parameter, 2**-6)

    def model(x):
        y = layer(x.astype(dtype)).relu() * 100000
        y[:, 0] = 1
        return y.float()

    sg.export_onnx(model, sg.ones(2, 3), path)
    stored = {onnx.TensorProto.DataType.Name(each.data_type) for each in onnx.load(path).graph.initializer}
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(None, {session.get_inputs()[0].name: np.ones((5, 3), np.float32)})
    assert dtype.upper() in stored
    np.testing.assert_allclose(found, [[1, 6250, 6250, 6250]] * 5, sg.finfo(dtype).eps)
