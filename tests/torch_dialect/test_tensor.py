"""The dialect's own behaviour: two kinds of tensor in one process, errors, and `torch.compile`."""

import copy
import pickle

import numpy as np
import pytest

import shapegrad as sg
import shapegrad.torch as torch


def test_a_result_is_of_the_dialects_type_if_any_operand_is():
    ours, theirs = sg.tensor([[1.0, 3.0]]), torch.tensor([[1.0, 3.0]])
    assert [type(each) for each in (ours + ours, ours + theirs, sg.exp(theirs), theirs[0])] == [sg.Tensor] + [
        torch.Tensor
    ] * 3
    assert (ours.var().item(), theirs.var().item(), sg.var(theirs).item()) == (1, 2, 1)
    assert (ours.size, theirs.size()) == (2, (1, 2))


def test_both_kinds_share_memory_and_gradients():
    ours = sg.ones(3, requires_grad=True)
    theirs = torch.as_tensor(ours)
    (theirs * torch.arange(3.0)).max(0)[0].backward()
    assert type(ours.grad) is sg.Tensor
    assert ours.grad.tolist() == [0, 0, 2]
    with torch.no_grad():
        theirs.mul_(5)
    assert ours.tolist() == [5, 5, 5]


def test_only_the_dialects_scalars_yield_in_promotion():
    for _ in range(2):  # The second time, each finds a cached plan.
        assert (sg.ones(2) * sg.tensor(1.0, "float64")).dtype == "float64"
        assert (torch.ones(2) * torch.tensor(1.0, dtype=torch.double)).dtype == "float32"


def test_a_bad_shape_is_a_runtime_error_and_a_bad_axis_an_index_error():
    x = torch.ones(2, 3)
    with pytest.raises(RuntimeError, match="inner sizes differ") as caught:
        x @ x
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), sg.ShapeError)
    with pytest.raises(IndexError):
        x.sum(dim=2)
    for call in (x.item, x.__bool__, lambda: (-x).multinomial(1)):
        with pytest.raises(RuntimeError):
            call()
    with pytest.raises(sg.ShapeError) as caught:
        sg.ones(2, 3) @ sg.ones(2, 3)
    assert not isinstance(caught.value, RuntimeError)


@pytest.mark.parametrize(
    "code",
    [
        *("torch.frexp", "torch.cuda.Stream", "x.set_", "x.cuda()", "x.to('cuda:1')", "torch.zeros(1, device='meta')"),
        *("x.to(torch.complex32)", "torch.ones(1, dtype=torch.complex32)", "torch.zeros(1, layout=torch.sparse_coo)"),
        *("x.sum(colour=1)", "torch.autocast('cpu')", "x.view(torch.int32)", "torch.hub.load('a', 'b')"),
        *("torch.cuda.FloatTensor(1)", "torch.distributed.init_process_group()", "torch.empty(1, pin_memory=True)"),
        *("x.float_power", "type('Traced', (torch.Tensor,), {'__torch_function__': None})([1.0])"),
    ],
)
def test_what_is_not_supported_says_so(code):
    with pytest.raises((AttributeError, TypeError, NotImplementedError), match=r"shapegrad\.torch does not support"):
        eval(code, {"torch": torch, "x": torch.ones(2)})


def test_there_is_no_gpu():
    assert not torch.cuda.is_available()
    with pytest.warns(UserWarning, match="disabled"), torch.autocast("cuda"):
        assert (torch.ones(1) * 2).dtype == torch.float32
    assert torch.jit.script(len) is len
    assert "2.9" < torch.__version__ < (3, 0)


def test_tensors_shapes_and_functions_survive_a_copy_and_a_pickle():
    x = torch.ones(2, requires_grad=True)
    x.note = "kept"
    for tensor, shape, function in (
        copy.deepcopy((x, x.shape, torch.sum)),
        pickle.loads(pickle.dumps((x, x.shape, torch.sum))),
    ):
        assert (type(tensor), tensor.requires_grad, tensor.note) == (torch.Tensor, True, "kept")
        assert (type(shape), function) == (torch.Size, torch.sum)


def spread(x):
    return (x.view(x.size(0), -1).max(dim=1)[0] + torch.ones(x.shape[0])).std()


def test_compile_replays_at_other_sizes_and_keeps_the_type():
    compiled = torch.compile(spread, mode="max-autotune")
    for rows in (3, 4, 5, 6):
        x = torch.randn(rows, 2, 2)
        torch.testing.assert_close(result := compiled(x), spread(x))
        assert type(result) is torch.Tensor
    assert "steps" in compiled.explain()


def test_compile_falls_back_with_a_warning_where_a_value_is_read():
    compiled = torch.compile(lambda x: x * 2 if x.sum() > 0 else x)
    with pytest.warns(sg.CaptureWarning, match="runs eagerly"):
        assert [compiled(torch.tensor(each)).item() for each in (1.0, -1.0, 2.0)] == [2, -1, 4]


class Gate(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_a_copy_of_a_compiled_module_falls_back_too():
    compiled = copy.deepcopy(torch.compile(Gate()))
    assert type(compiled._orig_mod) is Gate
    with pytest.warns(sg.CaptureWarning, match="runs eagerly"):
        assert [compiled(torch.tensor(each)).item() for each in (-1.0, 2.0)] == [1, 2]


def test_a_function_of_the_dialects_tensors_is_exported(tmp_path):
    import onnxruntime

    x = torch.randn(3, 2, 2)
    sg.export_onnx(spread, (x,), tmp_path / "spread.onnx")
    (result,) = onnxruntime.InferenceSession(tmp_path / "spread.onnx").run(None, {"x": x.numpy()})
    np.testing.assert_allclose(result, spread(x).numpy(), rtol=1e-5)


def test_assert_close_tells_values_shapes_and_dtypes_apart():
    x = torch.ones(2)
    torch.testing.assert_close({"a": [x]}, {"a": [x + 1e-7]})
    for other in (x + 1e-3, x[None], x.double()):
        with pytest.raises(AssertionError):
            torch.testing.assert_close(x, other)


@pytest.mark.parametrize("reduce", [torch.max, torch.amin, torch.median])
def test_the_gradient_of_a_float64_extreme_keeps_its_digits(reduce):
    x = torch.tensor([1.0, 3.0, 2.0], dtype=torch.float64, requires_grad=True)
    (reduce(x) * torch.tensor(0.1, dtype=torch.float64)).backward()
    assert x.grad.sum().item() == 0.1
