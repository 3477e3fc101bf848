"""The losses' primitives, gradient clipping and the optimisers' updates."""

import itertools

import numpy as np

import shapegrad as sg
from shapegrad import optim
from shapegrad.nn import functional as F
from shapegrad.ops.ctc import ctc
from shapegrad.ops.gradient_clipping import scale_down_, total_norm
from shapegrad.ops.sparse import SparseGradient
from tests.ops.records import Record, case, error, indices, t


def _scaled_down(x, y, scale):
    copies = [x.detach().clone(), y.detach().clone()]
    scale_down_(copies, sg.tensor(scale))
    return copies


def _two_steps(kind, **settings):
    def steps(weight, gradient):
        weight = weight.detach().clone()
        optimizer = kind([weight], lr=0.1, **settings)
        optimizer.step({weight: gradient.detach()})
        optimizer.step({weight: gradient.detach() * 2})
        return weight

    return steps


def _update(name, op, change):
    """`change` is the sum of the two steps on gradients `g` and `2 * g`, worked out on paper."""
    sizes = {"cases": [case(t(3, 7), t(3, 7, low=0.1))], "large": [case(t(263, 259), t(263, 259, low=0.1))]}
    return Record(name, op, lambda weight, g: weight - 0.1 * change(g), **sizes, order=0, tolerance=4)


def _sparse_step(weight, ids, gradient):
    weight = weight.detach().clone()
    optim.SparseAdam([weight], lr=0.1, eps=1e-30).step(
        {weight: SparseGradient.of_lookup(ids, gradient, len(weight), 0 if len(weight) else None)}
    )
    return weight


def _first_sparse_step(weight, ids, gradient):
    """Each row that has a gradient moves by the rate."""
    return weight - 0.1 * (np.isin(np.arange(len(weight)), ids[ids > 0]))[:, None]


def _ctc_loss(log_probs, targets, input_lengths, target_lengths, blank=0, reduction="mean", zero_infinity=False):
    """Tries every alignment."""
    _, batch, classes = log_probs.shape
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(target_lengths)[:-1])
    chances = np.zeros(batch)
    for row in range(batch):
        steps, wanted = range(input_lengths[row]), rows[row][: target_lengths[row]].tolist()
        for path in itertools.product(range(classes), repeat=len(steps)):
            if [label for label, _ in itertools.groupby(path) if label != blank] == wanted:
                chances[row] += np.exp(sum(log_probs[step, row, path[step]] for step in steps))
    losses = np.where(zero_infinity & (chances == 0), 0, -np.log(chances))
    return losses if reduction == "none" else (losses / np.maximum(target_lengths, 1)).mean()


_PADDED, _JOINED = np.array([[1, 1], [2, 9]]), np.array([0, 0, 0, 1, 0])

RECORDS = [
    Record(
        "ctc_loss",
        F.ctc_loss,
        _ctc_loss,
        cases=[
            case(t(4, 2, 3), _PADDED, np.array([4, 2]), np.array([2, 1])),
            case(t(3, 4, 3), _JOINED, (3, 3, 2, 0), (3, 2, 0, 0), blank=2, reduction="none", zero_infinity=True),
        ],
        errors=[
            error(sg.ShapeError, "the steps come first", t(2, 4, 3), _PADDED, (2, 2), (1, 1)),
            error(ValueError, "input_lengths must be from 0 to 4, not 5", t(4, 2, 3), _PADDED, (5, 2), (1, 1)),
            error(ValueError, "target_lengths must be from 0 to 2, not 3", t(4, 2, 3), _PADDED, (4, 2), (3, 1)),
            error(ValueError, "add up to 4, but there are 5", t(4, 2, 3), _JOINED, (4, 2), (3, 1)),
            error(IndexError, "label 9 is out of range", t(4, 2, 3), _PADDED, (4, 2), (2, 2)),
            error(ValueError, "blank must be one of the classes", t(4, 2, 3), _PADDED, (4, 2), (1, 1), blank=3),
        ],
        needs_elements=True,
    ),
    Record(
        "ctc_loss unfused",
        lambda x: ctc.unfused(x, sg.tensor(_PADDED), sg.tensor([4, 2]), sg.tensor([2, 1]), blank=0),
        lambda x: _ctc_loss(x, _PADDED, [4, 2], [2, 1], reduction="none"),
        cases=[case(t(4, 2, 3))],
        order=0,
        needs_elements=True,
    ),
    Record(
        "binary_cross_entropy",
        lambda p, y: F.binary_cross_entropy(p, y, reduction="none"),
        lambda p, y: -y * np.log(p) - (1 - y) * np.log(1 - p),
        cases=[case(t(3, 4, low=0.05, high=0.95), t(3, 4, low=0, high=1))],
        errors=[error(ValueError, "between 0 and 1", t(3), t(3)), error(sg.ShapeError, "broadcast", t(3, 1), t(3))],
    ),
    Record(
        "mse_loss",
        lambda x, y: F.mse_loss(x, y, reduction="sum"),
        lambda x, y: ((x - y) ** 2).sum(),
        cases=[case(t(3, 4), t(3, 4))],
        errors=[error(sg.ShapeError, "prediction and the target", t(3, 1), t(3, 4))],
    ),
    Record(
        "nll_loss",
        lambda scores, labels: F.nll_loss(scores, labels, reduction="none"),
        lambda scores, labels: -scores[np.arange(len(labels)), labels],
        cases=[case(t(5, 3), indices(5, high=3))],
        errors=[error(IndexError, "out of range for 3 classes", t(5, 3), indices(5, low=3, high=9))],
        needs_elements=True,
    ),
    Record(
        "nll_loss mean",
        F.nll_loss,
        lambda x, labels, ignore_index=-100: -x[np.arange(len(x)), labels][labels != ignore_index].mean(),
        [case(t(5, 3), indices(5, high=3)), case(t(5, 3), indices(5, high=3), ignore_index=1)],
        [error(IndexError, "label 3 is out of range", t(1, 3), np.array([3]))],
        needs_elements=True,
    ),
    Record(
        "total_norm",
        lambda x, y, order: total_norm([x, y], order).astype(x.dtype),
        lambda x, y, order: np.linalg.norm(np.concatenate([x.ravel(), y.ravel()]), order),
        cases=[case(t(3, 4), t(5), order) for order in (2, 1, np.inf)],
        errors=[error(ValueError, "above 0", t(3), t(3), 0)],
        large=[case(t(263, 259), t(131), 2)],
        order=0,
    ),
    Record(
        "scale_down",
        _scaled_down,
        lambda x, y, scale: [x * min(scale, 1), y * min(scale, 1)],
        cases=[case(t(3, 4), t(5), 0.25), case(t(3, 4), t(5), 3.0)],
        large=[case(t(263, 259), t(131), 0.25)],
        order=0,
    ),
    _update("sgd", _two_steps(optim.SGD, momentum=0.5), lambda g: g + 2.5 * g),
    _update("adam", _two_steps(optim.Adam, betas=(0.5, 0.5), eps=0), lambda g: np.sign(g) * (1 + 5 / 3 / np.sqrt(3))),
    Record(
        "sparseadam",
        _sparse_step,
        _first_sparse_step,
        cases=[case(t(5, 3), indices(4, high=3), t(4, 3, low=0.1))],
        large=[case(t(700, 67), indices(600, high=400), t(600, 67, low=0.1))],
        order=0,
        tolerance=4,
        needs_elements=True,
    ),
    _update("rmsprop", _two_steps(optim.RMSprop, alpha=0.75, eps=0), lambda g: np.sign(g) * (2 + 2 / np.sqrt(1.1875))),
    _update("adamax", _two_steps(optim.Adamax, betas=(0.5, 0.5), eps=0), lambda g: np.sign(g) * (1 + 5 / 6)),
    _update("nadam", _two_steps(optim.NAdam, betas=(0, 0.5), eps=0), lambda g: np.sign(g) * (1 + 2 / np.sqrt(3))),
    _update("radam", _two_steps(optim.RAdam, betas=(0.5, 0.5)), lambda g: g + 5 / 3 * g),
    _update("adagrad", _two_steps(optim.Adagrad, eps=0), lambda g: np.sign(g) * (1 + 2 / np.sqrt(5))),
    _update("adadelta", _two_steps(optim.Adadelta, rho=1), lambda g: 3 * g),
    _update("asgd", _two_steps(optim.ASGD, lambd=0), lambda g: 3 * g),
    _update("rprop", _two_steps(optim.Rprop), lambda g: np.sign(g) * 2.2),
]
