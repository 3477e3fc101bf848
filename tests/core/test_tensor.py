import copy
import pickle

import numpy as np
import pytest

import shapegrad as sg


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        ([1, 2.5], "float32"),
        ([[1], [2]], "int64"),
        (range(3), "int64"),
        ([True], "bool"),
        (1j, "complex64"),
        ([], "float32"),
        (np.zeros(2), "float64"),
        ([np.zeros(2)], "float64"),
        (np.zeros(2, ">f4"), "float32"),
        (np.int8(1), "int8"),
        ([sg.tensor(1.0), sg.tensor(2.0)], "float32"),
    ],
)
def test_python_floats_give_float32_and_arrays_keep_their_dtype(data, dtype):
    assert sg.tensor(data).dtype == dtype


def test_float64_keeps_all_digits_of_a_python_float():
    assert sg.tensor(0.1, sg.float64).item() == 0.1
    assert (sg.ones(1, dtype=sg.float64) * 0.1).item() == 0.1


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: sg.tensor([[1], [1, 2]]), sg.ShapeError, "differ in length"),
        (lambda: sg.tensor(["1"]), sg.DTypeError, "must be numbers"),
        (lambda: sg.tensor(None), sg.DTypeError, "must be numbers"),
        (lambda: sg.tensor([1j], sg.float32), sg.DTypeError, "complex"),
        (lambda: sg.tensor([300], sg.uint8), OverflowError, "300"),
        (lambda: sg.tensor(1, "text"), sg.DTypeError, "not a dtype"),
        (lambda: sg.tensor(1, requires_grad=True), sg.DTypeError, "not int64"),
        (lambda: sg.tensor(np.zeros((1,) * 33)), sg.ShapeError, "at most 32 axes"),
        (lambda: sg.from_numpy([1]), TypeError, "not list"),
        (lambda: sg.from_numpy(np.zeros(1, ">f4")), sg.DTypeError, "byte order"),
        (lambda: sg.from_numpy(np.ma.zeros(1)), TypeError, "mask"),
        (lambda: sg.Tensor([1]), TypeError, "sg.tensor"),
        (lambda: sg.ones(2).item(), ValueError, r"item\(\) needs a tensor of one element"),
        (lambda: bool(sg.ones(2)), ValueError, r"any\(\) or all\(\)"),
        (lambda: len(sg.ones(())), TypeError, "0-d"),
        (lambda: setattr(sg.ones(2), "grad", sg.ones(3)), sg.ShapeError, "shapes differ"),
        (lambda: (sg.ones(1).requires_grad_() * 2).requires_grad_(False), RuntimeError, "detach"),
    ],
)
def test_bad_input_names_the_cause(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_tensor_copies_and_from_numpy_and_dlpack_share():
    array = np.zeros(2, np.float32)
    copied, shared, exchanged = sg.tensor(array), sg.from_numpy(array), sg.from_dlpack(array)
    np.from_dlpack(shared)[0] = 1
    assert (copied.tolist(), shared.tolist(), exchanged.tolist()) == ([0, 0], [1, 0], [1, 0])


@pytest.mark.filterwarnings("ignore:Setting the shape")
def test_reshaping_a_shared_array_does_not_reshape_the_tensor():
    array = np.zeros(4)
    x = sg.from_numpy(array)
    array.shape = x.numpy().shape = (2, 2)
    assert x.shape == (4,)


def test_a_tracked_tensor_cannot_be_written_from_outside():
    x = sg.ones(2).requires_grad_()
    assert not x.numpy().flags.writeable
    assert not np.asarray(x).flags.writeable
    assert x.detach().numpy().flags.writeable
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(x)


@pytest.mark.torch
def test_dlpack_goes_both_ways_with_pytorch():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(6.0).reshape(2, 3).T
    ours = sg.from_dlpack(theirs)
    torch.from_dlpack(ours)[0, 1] = 9
    assert ours.tolist() == theirs.tolist() == [[0, 9], [1, 4], [2, 5]]
    assert torch.from_dlpack(sg.arange(3)[::-1]).tolist() == [2, 1, 0]


def test_numpy_functions_take_tensors_and_mixed_arithmetic_gives_tensors():
    x = sg.tensor([1.0, 3.0], requires_grad=True)
    assert (np.mean(x), np.argmax(x), np.stack([x, x]).shape, np.isfinite(x).all()) == (2, 1, (2, 2), True)
    for y in (np.ones(2, np.float32) * x, np.float64(2) * x, x / np.sqrt(4)):
        assert (type(y), y.dtype, y.requires_grad) == (sg.Tensor, sg.float32, True)


def test_matplotlib_and_scikit_learn_take_tensors():
    from matplotlib.figure import Figure
    from sklearn import metrics

    x = sg.tensor([1.0, 3.0], requires_grad=True)
    axes = Figure().subplots()
    assert axes.plot(x)[0].get_xydata().tolist() == [[0, 1], [1, 3]]
    assert axes.plot([x[0], x[1]])[0].get_xydata().tolist() == [[0, 1], [1, 3]]
    assert axes.imshow(sg.ones(2, 3)).get_array().shape == (2, 3)
    assert axes.scatter(x, x).get_offsets().tolist() == [[1, 1], [3, 3]]
    assert metrics.accuracy_score(sg.tensor([0, 1]), sg.tensor([0, 0])) == 0.5
    assert metrics.mean_squared_error(sg.ones(2), x) == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_values_and_grad_but_no_memory_or_history(duplicate):
    x = sg.tensor([1.0, 2.0], requires_grad=True)
    (x * x).sum().backward()
    twin = duplicate(x)
    assert (twin.tolist(), twin.grad.tolist(), twin.requires_grad) == ([1, 2], [2, 4], True)
    assert not np.shares_memory(twin.numpy(), x.numpy())
    assert duplicate(x[::-1] * 2).is_leaf


def test_tensors_hash_by_identity_and_compare_elementwise():
    a, b = sg.ones(2), sg.ones(2)
    assert len({a, b, a}) == 2
    assert (a == b).tolist() == [True, True]


def test_tensors_print_like_numpy():
    array = np.array([[1, 2.5], [3, 4]], np.float32)
    assert str(sg.tensor(array)) == str(array)
    assert repr(sg.tensor(array, requires_grad=True)) == "tensor([[1. , 2.5],\n        [3. , 4. ]], requires_grad=True)"
    assert repr(sg.tensor([1], sg.uint8)) == "tensor([1], dtype=uint8)"
    assert f"{sg.tensor(0.126):.2f}" == "0.13"


def test_dlpack_copies_only_what_it_cannot_share():
    x = sg.arange(3.0)
    assert np.shares_memory(np.from_dlpack(x), x.numpy())
    assert not np.shares_memory(np.from_dlpack(x, copy=True), x.numpy())
    stretched = x.expand(2, 3)
    assert not np.from_dlpack(stretched).flags.writeable
    assert "dltensor" in repr(stretched.__dlpack__())
    with pytest.raises(BufferError):
        stretched.__dlpack__(copy=False)
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=1)


@pytest.mark.parametrize("copy", [None, False, True])
def test_dlpack_takes_a_library_from_before_version_1(copy):
    array = np.arange(3)

    class Old:
        __dlpack_device__ = array.__dlpack_device__

        def __dlpack__(self, stream=None):
            return array.__dlpack__()

    assert np.shares_memory(sg.from_dlpack(Old(), device="cpu", copy=copy).numpy(), array) == (not copy)


@pytest.mark.torch
def test_dlpack_refuses_a_foreign_dtype_and_writes_to_repeated_elements():
    torch = pytest.importorskip("torch")
    with pytest.raises(BufferError, match="bfloat16"):
        sg.from_dlpack(torch.ones(2, dtype=torch.bfloat16))
    with pytest.raises(ValueError, match="broadcast"):
        sg.from_dlpack(torch.ones(1).expand(3)).add_(sg.arange(3))
