# fmt: off
"""PyTorch's loaders, optimisers and files."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn, optim
from torch.optim.lr_scheduler import StepLR
from torch.optim.swa_utils import AveragedModel
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torch.utils.data.sampler import SubsetRandomSampler


class Noise(Dataset):
    def __len__(self) -> int:
        return 32

    def __getitem__(self, index: int) -> tuple[Float[np.ndarray, "6"], int]:
        return np.zeros(6), index


def train(x: Float[Tensor, "n 4"], y: Int[Tensor, "n"]) -> None:  # proved
    model = nn.Linear(4, 3)
    optimizer = optim.AdamW(model.parameters(), fused=True)
    schedulers = StepLR(optimizer, 1), torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, 10)
    average = AveragedModel(model)
    for inputs, labels in DataLoader(TensorDataset(x, y), 8, sampler=SubsetRandomSampler([0, 1]), pin_memory=True):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs.cuda()), labels).backward()
        optimizer.step()
        average.update_parameters(model)
    schedulers[0].step()
    torch.save({"model": model.state_dict(), "scores": average.eval()(x)}, "last.pt")


def from_numpy() -> None:
    for x, y in torch.utils.data.DataLoader(Noise(), batch_size=8, shuffle=True):
        best = x.max(dim=1).values + y.view(y.size(0))  # is (8,)
        nn.Linear(5, 2)(x.float() * best[:, None])  # error: (8, 6)
    rows = torch.utils.data.dataloader.default_collate([1, 2, 3]).sum(dim=0, keepdim=True)  # is (1,)
    AveragedModel(nn.Linear(5, 2))(rows)  # error: (1,)


def one_sample() -> None:
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    model(torch.ones(1, 3))  # error: more than one value
    model.eval()
    y = model(torch.ones(1, 3))  # is (1, 4)
