"""`sg.vmap` against a loop: arguments, nesting, writes, random numbers, custom ops and misuse."""

import dataclasses
import gc
import itertools
from typing import NamedTuple

import numpy as np
import pytest
from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.core.samples import samples
from shapegrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error::shapegrad.VmapWarning")


def randn(*shape):
    return sg.randn(shape, dtype="float64")


def close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.detach(), expected.detach(), 1e-9, 1e-9)


def looped(f):
    return lambda *batches: sg.stack([f(*row) for row in zip(*batches, strict=True)])


def assert_like_a_loop(f, w, *batches):
    """Compare the values of `f(w, *sample)`, each sample's gradients, and the first two derivatives from outside."""

    def loss(w, *sample):
        return sg.sin(f(w, *sample)).sum()

    def check(mapped):
        def total(w, first):
            return sg.sin(mapped(lambda *sample: f(w, *sample))(first, *batches[1:])).sum()

        def curvature(w):
            return (mapped(lambda *sample: sg.grad(loss)(w, *sample))(*batches) ** 2).sum()

        return [
            mapped(lambda *sample: f(w, *sample))(*batches),
            *[mapped(lambda *sample, at=at: sg.grad(loss, at)(w, *sample))(*batches) for at in (0, 1)],
            *sg.grad(total, (0, 1))(w, batches[0]),
            sg.grad(curvature)(w),
        ]

    for found, expected in zip(check(sg.vmap), check(looped), strict=True):
        close(found, expected)


@dataclasses.dataclass(frozen=True)
class Example:
    x: Tensor
    y: Tensor
    name: str = "example"
    repeats: int = 2


class Pair(NamedTuple):
    first: Tensor
    second: Tensor


def test_axes_follow_the_structure_of_arguments_and_results():
    x, y, shared = randn(4, 3), randn(3, 4), randn(3)

    def f(example, table, *, scale):
        total = (example.x + example.y + table["shared"]) * table["rows"][0] * example.repeats * scale
        return {"pair": Pair(total, table["shared"]), "example": Example(total, total), "nothing": None}

    in_axes = Example(0, 1), {"shared": None, "rows": 0}
    out_axes = {"pair": (1, None), "example": 0, "nothing": 0}
    found = sg.vmap(f, in_axes, out_axes)(Example(x, y), {"shared": shared, "rows": [x.numpy()]}, scale=0.5)
    close(found["pair"].first, ((x + y.T + shared) * x).T)
    close(found["example"].y, (x + y.T + shared) * x)
    assert found["pair"].second is shared
    assert found["nothing"] is None
    close(sg.vmap(lambda x, *, y: x * y)(x, y=x), x * x)


def test_results_have_memory_of_their_own():
    x, shared = randn(2, 3), randn(3)
    before = x.clone(), shared.clone()
    results = sg.vmap(lambda x: (x, x[1:], shared, *[x * 1] * 2))(x)
    for result in results[:-1]:
        result.zero_()
    close(x, before[0])
    close(shared, before[1])
    close(results[-1], x)


def test_nested_calls_map_any_axes():
    a, b = randn(2, 5, 3), randn(5, 4)
    inner = sg.vmap(sg.dot, (None, 1))
    close(sg.vmap(sg.vmap(inner, (1, None)), (0, None), 2)(a, b), sg.einsum("ikj,kl->jli", a, b))
    close(sg.vmap(lambda x: sg.vmap(lambda y: x * y)(b[0]))(b[1]), sg.outer(b[1], b[0]))


def test_guards_and_errors_see_one_sample():
    @sg.checked
    def norm(x: Float[Tensor, "3"]) -> Float[Tensor, ""]:
        return (x * x).sum()

    assert sg.vmap(norm)(randn(5, 3)).shape == (5,)
    with pytest.raises(sg.ShapeError, match=r"\(4,\)"):
        sg.vmap(norm)(randn(3, 4))
    with pytest.raises(sg.ShapeError, match=r"\(4,\) @ \(3, 2\)"):
        sg.vmap(lambda x: x @ sg.ones(3, 2))(randn(3, 4))


def test_an_empty_batch_gives_empty_results_and_zero_gradients():
    w = randn(3, 2)
    assert sg.vmap(sg.grad(lambda w, x: sg.tanh(x @ w).sum()), (None, 0))(w, randn(0, 3)).shape == (0, 3, 2)
    close(sg.grad(lambda w: sg.vmap(lambda x: sg.tanh(x @ w))(randn(0, 3)).sum())(w), w * 0)


KEYS = [0, slice(1, None), None, ..., "vector", "matrix", "scalar", "mask"]


@pytest.mark.parametrize("batched", [(0, 0), (0, None), (None, 0)])
def test_every_kind_of_index_reads_and_writes_like_a_loop(batched):
    x, mask = randn(2, 3, 3, 3, 3), sg.tensor([True, False, True])
    positions = {"vector": sg.tensor([[0, -1], [2, 2]]), "scalar": sg.tensor([1, 2])}
    positions["matrix"] = sg.tensor([[[0], [1], [1]], [[2], [0], [1]]])
    for key in itertools.product(KEYS, repeat=3):
        if key.count(...) > 1 or key[-1] is None or not any(item in positions for item in key if isinstance(item, str)):
            continue

        def f(x, positions, key=key):
            index = tuple({**positions, "mask": mask}[item] if isinstance(item, str) else item for item in key)
            written = x.clone()
            written[index] = x[index] * 2
            return x[index], written

        def sample(row):
            return x[0 if batched[0] is None else row], {
                name: each[0 if batched[1] is None else row] for name, each in positions.items()
            }

        given = [
            whole if axis == 0 else one for whole, one, axis in zip((x, positions), sample(0), batched, strict=True)
        ]
        for found, *rows in zip(sg.vmap(f, batched)(*given), f(*sample(0)), f(*sample(1)), strict=True):
            assert np.array_equal(found, np.stack(rows)), key


def fills_zeros(w, x, i):
    out = sg.zeros(2, 3, dtype="float64")
    row, flat = out[1], out.reshape(-1).detach()
    out[0] = x * w
    row += w
    out[1, i] = x[0]
    return out * row + flat[-1] * 0


def counts(w, x, i):
    table = sg.zeros(3, 3, dtype="float64")
    table[i] += x * w
    table[i][2 - i] += 1
    return table


def writes_through_views(w, x, i):
    y = sg.outer(x, w) * 1
    column = y.T[0]
    y[1:] *= w
    y.reshape(-1)[i] = w[0]
    y[i].mul_(2)
    return y * column


def writes_through_a_reshape_that_only_its_layout_allows(w, x, i):
    y = sg.outer(x, w).T * 2
    y.T.reshape(-1)[1] = w[0]
    return y


def writes_to_a_shared_copy(w, x, i):
    y = w * 2
    y[i] = x[i]
    return y * y


def writes_without_history(w, x, i):
    y = w * 2
    with sg.no_grad():
        y += x
    return y * y


def masks(w, x, i):
    y = x * w
    y[y < 0] = w[0]
    y[y > 1] = 0.5
    return y


@pytest.mark.parametrize(
    "f",
    [
        fills_zeros,
        counts,
        writes_through_views,
        writes_through_a_reshape_that_only_its_layout_allows,
        writes_to_a_shared_copy,
        writes_without_history,
        masks,
    ],
)
def test_writes_behave_as_in_a_loop(f):
    w, x, i = randn(3), randn(4, 3), sg.tensor([0, 2, 1, 2])
    assert_like_a_loop(f, w, x, i)
    twice = sg.vmap(sg.vmap(f, (None, 0, None)), (None, None, 0))(w, x, i)
    close(twice, sg.stack([sg.stack([f(w, row, index) for row in x]) for index in i]))


def test_a_write_to_an_argument_reaches_the_callers_tensor():
    x = sg.zeros(3, 2)
    sg.vmap(lambda x, y: x.add_(y), (1, 0))(x, sg.tensor([1.0, 2.0]))
    assert x.tolist() == [[1, 2]] * 3


def test_writes_that_a_loop_would_order_or_lose_are_refused():
    x, total, w = randn(4, 3), randn(3), randn(3).requires_grad_()
    with pytest.raises(RuntimeError, match=r"one tensor of shape \(3,\) that they all share"):
        sg.vmap(total.add_)(x)
    with pytest.raises(ValueError, match="cannot write"):
        sg.vmap(lambda i: total[i].add_(1))(sg.tensor([0, 0]))
    with pytest.raises(RuntimeError, match="a write to argument 0 cannot be differentiated"):
        sg.vmap(lambda x: x.mul_(w))(x)
    with pytest.raises(RuntimeError, match="track_running_stats=False"):
        sg.vmap(nn.BatchNorm1d(3).double())(randn(2, 4, 3))
    with pytest.raises(RuntimeError, match=r"backward\(\) adds to `\.grad`"):
        sg.vmap(lambda x: (x + w).sum().backward())(x)
    with pytest.raises(RuntimeError, match=r"cannot be the `\.grad`"):
        sg.vmap(lambda x: setattr(w, "grad", x))(x)

    def overwrites_what_backward_needs(w, x):
        scale = sg.ones(3, dtype="float64")
        y = (w * scale).sum()
        scale[...] = x
        return y

    with pytest.raises(RuntimeError, match="changed in place"):
        sg.vmap(sg.grad(overwrites_what_backward_needs), (None, 0))(w, x)


DRAWS = {
    "rand": lambda x: sg.rand(20),
    "randn_like": sg.randn_like,
    "randint": lambda x: sg.randint(1000, (20,)),
    "randperm": lambda x: sg.randperm(20),
    "dropout": lambda x: F.dropout(x),
    "bernoulli": lambda x: sg.bernoulli(sg.full((20,), 0.5)),
    "multinomial": lambda x: sg.multinomial(sg.ones(20), 20),
    "in place": lambda x: sg.empty(20).normal_(),
    "attention": lambda x: F.scaled_dot_product_attention(*[x.reshape(1, 10, 2)] * 3, dropout_p=0.5).flatten(),
}


@pytest.mark.parametrize("f", DRAWS.values(), ids=DRAWS)
def test_random_ops_need_a_choice_and_then_follow_it(f):
    def distinct(outer, inner):
        found = sg.vmap(sg.vmap(f, randomness=inner), randomness=outer)(sg.ones(2, 3, 20))
        return len({tuple(row) for row in found.reshape(6, 20).tolist()})

    with pytest.raises(RuntimeError, match=r"draws random numbers at .*test_vmap.py"):
        sg.vmap(f)(sg.ones(3, 20))
    assert [distinct(*each) for each in itertools.product(["same", "different"], repeat=2)] == [1, 3, 2, 6]


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_backward_meets_the_mask_that_forward_drew(randomness):
    def f(x):
        y, pull_back = sg.vjp(F.dropout, x)
        return y, pull_back(x)[0], sg.vmap(pull_back)(x[None])[0][0]

    x = sg.ones(4, 30, requires_grad=True)
    y, *gradients = sg.vmap(f, randomness=randomness)(x)
    for gradient in (*gradients, sg.gradients(y.sum())[x]):
        assert gradient.tolist() == y.tolist()


def _cube_gradient(ctx):
    return 3 * ctx.forward_output / ctx.forward_inputs[0] * ctx.backward_input


def test_a_custom_op_in_tensor_ops_is_batched_with_its_own_gradient():
    cube = sg.custom_op(lambda x: x**3, _cube_gradient)
    clipped = sg.custom_op(lambda x: x * 1, lambda ctx: ctx.backward_input.clip(-0.1, 0.1))
    constant = sg.custom_op(sg.ones_like, lambda ctx: ctx.backward_input * ctx.forward_inputs[0])
    assert_like_a_loop(lambda w, x: cube(x * w) + clipped(x * w) * constant(x + w), randn(3), randn(4, 3))


def test_a_custom_op_that_reads_values_is_looped_with_a_warning():
    def forward(x, w):
        return sg.tensor(np.sort(x.numpy()) * w.numpy())

    def backward(ctx):
        x, w, dy = (each.numpy() for each in (*ctx.forward_inputs, ctx.backward_input))
        return sg.tensor([(dy * w)[np.argsort(np.argsort(x))], dy * np.sort(x)][ctx.backward_output_index])

    op, w, x = sg.custom_op(forward, backward), randn(3), randn(2, 4, 3)

    def check(op):
        total = sg.grad(lambda x, w: (sg.vmap(op, (0, None))(x, w) ** 2).sum(), (0, 1))(x[0], w)
        each = sg.vmap(sg.vmap(sg.grad(lambda x, w: (op(x, w) ** 2).sum(), (0, 1)), (0, None)), (0, None))(x, w)
        tracked = sg.vmap(sg.grad(lambda x: op(x, w.detach().requires_grad_()).sum()))(x[0])
        return *total, *each, tracked, sg.jacobian(op)(x[0, 0], w)

    with pytest.warns(sg.VmapWarning, match=r"`forward.*` at .*test_vmap.py.* runs once for each sample"):
        found = check(op)
    for ours, expected in zip(found, check(lambda x, w: sg.sort(x) * w), strict=True):
        close(ours, expected)


def test_an_op_without_a_rule_is_looped_with_a_warning():
    with pytest.warns(sg.VmapWarning, match="`bincount` at .* no batching rule"):
        found = sg.vmap(lambda x: sg.bincount(x, minlength=3))(sg.tensor([[0, 0], [2, 1]]))
    assert found.tolist() == [[2, 0, 0], [0, 1, 1]]


def test_checkpoints_work_inside_and_outside():
    def block(w, x):
        return sg.tanh(sg.tanh(x * w) * w.exp())

    w, x = randn(3), randn(4, 3)
    assert_like_a_loop(lambda w, x: sg.checkpoint(block, w, x), w, x)
    assert_like_a_loop(lambda w, x: sg.checkpoint(sg.jacobian(block), w, x), w, x)
    mapped = sg.vmap(writes_through_views, (None, 0, None))
    i = sg.tensor(1)
    close(sg.grad(lambda w: sg.checkpoint(mapped, w, x, i).sum())(w), sg.grad(lambda w: mapped(w, x, i).sum())(w))


def test_a_checkpoint_inside_draws_the_same_numbers_for_a_backward_outside():
    w = sg.ones(20, requires_grad=True)
    y = sg.vmap(lambda x: sg.checkpoint(lambda: F.dropout(x) * (w * w)), randomness="different")(sg.ones(3, 20))
    close(sg.gradients(y.sum())[w], 2 * y.sum(0))


def test_gradients_inside_are_those_of_each_sample():
    w, x = randn(3).requires_grad_(), randn(4, 3)

    def f(x):
        x = x.detach().requires_grad_()
        h = x * w
        found = sg.gradients((h**2).sum(), inputs=[w, h, x], create_graph=True)
        return sg.stack([found[w], found[h], found[x]])

    found, expected = sg.vmap(f)(x), looped(f)(x)
    close(found, expected)
    close(sg.gradients(found.sum())[w], sg.gradients(expected.sum())[w])


def test_an_anomaly_in_backward_names_the_line_inside():
    def root(x):
        return sg.sqrt(x) * 0

    with pytest.raises(sg.AnomalyError, match=r"sqrt made a NaN .* return sg.sqrt"), sg.detect_anomaly():
        sg.vmap(sg.grad(root))(sg.tensor([1.0, 0.0]))


def test_an_index_cannot_reach_the_table_of_another_sample():
    with pytest.raises(IndexError, match="embedding: index 3 is out of range for 3 rows"):
        sg.vmap(F.embedding)(sg.tensor([3, 0]), sg.ones(2, 3, 1))


def test_no_history_is_kept_where_none_is_wanted():
    w, x = randn(3), randn(4, 3)
    assert not sg.vmap(sg.grad(lambda w, x: (w * x).sum()), (None, 0))(w, x).requires_grad
    assert not sg.vmap(lambda x: x.detach() * 2)(x.requires_grad_()).requires_grad
    with sg.no_grad():
        assert not sg.vmap(sg.sin)(x).requires_grad


def test_samples_are_freed_without_a_collection():
    gc.collect()
    before = len(samples)
    gc.disable()
    try:
        w = randn(3).requires_grad_()
        gradient = sg.grad(lambda *each: writes_to_a_shared_copy(*each).sum())
        sg.vmap(gradient, (None, 0, 0))(w, randn(2, 3), sg.tensor([0, 1]))
        assert len(samples) == before
    finally:
        gc.enable()


@pytest.mark.parametrize("read", [bool, float, Tensor.item, Tensor.tolist, Tensor.numpy, np.asarray])
def test_values_cannot_be_read(read):
    with pytest.raises(RuntimeError, match=r"needs the values of one sample.*sg.where"):
        sg.vmap(read)(randn(3))


def test_printing_shows_the_whole_batch():
    assert sg.vmap(repr)(sg.arange(2)) == "tensor([0, 1], vmap_axes=1)"


@pytest.mark.parametrize("use", [lambda x: x + 1, lambda x: x[0], lambda x: sg.vmap(lambda y: x + y)(sg.ones(2, 3))])
def test_a_tensor_that_escapes_cannot_be_used(use):
    kept = []
    use(sg.ones(3))
    sg.vmap(kept.append)(sg.ones(2, 3))
    with pytest.raises(RuntimeError, match="from inside vmap is used outside"):
        use(kept[0].detach())


@pytest.mark.parametrize(
    ("call", "kind", "match"),
    [
        (lambda x: sg.vmap(sg.add)(x, x.T), sg.ShapeError, r"samples differ: 2 on axis 0 of argument 0.*but 3"),
        (lambda x: sg.vmap(sg.add)(x, 2.0), TypeError, "argument 1 holds no tensor to map"),
        (lambda x: sg.vmap(sg.add, (0,))(x, x), ValueError, "in_axes has 1 items, but the call has 2"),
        (lambda x: sg.vmap(sg.sin, 2)(x), IndexError, "in_axes of argument 0: axis 2 is out of range"),
        (lambda x: sg.vmap(sg.sin, 0.0)(x), TypeError, "must be an integer"),
        (lambda x: sg.vmap(sg.sin, None)(x), ValueError, "no argument has an axis"),
        (lambda x: sg.vmap(sg.sin, 0, 2)(x), IndexError, "out_axes of the result: axis 2"),
        (lambda x: sg.vmap(sg.sin, 0, None)(x), ValueError, "differs from sample to sample"),
        (lambda x: sg.vmap(len, ({"b": 0},))({"a": x}), ValueError, r"has the parts \['a'\]"),
        (lambda x: sg.vmap(sg.sin, randomness="all"), ValueError, "randomness must be"),
        (lambda x: sg.vmap(lambda x: x[x > 1])(x), sg.ShapeError, "for one sample and .* for another"),
        (lambda x: sg.vmap(lambda x: x.retain_grad())(x.requires_grad_()), RuntimeError, "takes no hook"),
    ],
)
def test_misuse_names_its_cause(call, kind, match):
    with pytest.raises(kind, match=match):
        call(sg.arange(6.0).reshape(2, 3))
