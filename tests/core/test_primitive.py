import sys

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.core.mode import Interpreter, interpreting
from shapegrad.core.primitive import MAX_PLANS


def test_a_mismatch_names_the_op_both_shapes_and_the_axis():
    with pytest.raises(sg.ShapeError, match=r"add: sizes differ: \(2, 3\) \+ \(4,\); 3 against 4 on axis -1"):
        sg.ones(2, 3) + sg.ones(4)
    with pytest.raises(sg.ShapeError, match=r"matmul: inner sizes differ: \(2, 3\) @ \(4, 5\); 3 on axis -1"):
        sg.ones(2, 3) @ sg.ones(4, 5)


def test_a_cached_plan_does_not_serve_an_argument_that_is_only_equal():
    x = sg.ones(2, 3)
    assert x.sum(axis=1).shape == (2,)
    with pytest.raises(TypeError, match="axis must be an integer"):
        x.sum(axis=1.0)


def test_a_size_in_a_tensor_is_read_at_each_call():
    rows = sg.tensor(2)
    assert sg.ones(6).reshape(rows, -1).shape == (2, 3)
    rows += 1
    assert sg.ones(6).reshape(rows, -1).shape == (3, 2)


def test_the_plan_cache_is_bounded():
    from shapegrad.ops.reduction import _SUM

    x = sg.ones(MAX_PLANS + 10)
    assert [x[:size].sum().item() for size in range(len(x))] == list(range(len(x)))
    assert MAX_PLANS // 2 < len(_SUM._plans) <= MAX_PLANS


def test_a_slice_needs_no_plan():
    from shapegrad.ops.indexing import _SLICE

    x, before = sg.arange(12.0).reshape(6, 2).requires_grad_(), len(_SLICE._plans)
    sum(x[place, ::-1].sum() * place for place in range(-6, 6, 5)).backward()
    assert x.grad[:, 0].tolist() == [-6, 0, 0, 0, 4, -1]
    assert len(_SLICE._plans) == before


def test_an_interpreter_gets_an_op_before_it_runs_and_may_replace_it():
    class Logging(Interpreter):
        def process(self, primitive, inputs, arguments):
            log.append(primitive.name)
            return primitive.proceed(inputs, arguments)

    class Negating(Interpreter):
        def process(self, primitive, inputs, arguments):
            return (sg.subtract(*inputs),) if primitive.name == "add" else primitive.proceed(inputs, arguments)

    log, x = [], sg.tensor([5.0, 7.0])
    with interpreting(Logging()), interpreting(Negating()):
        y = (x + 2)[1]
    assert (y.item(), log) == (5, ["subtract", "slice"])


def test_unaligned_memory_gives_right_answers():
    array = np.zeros(33, np.uint8)[1:].view(np.float32)
    array[:] = range(8)
    assert not array.flags.aligned
    assert (sg.ones(8) + sg.ones(8)).tolist() == [2] * 8
    assert (sg.from_numpy(array) + sg.ones(8)).tolist() == list(range(1, 9))


def test_an_operand_that_is_no_tensor_is_named():
    with pytest.raises(TypeError, match=r"exp: expected a tensor or a number, not list; wrap it in sg.tensor"):
        sg.exp([1.0])


def test_a_tensor_without_an_array_raises_instead_of_crashing():
    with pytest.raises(AttributeError):
        sg.exp(sg.Tensor.__new__(sg.Tensor))


def test_dispatch_leaks_no_references():
    x, labels = sg.ones(3).requires_grad_(), sg.arange(3)

    def work():
        (x[1:] * 2.5 + labels[1:]).sum().backward()
        with pytest.raises(sg.ShapeError):
            x + sg.ones(2)

    work()
    watched = (x, x._data, labels, labels._data)
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(20):
        work()
    assert [sys.getrefcount(each) for each in watched] == before


def test_a_size_given_as_a_tensor_is_read_at_each_call():
    size = sg.tensor(2)
    assert (sg.zeros(size, 1).shape, sg.arange(6).reshape(size, -1).shape) == ((2, 1), (2, 3))
    size += 1
    assert (sg.zeros(size, 1).shape, sg.arange(6).reshape(size, -1).shape) == ((3, 1), (3, 2))
    with pytest.raises(TypeError, match="expected a number, not a tensor"):
        sg.zeros(sg.tensor(2.0), 1)
