import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F


def softmax_over_the_batch(x):
    assert x.isfinite().all() and x.amax() < 100  # These mix too, but no result depends on them.
    h = sg.tanh(x)
    return sg.softmax(h, 0) * 2  # softmax


def centred(x):
    centre = x.mean(0, keepdims=True)  # mean
    return sg.relu(x - centre)


def scrambled(x):
    steps = x.reshape(x.shape[1], x.shape[0], -1)  # reshape
    return steps.sum(0)


def column_against_vector(x):
    errors = x.sum((1, 2))[:, None] - x[:, 0, 0]  # subtract
    return (errors**2).mean()


def column_of_an_untrained_model(x):
    errors = 1e-4 * x[:, 0, :1] - (x[:, 1, 0] + 1e4)  # subtract
    return (errors**2).mean()


def second_loss_is_wrong(x):
    first = (x**2).mean()
    return first + x.max()  # max


def heads_in_the_wrong_order(x):
    merged = x.reshape(-1, 6)
    scale = sg.tile(x[:, 0, :1], (3, 1))
    return (merged * scale).reshape(x.shape)  # multiply


@pytest.mark.parametrize(
    ("f", "op"),
    [
        (softmax_over_the_batch, "softmax"),
        (centred, "mean"),
        (scrambled, "reshape"),
        (column_against_vector, "subtract"),
        (column_of_an_untrained_model, "subtract"),
        (second_loss_is_wrong, "max"),
        (heads_in_the_wrong_order, "multiply"),
    ],
)
def test_the_first_op_that_mixes_samples_is_named_with_its_line(f, op):
    with pytest.raises(sg.BatchcheckError, match=rf"first mix in `{op}`, at .*test_batchcheck.py:\d+: .*# {op};"):
        sg.batchcheck(f, sg.randn(4, 3, 6))


def test_layers_that_take_the_batch_for_time_or_normalise_over_it_are_found():
    x, recurrent, norm = sg.randn(4, 3, 6), nn.GRU(6, 2), nn.BatchNorm1d(3)
    with pytest.raises(sg.BatchcheckError, match="first mix in `recurrence`"):
        sg.batchcheck(lambda x: recurrent(x)[0], [x])
    with pytest.raises(sg.BatchcheckError, match="first mix in `batch_norm`"):
        sg.batchcheck(norm, [x])
    with pytest.raises(sg.BatchcheckError, match="sample 0 alone fails in `batch_norm`"):
        sg.batchcheck(norm, [x[..., 0]])
    assert norm.running_mean.tolist() == [0, 0, 0]
    assert sg.batchcheck(norm.eval(), [x])
    assert sg.batchcheck(recurrent, [x], in_axes=1, out_axes=1)


def test_correct_programs_pass():
    x, y, w = sg.randn(4, 3, 6), sg.randint(6, (4,)), sg.randn(6, 6)
    block = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval()
    assert sg.batchcheck(block, x)
    for reduction in ("mean", "sum", "none"):
        assert sg.batchcheck(lambda x, y, w, how: F.cross_entropy(x[:, 0] @ w, y, reduction=how), [x, y, w, reduction])
    assert sg.batchcheck(lambda batch: {"best": batch["x"].argmax(-1), "loss": batch["x"].mean().item()}, {"x": x})
    assert sg.batchcheck(lambda x: (x.sum((1, 2), keepdims=True).squeeze(), w), [x.numpy()])
    assert sg.batchcheck(lambda x: x.log().half(), [x])
    assert sg.batchcheck(lambda x: sg.diagonal(x[:, 0] @ x[:, 1].T).mean(), [x])
    assert sg.batchcheck(lambda x, table: x @ table, [x[..., :4], sg.randn(4, 4)], in_axes=(0, None))


def test_what_the_function_writes_is_undone():
    x = sg.randn(3, 2)
    before = x.numpy().copy()
    assert sg.batchcheck(lambda x: x.mul_(2), x)
    assert np.array_equal(x, before)


def test_mixing_outside_ops_is_still_a_failure():
    with pytest.raises(sg.BatchcheckError, match=r"no single op.* at \(0, 0\) in the batch"):
        sg.batchcheck(lambda x: x.numpy()[::-1], sg.randn(3, 2))


@pytest.mark.parametrize(
    ("f", "x", "kind", "match"),
    [
        (F.dropout, sg.ones(3, 20), ValueError, r"draws random numbers.*eval\(\)"),
        (lambda x: x * np.random.rand(), sg.ones(3, 2), ValueError, "another result when it is called again"),
        (sg.sin, sg.ones(1, 2), ValueError, "a batch of 1"),
        (sg.sin, sg.ones(()), ValueError, "no input is a tensor with a batch axis"),
        (lambda x: None, sg.ones(2), TypeError, "must return tensors"),
    ],
)
def test_what_cannot_be_checked_is_no_verdict(f, x, kind, match):
    with pytest.raises(kind, match=match):
        sg.batchcheck(f, x)
