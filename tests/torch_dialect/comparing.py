"""Running one piece of code on PyTorch and on the dialect, and comparing all that it gives."""

import warnings

import numpy as np

import shapegrad as sg
import shapegrad.torch as dialect


def flat(result):
    if isinstance(result, dict):
        return flat(list(result.values()))
    return [leaf for part in result for leaf in flat(part)] if isinstance(result, (tuple, list)) else [result]


def outcome(torch, compute, arrays):
    """Return the results of `compute(torch, *tensors)`, and each float tensor's gradient, as arrays or plain values."""
    leaves = [torch.tensor(array, requires_grad=array.dtype.kind in "fc") for array in arrays]
    with warnings.catch_warnings(action="ignore"):
        results = flat(compute(torch, *leaves))
    assert not any(isinstance(each, sg.Tensor) and not isinstance(each, dialect.Tensor) for each in results)
    tracked = [each for each in results if isinstance(each, torch.Tensor) and each.requires_grad]
    for each in tracked:
        weights = torch.linspace(1, 2, each.numel()).reshape(each.shape).to(each.dtype)
        each.backward(weights, retain_graph=True)
    gradients = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
    return [each.numpy(force=True) if isinstance(each, torch.Tensor) else each for each in (*results, *gradients)]


def assert_same(ours, theirs):
    assert len(ours) == len(theirs)
    for mine, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, np.ndarray):
            np.testing.assert_allclose(mine, expected, rtol=2e-4, atol=1e-4, strict=True)
        else:
            assert mine == expected or np.isclose(mine, expected)
