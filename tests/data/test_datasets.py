import numpy as np
import pytest

import shapegrad as sg
from shapegrad import data


class Counting(data.IterableDataset):
    def __init__(self, stop):
        self.stop = stop

    def __iter__(self):
        return iter(range(self.stop))

    def __len__(self):
        return self.stop


def test_rows_of_tensors_and_of_a_memory_map(tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(6).reshape(3, 2))
    dataset = data.TensorDataset(np.load(tmp_path / "rows.npy", mmap_mode="r"), sg.arange(3) * 10)
    assert len(dataset) == 3 and [each.tolist() for each in dataset[-1]] == [[4, 5], 20]


def test_joined_and_chosen_items():
    joined = data.Subset("abcd", [3, 1]) + data.Subset("xyz", []) + data.Subset("xyz", np.array([0]))
    assert (list(joined), joined[-3], len(joined)) == (["d", "b", "x"], "d", 3)
    assert list(Counting(2) + Counting(3)) == [0, 1, 0, 1, 2] and len(Counting(2) + Counting(3)) == 5
    assert data.StackDataset("ab", [1, 2])[1] == ("b", 2) and data.StackDataset(x="ab")[0] == {"x": "a"}


@pytest.mark.parametrize(
    ("lengths", "sizes"), [([7, 3], [7, 3]), ([0.25, 0.25, 0.5], [3, 2, 5]), ([0.7, 0.2, 0.1], [7, 2, 1]), ([1], [10])]
)
def test_a_split_is_a_partition_that_its_seed_repeats(lengths, sizes):
    parts, again = ([list(part) for part in data.random_split(range(10), lengths, sg.Generator(1))] for _ in range(2))
    flat = [item for part in parts for item in part]
    assert parts == again and list(map(len, parts)) == sizes and sorted(flat) == list(range(10)) != flat


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: data.TensorDataset(sg.ones(2), sg.ones(3)), sg.ShapeError, r"\(2,\), \(3,\)"),
        (lambda: data.TensorDataset(), TypeError, "at least one"),
        (lambda: data.StackDataset("ab", "c"), ValueError, "one length"),
        (lambda: data.ConcatDataset([Counting(1)]), TypeError, "ChainDataset"),
        (lambda: data.ConcatDataset(["ab"])[2], IndexError, "out of range"),
        (lambda: list(data.ChainDataset(["ab"])), TypeError, "ConcatDataset"),
        (lambda: data.random_split("abc", [1, 1]), ValueError, "sum to the 3 items"),
        (lambda: data.random_split("abc", [1.5, 1.5]), ValueError, "sum to the 3 items"),
        (lambda: data.random_split("abc", [4, -1]), ValueError, "negative"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
