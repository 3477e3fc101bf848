"""What users write must pass `mypy --strict` with these types. `make lint` checks it, and it is never run."""

from typing import assert_type

import numpy as np

import shapegrad as sg
from shapegrad import Tensor, data, distributed, nn, optim


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.scale = nn.Parameter(sg.ones(2))
        self.mean = nn.Buffer(sg.zeros(2))
        self.register_buffer("mask", sg.ones(2))

    def forward(self, x: Tensor, *, times: int = 1) -> tuple[Tensor, int]:
        return self.linear(x) * self.scale * self.mask - self.mean, times


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList([Block() for _ in range(2)])
        self.mixed = nn.ModuleList([nn.Linear(2, 2), nn.ReLU()])
        self.grown: nn.ModuleList = nn.ModuleList()
        self.heads = nn.ModuleDict({"a": nn.Linear(2, 2)})
        self.parts = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.Dropout(), "stack": nn.ModuleList([nn.Tanh()])})
        self.parts.a.weight = self.heads.a.weight
        self.linears = nn.ModuleList([nn.Linear(2, 2)])
        self.linears.append(nn.ReLU())
        self.weights = nn.ParameterList([sg.ones(2)])
        self.body = nn.Sequential(nn.Linear(2, 2), nn.GELU())
        self.untyped = nn.ModuleList()
        self.untyped.append(nn.Tanh())

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x, _ = assert_type(block(x, times=2), tuple[Tensor, int])
        for layer in [*self.mixed, *self.grown, *self.untyped, self.body[0]]:
            x = assert_type(layer(x), Tensor)
        for layer in self.parts.stack:
            x = assert_type(layer(self.parts.b(self.parts.stack[0](x))), Tensor)
        assert_type(self.heads["a"](x) + self.heads.a.weight + self.weights[0], Tensor)
        return assert_type(self.body[1:](x), Tensor)


def wrong_calls(block: Block, x: Tensor) -> None:
    """`--strict` reports an ignore that is not needed, so each of these lines must be an error."""
    block(x, time=2)  # type: ignore[call-arg]
    block("x")  # type: ignore[arg-type]
    block()  # type: ignore[call-arg]
    distributed.DataParallel(block)(x, times="2")  # type: ignore[arg-type]
    sg.save_checkpoint("run", block, epoch=3)  # type: ignore[arg-type]


def train() -> None:
    model = distributed.DataParallel(Model().eval())
    assert_type(model.module, Model)
    assert_type(distributed.DataParallel(Block())(sg.ones(2), times=2), tuple[Tensor, int])
    optimizer = optim.AdamW([{"params": model.parameters(), "lr": 0.1}])
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    batches = data.Batches(np.zeros((4, 2)), sg.zeros(4), batch_size=2)
    for x, _ in batches:
        optimizer.step(sg.gradients(assert_type(model(x), Tensor).sum()))
    assert_type(optimizer.param_groups[0]["lr"], float)
    assert_type(nn.utils.clip_grad_norm_(model.parameters(), 1.0), Tensor)
    sg.save(model.state_dict(), "weights")
    model.load_state_dict(sg.load("weights"))
    optimizer.load_state_dict(optimizer.state_dict())
    sg.save_checkpoint("run", model, optimizer, scheduler, batches=batches, noise=np.random.default_rng())
    assert_type(sg.load_checkpoint("run", model, optimizer, scheduler, batches=batches).step, int)


def chosen_norm(norm: type[nn.Module], width: int) -> nn.Module:
    return norm(width, eps=1e-6)
