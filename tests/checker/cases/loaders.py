# fmt: off
"""A batch has the shapes of its data set's item, after an axis for the rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, data, nn
from shapegrad.data import DataLoader, Dataset, IterableDataset, TensorDataset, random_split
from shapegrad.nn import functional as F


class Images(Dataset[tuple[Tensor, int]]):
    def __init__(self, folder: Path) -> None:
        self.files = sorted(folder.glob("*.npy"))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Float[Tensor, "3 8 8"], int]:
        return sg.tensor(np.load(self.files[index])), int(self.files[index].stem)


def annotated(folder: Path) -> None:
    for x, y in DataLoader(Images(folder), batch_size=16, shuffle=True, num_workers=2, drop_last=True):
        images = x  # is (16, 3, 8, 8)
        labels = y  # is (16,)
        F.cross_entropy(nn.Linear(192, 10)(images.flatten(1)), labels)
        nn.Conv2d(1, 4, 3)(x)  # error: (16, 3, 8, 8)


def of_any_length(folder: Path) -> None:
    for step, (x, y) in enumerate(DataLoader(Images(folder), 16)):
        x.reshape(16, 192).sum(1) + y * step
        nn.Linear(64, 10)(x.flatten(1))  # error: 192


def split(x: Float[Tensor, "100 4"], y: Int[Tensor, "100"]) -> None:  # proved
    train, test = random_split(TensorDataset(x, y), [80, 20])
    for inputs, labels in DataLoader(train, batch_size=8):
        rows = inputs  # is (8, 4)
        F.cross_entropy(nn.Linear(4, 3)(rows), labels)
    everything, _ = next(iter(DataLoader(test, batch_size=64)))  # is (20, 4), (20,)
    both, _ = next(iter(DataLoader(train + test, batch_size=500)))  # is (100, 4), (100,)
    single, _ = next(iter(DataLoader(test, batch_size=None)))  # is (4,), ()
    print(everything, both, single)


def with_a_short_last_batch(x: Float[Tensor, "100 4"]) -> None:
    for (inputs,) in DataLoader(TensorDataset(x), batch_size=8):
        inputs + sg.zeros(8, 4)  # error: sizes differ


def of_unequal_lengths() -> None:
    TensorDataset(sg.zeros(5, 2), sg.zeros(4))  # error: numbers of rows


class Windows(Dataset):
    def __init__(self, series: Float[Tensor, "n d"], width: int) -> None:
        self.series, self.width = series, width

    def __len__(self) -> int:
        return 64

    def __getitem__(self, index):
        return {"past": sg.zeros(self.width, self.series.shape[1]), "scale": 0.5, "name": "a", "mask": np.ones(self.width)}


def without_annotation(series: Float[Tensor, "n 3"]) -> None:  # proved
    for batch in DataLoader(Windows(series, 5), batch_size=4):
        scaled = batch["past"] * batch["scale"][:, None, None] * batch["mask"].unsqueeze(-1)  # is (4, 5, 3)
        print(scaled)


class Pair(NamedTuple):
    x: Float[Tensor, "*b 6"]
    y: float


class Entry(TypedDict):
    ids: Int[Tensor, "12"]


@dataclass
class Sample:
    x: Tensor


class Pairs(IterableDataset[Pair]):
    def __iter__(self) -> Iterator[Pair]:
        while True:
            yield Pair(sg.zeros(6), 1.0)


class Entries(Dataset[Entry]):
    def __init__(self, rows) -> None:
        self.rows = rows

    def __getitem__(self, index):
        return self.rows[index]


def records(rows) -> None:
    for pair in DataLoader(Pairs(), batch_size=2, drop_last=True):
        x = pair.x  # is (2, 6)
    for entry in DataLoader(Entries(rows), batch_size=2, drop_last=True):
        x = entry["ids"]  # is (2, 12)
    for sample in DataLoader([Sample(sg.zeros(7)) for _ in range(6)], batch_size=3):
        x = sample.x  # is (3, 7)
    for named in DataLoader(data.StackDataset(a=sg.zeros(6, 2), b=sg.zeros(6)), batch_size=3):
        x = named["a"]  # is (3, 2)
    print(x)


def flat(items):
    return sg.stack([x.flatten() for x, _ in items])


def collated_by_hand(folder: Path, settings: dict) -> None:
    for x in DataLoader(Images(folder), batch_size=4, drop_last=True, collate_fn=flat):
        rows = x  # is (4, 192)
    for x, _ in DataLoader(Images(folder), 4, drop_last=True, collate_fn=lambda items: data.default_collate(items[:2])):
        rows = x.flatten(1) @ sg.zeros(192, 2)
    for x, _ in DataLoader(Images(folder), **settings):
        rows = x @ sg.zeros(5, 5)
    print(rows)


def sampled(x: Float[Tensor, "100 4"], loader: DataLoader) -> None:
    dataset = TensorDataset(x)
    sampler = data.DistributedSampler(dataset)
    sampler.set_epoch(1)
    for (inputs,) in DataLoader(dataset, batch_size=8, sampler=sampler):
        inputs + sg.zeros(8, 4)
        inputs + sg.zeros(3)  # error: sizes differ
    for inputs, labels in loader:
        inputs @ sg.zeros(5, 5) + labels


def whole_batches_from_the_sampler(x: Float[Tensor, "100 4"]) -> None:
    dataset = TensorDataset(x)
    sampler = data.BatchSampler(data.RandomSampler(dataset), 10, drop_last=True)
    for (inputs,) in DataLoader(dataset, batch_size=None, sampler=sampler):
        inputs.sum(1)
    for (inputs,) in DataLoader(dataset, sampler=sampler):
        inputs.sum(2)


def only_the_first_batches(x: Float[Tensor, "100 4"], full: Float[Tensor, "8 4"]) -> None:
    loader = DataLoader(TensorDataset(x), batch_size=8)
    next(iter(loader))[0] + full
    for step, (inputs,) in enumerate(loader):
        if step == 0:
            inputs + full
    for _, (inputs,) in zip(range(2), loader, strict=False):
        inputs + full
    for (inputs,) in loader:
        inputs + full
        break
    for step, (inputs,) in enumerate(loader):
        inputs * step + full  # error: the last batch may be short


class AtOnce(Dataset):
    def __getitems__(self, indices):
        return [sg.zeros(5) for _ in indices]


def fetched_together() -> None:
    for x in DataLoader(AtOnce(), batch_size=2, drop_last=True):
        rows = x  # is (2, 5)
        print(rows)


class Padded:
    def __init__(self, items) -> None:
        self.x = sg.stack([x for x, _ in items])


def batches_that_are_objects(x: Float[Tensor, "100 6"], y: Float[Tensor, "100"]) -> None:
    for pair in DataLoader(TensorDataset(x, y), 8, collate_fn=lambda items: Pair(*data.default_collate(items))):
        pair[0] @ sg.zeros(5, 5)  # error: inner sizes differ
    for batch in DataLoader(TensorDataset(x, y), 8, collate_fn=Padded):
        batch.x @ sg.zeros(5, 5)  # error: inner sizes differ


def too_few_names(x: Float[Tensor, "100 4"]) -> None:
    for inputs, labels in DataLoader(TensorDataset(x, x, x), 8):  # error: cannot unpack 3 pieces into 2 names
        print(inputs, labels)
