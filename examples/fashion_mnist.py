"""Train a convolutional network on Fashion-MNIST: python examples/fashion_mnist.py [FOLDER]

Under `mpiexec -n 2`, each process takes half of every batch.
"""

import argparse
import gzip
import urllib.request
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, UInt8
from matplotlib.figure import Figure

import shapegrad as sg
from shapegrad import Tensor, data, distributed, nn, optim
from shapegrad.nn import functional as F

SOURCE = "https://github.com/zalandoresearch/fashion-mnist/raw/master/data/fashion/"


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 32, 3, padding=1)
        self.second = nn.Conv2d(32, 64, 3, padding=1)
        self.hidden = nn.Linear(64 * 7 * 7, 128)
        self.head = nn.Linear(128, 10)

    def forward(self, images: Float[Tensor, "b 28 28"]) -> Float[Tensor, "b 10"]:
        x = F.max_pool2d(F.relu(self.first(images[:, None])), 2)
        x = F.max_pool2d(F.relu(self.second(x)), 2)
        return self.head(F.relu(self.hidden(x.flatten(1))))


def read(folder: Path, name: str, header: int) -> Tensor:
    """Return the bytes of one of the data set's files. It may be there unpacked, or else is downloaded."""
    plain, packed = folder / name, folder / f"{name}.gz"
    if distributed.rank() == 0 and not (plain.exists() or packed.exists()):
        folder.mkdir(parents=True, exist_ok=True)
        partial, _ = urllib.request.urlretrieve(SOURCE + packed.name, packed.with_suffix(".part"))
        Path(partial).replace(packed)
    distributed.barrier()
    content = plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
    return sg.tensor(np.frombuffer(content, np.uint8, offset=header))


def load(folder: Path, split: str) -> tuple[UInt8[Tensor, "n 28 28"], Int[Tensor, "n"]]:
    images = read(folder, f"{split}-images-idx3-ubyte", header=16).reshape(-1, 28, 28)
    return images, read(folder, f"{split}-labels-idx1-ubyte", header=8).astype(sg.int64)


def standardise(images: UInt8[Tensor, "b 28 28"]) -> Float[Tensor, "b 28 28"]:
    return (images.astype(sg.float32) - 73) / 90


@sg.no_grad()
def accuracy(model: Network, images: UInt8[Tensor, "n 28 28"], labels: Int[Tensor, "n"]) -> float:
    batches = data.Batches(images, labels, batch_size=250)
    return sum((model(standardise(x)).argmax(axis=1) == y).sum().item() for x, y in batches) / len(labels)


def plot(losses: list[float], path: Path) -> None:
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(losses, linewidth=0.5)
    axes.set(title="Fashion-MNIST", xlabel="step", ylabel="training loss", ylim=(0, None))
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path("data/fashion-mnist"), help="of the four IDX files"
    )
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--curve", type=Path, default=Path("loss.png"), help="where to save the loss curve")
    parser.add_argument("--device", default="cpu", help="where to train, such as cuda")
    options = parser.parse_args()

    sg.manual_seed(0)
    train, test = load(options.folder, "train"), load(options.folder, "t10k")
    rank, world_size = distributed.rank(), distributed.world_size()
    batches = data.Batches(*train, batch_size=96, shuffle=True, rank=rank, world_size=world_size, progress=True)
    model = Network()
    parallel = distributed.DataParallel(model)
    optimizer = optim.Adam(model.parameters(), lr=2e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(batches))

    @sg.compile(device=options.device)
    def step(images: UInt8[Tensor, "b 28 28"], labels: Int[Tensor, "b"]) -> Float[Tensor, ""]:
        optimizer.zero_grad()
        loss = F.cross_entropy(parallel(standardise(images)), labels)
        loss.backward()
        optimizer.step()
        return loss

    losses = []
    for _ in range(options.epochs):
        for images, labels in batches:
            losses.append(distributed.all_reduce(step(images, labels).detach(), "mean").item())
            schedule.step()
            batches.set_postfix(loss=losses[-1])

    if rank == 0:
        plot(losses, options.curve)
        print(f"test accuracy: {accuracy(model, *test):.2%}; the loss curve is in {options.curve}")


if __name__ == "__main__":
    main()
