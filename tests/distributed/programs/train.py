"""Trains in several ways on this rank's part of each batch, and saves what each way leads to."""

import copy
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np

import shapegrad as sg
from shapegrad import data, distributed, nn, optim
from shapegrad.core.mode import Interpreter, interpreting
from shapegrad.nn import functional as F

warnings.simplefilter("error", sg.CaptureWarning)
RANK, RANKS = distributed.rank(), distributed.world_size()
FEATURES = np.random.default_rng(0).standard_normal((48, 5), np.float32)
TARGETS = np.sin(FEATURES[:, :2])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(5, 16)
        self.tied = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 16))
        self.tied[2].weight = self.tied[0].weight
        self.unused = nn.Linear(3, 3)
        self.wide = nn.Parameter(sg.randn(2, dtype=sg.float64))
        self.last = nn.Linear(16, 2)
        self.first.bias.requires_grad_(False)
        self.register_buffer("shift", sg.randn(1).expand(5))

    def forward(self, x):
        return self.last(self.tied(self.first(x + self.shift))) * self.wide.astype(sg.float32)


def wrapped():
    sg.manual_seed(RANK)
    return distributed.DataParallel(Net(), bucket_cap_mb=0.0005)


def with_backward(model, optimizer, x, y):
    optimizer.zero_grad()
    F.mse_loss(model(x), y).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()


def with_dict(model, optimizer, x, y):
    optimizer.step(sg.gradients(F.mse_loss(model(x), y)))


def in_halves(model, optimizer, x, y):
    optimizer.zero_grad()
    for half, scope in enumerate((model.no_sync(), nullcontext())):
        with scope:
            (F.mse_loss(model(x[half::2]), y[half::2]) / 2).backward()
    optimizer.step()


def train(step, model):
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    batches = data.Batches(FEATURES, TARGETS, batch_size=12, shuffle=True, rank=RANK, world_size=RANKS)
    for _ in range(2):
        for x, y in batches:
            step(model, optimizer, x, y)
    return model.state_dict()


def one_branch_each():
    """Six rows take three branches, so that no rank of several reaches them all, and none the fourth."""
    model = distributed.DataParallel(nn.ModuleList([nn.Linear(5, 1) for _ in range(4)]))
    rows = range(6)[RANK * 6 // RANKS : (RANK + 1) * 6 // RANKS]
    (sum(model.module[row // 2](sg.tensor(FEATURES[row])) for row in rows) / len(rows)).sum().backward()
    return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}


def two_models():
    sg.manual_seed(RANK)
    first, second = distributed.DataParallel(nn.Linear(5, 4)), distributed.DataParallel(nn.Linear(4, 1))
    x = sg.tensor(FEATURES[RANK::RANKS], requires_grad=True)
    second(first(x)).mean().backward()
    return {"first": first.module.weight.grad, "second": second.module.weight.grad, "input": x.grad[0] / RANKS}


def resumed():
    """Each rank has random numbers and running statistics of its own, and so a checkpoint of its own."""

    def start():
        layers = nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2)
        model = distributed.DataParallel(nn.Sequential(*layers))
        batches = data.Batches(FEATURES, TARGETS, batch_size=12, shuffle=True, rank=RANK, world_size=RANKS)
        return {"model": model, "optimizer": optim.Adam(model.parameters()), "batches": batches}

    def epoch(model, optimizer, batches):
        step = sg.compile(with_backward)
        for x, y in batches:
            step(model, optimizer, x, y)
        return [tensor.tolist() for tensor in model.state_dict().values()]

    sg.manual_seed(RANK)
    unbroken, other, path = start(), start(), f"{sys.argv[1]}/checkpoint-{RANK}"
    epoch(**unbroken)
    sg.save_checkpoint(path, **unbroken)
    expected = epoch(**unbroken)
    sg.load_checkpoint(path, **other)
    return epoch(**other) == expected


class Order(Interpreter):
    """Counts the gradient rules that run after the first bucket has left."""

    sent = overlapped = 0

    def process(self, primitive, inputs, arguments):
        self.sent += primitive.name == "send_gradients"
        return primitive.proceed(inputs, arguments)

    def will_differentiate(self, node):
        self.overlapped += self.sent > 0


def extremes():
    """Each column has its odd value on another rank."""
    found = {}
    for op in ("max", "min"):
        for dtype in ("float16", "float32", "float64"):
            for name, odd, usual in [("nan", np.nan, -np.inf), ("-nan", -np.nan, np.inf), ("zero", -0.0, 0.0)]:
                found[f"{op} {dtype} {name}"] = np.where(np.arange(RANKS) == RANK, odd, usual).astype(dtype)
            found[f"{op} {dtype} negative"] = np.array(-1.5 - RANK, dtype)
        for dtype in ("uint8", "uint64"):
            found[f"{op} {dtype}"] = np.array(np.iinfo(dtype).max if RANK else 1, dtype)
    return {name: distributed.all_reduce(sg.tensor(values), name[:3]) for name, values in found.items()}


def facts():
    model = wrapped()
    loss = model(sg.tensor(FEATURES)).sum()
    with interpreting(order := Order()):
        loss.backward()
    distributed.barrier()
    mine = sg.tensor([[1.0, 2.0], [3.0, 4.0]]) * (RANK + 1)
    return {
        "threads": sg.tensor(sg.get_num_threads()),
        "resumed": sg.tensor(resumed()),
        "overlapped": sg.tensor(order.overlapped),
        "sum": distributed.all_reduce(mine.clone().T),
        "mean": distributed.all_reduce(mine.astype(sg.float16), "mean"),
        "bfloat16": distributed.broadcast(distributed.all_reduce(mine.bfloat16())),
        "max": distributed.all_reduce(sg.tensor(RANK == 1), "max"),
        "min": distributed.all_reduce(sg.tensor(RANK + 5), "min"),
        "broadcast": distributed.broadcast(mine.clone().T, src=RANKS - 1),
        **extremes(),
    }


results = {
    "backward": train(with_backward, wrapped()),
    "dict": train(with_dict, wrapped()),
    "halves": train(in_halves, wrapped()),
    "copied": train(with_backward, copy.deepcopy(wrapped())),
    "compiled_backward": train(sg.compile(with_backward), wrapped()),
    "compiled_halves": train(sg.compile(in_halves), wrapped()),
    "branches": one_branch_each(),
    "models": two_models(),
    "facts": facts(),
}


def complaints():
    """Mistakes that every rank notices together, after which they are still in step."""
    model = distributed.DataParallel(nn.Linear(3, 4))
    for mistake in (
        lambda: distributed.DataParallel(nn.Linear(3, 4 + RANK)),
        lambda: distributed.all_reduce(sg.ones(18)) if RANK else model(sg.ones(3)).sum().backward(),
        lambda: distributed.broadcast(sg.ones(2, RANK)),
    ):
        try:
            mistake()
        except (sg.ShapeError, RuntimeError) as error:
            yield f"{type(error).__name__}: {error}"


Path(sys.argv[1], f"complaints-{RANK}.txt").write_text("\n".join(complaints()))
for way, tensors in results.items():
    sg.save(tensors, f"{sys.argv[1]}/{way}-{RANK}.safetensors")
