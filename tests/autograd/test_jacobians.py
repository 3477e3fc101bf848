"""`jvp`, `vjp`, `jacobian`, `hessian`, `has_aux` and `gradients(inputs=)`, against derivatives worked out on paper."""

import dataclasses
import itertools
import warnings

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error::shapegrad.VmapWarning")

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, 3.0])
A = np.arange(6.0).reshape(2, 3) / 5
JACOBIAN = np.cos(A @ X)[:, None] * A
HESSIAN = np.einsum("i,ij,ik->ijk", -np.sin(A @ X), A, A)


def waves(x):
    return sg.sin(sg.tensor(A) @ x)


def close(found, expected):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found.detach(), expected, 1e-9, 1e-12)


def test_products_with_the_jacobian():
    y, change = sg.jvp(waves, (sg.tensor(X),), (sg.tensor(V),))
    close(y, np.sin(A @ X))
    close(change, JACOBIAN @ V)
    again, pull_back = sg.vjp(waves, sg.tensor(X))
    for cotangent in (V[:2], V[1:]):
        close(pull_back(sg.tensor(cotangent))[0], cotangent @ JACOBIAN)
    assert not any(each.requires_grad for each in (y, change, again, pull_back(again)[0]))


@pytest.mark.parametrize("modes", list(itertools.product(["reverse", "forward"], repeat=3)))
def test_jacobians_nest_in_any_order(modes):
    third = np.einsum("i,ij,ik,il->ijkl", -np.cos(A @ X), A, A, A)
    f = waves
    for mode, expected in zip(modes, (JACOBIAN, HESSIAN, third), strict=True):
        f = sg.jacobian(f, mode=mode)
        close(f(sg.tensor(X)), expected)
        close(sg.vmap(f)(sg.tensor(np.stack([V, X])))[1], expected)


def test_all_transforms_nest():
    x, v = sg.tensor(X), sg.tensor(V)

    def total(x):
        return waves(x).sum()

    def slope(x):
        return sg.jvp(total, (x,), (v,))[1]

    close(sg.hessian(waves)(x), HESSIAN)
    close(sg.jvp(sg.grad(total), (x,), (v,))[1], HESSIAN.sum(0) @ V)
    close(sg.grad(slope)(x), HESSIAN.sum(0) @ V)
    close(sg.jvp(slope, (x,), (v,))[1], V @ HESSIAN.sum(0) @ V)
    close(sg.vjp(sg.grad(total), x)[1](v)[0], HESSIAN.sum(0) @ V)
    close(sg.grad(lambda v: sg.jvp(total, (x,), (v,))[1])(v), JACOBIAN.sum(0))
    close(sg.jacobian(sg.vmap(waves))(x[None])[0, :, 0], JACOBIAN)
    close(sg.jvp(sg.vmap(waves), (x[None],), (v[None],))[1][0], JACOBIAN @ V)
    # An inner derivative must not see the outer one's perturbation.
    assert sg.jvp(lambda x: x * sg.jvp(lambda y: x + y, (1.0,), (1.0,))[1], (1.0,), (1.0,))[1].item() == 1


@dataclasses.dataclass
class Line:
    slope: sg.Tensor
    offset: float
    power: int = 2


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_the_structure_of_the_result_holds_that_of_the_arguments(mode):
    def f(line, x):
        return {"y": (line.slope * x + line.offset) ** line.power, "same": [x]}, "note"

    found, note = sg.jacobian(f, (0, 1), has_aux=True, mode=mode)(Line(sg.tensor(V), 0.5), sg.tensor(X))
    inner = 2 * (V * X + 0.5)
    close(found["y"][0].slope, np.diag(inner * X))
    close(found["y"][0].offset, inner)
    close(found["y"][1], np.diag(inner * V))
    close(found["same"][0][1], np.eye(3))
    close(found["same"][0][0].slope, np.zeros((3, 3)))
    assert (found["y"][0].power, note) == (2, "note")


def test_has_aux_returns_other_results_without_their_private_history():
    def f(x):
        return (x**3).sum(), {"twice": x * 2, "count": 3}

    x = sg.tensor(X)
    gradient, first = sg.grad(f, has_aux=True)(x)
    (value, second), same = sg.value_and_grad(f, has_aux=True)(x)
    curvature, third = sg.hessian(f, has_aux=True)(x)
    close(gradient, 3 * X**2)
    close(same, 3 * X**2)
    close(value, (X**3).sum())
    close(curvature, np.diag(6 * X))
    for aux in (first, second, third, sg.vjp(f, x, has_aux=True)[2], sg.jvp(f, (x,), (x,), has_aux=True)[2]):
        close(aux["twice"], 2 * X)
        assert (aux["twice"].requires_grad, aux["count"]) == (False, 3)


def test_an_outer_gradient_flows_through_aux_alone():
    def outer(w):
        return sg.grad(lambda x: ((y := x * x).sum(), y * w), has_aux=True)(sg.tensor(X))[1].sum()

    close(sg.grad(outer)(sg.tensor(V)), X * X)


def test_jvp_passes_over_a_branch_that_is_not_taken_and_over_integers():
    x = sg.tensor([0.0, 4.0])
    _, (change, position) = sg.jvp(lambda x: (sg.where(x > 0, sg.sqrt(x), 0), x.argmax()), (x,), (sg.ones(2),))
    assert (change.tolist(), position.item()) == ([0, 0.25], 0)


def test_jvp_transposes_the_backward_of_a_custom_op():
    def backward(ctx):
        (x,), result = ctx.forward_inputs, sg.zeros_like(ctx.backward_input)
        for index in range(3):
            result[index] = sg.where(x > 0, ctx.backward_input * x.detach().exp(), 0)[index]
        return result

    op = sg.custom_op(lambda x: sg.exp(x.clip(0)), backward)
    close(sg.jvp(lambda x: op(x) + x, (sg.tensor(X),), (sg.tensor(V),))[1], V * np.exp(X) * (X > 0) + V)


@pytest.mark.parametrize(
    "rule",
    [
        lambda dy: dy.detach(),
        lambda dy: dy + dy.detach(),
        sg.no_grad()(lambda dy: dy * 2),
        sg.sign,
        lambda dy: sg.where(dy > 0, dy, 0),
        lambda dy: sg.tensor(dy.numpy()),
    ],
)
def test_jvp_refuses_a_custom_backward_that_it_cannot_transpose(rule):
    with pytest.raises(RuntimeError, match="jvp"):
        sg.jvp(sg.custom_op(lambda x: x * 2, lambda ctx: rule(ctx.backward_input)), (1.0,), (1.0,))


def test_the_jacobian_of_a_checkpoint_with_dropout_has_the_mask_of_its_one_call():
    def f(x):
        return (y := sg.checkpoint(lambda x: F.dropout(x) * x, x)), y

    found, y = sg.jacobian(f, has_aux=True)(sg.ones(12))
    close(found, np.diag(2 * y.numpy()))


def test_gradients_for_any_tensor_of_the_graph():
    w = sg.tensor(V, requires_grad=True)
    h = w * 2
    g = h * h
    y = (g + h).sum()
    found = sg.gradients(y, inputs=[g, h, w, y], retain_graph=True)
    for x, expected in zip((g, h, w, y), (np.ones(3), 4 * V + 1, 8 * V + 2, np.ones(())), strict=True):
        close(found[x], expected)
    found[h].zero_()
    close(found[w], 8 * V + 2)
    assert w.grad is None
    slope = sg.gradients([y, g], [None, sg.tensor(X)], inputs=h, create_graph=True)[h]
    close(slope, 4 * V + 1 + 4 * V * X)
    close(sg.gradients(slope.sum(), inputs=[h])[h], 2 + 2 * X)
    close(sg.gradients(h.sum())[w], np.full(3, 2))  # What lies before an input is not freed.


def test_a_hook_changes_an_inputs_gradient_once():
    w = sg.tensor(V, requires_grad=True)
    h = w * 1
    h.register_hook(lambda gradient: gradient * 2)
    assert [each.tolist() for each in sg.gradients(h.sum(), inputs=[h, w]).values()] == [[2, 2, 2]] * 2


def test_an_input_that_is_not_in_the_graph_is_an_error_unless_allowed():
    w = sg.tensor(V, requires_grad=True)
    y = (w * w).sum()
    with pytest.raises(RuntimeError, match=r"does not depend on input 1, of shape \(2,\); a slice"):
        sg.gradients(y, inputs=[w, w[1:]])
    with pytest.raises(RuntimeError, match="input 0 does not require a gradient"):
        sg.gradients(y, inputs=[w.detach()])
    assert [id(x) for x in sg.gradients(y, inputs=[w, w[1:]], allow_unused=True)] == [id(w)]


@pytest.mark.parametrize(
    ("call", "kind", "match"),
    [
        (lambda x: sg.jvp(sg.sin, x, x), TypeError, "are tuples"),
        (lambda x: sg.jvp(sg.sin, (x,), (x, x)), ValueError, "primals has 1 items"),
        (lambda x: sg.jvp(sg.sin, (x,), (x[1:],)), sg.ShapeError, r"primals\[0\] is \(3,\), its tangent \(2,\)"),
        (lambda x: sg.vjp(sg.sin, x)[1](x[1:]), sg.ShapeError, r"the result is \(3,\), its cotangent \(2,\)"),
        (lambda x: sg.vjp(sg.sin, x)[1]((x,)), TypeError, "must be a tensor, not tuple"),
        (lambda x: sg.vjp(sg.sin, x)[1](x * 1j), sg.DTypeError, "is real, but its cotangent is complex"),
        (lambda x: sg.jacobian(sg.argsort)(x), sg.DTypeError, "real float, not int64"),
        (lambda x: sg.jacobian(lambda x: x * 1j)(x), sg.DTypeError, "use mode='forward'"),
        (lambda x: sg.jacobian(lambda x: [x, 1.0])(x), TypeError, r"not float in its result\[1\]"),
        (lambda x: sg.hessian(sg.sum)(x.long()), sg.DTypeError, "float or complex argument"),
        (lambda x: sg.grad(sg.sum, has_aux=True)(x), TypeError, "must return a pair"),
        (lambda x: sg.grad(lambda x: (x.sum(), x))(x), TypeError, "has_aux=True"),
    ],
)
def test_misuse_names_its_cause(call, kind, match):
    with pytest.raises(kind, match=match):
        call(sg.tensor(X))


def test_forward_mode_calls_no_gradient_hook():
    def doubled(x):
        y = x * 2
        y.register_hook(lambda gradient: gradient * 3)
        return y

    assert sg.jvp(doubled, (sg.ones(2),), (sg.ones(2),))[1].tolist() == [2, 2]


@pytest.mark.parametrize("cut", [lambda x: sg.tensor([x[0] * x[1], x[1]]), lambda x: sg.tensor(np.sin(x))])
def test_a_derivative_that_is_cut_off_by_numpy_is_reported(cut):
    with pytest.warns(UserWarning, match=r"test_jacobians.py.*for a constant"):
        sg.jacobian(cut)(sg.ones(2))
    with warnings.catch_warnings(action="error"):
        sg.jacobian(lambda x: x * cut(x.detach()))(sg.ones(2))
        cut(sg.ones(2, requires_grad=True))
