"""Each layer is built alike in both libraries, given the same weights, and must give the same results and gradients."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from tests.ops.running import found_in, mapped

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::UserWarning")]

RANDOM = np.random.default_rng(0)


def x(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ids(high, *shape):
    return RANDOM.integers(high, size=shape)


def forbidden(*shape):
    """A mask that leaves every query the first source."""
    return (RANDOM.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)


def future(size):
    return ~np.tri(size, dtype=bool)


def layer(name, *args, **kwargs):
    def build(library):
        convert = sg.tensor if library is nn else torch.tensor
        return getattr(library, name)(*mapped(convert, np.ndarray, args), **kwargs)

    build.__name__ = name
    return build


def encoder(library):
    block = library.TransformerEncoderLayer(8, 2, 12, 0.0, batch_first=True)
    return library.TransformerEncoder(block, 2, library.LayerNorm(8), enable_nested_tensor=False)


SAME = x(5, 3, 8)
CASES = [
    (layer("Softmax", 1), [x(3, 5, 2)], {}),
    (layer("LogSoftmax", -1), [x(3, 19)], {}),
    (layer("CrossEntropyLoss"), [x(9, 5), ids(5, 9)], {}),
    (layer("CrossEntropyLoss", abs(x(5)), ignore_index=2, label_smoothing=0.2), [x(9, 5, 3), ids(5, 9, 3)], {}),
    (layer("CrossEntropyLoss", abs(x(5)), label_smoothing=0.1), [x(4, 5), abs(x(4, 5))], {}),
    (layer("CrossEntropyLoss", reduction="none", ignore_index=0), [x(9, 3), ids(3, 9)], {}),
    (layer("Embedding", 5, 7), [ids(5, 3, 4)], {}),
    (layer("Embedding", 3, 7, padding_idx=-1), [ids(3, 12)], {}),
    (layer("EmbeddingBag", 3, 7, padding_idx=1), [ids(3, 4, 2)], {}),
    (layer("EmbeddingBag", 5, 7, mode="max", padding_idx=0), [ids(5, 9), np.array([0, 3, 3, 8])], {}),
    (layer("EmbeddingBag", 5, 7, mode="sum", include_last_offset=True), [ids(5, 6), np.array([0, 0, 4, 6]), x(6)], {}),
    (layer("LayerNorm", 19), [x(2, 3, 19)], {}),
    (layer("LayerNorm", [3, 5], eps=0.1, bias=False), [x(2, 3, 5)], {}),
    (layer("LayerNorm", 5, elementwise_affine=False), [x(5)], {}),
    (layer("RMSNorm", 19), [x(2, 3, 19) * 1e-3], {}),
    (layer("MultiheadAttention", 8, 2), [SAME, SAME, SAME], {}),
    (
        layer("MultiheadAttention", 8, 4, batch_first=True),
        [SAME, SAME, SAME],
        {"need_weights": False, "attn_mask": future(3), "is_causal": True},
    ),
    (
        layer("MultiheadAttention", 8, 2, bias=False, kdim=3, vdim=5),
        [x(4, 3, 8), x(6, 3, 3), x(6, 3, 5)],
        {"key_padding_mask": forbidden(3, 6), "attn_mask": forbidden(6, 4, 6), "need_weights": False},
    ),
    (
        layer("MultiheadAttention", 8, 2, add_bias_kv=True, add_zero_attn=True),
        [x(4, 3, 8), x(6, 3, 8), x(6, 3, 8)],
        {"attn_mask": x(4, 6), "average_attn_weights": False},
    ),
    (layer("MultiheadAttention", 6, 3), [x(4, 6), x(5, 6), x(5, 6)], {"key_padding_mask": forbidden(5)}),
    (layer("TransformerEncoderLayer", 8, 2, 12, 0.0, "gelu", norm_first=True), [x(5, 3, 8), x(5, 5)], {}),
    (layer("TransformerDecoderLayer", 8, 2, 12, 0.0, bias=False), [x(5, 3, 8), x(4, 3, 8), future(5)], {}),
    (encoder, [x(3, 5, 8)], {"src_key_padding_mask": forbidden(3, 5)}),
    (
        layer("Transformer", 8, 2, 1, 2, 12, 0.0, batch_first=True),
        [x(3, 5, 8), x(3, 4, 8)],
        {"tgt_mask": future(4), "memory_key_padding_mask": forbidden(3, 5)},
    ),
    (layer("RNN", 3, 5, 2, "relu"), [x(4, 2, 3), x(2, 2, 5)], {}),
    (layer("RNN", 3, 5, bias=False), [x(4, 3)], {}),
    (layer("GRU", 3, 19, 2, batch_first=True, bidirectional=True), [x(2, 4, 3), x(4, 2, 19)], {}),
    (layer("LSTM", 3, 19), [x(6, 13, 3)], {}),
    (layer("LSTM", 3, 5, 2, batch_first=True, bidirectional=True), [x(2, 4, 3), (x(4, 2, 5), x(4, 2, 5))], {}),
    (layer("LSTM", 3, 5, 2, bidirectional=True, proj_size=2), [x(4, 3), (x(4, 2), x(4, 5))], {}),
    (layer("RNNCell", 3, 5), [x(2, 3)], {}),
    (layer("GRUCell", 3, 5), [x(3), x(5)], {}),
    (layer("LSTMCell", 3, 5), [x(2, 3), (x(2, 5), x(2, 5))], {}),
]


def outcome(library, module, args, kwargs):
    """Return the results, and the gradients of a fixed projection of them for every float input and parameter."""
    inputs = {}

    def convert(array):
        return inputs.setdefault(id(array), library.tensor(array, requires_grad=array.dtype.kind == "f"))

    results = found_in(
        library.Tensor, module(*mapped(convert, np.ndarray, args), **mapped(convert, np.ndarray, kwargs))
    )
    random = np.random.default_rng(1)
    sum((each * library.tensor(random.random(tuple(each.shape), np.float32))).sum() for each in results).backward()
    gradients = [leaf.grad for leaf in (*inputs.values(), *module.parameters()) if leaf.requires_grad]
    return [each.detach().numpy() for each in (*results, *gradients)]


@pytest.mark.parametrize(("build", "args", "kwargs"), CASES, ids=[case[0].__name__ for case in CASES])
def test_a_layer_matches_pytorch(build, args, kwargs):
    torch.manual_seed(0)
    ours, theirs = build(nn), build(torch.nn)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: sg.tensor(value.numpy()) for name, value in theirs.state_dict().items()})
    for found, expected in zip(outcome(sg, ours, args, kwargs), outcome(torch, theirs, args, kwargs), strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 2e-5 * max(1, np.abs(expected).max()), strict=True)


@pytest.mark.parametrize(
    "build",
    [layer("Embedding", 90, 90), layer("MultiheadAttention", 96, 2), layer("LSTM", 64, 300), layer("GRUCell", 9, 400)],
)
def test_parameters_start_with_pytorchs_spread(build):
    torch.manual_seed(0)
    for ours, theirs in zip(build(nn).parameters(), build(torch.nn).parameters(), strict=True):
        assert ours.numpy().std() == pytest.approx(theirs.detach().numpy().std(), rel=0.1)
