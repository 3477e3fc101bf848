"""`torch.utils.data`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from shapegrad import data as ours
from shapegrad.data import (
    BatchSampler,
    ChainDataset,
    ConcatDataset,
    Dataset,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Sampler,
    SequentialSampler,
    StackDataset,
    Subset,
    SubsetRandomSampler,
    collation,
    get_worker_info,
    random_split,
)
from shapegrad.data.loader import _Batches as _BaseDataLoaderIter  # noqa: F401
from shapegrad.torch._calls import publish, published
from shapegrad.torch._tensor import Tensor, adopt
from shapegrad.torch.random import Generator

T_co = TypeVar("T_co", covariant=True)


def default_collate(batch: Sequence[Any]) -> Any:
    return collation.collated(batch, adopt)


def default_convert(data: Any) -> Any:
    return collation.converted(data, adopt)


class DataLoader(ours.DataLoader[T_co]):
    _collate, _convert = staticmethod(published(default_collate)), staticmethod(published(default_convert))


class TensorDataset(ours.TensorDataset):
    tensors: tuple[Tensor, ...]

    def __init__(self, *tensors: Tensor) -> None:
        super().__init__(*tensors)
        self.tensors = tuple(map(adopt, self.tensors))


class WeightedRandomSampler(ours.WeightedRandomSampler):
    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        super().__init__(weights, num_samples, replacement, generator)
        self.weights = adopt(self.weights)


__all__ = [
    "BatchSampler", "ChainDataset", "ConcatDataset", "DataLoader", "Dataset", "DistributedSampler", "IterableDataset",
    "RandomSampler", "Sampler", "SequentialSampler", "StackDataset", "Subset", "SubsetRandomSampler", "TensorDataset",
    "WeightedRandomSampler", "default_collate", "default_convert", "get_worker_info", "random_split",
]  # fmt: skip
_SUBMODULES = "dataloader dataset distributed sampler _utils _utils.collate _utils.worker"
publish(__name__)
