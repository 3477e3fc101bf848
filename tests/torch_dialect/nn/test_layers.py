"""Each layer and function runs on PyTorch and on the dialect, with the same weights."""

import inspect
import pickle
import warnings

import numpy as np
import pytest

import shapegrad as sg
import shapegrad.torch as dialect
from tests.torch_dialect.comparing import assert_same, outcome
from tests.torch_dialect.nn.layer_cases import CASES, EXPRESSIONS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

POOL = np.random.default_rng(0).uniform(-1, 1, 2000).astype("float32")
WITHOUT_A_CALL = {"Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "RNNBase", "RNNCellBase"}


def names(torch, pool):
    """Every float tensor is cut from `pool`, whose gradient so holds theirs."""
    random = np.random.default_rng(1)

    def t(*shape):
        return pool[torch.tensor(random.permutation(len(pool))[: np.prod(shape)])].reshape(shape)

    def k(count, *shape):
        return torch.tensor(random.integers(count, size=shape))

    return {
        "torch": torch,
        "nn": torch.nn,
        "F": torch.nn.functional,
        "t": t,
        "k": k,
        "p": lambda *shape: t(*shape).abs(),
    }


def run_layer(torch, pool, source, arguments):
    scope = names(torch, pool)
    layer = scope["layer"] = eval(f"nn.{source}", scope)
    if source.startswith("Lazy"):
        eval(f"layer({arguments})", scope)
    state = layer.state_dict()
    for name, tensor in state.items():
        values = scope["p" if "var" in name else "t"](*tensor.shape) if tensor.ndim else tensor * 0 + 1
        state[name] = values.detach()
    layer.load_state_dict(state)
    results = eval(f"layer({arguments})", scope)
    if isinstance(results, tuple) and isinstance(results[0], torch.nn.utils.rnn.PackedSequence):
        results = tuple(results[0]), results[1]
    first = results
    while isinstance(first, tuple):
        first = first[0]
    trained = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    if trained:
        (first * torch.arange(first.numel()).sin().reshape(first.shape)).sum().backward(retain_graph=True)
    kinds = [type(each).__name__ for each in layer.children() if "arametri" not in type(each).__name__]
    return results, [each.grad.clone() for each in trained], list(state), layer.state_dict(), kinds


@pytest.mark.parametrize(("source", "arguments"), CASES, ids=[source for source, _ in CASES])
def test_a_layer_gives_what_pytorch_does(source, arguments):
    def compute(torch, pool):
        return run_layer(torch, pool, source, arguments)

    assert_same(outcome(dialect, compute, [POOL]), outcome(torch, compute, [POOL]))


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_a_function_gives_what_pytorch_does(source):
    def compute(torch, pool):
        return eval(source, names(torch, pool))

    assert_same(outcome(dialect, compute, [POOL]), outcome(torch, compute, [POOL]))


def test_every_layer_has_a_case():
    covered = {source.replace(".", "(").partition("(")[0] for source, _ in CASES}
    assert set(dialect.nn.modules.__all__) - covered == WITHOUT_A_CALL


def test_layers_hold_only_the_dialects_types_and_survive_pickling():
    for source in {source for source, _ in CASES if "parametrizations" not in source}:
        layer = pickle.loads(pickle.dumps(eval(f"nn.{source}", names(dialect, dialect.tensor(POOL)))))
        assert all(isinstance(each, dialect.nn.Module) for each in layer.modules()), source
        assert all(isinstance(each, dialect.nn.Parameter) for each in layer.parameters()), source
        assert all(isinstance(each, dialect.Tensor) for each in layer.buffers()), source
        assert repr(layer).startswith(type(layer).__name__)


def parameters_of(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters):
        return None
    return {each.name: each.default for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD}


def test_signatures_have_pytorchs_order_names_and_defaults():
    pairs = [(getattr(dialect.nn, name), getattr(torch.nn, name)) for name in dialect.nn.modules.__all__]
    for space in ("functional", "init"):
        ours, theirs = getattr(dialect.nn, space), getattr(torch.nn, space)
        pairs += [(getattr(ours, name), getattr(theirs, name)) for name in ours.__all__]
    differing = set()
    for ours, theirs in pairs:
        mine, expected = parameters_of(ours), parameters_of(theirs)
        if mine is not None and expected is not None and list(mine.items())[: len(expected)] != list(expected.items()):
            differing.add(theirs.__name__)
    assert differing == {
        *("Hardtanh", "normalize"),  # Their last arguments are deprecated, or the `out=` that every function takes.
        *("sigmoid", "tanh"),  # `input=` is another of those.
        *("affine_grid", "grid_sample"),  # False for None.
        *("Transformer", "TransformerDecoderLayer", "TransformerEncoderLayer"),  # "relu" for the function.
    }


@pytest.mark.parametrize(
    "source",
    [
        *("nn.Linear(3, 2)(t(4))", "nn.Conv2d(3, 2, 1)(t(1, 2, 4, 4))", "nn.MaxPool2d(5)(t(1, 2, 2))"),
        *("nn.BatchNorm2d(2)(t(3, 2, 4))", "nn.BatchNorm1d(2)(t(1, 2))", "nn.LayerNorm(3)(t(2, 4))", "nn.Dropout(2)"),
        *("nn.Conv1d(3, 4, 1, groups=2)", "nn.Embedding(3, 2)(k(1, 2) + 3)", "nn.LSTM(3, 2)(t(4, 1, 2))"),
        *("nn.BCELoss()(p(3, 1), p(3))", "nn.MSELoss()(t(3), t(4))", "F.cross_entropy(t(3, 2), k(2, 4))"),
        *("nn.utils.rnn.pack_padded_sequence(t(3, 2), [1, 3])", "nn.Sequential([nn.ReLU()])", "nn.Module()(t(1))"),
        *("nn.Module().register_buffer('a.b', t(1))", "nn.Module().add_module('a', t(1))", "nn.ReLU().weight"),
        *("setattr(nn.Linear(1, 1), 'weight', t(1, 1))", "setattr(nn.Linear(1, 1, False), 'bias', t(1))"),
        *("nn.Linear(1, 1).load_state_dict({})", "nn.Linear(1, 1).to(torch.int64)", "F.relu(nn.Parameter(t(2)), True)"),
    ],
)
def test_a_mistake_raises_pytorchs_kind_of_error(source):
    with pytest.raises(Exception) as expected, warnings.catch_warnings(action="ignore"):
        eval(source, names(torch, torch.tensor(POOL)))
    with pytest.raises(expected.type), warnings.catch_warnings(action="ignore"):
        eval(source, names(dialect, dialect.tensor(POOL)))


@pytest.mark.parametrize("name", ["alpha_dropout", "feature_alpha_dropout", "dropout3d", "rrelu"])
def test_random_functions_draw_as_pytorchs_do(name):
    x = np.random.default_rng(0).standard_normal((200, 100, 1, 1, 2), np.float32)
    ours = getattr(sg.nn.functional, name)(sg.tensor(x), training=True).numpy()
    torch.manual_seed(0)
    theirs = getattr(torch.nn.functional, name)(torch.tensor(x), training=True).numpy()
    summaries = [[y.mean(), y.std(), (y * x).mean(), (y[..., 0] == y[..., 1]).mean()] for y in (ours, theirs)]
    np.testing.assert_allclose(*summaries, atol=0.04)
