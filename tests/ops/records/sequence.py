import functools

import numpy as np

import shapegrad as sg
from shapegrad.nn import functional as F
from shapegrad.ops.expectation import expect_lengths, expect_shape
from shapegrad.ops.recurrence import recurrence
from tests.ops.records import INEXACT, Record, case, error, indices, mask, t


def log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis=axis if x.ndim else None, keepdims=True)


def cross_entropy(x, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    axis = min(x.ndim - 1, 1)
    surprise = -np.moveaxis(log_softmax(x, axis), axis, -1)
    classes = x.shape[axis]
    weight = np.ones(classes) if weight is None else weight
    losses, divisor = np.zeros(surprise.shape[:-1]), np.float64(0)
    for sample in np.ndindex(losses.shape):
        if target.dtype.kind == "f":
            wanted, divisor = np.moveaxis(target, axis, -1)[sample], divisor + 1
        elif target[sample] == ignore_index:
            continue
        else:
            wanted, divisor = np.arange(classes) == target[sample], divisor + weight[target[sample]]
        losses[sample] = ((1 - label_smoothing) * wanted + label_smoothing / classes) * weight @ surprise[sample]
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / divisor}[reduction]


def rms_norm(x, shape, weight=1, eps=0):
    return x / np.sqrt(np.mean(x**2, tuple(range(-np.size(shape), 0)), keepdims=True) + eps) * weight


def layer_norm(x, shape, weight=1, bias=0, eps=1e-5):
    return rms_norm(x - x.mean(tuple(range(-np.size(shape), 0)), keepdims=True), shape, weight, eps) + bias


def embedding_with_padding(ids, table, padding_idx):
    """The padding row's gradient is withheld on purpose, so it is kept out of what finite differences see."""
    keep = sg.arange(table.shape[0])[:, None] != padding_idx
    return F.embedding(ids, table, padding_idx) * F.embedding(ids, keep.astype(table.dtype))


def attention(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (x[..., np.arange(q.shape[-3]) * x.shape[-3] // q.shape[-3], :, :] for x in (k, v))
    scores = np.einsum("...id,...jd->...ij", q, k) * (max(q.shape[-1], 1) ** -0.5 if scale is None else scale)
    powers = np.exp(scores)
    if attn_mask is not None:
        powers = powers * (attn_mask if attn_mask.dtype == bool else np.exp(attn_mask))
    if is_causal:
        powers = np.tril(powers)
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ v


def unrolled(drive, initial, weight, bias, cell, reverse=False):
    def sigmoid(x):
        return (1 + np.tanh(x / 2)) / 2

    states, state = np.empty((len(initial), len(drive), *initial.shape[1:])), initial
    for step in sorted(range(len(drive)), reverse=reverse):
        x, h = drive[step], state[0] @ weight.T + (0 if bias is None else bias)
        if cell == "lstm":
            i, f, g, o = np.split(x + h, 4, axis=1)
            c = sigmoid(f) * state[1] + sigmoid(i) * np.tanh(g)
            state = [sigmoid(o) * np.tanh(c), c]
        elif cell == "gru":
            (xr, xz, xn), (hr, hz, hn) = np.split(x, 3, axis=1), np.split(h, 3, axis=1)
            z = sigmoid(xz + hz)
            state = [(1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * state[0]]
        else:
            state = [np.tanh(x + h) if cell == "tanh" else np.maximum(x + h, 0)]
        states[:, step] = state
    return states


def recurrent(cell, steps, batch, hidden, biased=True, **options):
    gates, bound = {"lstm": 4, "gru": 3}.get(cell, 1) * hidden, hidden**-0.5
    state, weight = t(2 if cell == "lstm" else 1, batch, hidden), t(gates, hidden, low=-bound, high=bound)
    return case(t(steps, batch, gates), state, weight, t(gates) if biased else None, cell=cell, **options)


def restored(drop, x, p):
    """`x`, if `drop` multiplies by a mask that the seed alone decides. tests/ops/test_dropout.py tests the mask."""
    sg.manual_seed(1)
    factors = drop(sg.ones_like(x), p)
    sg.manual_seed(1)
    return drop(x, p) + x * (1 - factors)


def positive(*shape):
    return t(*shape, low=0.1, high=1)


def stray(*labels):
    return np.array(labels)


SOFTMAX = {
    "cases": [case(t(3, 4)), case(t(2, 3, 4), axis=1), case(t(5), axis=0), case(t(2, 3, low=500, high=504))],
    "errors": [error(IndexError, "axis 2 is out of range", t(3, 4), axis=2), error(TypeError, "float", mask(3))],
    "large": [case(t(130, 67)), case(t(3, 33, 17), axis=1), case(t(2, 4099, low=-30, high=30))],
}

RECORDS = [
    Record("softmax", sg.softmax, lambda x, axis=-1: np.exp(log_softmax(x, axis)), **SOFTMAX),
    Record("log_softmax", sg.log_softmax, log_softmax, **SOFTMAX),
    Record(
        "cross_entropy",
        F.cross_entropy,
        cross_entropy,
        cases=[
            case(t(4, 3), indices(4, high=3)),
            case(t(3), indices(high=3)),
            case(t(6, 3), indices(6, high=3), positive(3), ignore_index=1, label_smoothing=0.2),
            case(t(2, 3, 4), indices(2, 4, high=3), positive(3), reduction="none"),
            case(t(4, 3), indices(4, low=-1, high=3), ignore_index=-1, reduction="sum"),
            case(t(4, 3), positive(4, 3)),
            case(t(2, 3, 2), positive(2, 3, 2), positive(3), reduction="none", label_smoothing=0.1),
        ],
        errors=[
            error(IndexError, "label 3 is out of range for 3 classes", t(2, 3), stray(0, 3)),
            error(IndexError, "label -1 is out of range", t(2, 3), stray(-1, 0), reduction="none"),
            error(IndexError, "out of range", t(2, 3), stray(2**62, 0), label_smoothing=0.1),
            error(sg.ShapeError, "logits and the labels differ", t(2, 3), indices(3, high=3)),
            error(sg.ShapeError, "one axis fewer", t(2, 3), indices(2, 1, high=3)),
            error(sg.ShapeError, "labels must be integers", t(2, 3), t(2)),
            error(sg.ShapeError, "class weights", t(2, 3), stray(0, 1), t(2)),
            error(ValueError, "reduction must be", t(2, 3), stray(0, 1), reduction="max"),
            error(ValueError, "between 0 and 1", t(2, 3), stray(0, 1), label_smoothing=2),
        ],
        large=[
            case(t(150, 65), indices(150, high=65), reduction="sum"),
            case(t(40, 37), indices(40, high=37), positive(37), ignore_index=5, label_smoothing=0.1, reduction="none"),
            case(t(3, 19, 7), positive(3, 19, 7), positive(19)),
        ],
        needs_elements=True,
    ),
    Record(
        "embedding",
        F.embedding,
        lambda ids, table: table[ids],
        cases=[case(indices(2, 5, high=3), t(3, 4)), case(indices(high=3), t(3, 4))],
        errors=[
            error(IndexError, "index 3 is out of range for 3 rows", stray(0, 3), t(3, 4)),
            error(IndexError, "index -1 is out of range", stray(-1), t(3, 4)),
            error(TypeError, "indices must be int", t(2), t(3, 4)),
            error(sg.ShapeError, "must have 2 axes", stray(0), t(3)),
        ],
        large=[case(indices(30, 31, high=50), t(50, 37))],
        needs_elements=True,
    ),
    Record(
        "embedding padded",
        embedding_with_padding,
        lambda ids, table, padding_idx: table[ids] * (ids != padding_idx)[..., None],
        cases=[case(indices(6, high=3), t(3, 4), 1)],
        errors=[error(IndexError, "out of range", stray(0), t(3, 4), 3)],
        needs_elements=True,
    ),
    Record(
        "layer_norm",
        F.layer_norm,
        layer_norm,
        cases=[
            case(t(3, 5), 5, t(5), t(5)),
            case(t(2, 3, 4), (3, 4), t(3, 4), eps=0.1),
            case(t(2, 3, 4), (4,)),
            case(t(5), 5, bias=t(5)),
        ],
        errors=[
            error(sg.ShapeError, "normalized_shape differ", t(3, 5), 3),
            error(sg.ShapeError, "the weight", t(3, 5), 5, t(3)),
            error(sg.ShapeError, "the bias", t(3, 5), 5, None, t(3, 1)),
            error(sg.ShapeError, "last 2 axes of 1", t(5), (1, 5)),
        ],
        large=[case(t(7, 43, 67), 67, t(67), t(67)), case(t(3, 4099, low=9, high=11), 4099)],
        needs_elements=True,
    ),
    Record(
        "rms_norm",
        F.rms_norm,
        rms_norm,
        cases=[case(t(3, 5), 5, t(5)), case(t(2, 3, 4), (3, 4), eps=0.1)],
        errors=[error(sg.ShapeError, "normalized_shape differ", t(3, 5), 3)],
        large=[case(t(301, 67), 67, t(67))],
        needs_elements=True,
    ),
    Record(
        "dropout",
        functools.partial(restored, F.dropout),
        lambda x, p: x,
        cases=[case(t(3, 4), 0.5), case(t(5), 1.0)],
        errors=[error(ValueError, "between 0 and 1", t(3), 1.5), error(TypeError, "float", indices(3, high=3), 0.5)],
        dtypes=INEXACT,
        large=[case(t(131, 67), 0.25)],
    ),
    Record(
        "scaled_dot_product_attention",
        F.scaled_dot_product_attention,
        attention,
        cases=[
            case(t(2, 3, 4), t(2, 5, 4), t(2, 5, 6)),
            case(t(4, 3), t(4, 3), t(4, 2), is_causal=True, scale=0.7),
            case(t(2, 1, 3, 2), t(2, 4, 2), t(4, 3), mask(3, 4)),
            case(t(2, 3, 2), t(2, 2, 2), t(2, 2, 3), t(2, 1, 2), is_causal=True),
            case(t(4, 1, 2), t(2, 3, 2), t(2, 3, 2), t(4, 1, 3), enable_gqa=True),
        ],
        errors=[
            error(sg.ShapeError, "head sizes", t(3, 4), t(5, 3), t(5, 4)),
            error(sg.ShapeError, "lengths of the key and the value", t(3, 4), t(5, 4), t(3, 4)),
            error(sg.ShapeError, "the mask", t(3, 4), t(5, 4), t(5, 4), mask(5, 3)),
            error(sg.ShapeError, "do not divide", t(3, 1, 4), t(2, 5, 4), t(2, 5, 4), enable_gqa=True),
            error(TypeError, "mask must be bool or float", t(3, 4), t(5, 4), t(5, 4), indices(3, 5, high=2)),
            error(ValueError, "between 0 and 1", t(3, 4), t(5, 4), t(5, 4), dropout_p=-0.1),
        ],
        large=[
            case(t(2, 3, 70, 20), t(2, 3, 70, 20), t(2, 3, 70, 37), is_causal=True),
            case(t(4, 35, 32), t(2, 133, 32), t(2, 133, 16), t(35, 133), enable_gqa=True),
            case(t(3, 1, 70), t(3, 45, 70), t(3, 45, 70), mask(3, 1, 45)),
        ],
    ),
    Record(
        "recurrence",
        recurrence,
        unrolled,
        cases=[
            recurrent("lstm", 3, 4, 5),
            recurrent("gru", 3, 2, 2, reverse=True),
            recurrent("tanh", 2, 1, 3, biased=False),
            recurrent("relu", 1, 2, 3),
        ],
        large=[recurrent("lstm", 5, 13, 37, reverse=True), recurrent("gru", 4, 3, 70), recurrent("tanh", 3, 25, 17)],
        needs_elements=True,
    ),
    Record(
        "embedding sparse",
        lambda ids, table: F.embedding(ids, table, sparse=True) + F.embedding_bag(ids, table, sparse=True)[:, None],
        lambda ids, table: table[ids] + table[ids].mean(1, keepdims=True),
        cases=[case(indices(2, 5, high=3), t(3, 4))],
        needs_elements=True,
    ),
    Record(
        "embedding_bag scaled",
        lambda ids, table, scales: F.embedding_bag(ids, table, mode="sum", per_sample_weights=scales),
        lambda ids, table, scales: (table[ids] * scales[..., None]).sum(1),
        cases=[case(indices(3, 4, high=5), t(5, 3), t(3, 4))],
        errors=[error(IndexError, "index -1 is out of range for 5 rows", np.array([[-1]]), t(5, 3), t(1, 1))],
        large=[case(indices(31, 40, high=50), t(50, 77), t(31, 40))],
        needs_elements=True,
        tolerance=8,
    ),
    Record(
        "embedding_bag",
        F.embedding_bag,
        lambda ids, table, offsets, mode: np.stack(
            [getattr(np, mode)(table[bag], 0) for bag in np.split(ids, offsets[1:])]
        ),
        cases=[case(indices(6, high=7), t(7, 3), np.array([0, 1, 4]), mode=mode) for mode in ("sum", "mean", "max")],
        errors=[
            *(
                error(ValueError, "offsets must rise from 0", indices(3, high=2), t(2, 2), np.array(offsets))
                for offsets in ([1, 2], [0, 4], [0, 2, 1])
            ),
            error(sg.ShapeError, "without offsets", indices(3, high=2), t(2, 2)),
            error(ValueError, "mode must be", indices(3, 1, high=2), t(2, 2), mode="min"),
        ],
        needs_elements=True,
    ),
    Record(
        "expect_lengths",
        expect_lengths,
        lambda lengths, padded: lengths,
        cases=[case(indices(3, low=1, high=5), t(4, 3, dtype="float32"))],
        errors=[error(ValueError, "from 1 to the 4 steps, not 5", np.array([5]), t(4, 1))],
        dtypes=("int64",),
        needs_elements=True,
    ),
    Record(
        "expect_shape",
        lambda x: expect_shape(x, (2, 3), "the state"),
        lambda x: x,
        cases=[case(t(2, 3))],
        errors=[error(sg.ShapeError, r"the state and the expected \(2, 3\)", t(3, 2))],
        needs_elements=True,
    ),
]
