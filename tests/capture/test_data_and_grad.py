"""`.data`, `.grad` and views behave under `sg.compile` as they do in eager code."""

import threading

import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.nn import functional as F
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error")

CALLS = 8


def replayed(scenario):
    """Require what eager code gives, and that the function's Python stops running."""
    assert assert_same(scenario) <= 3


def test_a_step_that_assigns_data_leaves_the_old_memory_alone():
    def scenario(compile):
        p = nn.Parameter(sg.ones(3))

        @compile
        def step(x):
            p.grad = None
            (p * p * x).sum().backward()
            p.data = p.data - 0.1 * p.grad

        for _ in range(CALLS):
            kept = p.data
            step(sg.randn(3))
            yield p, kept, p.grad

    replayed(scenario)


@pytest.mark.parametrize("inside", [True, False])
def test_a_teacher_follows_its_student(inside):
    def scenario(compile):
        student, teacher = nn.Linear(3, 2), nn.Linear(3, 2).requires_grad_(False)
        optimizer = optim.SGD(student.parameters(), lr=0.1)

        def average():
            for ours, theirs in zip(teacher.parameters(), student.parameters(), strict=True):
                ours.data = 0.9 * ours.data + 0.1 * theirs.data

        @compile
        def step(x):
            optimizer.zero_grad()
            F.mse_loss(student(x), teacher(x)).backward()
            optimizer.step()
            if inside:
                average()

        for _ in range(CALLS):
            step(sg.randn(4, 3))
            if not inside:
                average()
            yield student.state_dict(), teacher.state_dict()

    replayed(scenario)


def test_weights_are_swapped_and_swapped_back_inside():
    def scenario(compile):
        p, averaged = nn.Parameter(sg.ones(3)), sg.zeros(3)

        @compile
        def evaluate(x):
            kept, p.data = p.data, averaged.data
            y = (p * x).sum()
            p.data = kept
            return y

        for _ in range(CALLS):
            y = evaluate(sg.randn(3))
            y.backward()
            averaged.data = averaged + 1
            yield y, p, p.grad

    replayed(scenario)


def test_the_history_of_a_result_holds_the_data_that_was_assigned():
    def scenario(compile):
        p = nn.Parameter(sg.ones(3))

        @compile
        def forward(x):
            p.data = p.data + x
            return (p * p).sum()

        for _ in range(CALLS):
            forward(sg.randn(3)).backward()
            yield p, p.grad

    replayed(scenario)


def test_weights_are_swapped_around_a_compiled_step():
    def scenario(compile):
        p, averaged = nn.Parameter(sg.ones(3)), sg.zeros(3)
        optimizer = optim.SGD([p], lr=0.1)

        @compile
        def step(x):
            optimizer.zero_grad()
            (p * x).sum().backward()
            optimizer.step()

        for _ in range(CALLS):
            step(sg.randn(3))
            kept, p.data = p.data, averaged
            step(sg.randn(3))
            p.data = kept
            yield p, averaged

    replayed(scenario)


@pytest.mark.parametrize("tracked", [True, False])
def test_an_argument_is_given_other_data(tracked):
    def scenario(compile):
        @compile
        def tie(a, b):
            b.data = a.data

        @compile
        def double(a):
            a.data = a.data * 2

        a, b = sg.ones(2).requires_grad_(tracked), sg.zeros(2).requires_grad_(tracked)
        for _ in range(CALLS):
            kept = a.data
            double(a)
            yield a, b, kept
            tie(a, b)
            a.data.add_(1)
            yield a, b

    replayed(scenario)


@pytest.mark.parametrize("zeroing", [True, False])
def test_gradients_accumulate_into_the_memory_that_grad_was_given(zeroing):
    def scenario(compile):
        p, q, flat = nn.Parameter(sg.ones(2)), nn.Parameter(sg.ones(3)), sg.zeros(5)
        p.grad, q.grad = flat.split([2, 3])
        optimizer = optim.SGD([p, q], lr=0.1)

        @compile
        def step(x):
            if zeroing:
                optimizer.zero_grad(set_to_none=False)
            ((p * x).sum() * q.sum()).backward()
            optimizer.step()
            return flat.sum()

        for _ in range(CALLS):
            yield step(sg.randn(2)), flat, p, q
        assert flat.tolist() == p.grad.tolist() + q.grad.tolist() != [0] * 5

    replayed(scenario)


def test_threads_accumulate_through_one_compiled_function():
    p = nn.Parameter(sg.ones(50_000))
    step = sg.compile(lambda: (p * 1).sum().backward())
    threads = [threading.Thread(target=lambda: [step() for _ in range(100)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(p.grad.tolist()) == {400}


def count(counts, t, g):
    counts[t][g] += 1


def bump(counts, t, g):
    counts[t] += g


def read_after_write(counts, t, g):
    row = counts[t]
    counts += 1
    t.zero_()
    counts[0] += g
    return row * 1


def differentiated(counts, t, g):
    w = sg.ones(2).requires_grad_()
    y = counts * w
    y[t].mul_(w * 3)
    return sg.gradients((y * y).sum())[w]


@pytest.mark.parametrize("function", [count, bump, read_after_write, differentiated, lambda x, t, g: x[t].add_(g)])
def test_a_row_picked_by_a_tensor_is_a_view_at_every_position(function):
    def scenario(compile):
        counts, compiled = sg.arange(4.0).reshape(2, 2), compile(function)
        for _ in range(CALLS):
            yield compiled(counts, sg.randint(2, ()), sg.randint(2, ())), counts

    replayed(scenario)


@pytest.mark.parametrize(
    "then", [sg.Tensor.contiguous, sg.flatten, lambda x: x.flatten(1), lambda x: x[0].contiguous()]
)
@pytest.mark.parametrize(
    "pick", [lambda x, t: x[t], lambda x, t: x[:, t], lambda x, t: x[..., t], lambda x, t: x[t, 1:, :2]]
)
def test_what_copies_a_picked_row_in_eager_code_copies_it_in_a_replay(pick, then):
    def scenario(compile):
        x = sg.zeros(2, 3, 4, 5)
        compiled = compile(lambda x, t: then(pick(x, t)).add_(1).sum())
        for index in range(4):
            yield compiled(x, sg.tensor(index % 2)), x

    replayed(scenario)


@pytest.mark.parametrize("view", [lambda y, t: y[t].contiguous(), lambda y, t: y[..., t].flatten(1)])
def test_a_picked_part_of_an_image_counts_as_row_major(view):
    y, clear = F.max_pool2d(sg.ones(3, 3, 3, 3), 1), sg.compile(lambda y, t: view(y, t).zero_().sum())
    for index in range(3):
        clear(y, sg.tensor(index))
        assert y.sum().item() == 54 - 27 * index


@pytest.mark.parametrize("columns", [False, True])
def test_a_returned_row_of_a_global_is_a_view(columns):
    def scenario(compile):
        table = sg.zeros(3, 3)
        row = compile(lambda position: table[:, position] if columns else table[position])
        for index in range(CALLS):
            row(sg.tensor(index % 3)).add_(1)
            yield table

    replayed(scenario)


def test_a_flattened_image_is_a_view_inside_and_outside():
    def scenario(compile):
        conv = nn.Conv2d(2, 3, 2).requires_grad_(False)

        @compile
        def forward(x):
            y = conv(x)
            y.view(-1)[::2] = 0
            return y, y.flatten(1), conv(x).flatten(1)

        for _ in range(CALLS):
            y, flat, other = forward(sg.randn(2, 2, 3, 3))
            flat[0] = 7
            yield y, flat, other

    replayed(scenario)


def test_a_replay_writes_through_an_argument_that_mirrors_an_image():
    clear = sg.compile(lambda x: x.zero_())
    clear(sg.ones(24))
    y = F.max_pool2d(sg.ones(2, 3, 4, 4), 2)
    clear(y.view(-1))
    assert not y.any()
    y += 1
    with pytest.warns(sg.CaptureWarning, match="earlier view"):
        sg.compile(lambda x: x.mul_(3))(y.view(-1))
    assert (y == 3).all()


def test_a_parameter_that_is_given_broadcast_data_still_trains():
    p = sg.nn.Parameter(sg.zeros(2))
    kept, p.data = p.data, sg.tensor([3.0]).expand(2)
    sg.optim.SGD([p], lr=1).step(sg.gradients(p.sum()))
    assert (p.tolist(), kept.tolist()) == ([2, 2], [0, 0])
