import copy
import pickle
from unittest import mock

import numpy as np
import pytest

import shapegrad as sg
import shapegrad.torch as dialect
from shapegrad import nn, optim
from shapegrad.nn import functional as F
from shapegrad.ops.sparse import SparseGradient
from tests.capture.twins import assert_same

ROWS, WIDTH = 40, 9
TABLE = np.random.default_rng(0).standard_normal((ROWS, WIDTH), np.float32)
IDS = sg.tensor([[3, 7, 3], [0, 7, 3]])


def table():
    return nn.Parameter(sg.tensor(TABLE))


def loss_of(weight, ids=IDS, **options):
    return F.embedding(ids, weight, **options).sin().sum()


def dense_gradient(ids=IDS, padding_idx=None):
    counts = np.bincount(ids.numpy().ravel(), minlength=ROWS) * (np.arange(ROWS) != padding_idx)
    return counts[:, None] * np.cos(TABLE)


def sparse_gradient():
    weight = table()
    loss_of(weight, sparse=True).backward()
    return weight.grad


def close(found, expected):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), 2e-5, 2e-6)


def trained(torch, kind, settings, *, bags=None, wrap=lambda step: step, set_to_none=True):
    """Several lookups, two backward calls, padding and clipping, on batches of varying size."""
    make = torch.nn.EmbeddingBag if bags else torch.nn.Embedding
    layer = make(ROWS, WIDTH, padding_idx=2, sparse=True, _weight=torch.tensor(TABLE), **{"mode": bags} if bags else {})
    optimizer = getattr(torch.optim, kind)(layer.parameters(), lr=0.1, **settings)

    def step(first, second):
        optimizer.zero_grad(set_to_none)
        (layer(first) * layer(second)).sum().backward()
        layer(first).sin().sum().backward()
        optimizer.step()

    rng, step = np.random.default_rng(1), wrap(step)
    for size in (3, 3, 3, 5, 4, 30, 1, 4):
        step(*torch.tensor(rng.integers(ROWS // 2, size=(2, size, 3))))
    assert layer.weight.grad.is_sparse
    return layer.weight.detach().numpy(), layer.weight.grad.to_dense().numpy()


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        ("SparseAdam", {"eps": 1e-2, "betas": (0.8, 0.9)}, {}),
        ("SparseAdam", {"maximize": True}, {"set_to_none": False, "bags": "mean"}),
        ("SGD", {}, {"bags": "sum"}),
        ("SGD", {"momentum": 0.5, "nesterov": True}, {"bags": "mean"}),
        ("Adagrad", {"initial_accumulator_value": 0.5, "lr_decay": 0.1}, {}),
    ],
)
def test_training_gives_what_pytorch_does_and_compiles(kind, settings, options):
    found = trained(dialect, kind, settings, **options)
    for compiled, eager in zip(trained(dialect, kind, settings, wrap=sg.compile, **options), found, strict=True):
        np.testing.assert_array_equal(compiled, eager)
    for ours, theirs in zip(found, trained(pytest.importorskip("torch"), kind, settings, **options), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_sparse_adam_moves_only_the_rows_of_each_step(backend, dtype):
    weight = nn.Parameter(sg.zeros((4, 2), dtype=dtype))
    optimizer = optim.SparseAdam([weight], lr=1, betas=(0.5, 0.5))
    with sg.use_backend(backend):
        for ids in ([0, 1, 1, 3], [1, 2, 1, 3]):
            optimizer.step(sg.gradients(F.embedding(sg.tensor(ids), weight, 3, sparse=True).sum()))
    # Row 2 starts at the second step, where both averages are 1/2 and both corrections 3/4.
    np.testing.assert_allclose(weight.detach()[:, 0], [-1, -2, -np.sqrt(2 / 3), 0], 1e-3)


def test_a_step_never_writes_the_gradient_out():
    layer = nn.Embedding(ROWS, 4, sparse=True)
    optimizer = optim.SparseAdam(layer.parameters())

    def step():
        optimizer.zero_grad(set_to_none=False)
        layer(IDS).square().sum().backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 0.1)
        optimizer.step()

    step()
    with mock.patch.object(SparseGradient, "to_dense", side_effect=AssertionError):
        for run in (step, *[sg.compile(step)] * 4):
            run()


def test_a_compiled_step_replays_at_any_batch_size():
    def scenario(compile):
        layer = nn.Embedding(ROWS, WIDTH, padding_idx=0, sparse=True)
        optimizer = optim.SparseAdam(layer.parameters())

        @compile
        def step(ids):
            optimizer.zero_grad()
            layer(ids).square().sum().backward()
            optimizer.step()

        for size in (5, 5, 5, 6, 7, 8, 9):
            step(sg.randint(ROWS, (size,)))
            yield layer.weight.detach(), layer.weight.grad.to_dense()

    assert_same(scenario, captures=2)


def test_a_compiled_optimiser_sees_each_new_gradient():
    def scenario(compile):
        weight = table()
        optimizer = optim.SparseAdam([weight])
        step = compile(lambda: (optimizer.step(), optimizer.zero_grad(set_to_none=False)))
        for size in (5, 5, 5, 5, 6, 7, 8):
            loss_of(weight, sg.randint(ROWS, (size,)), sparse=True).backward()
            step()
            yield weight.detach(), weight.grad.to_dense()

    assert assert_same(scenario) < 6


def test_gradients_accumulate_over_compiled_calls_in_bounded_memory():
    weight = table()
    backward = sg.compile(lambda ids: loss_of(weight, ids, sparse=True).backward())
    for _ in range(30):
        backward(IDS)
    assert len(weight.grad.rows.ids) <= 2 * ROWS
    close(weight.grad.to_dense(), 30 * dense_gradient())


def test_whatever_reads_a_sparse_gradient_gets_its_values():
    gradient, expected = sparse_gradient(), dense_gradient()
    assert gradient.is_sparse and gradient.shape == TABLE.shape and not gradient.to_dense().is_sparse
    for found in (gradient, gradient.to_dense(), gradient.tolist(), gradient.T.T, sg.zeros(WIDTH) + gradient):
        close(found, expected)
    close(gradient[3], expected[3])
    close(sg.linalg.vector_norm(gradient), np.linalg.norm(expected))
    close(sg.compile(lambda x: (x * x).sum())(gradient), (expected**2).sum())
    for twin in (gradient.clone(), 2 * gradient / 2, copy.deepcopy(gradient), pickle.loads(pickle.dumps(gradient))):
        assert twin.is_sparse
        twin.data *= 3
        close(twin, 3 * expected)
    close(gradient, expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.fill_(1),
        lambda x: setattr(x, "data", sg.ones((ROWS, WIDTH))),
        lambda x: x.mul_(sg.ones(WIDTH)),
        lambda x: x.__setitem__(3, 0),
        lambda x: x[3].zero_(),
        lambda x: x.numpy().fill(0),
    ],
)
def test_a_write_that_would_be_lost_raises(write):
    gradient = sparse_gradient()
    with pytest.raises((RuntimeError, ValueError), match=r"sparse|read-only"):
        write(gradient)
    close(gradient, dense_gradient())


def test_it_keeps_its_own_ids_and_values():
    weight, ids, seed = table(), IDS.clone(), sg.ones((2, 3, WIDTH))
    F.embedding(ids, weight, sparse=True).backward(seed)
    ids.zero_(), seed.zero_()
    assert weight.grad[:8, 0].tolist() == [1, 0, 0, 3, 0, 0, 0, 2]


def test_other_uses_of_the_table_give_a_dense_gradient():
    weight, expected = table(), dense_gradient()
    (loss_of(weight, sparse=True) + weight.sum() + weight[1:].sum()).backward()
    assert not weight.grad.is_sparse
    close(weight.grad, expected + 1 + (np.arange(ROWS) > 0)[:, None])
    close(sg.gradients(loss_of(weight * 1, sparse=True))[weight], expected)
    close(sg.grad(lambda x: loss_of(x, sparse=True))(weight), expected)
    each = sg.vmap(lambda ids: sg.gradients(loss_of(weight, ids, sparse=True))[weight])(IDS)
    close(each.sum(0), expected)
    recorded = sg.gradients(loss_of(weight, sparse=True), create_graph=True)[weight]
    close(sg.gradients(recorded.sum())[weight], -expected * np.tan(TABLE))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_give_the_gradient_that_dense_ones_do(mode):
    found = []
    for sparse in (False, True):
        weight, scales = table(), sg.arange(6.0).requires_grad_()
        options = {"per_sample_weights": scales} if mode == "sum" else {}
        bags = F.embedding_bag(
            IDS.flatten(), weight, sg.tensor([0, 2, 2]), mode=mode, padding_idx=7, sparse=sparse, **options
        )
        bags.sin().sum().backward()
        assert weight.grad.is_sparse == sparse and not weight.grad[7].any()
        found.append(weight.grad)
    close(*found)


def test_a_hook_sees_it_and_may_scale_it():
    weight = table()
    weight.register_hook(lambda gradient: gradient * 2)
    loss_of(weight, sparse=True).backward()
    assert weight.grad.is_sparse
    close(weight.grad, 2 * dense_gradient())


def test_clipping_sees_each_row_once():
    weight, expected = table(), dense_gradient(padding_idx=0)
    loss_of(weight, sparse=True, padding_idx=0).backward()
    close(nn.utils.clip_grad_norm_(weight, 1), np.linalg.norm(expected))
    nn.utils.clip_grad_value_(weight, 0.1)
    assert weight.grad.is_sparse
    close(weight.grad, (expected / np.linalg.norm(expected)).clip(-0.1, 0.1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (optim.Adam, "Adam does not take sparse gradients"),
        (optim.RMSprop, "give the table to SparseAdam"),
        (optim.SparseAdam, r"shape \(1,\) is dense"),
        (lambda groups: optim.SGD(groups, weight_decay=0.1), "weight_decay changes every row"),
        (lambda groups: optim.Adagrad(groups, weight_decay=0.1), "weight_decay changes every row"),
    ],
)
def test_an_optimiser_that_cannot_says_so_and_changes_nothing(make, message):
    weight, bias = table(), nn.Parameter(sg.ones(1))
    (loss_of(weight, sparse=True) * bias).sum().backward()
    groups = [{"params": [bias]}, {"params": [weight]}]
    with pytest.raises(RuntimeError, match=message):
        make(groups[::-1] if make is optim.SparseAdam else groups).step()
    assert bias.item() == 1 and (weight.detach().numpy() == TABLE).all()


def test_sparse_adam_resumes_from_a_checkpoint(tmp_path):
    def step(layer, optimizer, ids):
        optimizer.step(sg.gradients(layer(ids).sin().sum()))
        return layer.weight.tolist()

    layers = [nn.Embedding.from_pretrained(sg.tensor(TABLE), freeze=False, sparse=True) for _ in range(2)]
    first, second = [(layer, optim.SparseAdam(layer.parameters(), lr=0.1)) for layer in layers]
    step(*first, IDS)
    sg.save_checkpoint(tmp_path / "run.safetensors", model=first[0], optimizer=first[1])
    sg.load_checkpoint(tmp_path / "run.safetensors", model=second[0], optimizer=second[1])
    assert step(*second, IDS[1]) == step(*first, IDS[1])


def test_the_dialect_shows_rows_and_values_without_padding():
    layer = dialect.nn.Embedding(ROWS, 2, padding_idx=0, sparse=True)
    layer(dialect.tensor(IDS.numpy())).sum().backward()
    gradient = layer.weight.grad
    assert isinstance(gradient, dialect.Tensor) and gradient.layout is dialect.sparse_coo and gradient.size(0) == ROWS
    assert gradient._indices().tolist() == [[3, 7, 3, 7, 3]] and gradient._nnz() == 5
    with pytest.raises(RuntimeError, match="call coalesce"):
        gradient.values()
    gradient._values().mul_(2)
    summed = gradient.coalesce()
    assert summed.indices().tolist() == [[3, 7]] and summed.values().tolist() == [[6, 6], [4, 4]]
    before = layer.weight.detach().clone()
    layer.weight.data.add_(gradient.data, alpha=-0.5)
    close((before - layer.weight.detach())[:8, 0], [0, 0, 0, 3, 0, 0, 0, 2])
