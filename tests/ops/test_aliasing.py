"""Wherever PyTorch gives a view, a write through ours reaches the source, and one to the source shows in the view."""

import copy
import gc
import weakref

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F

# Each is Python that PyTorch runs too, with `lib` for the library.
VIEWS = """
    x[lib.tensor(1)]; x[:, lib.tensor(-1)]; x[lib.tensor(1), ..., lib.tensor(0)]; x[lib.tensor(1)][lib.tensor(2)]
    x[np.int64(1)]; x[np.array(1)]; x[lib.tensor(0):lib.tensor(1)]; x.select(1, lib.tensor(2)); x[None, 1:]
    x.view(-1); x.view(2, -1)[1]; x.reshape(2, -1); x.flatten(); x.flatten(1, 2); x.ravel(); x.contiguous()
    x[1].flatten(); x[:, 1:].flatten(1); x[:, 0].reshape(2, -1); x.view_as(x.flatten()); x.reshape_as(x.flatten())
    x.flatten(1).view(-1)[3::5]; x.unflatten(2, (2, 2)); x.contiguous().permute(3, 1, 2, 0)[1]
    x.diagonal(0, -2, -1); x.unfold(2, 2, 2); x.unfold(3, 1, 3); x.unfold(-1, 3, 2); x.flatten().unfold(0, 5, 7)
    x.split(1)[1]; x.chunk(2, 2)[0]; x.unbind(1)[2]; x.tensor_split(2, 3)[1]; next(iter(x)); x.narrow(1, 1, 2)
    x.expand(1, 2, 3, 4, 4); x.unsqueeze(0).squeeze(0); x.mT; x.mH; x.movedim(0, 2); x.real; x.to(x.dtype); x.cpu()
    lib.einsum("bcii->bci", x); lib.einsum("...ij->...ji", x); lib.einsum("dcba", x); lib.as_tensor(x)
"""
COMPLEX_VIEWS = """
    x.imag; x.mT.real; x.real[0]; lib.view_as_real(x); lib.view_as_real(x)[..., 1]; x.mH[0]; x.flatten().imag
    lib.view_as_complex(lib.view_as_real(x))
"""
COPIES = """
    x[[0]]; x[lib.tensor([1])]; x[lib.tensor(1), [0]]; x.mT.flatten(); x[:, :, :2].flatten(); x.mT.contiguous()
    x.roll(0, 0); x.index_select(0, lib.tensor(1)); x.flip(0); x.clone(); lib.einsum("bcij->bc", x)
    x.permute(1, 0, 2, 3).reshape(-1); lib.nn.functional.pixel_shuffle(x, 1); x.diff(0)
    x.unfold(2, 2, 2).unfold(3, 2, 2).contiguous(); lib.einsum("...ij->...ji", x).flatten()
    x.permute(0, 2, 3, 1).contiguous(); x.flatten(2).transpose(1, 2).contiguous()
"""
SOURCES = {
    "row-major": lambda x: x * 1,
    "pooled": lambda x: F.max_pool2d(x, 1),
    "arithmetic on pooled": lambda x: F.avg_pool2d(x, 1) * 1,
}


def listed(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def taken(expression, x, lib=sg):
    return eval(expression, {"x": x, "lib": lib, "np": np})


def values(dtype="float32"):
    counted = np.arange(1, 97).reshape(2, 3, 4, 4)
    return (counted * (1 + 2j) if dtype == "complex64" else counted).astype(dtype)


def cases(text, dtype="float32"):
    sources = SOURCES if dtype == "float32" else ["row-major"]
    return [(expression, source, dtype) for expression in listed(text) for source in sources]


ALL_VIEWS = cases(VIEWS) + cases(COMPLEX_VIEWS, "complex64")


@pytest.mark.parametrize(("expression", "source", "dtype"), ALL_VIEWS)
def test_writes_pass_both_ways(expression, source, dtype):
    x = SOURCES[source](sg.tensor(values(dtype)))
    view = taken(expression, x)
    before = view.clone()
    view.data.neg_()
    assert (taken(expression, x.clone()) == -before).all()
    changed = (x != sg.tensor(values(dtype))).sum()
    assert view.size / 2 <= changed <= view.size
    x *= 2
    assert (view == -2 * before).all()


@pytest.mark.parametrize(("expression", "source", "dtype"), cases(COPIES))
def test_a_copy_stays_a_copy(expression, source, dtype):
    x = SOURCES[source](sg.tensor(values()))
    taken(expression, x).zero_()
    np.testing.assert_array_equal(x, values())


@pytest.mark.torch
@pytest.mark.parametrize(("expression", "source", "dtype"), ALL_VIEWS + cases(COPIES))
def test_values_and_gradients_after_writes_are_pytorchs(expression, source, dtype):
    torch = pytest.importorskip("torch")
    if any(name in expression for name in ("split", "chunk", "unbind", "iter")):
        pytest.skip("PyTorch refuses a recorded write to one of several views")

    def run(lib, make):
        leaf, w = lib.tensor(values(dtype) / 50, requires_grad=True), lib.tensor(1.5, requires_grad=True)
        x = make(leaf)
        view = taken(expression, x, lib)
        view += w * view.detach().clone()
        x[1] += w
        view[..., 0] = (2 * w).to(view.dtype)
        ((abs(x) ** 2).sum() + (abs(view) ** 3).sum()).backward()
        return [np.array(each.tolist()) for each in (x, view, leaf.grad, w.grad)]

    for ours, theirs in zip(run(sg, SOURCES[source]), run(torch, SOURCES["row-major"]), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_the_parts_of_complex_numbers_have_a_views_gaps():
    z = sg.tensor([[1 + 2j, 3 + 4j], [5 + 6j, 7 + 8j]])
    for copied in (z.real.contiguous(), z.imag[0].contiguous(), z.T.real.flatten(), z.mH.contiguous()):
        copied.zero_()
    assert z.tolist() == [[1 + 2j, 3 + 4j], [5 + 6j, 7 + 8j]]


def test_windows_on_foreign_memory_with_gaps_refuse_writes():
    gapped = np.lib.stride_tricks.as_strided(np.arange(8.0), (4,), (16,))
    windows = sg.from_numpy(gapped).unfold(0, 2, 2)
    assert windows.tolist() == [[0, 2], [4, 6]]
    with pytest.raises(ValueError, match="read-only"):
        windows.zero_()


def test_take_copies_at_one_position_too():
    x = sg.ones(2, 2)
    x.take(sg.tensor(1)).zero_(), x.take(sg.tensor(1), 0).zero_()
    assert x.all()


def test_a_confusion_matrix_counts():
    counts = sg.zeros(2, 2)
    for truth, guess in zip(sg.tensor([0, 1, 1]), sg.tensor([0, 1, 0]), strict=True):
        counts[truth][guess] += 1
    assert counts.tolist() == [[1, 0], [1, 1]]


def test_a_view_keeps_its_position_when_the_index_changes():
    x, position = sg.zeros(2, 1), sg.tensor(0)
    row = x[position]
    position += 1
    row += 1
    assert x.tolist() == [[1], [0]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("flat", [lambda y: y.view(-1), lambda y: y.flatten(1), lambda y: y.contiguous()])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv1d(2, 3, 2), (2, 2, 5)),
        (lambda: nn.Conv2d(2, 3, 2), (2, 2, 5, 5)),
        (lambda: nn.Conv2d(2, 3, 2), (2, 5, 5)),
        (lambda: nn.Conv3d(2, 3, 2), (2, 2, 3, 3, 3)),
        (lambda: nn.ConvTranspose2d(2, 3, 2), (2, 2, 3, 3)),
        (lambda: nn.BatchNorm2d(2), (2, 2, 3, 3)),
        (lambda: nn.GroupNorm(1, 2), (2, 2, 3)),
        (lambda: nn.AdaptiveAvgPool2d(2), (2, 2, 3, 3)),
        (lambda: nn.MaxPool3d(2), (2, 2, 4, 4, 4)),
        (lambda: nn.Upsample(scale_factor=2), (2, 2, 3, 3)),
    ],
)
def test_a_write_to_the_flattened_result_of_an_image_layer_reaches_it(layer, shape, flat, dtype, backend):
    y = layer().to(dtype)(sg.randn(shape, dtype=dtype))
    y.diagonal().zero_()
    flat(y).zero_()
    assert not y.any()


def test_view_reaches_the_source_where_reshape_copies():
    x = sg.ones(2, 3)
    x.T.reshape(-1).zero_()
    x.T.view(-1)[1] = 5
    assert x.tolist() == [[1, 1, 1], [5, 1, 1]]


def test_pairs_of_reals_are_a_view_as_complex_numbers():
    x = sg.tensor([[1.0, 2.0]])
    sg.view_as_complex(x).mul_(1j)
    assert x.tolist() == [[-2, 1]]


@pytest.mark.parametrize(
    "view", [lambda x: x.unfold(0, 2, 1), lambda x: x.expand(2, 4), lambda x: sg.view_as_complex(x[:2].expand(2, 2))]
)
def test_a_view_that_repeats_elements_refuses_writes_and_follows_its_source(view):
    x = sg.ones(4)
    repeated = view(x)
    with pytest.raises(ValueError, match=r"overlaps itself.*clone"):
        repeated += 1
    assert x.tolist() == [1] * 4
    assert (repeated == view(x.clone())).all()
    x.zero_()
    assert not repeated.any()


@pytest.mark.parametrize(
    "alias",
    [sg.Tensor.detach, sg.from_dlpack, nn.Parameter, nn.Buffer, copy.copy, lambda x: sg.from_numpy(x.numpy())],
)
def test_other_names_for_a_tensor_share_its_memory(alias):
    x = sg.ones(2)
    alias(x).detach().zero_()
    assert x.tolist() == [0, 0]


def test_a_state_dict_shares_the_weights():
    layer = nn.Linear(2, 2)
    layer.state_dict()["weight"].zero_()
    assert not layer.weight.any()


@pytest.mark.parametrize("view", [lambda y: y.view(-1), lambda y: y.unfold(2, 2, 2)])
def test_backward_notices_a_write_through_either_side(view):
    for write in (lambda y, mirror: y.zero_(), lambda y, mirror: mirror.zero_()):
        for saved in (0, 1):
            w, y = sg.ones((), requires_grad=True), F.max_pool2d(sg.ones(2, 3, 4, 4), 2)
            pair = y, view(y)
            loss = (w * pair[saved]).sum()
            write(*pair)
            with pytest.raises(RuntimeError, match="changed in place"):
                loss.backward()


def test_a_leaf_is_not_written_through_a_copied_view():
    z = sg.tensor([1j], requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        z.imag.zero_()
    assert z.tolist() == [1j]


def test_a_copied_view_lets_go_of_its_source_without_the_collector():
    gc.disable()
    try:
        y = F.max_pool2d(sg.ones(2, 3, 4, 4), 2)
        memory, flat = weakref.ref(y._data), y.flatten()
        del y, flat
        assert memory() is None
    finally:
        gc.enable()


def test_gradients_that_were_copied_views_of_one_tensor_stay_apart():
    a, b = sg.ones(2, 12, requires_grad=True), sg.ones(2, 12, requires_grad=True)
    for _ in range(2):
        F.avg_pool2d(a.view(2, 3, 2, 2) + b.view(2, 3, 2, 2), 2).sum().backward()
    assert set(a.grad.flatten().tolist()) == set(b.grad.flatten().tolist()) == {0.5}


def images(lib):
    return lib.tensor(values())


PROGRAMS_LAYOUTS = {
    "scaled images": lambda lib: images(lib).permute(0, 3, 1, 2) / 255,
    "cast images": lambda lib: images(lib).permute(0, 3, 1, 2).double(),
    "two ops later": lambda lib: (images(lib)[0].transpose(1, 2) * 2).relu() + 1,
    "pooled images": lambda lib: lib.nn.functional.max_pool2d(images(lib).permute(0, 3, 1, 2), 2).relu(),
    "NumPy's images": lambda lib: lib.from_numpy(values().transpose(0, 3, 1, 2) / 255),
}
KERNELS_LAYOUTS = {
    "softmax of columns": lambda lib: images(lib)[0, 0].softmax(0),
    "a matrix, then arithmetic": lambda lib: images(lib)[0, 0].softmax(0) * 2,
    "softmax, then arithmetic": lambda lib: images(lib).log_softmax(2) - 1,
    "one pooled image, then arithmetic": lambda lib: lib.nn.functional.max_pool2d(images(lib)[0], 2) * 2,
    "a convolved signal": lambda lib: lib.nn.functional.conv1d(images(lib)[0].transpose(1, 2), lib.ones(4, 4, 1)),
    "masked columns": lambda lib: images(lib)[:, lib.tensor([True, False, True])],
}


@pytest.mark.filterwarnings("ignore:compile. written runs eagerly")
@pytest.mark.parametrize("prepare", [lambda run: run, sg.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("flat", [lambda y: y.reshape(-1), lambda y: y.contiguous()])
@pytest.mark.parametrize("name", [*PROGRAMS_LAYOUTS, *KERNELS_LAYOUTS])
def test_a_reshape_is_a_view_unless_the_program_chose_the_layout(name, flat, prepare):
    def written():
        y = (PROGRAMS_LAYOUTS | KERNELS_LAYOUTS)[name](sg)
        flat(y).zero_()
        return y

    run = prepare(written)
    assert [bool(run().any()) for _ in range(3)] == [name in PROGRAMS_LAYOUTS] * 3


@pytest.mark.torch
@pytest.mark.parametrize("name", [*PROGRAMS_LAYOUTS, *KERNELS_LAYOUTS])
def test_pytorch_keeps_just_the_programs_layouts(name):
    y = (PROGRAMS_LAYOUTS | KERNELS_LAYOUTS)[name](pytest.importorskip("torch"))
    assert y.is_contiguous() == (name in KERNELS_LAYOUTS)
