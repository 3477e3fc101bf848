"""PyTorch's spelling is refused with ours in the message, and all that ran before still runs."""

import copy
import inspect
import json
import pickle
import pydoc
import re

import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn import functional as F

HINTS = """
    x.sum(dim=1) -> write `axis=` for `dim=`
    x.mean(1, keepdim=True) -> write `keepdims=` for `keepdim=`
    sg.amax(x, dim=1, keepdim=True) -> `axis=` for `dim=`; write `keepdims=`
    sg.cat([x, x], dim=1) -> `axis=`
    x.unsqueeze(dim=0) -> `axis=`
    x.gather(dim=0, index=x) -> `axis=`
    x.scatter_(dim=0, index=x, src=x) -> `axis=`
    F.softmax(x, dim=1) -> `axis=`
    F.normalize(x, dim=1) -> `axis=`
    sg.linalg.norm(x, dim=1) -> `axis=`
    sg.fft.fft2(x, dim=(0, 1)) -> write `axes=` for `dim=`
    nn.Softmax(dim=1) -> `axis=`
    nn.CosineSimilarity(dim=1) -> `axis=`
    nn.PairwiseDistance(keepdim=True) -> `keepdims=`
    nn.Flatten(start_dim=1) -> `start=`
    nn.Linear(2, 2, device="cpu") -> leave out `device`
    nn.Conv2d(2, 2, 1, device="cpu") -> leave out `device`
    nn.MSELoss(size_average=False) -> reduction=
    F.mse_loss(x, x, reduce=False) -> reduction=
    x.flatten(start_dim=0, end_dim=1) -> write `start=` for `start_dim=`; write `end=`
    x.triu(diagonal=1) -> `k=`
    x.roll(shifts=1, dims=0) -> `shift=` for `shifts=`; write `axis=`
    x.diagonal(dim1=0, dim2=1) -> `axis1=`
    x.flip(dims=[0]) -> `axis=`
    x.permute(dims=(1, 0)) -> pass `dims` by position
    x.transpose(dim0=0, dim1=1) -> pass `dim0` by position
    x.split(split_size=1) -> `size=`
    x.std(unbiased=True) -> correction=1
    x.std(1, True) -> it takes (x, /, axis=None, *, correction=0.0, keepdims=False)
    x.sum(1, out=x) -> out[...] = result
    x.nonzero(as_tuple=True) -> argwhere
    sg.unique(x, return_counts=True) -> unique_counts
    sg.linspace(0, 1, steps=3) -> `num=`
    sg.arange(0, end=3) -> `stop=`
    sg.zeros(size=(2,)) -> `shape=`
    x.backward(gradient=x) -> `dy=`
    x.size(0) -> `x.shape[0]`
    x.size() -> `x.shape`
    x.size(dim=1) -> `x.shape[0]`
    nn.Parameter(x).size(0) -> `x.shape[0]`
"""


def run(statement, x):
    exec(statement, {"sg": sg, "nn": nn, "F": F}, {"x": x})


@pytest.mark.parametrize(("call", "hint"), [line.strip().split(" -> ") for line in HINTS.strip().splitlines()])
def test_a_call_in_pytorchs_spelling_is_told_ours(call, hint):
    with pytest.raises(TypeError, match=re.escape(hint)):
        run(call, sg.ones(3, 4))


def test_every_public_axis_has_the_hint():
    spaces = sg, sg.linalg, sg.fft, F, nn
    values = [getattr(space, name) for space in spaces for name in space.__all__] + list(vars(sg.Tensor).values())
    callables = [each for each in values if inspect.isfunction(each) or _is_layer(each)]
    with_axis = [each for each in callables if "axis" in inspect.signature(each).parameters]
    assert len(with_axis) > 100
    for each in with_axis:
        with pytest.raises(TypeError, match="`axis=` for `dim=`"):
            each(dim=0)


def _is_layer(value):
    return isinstance(value, type) and issubclass(value, nn.Module)


@pytest.mark.parametrize(
    ("statement", "error"),
    [
        ("values, indices = x.sort()", ValueError),
        ("_, labels = sg.max(x, 1)", ValueError),
        ("value, index = x[0].min(0)", TypeError),
        ("values, indices = x[:1].median(1)", ValueError),
        ("x.max(1).values", AttributeError),
        ("x.sort().indices", AttributeError),
    ],
)
def test_expecting_indices_beside_the_values_names_their_source(statement, error):
    with pytest.raises(error, match="`argsort`, `argmax`"):
        run(statement, sg.ones(3, 4))


def test_a_missing_method_names_ours_and_stays_missing():
    x = sg.ones(2)
    with pytest.raises(AttributeError, match=r"no attribute 'repeat'.*x\.tile"):
        x.repeat(2)
    assert not hasattr(x, "cuda")
    assert {"values", "cuda", "sum"} & set(dir(x)) == {"sum"}
    p = nn.Parameter(x)
    p.values = 1
    assert p.values == 1


def test_size_is_a_plain_int_and_rows_unpack():
    x = sg.arange(6).view(2, 3)
    assert (type(x.size), json.dumps(x.size), x.size.bit_length()) == (int, "6", 3)
    first, second = x
    a, b, c = x.T
    head, *rest = x.T
    assert [each.tolist() for each in (first, second, a, b, c, head, *rest)][:3] == [[0, 1, 2], [3, 4, 5], [0, 3]]


def test_an_error_from_inside_an_op_is_left_alone():
    with pytest.raises(TypeError) as raised:
        sg.sum("text", axis=0)
    assert "it takes" not in str(raised.value)


def test_a_wrapped_function_passes_for_the_function():
    assert inspect.isfunction(sg.sum)
    assert str(inspect.signature(sg.ones(1).squeeze)).startswith("(axis")
    assert sg.sum.__doc__.splitlines()[0] in pydoc.render_doc(sg.sum)
    assert sg.sum is sg.Tensor.sum is copy.deepcopy(sg.sum) is pickle.loads(pickle.dumps(sg.sum))
    assert pickle.loads(pickle.dumps(sg.ones(2).sum))().item() == 2
    assert list(inspect.signature(nn.Softmax).parameters) == ["axis"]
    assert sg.compile(F.softmax)(sg.ones(2)).tolist() == [0.5, 0.5]
