"""Linear layers, activations and losses, beside PyTorch's."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F

RANDOM = np.random.default_rng(0)
X, Y, Z = (RANDOM.standard_normal((4, 5), np.float32) * 2 for _ in range(3))
KINKS = np.array([[-200, -6, -3.5, -1, 0], [1, 2.5, 6, 25, 200]], np.float32)
EDGES = np.array([[-3, -0.5, 0.5, 3, 1e-8], [-1e-8, -20, 20, -88, 88]], np.float32)
P, Q = (RANDOM.uniform(0.05, 0.95, (4, 5)).astype(np.float32) for _ in range(2))
SIGNS, LABELS = np.array([1, -1, -1, 1]), np.array([4, -100, 0, 2])

SETTINGS = {"LeakyReLU": (0.2,), "ELU": (0.7,), "CELU": (0.7,), "Softplus": (2.0, 5.0), "PReLU": (5,), "GLU": (0,)}
LAYERS = [
    *[(name, SETTINGS.get(name, ()), {}, (np.concatenate([X, KINKS, EDGES]),)) for name in nn.activation.__all__],
    ("GELU", ("tanh",), {}, (X,)),
    ("Linear", (5, 3), {}, (np.stack([X, Y]),)),
    ("Linear", (5, 3, False), {}, (X[0],)),
    ("Bilinear", (5, 4, 3), {}, (np.stack([X, Y]), np.stack([Z, X])[..., :4])),
    ("CosineSimilarity", (0,), {}, (X, Y)),
    ("PairwiseDistance", (1.0,), {}, (X, Y)),
    ("Softmax", (0,), {}, (X,)),
    ("LogSoftmax", (1,), {}, (X,)),
    ("LayerNorm", (5,), {}, (X,)),
    ("RMSNorm", (5,), {}, (X,)),
    ("PReLU", (), {}, (np.stack([X, Y]),)),
    ("Hardtanh", (-3.5, 2.5), {}, (KINKS,)),
    *[
        (name, (widths, 3.0) if "Constant" in name else (widths,), {}, (np.stack([X, Y]),))
        for name in nn.padding.__all__
        for widths in (2, (1, 2) if "1d" in name else (1, 2, 3, 0))
    ],
    ("Flatten", (), {}, (np.stack([X, Y]),)),
    ("Unflatten", (0, (2, -1)), {}, (X,)),
    ("Identity", (7,), {}, (X,)),
    ("KLDivLoss", (), {"reduction": "batchmean"}, (np.log(P), Q)),
]
LOSSES = [
    ("MSELoss", {}, (X, Y)),
    ("L1Loss", {}, (X, np.where(X > 1, X, Y))),
    ("HuberLoss", {"delta": 1.5}, (X, Y)),
    ("SmoothL1Loss", {"beta": 0.5}, (X, Y)),
    ("BCELoss", {"weight": P[0]}, (P, Q)),
    ("BCEWithLogitsLoss", {"weight": P[:, :1], "pos_weight": Q[0]}, (np.concatenate([X[:2], KINKS]), Q)),
    ("KLDivLoss", {}, (np.log(P), Q)),
    ("KLDivLoss", {"log_target": True}, (np.log(P), np.log(Q))),
    ("CrossEntropyLoss", {"weight": P[0], "label_smoothing": 0.1}, (X, LABELS)),
    ("NLLLoss", {"weight": P[0]}, (X, LABELS)),
    ("NLLLoss", {"ignore_index": 1}, (np.stack([X, Y]), RANDOM.integers(0, 4, (2, 5)))),
    ("NLLLoss", {}, (X[0], np.array(3))),
    ("GaussianNLLLoss", {"eps": 0.2}, (X, Y, P)),
    ("GaussianNLLLoss", {"full": True}, (X, Y, P[:, 0])),
    ("SmoothL1Loss", {"beta": 0.0}, (X, Y)),
    ("MarginRankingLoss", {"margin": 0.5}, (X[:, 0], Y[:, 0], SIGNS)),
    ("MarginRankingLoss", {}, (X[:, 0], X[:, 0], SIGNS)),
    ("CosineEmbeddingLoss", {"margin": -0.5}, (X, Y, SIGNS)),
    ("TripletMarginLoss", {"p": 3.0}, (X, Y, Z)),
]
LAYERS += [(name, (), {**rest, "reduction": how}, x) for name, rest, x in LOSSES for how in ("mean", "sum", "none")]


def build(library, name, args, kwargs):
    kwargs = {key: library.tensor(value) if isinstance(value, np.ndarray) else value for key, value in kwargs.items()}
    return getattr(library.nn, name)(*args, **kwargs)


def run(library, function, arrays, parameters=()):
    inputs = [library.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    output = function(*inputs)
    output.backward(library.tensor(np.random.default_rng(1).uniform(1, 2, output.shape).astype(np.float32)))
    return [output.detach(), *(each.grad for each in (*inputs, *parameters) if each.requires_grad)]


def assert_alike(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=2e-5, atol=2e-6, strict=True)


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize(("name", "args", "kwargs", "arrays"), LAYERS, ids=[layer[0] for layer in LAYERS])
def test_outputs_gradients_and_state_equal_pytorch(name, args, kwargs, arrays):
    torch = pytest.importorskip("torch")
    ours, theirs = (build(library, name, args, kwargs) for library in (sg, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    theirs.load_state_dict({key: torch.from_dlpack(value) for key, value in ours.state_dict().items()})
    assert_alike(run(sg, ours, arrays, ours.parameters()), run(torch, theirs, arrays, theirs.parameters()))


def test_every_layer_outside_the_vision_sequence_and_dropout_families_is_compared():
    inherited = nn.Module.forward
    computing = {name for name in nn.__all__ if getattr(getattr(nn, name), "forward", inherited) is not inherited}
    families = ("shapegrad.nn.vision", "shapegrad.nn.sequence", "shapegrad.nn.dropout")
    elsewhere = {name for name in computing if getattr(nn, name).__module__.startswith(families)}
    with_own_tests = ("CTCLoss", "EinMix", "Rearrange", "Reduce")
    assert computing - {*elsewhere, *with_own_tests, "Sequential"} == {layer[0] for layer in LAYERS}


def test_gumbel_softmax_chooses_by_the_probabilities():
    logits = sg.log(sg.tensor([[0.1], [0.2], [0.7]])).expand(3, 4000).clone().requires_grad_()
    hard = F.gumbel_softmax(logits, hard=True, axis=0)
    assert set(hard.flatten().tolist()) == {0, 1} and (hard.sum(axis=0) == 1).all()
    np.testing.assert_allclose(hard.mean(axis=1), [0.1, 0.2, 0.7], atol=0.025)
    hard[0].sum().backward()
    assert logits.grad[0].mean() > 0 > logits.grad[2].mean()


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "arrays", "args"),
    [
        ("normalize", (X,), ()),
        ("normalize", (X,), (1.0, 0)),
        ("normalize", (X,), (np.inf,)),
        ("cosine_similarity", (X, Y[:1]), ()),
        ("pad", (X,), ((1, 2),)),
        ("pad", (X,), ((-1, 2, 3, -2), "constant", 7.0)),
        *[("pad", (X[None],), ((1, 2, 3, 0), mode)) for mode in ("reflect", "replicate", "circular")],
        ("pairwise_distance", (X, Y), ()),
        ("binary_cross_entropy", (np.float32([0, 0, 1, 0.5]), np.array([0, 1, 1, 1], np.float32)), ()),
    ],
)
def test_functions_equal_pytorch(name, arrays, args):
    torch = pytest.importorskip("torch")
    ours, theirs = (run(each, lambda *x: getattr(each.nn.functional, name)(*x, *args), arrays) for each in (sg, torch))  # noqa: B023
    assert_alike(ours[:2], theirs[:2])


@pytest.mark.torch
def test_pytorch_loads_a_saved_model_strictly(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    def make(nn):
        body = nn.Sequential(nn.Linear(5, 5), nn.BatchNorm1d(5), nn.PReLU(), nn.Linear(5, 5))
        body[3].weight = body[0].weight
        return nn.ModuleDict({"body": body, "spare": nn.ModuleList([nn.Embedding(2, 3), nn.LayerNorm(3)])})

    ours, theirs = make(nn), make(torch.nn)
    ours.body(sg.tensor(X))
    sg.save(ours.state_dict(), tmp_path / "model.safetensors")
    theirs.load_state_dict(load_file(tmp_path / "model.safetensors"), strict=True)
    assert_alike(run(sg, ours.eval().body, [Y]), run(torch, theirs.eval().body, [Y]))


@pytest.mark.parametrize(
    "loss",
    [F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss, F.kl_div, F.binary_cross_entropy, nn.BCEWithLogitsLoss()],
)
@pytest.mark.parametrize("shape", [(4,), (4, 3), (1, 1)])
def test_a_loss_does_not_broadcast(loss, shape):
    with pytest.raises(sg.ShapeError):
        loss(sg.ones(4, 1), sg.ones(shape))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: F.mse_loss(x, x, reduction="avg"), ValueError, "reduction must be"),
        (lambda x: F.binary_cross_entropy(x * 2, x), ValueError, "between 0 and 1"),
        (lambda x: F.nll_loss(x, sg.tensor([0, 3])), IndexError, "label 3 is out of range for 3 classes"),
        (lambda x: F.nll_loss(x, sg.tensor([0.0, 1.0])), sg.DTypeError, "class labels"),
        (lambda x: F.pad(x, (1, 1, 1)), sg.ShapeError, "not 3 widths"),
        (lambda x: F.pad(x, (-2, -2)), sg.ShapeError, "cut off more"),
        (lambda x: F.one_hot(sg.tensor([-1]), 3), IndexError, "label -1"),
        (lambda x: nn.Linear(2, 1)(x), sg.ShapeError, "2"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(sg.ones(2, 3))


def test_values_that_need_no_peer():
    assert F.leaky_relu(sg.tensor(-1000.0)).item() == nn.LeakyReLU()(sg.tensor(-1000.0)).item() == pytest.approx(-1)
    assert F.one_hot(sg.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert F.kl_div(sg.tensor([-np.inf, 0.0]), sg.tensor([0.0, 1.0]), reduction="sum").item() == 0
    assert F.huber_loss(sg.tensor([0.5, 3.0]), sg.zeros(2), "none").tolist() == [0.125, 2.5]


def test_a_target_may_be_overwritten_between_the_squared_error_and_backward():
    x, target = sg.ones(2).requires_grad_(), sg.zeros(2)
    loss = F.mse_loss(x, target)
    target += 5
    loss.backward()
    assert x.grad.tolist() == [1, 1]
