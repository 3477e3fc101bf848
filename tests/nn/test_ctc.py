import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("form", ["padded", "joined", "single"])
def test_the_loss_and_the_gradient_of_the_logits_are_pytorchs(form, reduction):
    random = np.random.default_rng(0)
    logits, targets = 3 * random.standard_normal((60, 5, 7), np.float32), random.integers(1, 7, (5, 20))
    steps, lengths = np.array([60, 41, 9, 30, 1]), np.array([20, 11, 20, 0, 1])
    if form == "joined":
        targets = targets[np.arange(20) < lengths[:, None]]
    if form == "single":
        logits, targets, steps, lengths = logits[:, 0], targets[0], np.array(50), np.array(20)
    found = []
    for library in (sg, torch):
        x = library.tensor(logits, requires_grad=True)
        layer = (nn if library is sg else torch.nn).CTCLoss(reduction=reduction, zero_infinity=True)
        loss = layer(x.log_softmax(-1), *map(library.tensor, (targets, steps, lengths)))
        loss.sum().backward()
        found.append((loss.detach().numpy(), x.grad.numpy()))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
