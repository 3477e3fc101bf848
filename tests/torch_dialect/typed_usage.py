"""What users write for the dialect must pass `mypy --strict` with these types. `make lint` checks it."""

from typing import assert_type

import shapegrad.torch as torch
from shapegrad.torch import Tensor, nn
from shapegrad.torch.nn import functional as F
from shapegrad.torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True))
        self.head = nn.Linear(4, 2)
        self.scale = nn.Parameter(torch.ones(2))

    def forward(self, x: Tensor) -> Tensor:
        features = F.relu(self.body(x)).flatten(start_dim=2).max(dim=2).values
        return self.head(features) * self.scale


def tensors(x: Tensor) -> None:
    assert_type(x.size(0), int)
    assert_type(x.size(), torch.Size)
    assert_type(x.shape[1:].numel(), int)
    assert_type(x.max(1)[0], Tensor)
    assert_type(torch.max(x, x), Tensor)
    assert_type((2 * x + 1).exp().T[0].std(dim=0, keepdim=True), Tensor)
    assert_type(torch.cat([x, -x], dim=1).clamp_(min=0).long().to(x.device).detach(), Tensor)
    assert_type(torch.where(x == 0, torch.rand(2, device="cpu"), x @ x), Tensor)
    assert_type(torch.linalg.norm(x, dim=0), Tensor)
    assert_type(x.grad, Tensor | None)


def train(x: Tensor, y: Tensor) -> float:
    model = Net().to("cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for inputs, labels in DataLoader(TensorDataset(x, y), batch_size=2):
        loss = F.cross_entropy(model(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        return assert_type(model(x), Tensor).mean().item()
