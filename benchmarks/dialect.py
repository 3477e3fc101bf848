"""What the PyTorch dialect adds to an eager training step, on one thread. Run: python -m benchmarks.dialect

One source runs on our own namespace, without its guards, on the dialect, and on PyTorch if that is installed.
"""

import importlib
import importlib.util
import os
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

ROUNDS, SECONDS = 15, 0.05


def mlp(lib: Any, width: int) -> tuple[Any, Any]:
    nn = lib.nn
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10)), lib.randn(32, 64)


def cnn(lib: Any) -> tuple[Any, Any]:
    nn = lib.nn
    blocks = [
        (nn.Conv2d(i, o, 3, padding=1), nn.BatchNorm2d(o), nn.ReLU(), nn.MaxPool2d(2)) for i, o in ((1, 16), (16, 32))
    ]
    return nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), nn.Linear(32 * 49, 10)), lib.randn(32, 1, 28, 28)


def attention(lib: Any) -> tuple[Any, Any]:
    nn = lib.nn

    class Attention(nn.Module):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.qkv, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 10)

        def forward(self, x: Any) -> Any:
            b, t, c = x.shape
            q, k, v = (each.view(b, t, 4, -1).transpose(1, 2) for each in self.qkv(self.norm(x)).split(c, 2))
            y = (q @ k.transpose(-2, -1) * 0.35).softmax(-1) @ v
            return self.out((x + y.transpose(1, 2).reshape(b, t, c))[:, -1])

    return Attention(), lib.randn(32, 8, 32)


def recurrence(lib: Any) -> tuple[Any, Any]:
    """Many tiny ops, where the cost of a call counts most."""
    nn = lib.nn

    class Recurrence(nn.Module):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            super().__init__()
            self.cell = nn.Linear(14, 10)

        def forward(self, x: Any) -> Any:
            h = lib.zeros(x.shape[0], 10)
            for step in range(x.shape[1]):
                h = 0.5 * h + self.cell(lib.cat([x[:, step], h], 1)).tanh()
            return h

    return Recurrence(), lib.randn(32, 20, 4)


MODELS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "MLP, 16 wide": lambda lib: mlp(lib, 16),
    "MLP, 512 wide": lambda lib: mlp(lib, 512),
    "CNN": cnn,
    "Attention": attention,
    "Recurrence": recurrence,
}


def training_step(lib: ModuleType, build: Callable[[Any], tuple[Any, Any]]) -> Callable[[], None]:
    (model, x), labels = build(lib), lib.randint(0, 10, (32,))
    optimizer, loss = lib.optim.Adam(model.parameters()), lib.nn.CrossEntropyLoss()

    def step() -> None:
        optimizer.zero_grad()
        loss(model(x), labels).backward()
        optimizer.step()

    return step


def microseconds(step: Callable[[], None]) -> float:
    start, count = time.process_time(), 0
    while (spent := time.process_time() - start) < SECONDS:
        step()
        count += 1
    return spent / count * 1e6


def main() -> None:
    os.environ["SHAPEGRAD_CHECKS"] = "0"
    names = ["shapegrad", "shapegrad.torch", *["torch"] * bool(importlib.util.find_spec("torch"))]
    libraries = [importlib.import_module(name) for name in names]
    print(f"{'us per step':14}", *[f"{name:>16}" for name in names], f"{'dialect / ours':>16}")
    for title, build in MODELS.items():
        for lib in libraries:
            lib.set_num_threads(1)
        steps = [training_step(lib, build) for lib in libraries]
        rounds = [list(map(microseconds, steps)) for _ in range(ROUNDS)]
        times = [min(column) for column in zip(*rounds, strict=True)]
        print(f"{title:14}", *[f"{each:16.0f}" for each in times], f"{times[1] / times[0]:16.2f}")


if __name__ == "__main__":
    main()
