"""Attention that is written by hand is fused, and still gives what eager code gives."""

import math

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F

TARGETS, SOURCES, SIZE = 131, 141, 12
EARLIER = np.tri(TARGETS, SOURCES, dtype=bool)
HOLES = np.random.default_rng(0).random((2, 1, TARGETS, SOURCES)) < 0.7
WITH_BLIND_ROWS = EARLIER & (np.arange(TARGETS) % 50 != 3)[:, None]
PADDING = np.arange(SOURCES) < np.array([100, 17])[:, None, None, None]


def filled(fill):
    return lambda q, k, v, allowed: (q @ k.mT * 0.3).masked_fill(~allowed, fill).softmax(-1) @ v


def scaled_after_the_mask(q, k, v, allowed):
    scores = q @ k.mT
    scores.masked_fill_(~allowed, -5.0)
    return (scores / math.sqrt(SIZE)).softmax(-1) @ v


def added(fill):
    return lambda q, k, v, allowed: (q @ k.mT / 3 + sg.where(allowed, 0.5, fill).astype(q.dtype)).softmax(-1) @ v


def by_einsum(q, k, v, allowed):
    scores = sg.einsum("bhid,bhjd->bhij", q, k) * 0.3
    return sg.einsum("bhij,bhjd->bihd", sg.where(allowed, scores, -math.inf).softmax(-1), v)


def by_bmm(q, k, v, allowed):
    scores = (q.flatten(0, 1) @ k.flatten(0, 1).mT).reshape(2, 3, TARGETS, SOURCES).masked_fill(~allowed, -1e9)
    return scores.flatten(0, 1).softmax(-1) @ v.flatten(0, 1)


FUSED = {
    "no mask": (lambda q, k, v, _: (q @ k.mT).softmax(-1) @ v, EARLIER),
    "one key head": (lambda q, k, v, _: (0.3 * (q @ k[:, :1].mT)).softmax(-1) @ v[:, :1], EARLIER),
    "frozen key": (lambda q, k, v, _: (q @ k.detach().mT).softmax(-1) @ v + k.sum(), EARLIER),
    "heads joined": (lambda *inputs: filled(-math.inf)(*inputs).transpose(1, 2).reshape(2, TARGETS, -1), EARLIER),
    "dropout": (lambda q, k, v, _: F.dropout((q @ k.mT).softmax(-1), 0.3) @ v, EARLIER),
    "holes": (filled(-math.inf), HOLES),
    "padding": (filled(-1e4), PADDING),
    "a blind row is NaN": (filled(-math.inf), WITH_BLIND_ROWS),
    "a blind row is uniform": (filled(-1e9), WITH_BLIND_ROWS),
    "a fill that counts": (filled(0.0), EARLIER),
    "scaled after the mask": (scaled_after_the_mask, EARLIER),
    "added": (added(-math.inf), EARLIER),
    "added, with a blind row": (added(-math.inf), WITH_BLIND_ROWS),
    "added and finite": (added(-3.0), PADDING),
    "einsum": (by_einsum, EARLIER),
    "bmm": (by_bmm, HOLES),
}


def with_weights_used_again(q, k, v, _):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v + weights[..., :1]


def with_the_query_changed_meanwhile(q, k, v, _):
    query = q.detach() * 1
    scores = query @ k.detach().mT
    query[0].zero_()
    return scores.softmax(-1) @ v.detach() + query + q + k.sum() + v.sum()


def on_its_own_scores(q, k, v, _):
    scores = k @ k.mT
    return scores.softmax(-1) @ scores + q.sum() + v.sum()


LEFT_ALONE = {
    "weights used again": with_weights_used_again,
    "query changed meanwhile": with_the_query_changed_meanwhile,
    "on its own scores": on_its_own_scores,
    "another axis": lambda q, k, v, _: (q @ k.mT).softmax(-2) @ v,
    "transposed weights": lambda q, k, v, _: (k @ k.mT).softmax(-1).mT @ v + q.sum(),
    "a learned bias": lambda q, k, v, _: (q @ k.mT + v[..., 0][..., None, :]).softmax(-1) @ v,
    "a negative scale": lambda q, k, v, _: (q @ k.mT * -1).softmax(-1) @ v,
    "short": lambda q, k, v, _: (q[:, :, :64] @ k.mT).softmax(-1) @ v,
}


def replay_beside_eager(attend, allowed, dtype="float32", sizes=(TARGETS,)):
    """Return the replay's steps, once its results and gradients have matched those of eager code."""

    def step(q, k, v, allowed):
        inputs = [x.detach().requires_grad_() for x in (q, k, v)]
        y = attend(*(x * 1.5 for x in inputs), allowed)
        (y * y.detach().nan_to_num().cos()).sum().backward()
        return y.detach(), *(x.grad for x in inputs)

    compiled, rng = sg.compile(step), np.random.default_rng(1)
    for targets in (sizes[0], *sizes):
        shapes = [(2, 3, length, SIZE) for length in (targets, SOURCES, SOURCES)]
        inputs = [*(sg.tensor(rng.standard_normal(shape), dtype=dtype) for shape in shapes), sg.tensor(allowed)]
        results = []
        for function in (compiled, step):
            sg.manual_seed(targets)
            results.append(function(*inputs))
        for found, expected in zip(*results, strict=True):
            tolerance = (2e-5 if dtype == "float32" else 1e-12) * max(1, np.abs(np.nan_to_num(expected.numpy())).max())
            np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=0, atol=tolerance)
    return compiled.explain()


@pytest.mark.parametrize("name", FUSED)
def test_each_spelling_is_fused(name):
    steps = replay_beside_eager(*FUSED[name])
    assert "attention_gradient" in steps
    assert "softmax" not in steps


@pytest.mark.parametrize("name", ["holes", "a blind row is uniform", "dropout"])
def test_float64_is_fused_in_float64(name):
    assert "attention_gradient" in replay_beside_eager(*FUSED[name], dtype="float64")


def test_a_length_that_varies_is_fused():
    assert "attention_gradient" in replay_beside_eager(filled(-math.inf), PADDING, sizes=(130, 133, 20, 150, 161))


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_what_only_looks_like_attention_is_left_alone(name):
    assert "attention" not in replay_beside_eager(LEFT_ALONE[name], EARLIER)


def test_a_forward_pass_is_fused_unless_a_later_backward_needs_its_weights():
    q, k, v = (sg.randn(2, TARGETS, SIZE).requires_grad_() for _ in range(3))
    compiled = sg.compile(lambda: (q @ k.mT).softmax(-1) @ v)
    compiled(), compiled()
    assert "softmax" in compiled.explain()
    with sg.no_grad():
        expected, found = compiled(), compiled()
    assert "softmax" not in compiled.explain()
    np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)
