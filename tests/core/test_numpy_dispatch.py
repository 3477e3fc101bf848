"""NumPy's operators, ufuncs and functions on tensors: no write is lost, and none escapes backward."""

import operator

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
BITWISE = ["and_", "or_", "xor", "lshift", "rshift"]

WRITES = {
    "copyto": lambda x: np.copyto(x, 0),
    "copyto by keyword": lambda x: np.copyto(dst=x, src=0),
    "put": lambda x: np.put(x, [0], 9),
    "place": lambda x: np.place(x, np.eye(2), 9),
    "putmask": lambda x: np.putmask(x, np.eye(2), 9),
    "put_along_axis": lambda x: np.put_along_axis(x, np.array([[0], [1]]), 9, 1),
    "fill_diagonal": lambda x: np.fill_diagonal(x, 9),
    "ufunc out": lambda x: np.multiply(x, 2, out=x),
    "ufunc out by position": lambda x: np.exp(np.ones((2, 2), np.float32), x),
    "ufunc at": lambda x: np.add.at(x, (0, 0), 1),
    "reduction out": lambda x: np.ones((3, 2, 2), np.float32).sum(0, out=x),
    "function out": lambda x: np.clip(x, 0, 1, out=x),
    "function out by position": lambda x: np.cumsum(np.ones((2, 2)), 0, None, x),
    "dot out by position": lambda x: np.dot(np.ones((2, 2), np.float32), np.ones((2, 2), np.float32), x),
    "einsum out": lambda x: np.einsum("ij->ji", np.ones((2, 2), np.float32), out=x),
    "nan_to_num": lambda x: np.nan_to_num(x, copy=False),
    "overwrite_input": lambda x: np.median(x, overwrite_input=True),
    "a view": lambda x: np.copyto(x[0], 0),
}


def operands(name):
    array = np.array([[5, 6], [7, 8]], np.int64 if name in BITWISE else np.float32)
    return array, array[::-1] - 4


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_an_in_place_operator_changes_the_array(name):
    array, other = operands(name)
    expected = getattr(operator, name)(array, other)
    assert getattr(operator, f"i{name.rstrip('_')}")(array, sg.tensor(other)) is array
    np.testing.assert_array_equal(array, expected)


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, "lt", "le", "gt", "ge", "eq", "ne"])
def test_an_array_on_the_left_of_an_operator_gives_a_tensor(name):
    array, other = operands(name)
    result = getattr(operator, name)(array, sg.tensor(other))
    assert type(result) is sg.Tensor
    np.testing.assert_allclose(result.numpy(), getattr(operator, name)(array, other), rtol=1e-6, strict=True)


def test_a_masked_array_on_the_left_loses_no_gradient():
    assert (np.ma.ones(2) * sg.ones(2, requires_grad=True)).requires_grad


def test_a_numpy_scalar_counts_as_a_python_number():
    x, total = sg.tensor([0.1], requires_grad=True), np.float64(1)
    total += x
    assert (total.dtype, total.requires_grad) == (sg.float32, True)
    assert (np.float64(0.1) == x).tolist() == [True]


def test_an_array_is_not_updated_from_a_tensor_whose_gradient_would_be_lost():
    array, w = np.zeros(2, np.float32), sg.ones(2, requires_grad=True)
    with pytest.raises(TypeError, match="detach"):
        array += w
    with sg.no_grad():
        array -= w
    assert array.tolist() == [-1, -1]


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_reaches_the_tensor_and_backward_notices(write):
    values = np.array([[4, 3], [2, 1]], np.float32)
    w, x = sg.ones(2, 2, requires_grad=True), sg.tensor(values)
    y = (w * x).sum()
    write(x), write(values)
    np.testing.assert_array_equal(x.numpy(), values)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_tensor_that_requires_a_gradient_is_not_written(write):
    w = sg.ones(2, 2, requires_grad=True)
    with pytest.raises(ValueError, match="read-only"):
        write(w)
    assert w.tolist() == [[1, 1], [1, 1]]


def test_reading_does_not_alarm_backward():
    w, x = sg.ones(2, requires_grad=True), sg.tensor([3.0, 4.0])
    y, out = (w * x).sum(), np.zeros(2, np.float32)
    assert np.exp(x, out=out) is out
    assert type(np.maximum(x, w)) is type(np.nan_to_num(x)) is type(np.add(x, 1)) is np.ndarray
    np.copyto(out, x)
    y.backward()
    assert w.grad.tolist() == out.tolist() == [3, 4]


def test_a_write_to_a_flattened_image_reaches_the_image():
    y = F.max_pool2d(sg.ones(2, 3, 4, 4), 2)
    np.copyto(y.view(-1), 0)
    assert not y.any()


def test_a_compiled_function_may_not_update_an_array_unseen():
    array = np.zeros(2, np.float32)
    with pytest.raises(sg.CaptureError, match=r"np\.add"):
        sg.compile(lambda x: operator.iadd(array, x))(sg.ones(2))


@pytest.mark.parametrize("ufunc", [np.add, np.divide, np.matmul, np.equal, np.less, np.bitwise_and])
def test_a_ufunc_that_is_called_by_name_gives_an_array(ufunc):
    array, other = operands("and_")
    for _ in range(2):
        assert type(array + sg.tensor(other)) is sg.Tensor and hasattr(sg.Tensor, "__array_ufunc__")
        result = ufunc(array, sg.tensor(other))
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, ufunc(array, other), strict=True)


def test_operators_that_python_applies_keep_the_gradient():
    w = sg.ones(2, requires_grad=True)
    for left in (np.ones(2), np.float32(1), np.float64(1), np.array(1.0), np.ones(2).view(np.recarray)):
        results = [sum([left, w]), *map(operator.mul, [left] * 3, [w] * 3), left / w]
        assert all(each.requires_grad for each in results)
