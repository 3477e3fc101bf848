"""`torch.autograd` and `torch.func`. Each program runs on PyTorch and on the dialect."""

import numpy as np
import pytest

import shapegrad as sg
import shapegrad.torch as dialect
from tests.torch_dialect.comparing import assert_same, outcome

X, Y = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)


def reversal(torch):
    class Reversal(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.scale = scale
            return x.view_as(x)

        @staticmethod
        def backward(ctx, gradient):
            gradient[0] = 0
            return gradient.neg() * ctx.scale, None

    return Reversal.apply


def a_function_with_a_number_among_its_inputs(torch, x, y):
    return reversal(torch)(x, 0.5) * y


def a_function_with_several_results(torch, x, y):
    class Several(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            rank, constant = a.argsort(), a * 3
            ctx.mark_non_differentiable(constant)
            ctx.save_for_backward(a, b)
            return a * b, rank, a.sum(0).double(), constant, "text"

        @staticmethod
        def backward(ctx, product, rank, total, constant, text):
            a, b = ctx.saved_tensors
            return product * b + total, product * a if ctx.needs_input_grad[1] else None

    return Several.apply(x, y[0]), Several.apply(x, y.detach())[0], Several.apply(x, y)[3].requires_grad


def a_function_differentiated_twice(torch, x, y):
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x.exp()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(output)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    return torch.autograd.grad(Exp.apply(x), x, y, create_graph=True)


def a_function_that_writes_to_its_input(torch, x, y):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 7

    h = x * y
    return Double.apply(h) is h, h


def a_gradient_penalty(torch, x, y):
    h = x * y
    (slope,) = torch.autograd.grad(outputs=h.tanh(), inputs=h, grad_outputs=torch.ones(h.size()), create_graph=True)
    return (slope.norm(2, dim=1) - 1).pow(2).mean(), torch.autograd.grad(x.sum(), [x, y], allow_unused=True)


def backward_from_several_and_to_some(torch, x, y):
    torch.autograd.backward([(x * y).sum(), x.exp()], grad_tensors=[None, y.detach()])
    (x * y).std().backward(inputs=[y])


def hooks_on_a_leaf_and_on_a_result(torch, x, y):
    x.register_hook(lambda gradient: gradient * gradient.std())
    y.register_hook(lambda gradient: gradient * 0).remove()
    h = x * y
    h.register_hook(lambda gradient: gradient.max(1, keepdim=True)[0].expand(gradient.size()))
    return h + x


def switches(torch, x, y):
    @torch.no_grad
    def quiet():
        return (x * 2).requires_grad

    loud = torch.set_grad_enabled(True)(lambda: (x * 2).requires_grad)
    with torch.inference_mode():
        inside = torch.is_grad_enabled()
    with torch.set_grad_enabled(False):
        nested = loud()
    return quiet(), inside, nested, torch.autograd.Variable(x * 2).requires_grad, isinstance(x, torch.autograd.Variable)


def a_shape_changed_in_place(torch, x, y):
    h = x * y
    row = h[0]
    h.t_().unsqueeze_(0)
    with torch.no_grad():
        row += 1
    return h * 2


def functional(torch, x, y):
    calculus = torch.autograd.functional
    return (
        calculus.jacobian(lambda a: a.std(1), x),
        calculus.jacobian(lambda a, b: (a * b, a.sum()), (x[0], y[0]), create_graph=True),
        calculus.hessian(lambda a: a.pow(3).sum(), x[0]),
        calculus.vjp(torch.sin, x, y),
        calculus.jvp(lambda a: a.max(1)[0], x, y),
    )


def transforms(torch, x, y):
    def loss(a, b, scale=1.0):
        return (a * b).std() * scale

    return (
        torch.vmap(torch.func.grad(loss), in_dims=(0, None))(x, y[0], scale=y[1, 1]),
        torch.func.grad_and_value(loss, argnums=(0, 1))(x, y),
        torch.func.jacrev(lambda a: a.sort().values)(x[0]),
        torch.func.jacfwd(lambda a: a.max(dim=0).values)(x),
        torch.func.hessian(lambda a, b: (a * b).logsumexp(dim=0))(x[0], y[0]),
        torch.func.vjp(torch.mul, x, y)[1](y),
        torch.func.jvp(torch.tanh, (x,), (y,)),
        torch.vmap(lambda a: a.view(a.size(0) // 2, -1).max(dim=1)[0], out_dims=1)(x),
    )


PROGRAMS = [
    *(a_function_with_a_number_among_its_inputs, a_function_with_several_results, a_function_differentiated_twice),
    *(a_function_that_writes_to_its_input, a_gradient_penalty, backward_from_several_and_to_some),
    *(hooks_on_a_leaf_and_on_a_result, switches, a_shape_changed_in_place, functional, transforms),
]


@pytest.mark.torch
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_what_pytorch_gives(program):
    torch = pytest.importorskip("torch")
    assert_same(outcome(dialect, program, (X, Y)), outcome(torch, program, (X, Y)))


def test_a_saved_tensor_that_is_changed_stops_backward():
    class Square(dialect.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return 2 * gradient * ctx.saved_tensors[0]

    h = dialect.ones(2, requires_grad=True) * 2
    y = Square.apply(h)
    h += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        y.sum().backward()


def test_an_earlier_view_refuses_a_gradient_through_a_shape_changed_in_place():
    h = dialect.ones(2, 2, requires_grad=True) * 2
    row = h[0]
    h.t_()
    with pytest.raises(RuntimeError, match="take the view again"):
        row.sum().backward()


def test_a_compiled_step_replays_a_function_and_notices_a_new_hook():
    w, reverse = dialect.ones(3, 2, requires_grad=True), reversal(dialect)

    @sg.compile
    def step(x):
        w.grad = None
        reverse(w * x, 0.5).sum().backward()

    for scale in (1, 2, 3):
        step(dialect.ones(2) * scale)
        assert w.grad.std(0).tolist() == pytest.approx([scale * 12**-0.5] * 2)
    assert "steps" in step.explain()
    handle = w.register_hook(lambda gradient: gradient * 10)
    for call, expected in enumerate([-5, -5, -0.5, -0.5]):
        if call == 2:
            handle.remove()
        step(dialect.ones(2))
        assert w.grad[1, 0] == expected
