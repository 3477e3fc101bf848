"""The deliberate differences from PyTorch are real, and each has its row in the porting guide."""

from pathlib import Path

import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F

GUIDE = (Path(__file__).parents[2] / "docs" / "coming-from-pytorch.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("row", "call", "expected"),
    [
        ("`F.softmax(x)`", lambda: F.softmax(sg.ones(2, 1, 4)).max().item(), 0.25),
        ("`nn.LogSoftmax()`", lambda: nn.LogSoftmax()(sg.ones(2, 2, 2, 1)).max().item(), 0),
        ("`linalg.solve(a, b)`", lambda: sg.linalg.solve(sg.eye(2).expand(2, 2, 2), sg.ones(2, 2)).shape, (2, 2, 2)),
        ("Denormal", lambda: (sg.tensor([1e-39]) * 1).item(), 0),
        ("`cov`", lambda: sg.cov(sg.tensor([[1.0, 3.0]])).tolist(), [[2]]),
        ("`corrcoef`", lambda: sg.corrcoef(sg.tensor([[1.0, 3.0]])).shape, (1, 1)),
        ("`cartesian_prod`", lambda: sg.cartesian_prod(sg.arange(2)).tolist(), [[0], [1]]),
        ("`hardtanh`", lambda: F.hardtanh(sg.tensor([3]), -0.5, 0.5).tolist(), [0.5]),
        ("`linspace`", lambda: sg.linspace(0.9, 2.1, 3, dtype=sg.int64).tolist(), [0, 1, 2]),
        ("`kthvalue`", lambda: sg.kthvalue(sg.ones(3), 2).indices.item(), 1),
    ],
)
def test_a_difference_holds_and_is_listed(row, call, expected):
    assert call() == expected
    assert any(row in line for line in GUIDE.splitlines() if line.startswith("|"))
