import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.nn import functional as F
from tests.capture.twins import lowered


def attend(query=(4, 2, 8), key=(5, 2, 8), value=(5, 2, 8), **masks):
    masks = {name: sg.zeros(shape, dtype=sg.bool) for name, shape in masks.items()}
    return nn.MultiheadAttention(8, 2)(sg.zeros(query), sg.zeros(key), sg.zeros(value), **masks)


MISTAKES = [
    (ValueError, "does not divide into 3 heads", lambda: nn.MultiheadAttention(8, 3)),
    (ValueError, "between 0 and 1", lambda: nn.Dropout(1.5)),
    (ValueError, "between 0 and 1", lambda: nn.Dropout(float("nan"))),
    (ValueError, "padding_idx 5 is out of range", lambda: nn.Embedding(5, 3, padding_idx=5)),
    (ValueError, "must be at least 1", lambda: nn.LSTM(3, 0)),
    (ValueError, "proj_size", lambda: nn.LSTM(3, 4, proj_size=4)),
    (ValueError, "nonlinearity", lambda: nn.RNN(3, 4, nonlinearity="gelu")),
    (ValueError, "activation", lambda: nn.TransformerEncoderLayer(8, 2, activation="tanh")),
    (IndexError, "index 5 is out of range for 5 rows", lambda: nn.Embedding(5, 3)(sg.tensor([5]))),
    (TypeError, "float32", lambda: nn.Embedding(5, 3)(sg.zeros(2))),
    (sg.ShapeError, "normalized_shape", lambda: nn.LayerNorm(3)(sg.zeros(3, 4))),
    (sg.ShapeError, "the key's heads", lambda: attend(key=(5, 1, 8), value=(5, 1, 8))),
    (sg.ShapeError, "the value's heads", lambda: attend(value=(4, 2, 8))),
    (sg.ShapeError, "the key must have 3 axes", lambda: attend(key=(5, 8))),
    (sg.ShapeError, "attn_mask", lambda: attend(attn_mask=(5, 4))),
    (sg.ShapeError, "key_padding_mask", lambda: attend(key_padding_mask=(5, 2))),
    (sg.ShapeError, "^sizes of attn_mask.*without batch_first=True", lambda: attend(attn_mask=(2, 2))),
    (sg.ShapeError, "even with batch_first", lambda: nn.RNN(3, 4)(sg.zeros(5, 2, 3), sg.zeros(2, 1, 4))),
    (sg.ShapeError, "input", lambda: nn.GRU(3, 4)(sg.zeros(5, 2, 4))),
    (sg.ShapeError, "sequence is empty", lambda: nn.GRU(3, 4)(sg.zeros(0, 2, 3))),
    (sg.ShapeError, "initial state", lambda: nn.GRU(3, 4, batch_first=True)(sg.zeros(2, 5, 3), sg.zeros(2, 1, 4))),
    (sg.ShapeError, "initial state", lambda: nn.LSTM(3, 4)(sg.zeros(5, 2, 3), (sg.zeros(1, 2, 4), sg.zeros(2, 4)))),
    (sg.ShapeError, "hx", lambda: nn.GRUCell(3, 4)(sg.zeros(2, 3), sg.zeros(1, 4))),
]


@pytest.mark.parametrize(("kind", "match", "mistake"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_a_mistake_is_refused_by_name(kind, match, mistake):
    with pytest.raises(kind, match=match):
        mistake()


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_sample_that_is_all_padding_spoils_nothing(need_weights):
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True), sg.randn(2, 3, 8, requires_grad=True)
    padding = sg.tensor([[False, False, True], [True, True, True]])
    y, _ = layer(x, x, x, padding, need_weights)
    y.sum().backward()
    assert not y.detach().numpy()[1].any()
    assert all(np.isfinite(leaf.grad.numpy()).all() for leaf in (x, *layer.parameters()))


@pytest.mark.parametrize("need_weights", [False, True])
def test_is_causal_needs_no_mask(need_weights):
    layer, x = nn.MultiheadAttention(8, 2).requires_grad_(False), sg.randn(5, 2, 8)
    expected, _ = layer(x, x, x, attn_mask=nn.Transformer.generate_square_subsequent_mask(5))
    np.testing.assert_allclose(layer(x, x, x, need_weights=need_weights, is_causal=True)[0], expected, atol=1e-6)


def test_a_recurrent_layer_goes_on_from_its_final_state():
    layer, x = nn.LSTM(3, 5, num_layers=2).requires_grad_(False), sg.randn(6, 2, 3)
    start, state = layer(x[:4])
    np.testing.assert_allclose(sg.concat([start, layer(x[4:], state)[0]]), layer(x)[0], atol=1e-6)


def test_a_pretrained_table_is_frozen_unless_asked():
    table = sg.randn(4, 3)
    assert not nn.Embedding.from_pretrained(table)(sg.tensor([1])).requires_grad
    found = nn.Embedding.from_pretrained(table, freeze=False)(sg.tensor([1]))
    assert found.requires_grad
    np.testing.assert_array_equal(found.detach(), table[1:2])


@pytest.mark.parametrize("shape", [(40, 5), (4, 10, 5)])
def test_dropout1d_drops_whole_channels(shape):
    kept = nn.Dropout1d(0.5)(sg.ones(shape)).numpy().reshape(40, 5)
    assert {tuple(channel) for channel in kept} == {(0,) * 5, (2,) * 5}


def test_a_hard_gumbel_draw_follows_the_softmax_and_has_the_soft_gradient():
    logits = sg.log(sg.tensor([[0.1], [0.0], [0.3], [0.6]]) * sg.ones(20_000)).requires_grad_()
    draws = []
    for hard in (False, True):
        sg.manual_seed(0)
        draws.append(F.gumbel_softmax(logits, 0.5, hard, axis=0))
    assert set(np.unique(draws[1].detach())) == {0, 1}
    np.testing.assert_allclose(draws[1].detach().mean(axis=1), [0.1, 0, 0.3, 0.6], atol=0.01)
    np.testing.assert_array_equal(*(sg.gradients(draw[0].sum())[logits] for draw in draws))


def test_softmax_converts_to_a_dtype_first():
    x = sg.tensor([0, 0])
    np.testing.assert_array_equal(x.softmax(dtype=sg.float64), np.full(2, 0.5), strict=True)
    np.testing.assert_allclose(x.log_softmax(dtype=sg.float64), np.log([0.5, 0.5]), rtol=1e-14, strict=True)


def test_ignored_samples_spoil_no_second_derivative():
    def curvature(logits, labels):
        return sg.grad(lambda x: (sg.grad(F.cross_entropy)(x, sg.tensor(labels)) ** 2).sum())(sg.tensor(logits))

    assert not curvature([[1.0, 2.0]], [-100]).numpy().any()
    found = curvature([[1.0, 2.0], [np.nan, -np.inf]], [0, -100])
    np.testing.assert_array_equal(found, sg.concat([curvature([[1.0, 2.0]], [0]), sg.zeros(1, 2)]))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(7, 12, padding_idx=0)
        self.blocks = nn.Sequential(
            nn.TransformerEncoderLayer(12, 3, 20, dropout=0.2, batch_first=True),
            nn.TransformerEncoderLayer(12, 2, 20, dropout=0.0, norm_first=True),
            nn.RMSNorm(12),
        )
        self.lstm = nn.LSTM(12, 6, 2, batch_first=True, dropout=0.1, bidirectional=True)
        self.gru = nn.GRU(12, 7, batch_first=True)

    def forward(self, ids):
        return self.gru(self.lstm(self.blocks(self.table(ids)))[0])[0].mT


def test_compiled_training_gives_eagers_bits_and_calls_no_python():
    def train(wrap):
        sg.manual_seed(0)
        model = Tagger()
        optimizer = optim.Adam(model.parameters(), lr=0.01)

        @wrap
        def step(ids):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(ids), ids, ignore_index=0, label_smoothing=0.1)
            loss.backward()
            optimizer.step()
            return loss

        return step, [step(sg.randint(0, 7, (3, 5))).item() for _ in range(4)]

    step, losses = train(sg.compile)
    assert losses == train(lambda step: step)[1]
    assert not any(stage.in_python for stage in lowered(step).stages)
