import copy
import gc
import pickle
import weakref

import numpy as np
import onnxruntime
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad import torch as dialect
from shapegrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error")


class Scaled(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight * 2, self.bias)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(11, 6), nn.LayerNorm(6)
        self.attention = nn.MultiheadAttention(6, 2, batch_first=True)
        self.scaled, self.head = Scaled(6, 6), nn.Linear(6, 11, bias=False)
        self.head.weight = self.table.weight

    def forward(self, ids):
        x = self.norm(self.table(ids))
        x = self.scaled(self.attention(x, x, x)[0])
        return self.head(x) + x @ self.table.weight.T


IDS = sg.tensor([[1, 10, 4], [0, 4, 7]])


def rounded(model):
    """A float copy whose weights lie on the grid of 255 values that spans each row."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Embedding):
            weight = layer.weight.detach().numpy()
            step = abs(weight).max(1, keepdims=True) / 127
            weight[...] = np.rint(weight / step) * step
    return model


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(
        found.detach().float().numpy(), expected.detach().numpy(), atol=tolerance, rtol=tolerance
    )


@pytest.fixture
def models():
    model = Model()
    return rounded(model), nn.quantize(model)


def test_it_computes_with_the_rounded_weights(models):
    expected, model = models
    assert_close(model(IDS), expected(IDS))
    assert_close(sg.vmap(model)(IDS[:, None]), expected(IDS)[:, None])
    assert isinstance(model.scaled, Scaled)
    assert_close(nn.quantize(model)(IDS), expected(IDS))


@pytest.mark.parametrize(
    "use",
    [
        lambda w: w,
        lambda w: w.T.T.detach().mT,
        lambda w: w[2, ...],
        lambda w: w @ w.T,
        lambda w: w.T @ w,
        lambda w: w.T @ sg.ones(11),
        lambda w: sg.concat(w.chunk(2), axis=0),
        lambda w: sg.sort(w.data),
        lambda w: sg.topk(w, 2)[0],
        lambda w: F.embedding(IDS % 6, w.T),
        lambda w: sg.fused_matmul(sg.ones(2, 6), w, transpose_b=True, bias=sg.ones(2, 1), activation="tanh"),
        lambda w: F.linear(sg.ones(2, 6), w, sg.ones(1)),
        lambda w: F.linear(sg.ones(0, 6), w),
        lambda w: F.linear(sg.ones(6, dtype="int64"), w),
        lambda w: sg.tensor([*w.shape, *w.T.shape, len(w), w.numel(), w.ndim]),
    ],
)
def test_the_weight_reads_as_the_float_matrix(models, use):
    expected, model = models
    assert_close(use(model.table.weight), use(expected.table.weight))
    compiled = sg.compile(lambda: use(model.table.weight))
    for _ in range(2):
        assert_close(compiled(), use(expected.table.weight))


def test_the_weight_can_be_copied_out(models):
    expected, model = models
    assert_close(copy.deepcopy(model.table.weight), expected.table.weight)
    assert_close(sg.tensor(model.table.weight.tolist()), expected.table.weight)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: layer.weight.T.zero_(),
        lambda layer: layer.weight[0].zero_(),
        lambda layer: layer.weight.detach().numpy().fill(0),
        lambda layer: layer.reset_parameters(),
        lambda layer: setattr(layer.weight, "data", sg.ones(6, 6)),
        lambda layer: setattr(layer, "weight", nn.Parameter(sg.ones(6, 6))),
    ],
)
def test_a_write_to_the_weight_is_refused(models, change):
    with sg.no_grad(), pytest.raises((RuntimeError, ValueError), match=r"quantized|read-only"):
        change(models[1].scaled)


def test_tied_weights_stay_tied_and_the_floats_are_freed():
    model = Model()
    model.alias = nn.Parameter(model.table.weight)
    memory = weakref.ref(model.table.weight._data)
    nn.quantize(model)
    gc.collect(0)
    assert memory() is None
    assert model.head.weight_int8 is model.table.weight_int8 is model.alias_int8
    assert model.head.weight_int8.dtype == sg.int8


def test_training_is_an_error(models):
    model = models[1].requires_grad_(False).requires_grad_(True)
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    def step(part, x):
        part(x).sum().backward()
        optimizer.step()

    for part, x in [(model, IDS), (model.table, IDS), (model.head, sg.ones(6)), (model.scaled, sg.ones(6))]:
        with pytest.raises(RuntimeError, match="quantized weight, which is for inference"):
            step(part, x)


def test_gradients_pass_through_frozen_layers():
    layer = nn.Linear(5, 3)
    expected, layer = rounded(layer), nn.quantize(layer)
    layer.weight.requires_grad = False
    x = sg.randn(2, 4, 5)
    assert_close(*(sg.grad(lambda x, each=each: each(x).sin().sum())(x) for each in (layer, expected)))
    for each in (layer, expected):
        each(x).sin().sum().backward()
    assert_close(layer.bias.grad, expected.bias.grad)


def test_it_is_saved_loaded_and_copied(models, tmp_path):
    model = models[1]
    sg.save(model.state_dict(), tmp_path / "int8.safetensors")
    fresh = nn.quantize(Model())
    compiled = sg.compile(fresh)
    compiled(IDS)
    fresh.load_state_dict(sg.load(tmp_path / "int8.safetensors"))
    for twin in (fresh, compiled, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin(IDS).tolist() == model(IDS).tolist()
        assert twin.head.weight_int8 is twin.table.weight_int8


def test_a_state_of_the_other_kind_is_refused(models):
    plain, quantized = models
    with pytest.raises(sg.CheckpointError, match=r"call nn\.quantize on this one before loading"):
        plain.load_state_dict(quantized.state_dict())
    with pytest.raises(sg.CheckpointError, match="load it first"):
        quantized.load_state_dict(plain.state_dict())


def test_a_compiled_function_follows_a_weight_that_was_read_outside():
    layers = [nn.quantize(nn.Linear(3, 3)) for _ in range(2)]
    weights = [layer.weight for layer in layers]
    compiled, x = sg.compile(lambda x, w: F.linear(x, w) + x @ weights[0]), sg.randn(2, 3)
    for weight in (weights[0], weights[1], weights[1].T, weights[0], layers[1].weight):
        layers[0].weight_int8.detach().neg_()
        assert_close(compiled(x, weight), F.linear(x, weight) + x @ weights[0])


def test_it_is_summarized_and_exported(models, tmp_path):
    expected, model = models
    ours, theirs = sg.summary(model, IDS), sg.summary(expected, IDS)
    assert "QuantizedLinear" in ours
    rows, elements = 11 + 6 + 6, (11 + 6 + 6) * 6
    assert ours.parameter_bytes == theirs.parameter_bytes - 3 * elements + 4 * rows
    sg.export_onnx(model, (IDS,), tmp_path / "int8.onnx")
    assert model.table.weight_int8.numpy().tobytes() in (tmp_path / "int8.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "int8.onnx")
    assert_close(sg.tensor(session.run(None, {session.get_inputs()[0].name: IDS.numpy()})[0]), expected(IDS))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_model_keeps_its_dtype(dtype):
    layer = nn.Linear(40, 3).to(dtype)
    with sg.no_grad():
        layer.weight[0] *= 1e-3
        layer.weight[1] = 0
    before, x = layer.weight.detach().double(), sg.randn(2, 40).astype(dtype)
    expected = layer(x).float()
    found = nn.quantize(layer)(x)
    assert found.dtype == layer.weight.dtype == x.dtype
    assert (abs(layer.weight.double() - before) <= abs(before).max(1, keepdims=True) / 100).all()
    assert_close(found, expected, 0.03)


def test_it_serves_the_dialect():
    def make():
        return dialect.nn.Sequential(dialect.nn.Embedding(11, 6), dialect.nn.Linear(6, 4))

    model, ids = make(), dialect.tensor([[1, 3]])
    expected, model = rounded(model), nn.quantize(model)
    assert_close(model(ids), expected(ids))
    assert_close(model[0](ids) @ model[1].weight.t(), expected[0](ids) @ expected[1].weight.t())
    assert model[1].weight.size(1) == 6
    assert_close(model[1].weight.max(dim=1).values, expected[1].weight.max(dim=1).values)
    for assign in (False, True):
        fresh = nn.quantize(make())
        fresh.load_state_dict(model.state_dict(), assign=assign)
        assert_close(copy.deepcopy(fresh).double().float()(ids), expected(ids))
    with pytest.raises(RuntimeError, match="the state is of a quantized model"):
        expected.load_state_dict(model.state_dict())


def test_errors_are_those_of_the_float_layer(models):
    with pytest.raises(IndexError, match="index -1 is out of range for 11 rows"):
        models[1].table(sg.tensor([-1]))
    with pytest.raises(sg.ShapeError, match=r"matmul: inner sizes differ: \(5,\) @ \(6, 11\)"):
        sg.ones(5) @ models[1].table.weight.T


def spoiled(layer):
    layer.weight.detach()[0, 0] = sg.inf
    return layer


def listed(layer):
    layer.others = nn.ParameterList([layer.weight])
    return layer


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (spoiled, "1 holds NaN or infinity"),
        (nn.utils.weight_norm, "remove its parametrization or weight norm"),
        (lambda layer: layer.to("complex64"), "must be a float"),
        (listed, r"an item of 1\.others"),
    ],
)
def test_nothing_changes_if_a_layer_cannot_be_quantized(make, problem):
    model = nn.Sequential(nn.Linear(2, 2), make(nn.Linear(2, 2)))
    with pytest.raises(ValueError, match=problem):
        nn.quantize(model)
    assert type(model[0]) is nn.Linear


def test_a_sparse_gradient_is_not_taken_for_a_quantized_weight():
    table, layer, x = nn.Embedding(4, 3, sparse=True), nn.quantize(nn.Linear(3, 4, bias=False)), sg.ones(3)
    table(sg.tensor([1])).sum().backward()
    layer(x)
    assert F.linear(x, table.weight.grad).tolist() == [0, 3, 0, 0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_compiled_products_of_one_input_share_a_step_until_it_changes(dtype):
    layers = [nn.Linear(300, outputs, bias=outputs % 2 == 1) for outputs in (700, 3, 250, 5, 9, 2)]
    *first, last = nn.quantize(nn.ModuleList(layers).to(dtype)).requires_grad_(False)

    def run(x):
        x = x * 2
        results = [layer(x) for layer in first]
        x[0] = 1
        return sg.concat([*results, last(x)], axis=-1)

    compiled = sg.compile(run)
    for rows in (2, 3, 30, 1, 1):
        x = sg.randn(rows, 300).astype(dtype)
        assert compiled(x).tolist() == run(x).tolist()
    assert [line.split()[0] for line in compiled.explain().splitlines() if "quantized" in line] == [
        "quantized_linears",
        *["quantized_linear"] * 2,
    ]
