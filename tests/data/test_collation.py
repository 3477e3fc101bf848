from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.data import default_collate, default_convert

Pair = namedtuple("Pair", "x y")
ITEMS = {
    "numbers": lambda lib, i: (i, i / 10, i > 0, np.float32(i), np.int16(i), np.bool_(i)),
    "an int before floats": lambda lib, i: i and i / 2,
    "arrays": lambda lib, i: [np.full((2, 3), i, np.uint8).T, np.array(i / 2), lib.ones(2) * i, lib.tensor(i)],
    "arrays of two dtypes": lambda lib, i: np.ones(2, np.float32 if i else np.int64),
    "text": lambda lib, i: {"name": str(i), "both": (b"x", np.str_("y"))},
    "nested": lambda lib, i: OrderedDict(a=Pair(i, {"b": [i, [i]]}), c=defaultdict(list, d=i), e=(), f=range(2)),
}


def described(value):
    if hasattr(value, "requires_grad"):
        return str(value.dtype).removeprefix("torch."), value.tolist()
    if isinstance(value, dict):
        return type(value), {key: described(each) for key, each in value.items()}
    if isinstance(value, list | tuple) and not (value and isinstance(value[0], str | bytes)):
        return type(value), list(map(described, value))
    return list(value) if isinstance(value, list | tuple) else value


@pytest.mark.torch
@pytest.mark.parametrize("name", ITEMS)
def test_batches_equal_pytorchs(name):
    torch = pytest.importorskip("torch")
    ours, theirs = ([ITEMS[name](library, index) for index in range(3)] for library in (sg, torch))
    assert described(default_collate(ours)) == described(torch.utils.data.default_collate(theirs))
    assert described(default_convert(ours[1])) == described(torch.utils.data.default_convert(theirs[1]))


def test_a_dataclass_keeps_its_type_and_gradients_flow():
    @dataclass(frozen=True)
    class Item:
        x: sg.Tensor
        label: int

    weight = sg.ones(2, requires_grad=True)
    batch = default_collate([Item(weight * scale, scale) for scale in (2, 3)])
    batch.x.sum().backward()
    assert type(batch) is Item and batch.label.tolist() == [2, 3] and weight.grad.tolist() == [5, 5]


@pytest.mark.parametrize(
    ("items", "kind", "message"),
    [
        ([{"x": (1, sg.ones(n))} for n in (2, 2, 3)], sg.ShapeError, r"item\['x'\]\[1\].*\(2,\).*\(3,\) in item 2"),
        ([np.ones(2), np.ones((2, 1))], sg.ShapeError, "pad them"),
        ([[1, 2], [1]], sg.ShapeError, "1 parts in one item and 2"),
        ([{"x": 1}, {"y": 1}], KeyError, "another has not"),
        ([(1, None)], TypeError, r"`item\[1\]` is a NoneType"),
        ([{"y": 1.0}, {"y": None}], TypeError, r"\['y'\]` is a float in one item, and a NoneType"),
        ([2**63, 1], OverflowError, "too large"),
        ([np.array(["a"])], TypeError, "array of <U1"),
        ([], ValueError, "at least one"),
    ],
)
def test_an_error_names_the_place(items, kind, message):
    with pytest.raises(kind, match=message):
        default_collate(items)
