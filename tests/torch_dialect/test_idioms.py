"""Everyday PyTorch code that mixes in NumPy, or relies on what is shared. It runs on PyTorch and on the dialect."""

import copy

import numpy as np
import pytest

import shapegrad.torch as dialect
from tests.torch_dialect.comparing import assert_same, outcome

X = np.random.default_rng(0).standard_normal((3, 4), np.float32)


def numpy_gives_tensors(torch, x):
    x = x.detach()
    results = [np.exp(x), np.maximum(X, x), np.isnan(x), *np.modf(x), np.log(x.max()), np.nonzero(x > 0)]
    results += [np.clip(x, 0, 1), np.transpose(x), np.argmax(x, axis=1), np.delete(x, 1, 0), np.linalg.pinv(x)]
    results += [np.stack([x, x]), np.sort(x), np.clip(X, x, 1)]
    return results, [torch.is_tensor(each) for each in results]


def numpy_gives_indices_and_data(torch, x):
    rows = X[:, 0] > 0
    return x[list(rows)], x[rows.astype("uint8")], torch.tensor([np.int64(1), 0.5]), torch.tensor([X[0, 0], 0.5])


def a_constructor_shares_memory_of_its_dtype(torch, x):
    array = X.copy()
    shared, converted = torch.Tensor(array), torch.DoubleTensor(array)
    array += 1
    return shared, converted


def a_view_that_changes_nothing_is_still_another_tensor(torch, x):
    base = x.detach().clone()
    torch.Tensor(base).unsqueeze_(0).add_(1)
    base.squeeze(0).requires_grad_()
    return base, base.requires_grad


def a_copy_of_a_parameter_has_no_gradient(torch, x):
    parameter = torch.nn.Parameter(x)
    parameter.sum().backward()
    return copy.deepcopy(parameter).grad is None


def a_generators_state_is_in_bytes(torch, x):
    state = torch.get_rng_state()
    first = torch.rand(2)
    torch.set_rng_state(torch.ByteTensor(state.tolist()))
    return torch.equal(first, torch.rand(2))


def pythons_float_is_float64_in_a_layer(torch, x):
    nn = torch.nn
    kinds = (nn.Linear, nn.Embedding, nn.LSTM, nn.GRUCell, nn.GroupNorm, nn.MultiheadAttention)
    layers = [kind(2, 2, dtype=float) for kind in kinds]
    layers += [nn.Conv1d(2, 2, 1, dtype=float), nn.BatchNorm1d(2, dtype=float), nn.PReLU(dtype=float)]
    return [[each.dtype == torch.float64 for each in layer.parameters()] for layer in layers]


PROGRAMS = [
    *(numpy_gives_tensors, numpy_gives_indices_and_data, a_constructor_shares_memory_of_its_dtype),
    *(a_view_that_changes_nothing_is_still_another_tensor, a_copy_of_a_parameter_has_no_gradient),
    *(a_generators_state_is_in_bytes, pythons_float_is_float64_in_a_layer),
]


@pytest.mark.torch
@pytest.mark.parametrize("program", PROGRAMS)
def test_an_idiom_gives_what_pytorch_gives(program):
    torch = pytest.importorskip("torch")
    assert_same(outcome(dialect, program, [X]), outcome(torch, program, [X]))


def test_numpy_does_not_drop_a_gradient():
    with pytest.raises(RuntimeError, match="would lose the gradient"):
        np.exp(dialect.ones(2, requires_grad=True))
