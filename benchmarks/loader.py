"""A pass over a DataLoader, beside PyTorch's, from one source. Run: python -m benchmarks.loader"""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.utils.data

import shapegrad as sg

ITEMS, BATCH, ROUNDS = 4096, 64, 7

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.standard_normal((ITEMS, 64), np.float32)
IMAGES = RANDOM.integers(0, 256, (ITEMS, 3, 40, 40), np.uint8)
LABELS = RANDOM.integers(0, 10, ITEMS)


class Items:
    def __init__(self, item: Callable[[int], object]) -> None:
        self.item = item

    def __len__(self) -> int:
        return ITEMS

    def __getitem__(self, index: int) -> object:
        return self.item(index)


def datasets(library: Any, data: Any) -> dict[str, object]:
    rows, images, labels = map(library.from_numpy, (ROWS, IMAGES, LABELS))

    def noise(index: int) -> object:
        return rows[index] + 0.1 * library.randn(64), labels[index]

    def noise_by_numpy(index: int) -> object:
        return ROWS[index] + 0.1 * np.random.randn(64).astype(np.float32), int(LABELS[index])

    def crop_and_flip(index: int) -> object:
        top, left = library.randint(0, 9, (2,)).tolist()
        image = images[index, :, top : top + 32, left : left + 32]
        image = image.flip(2) if library.rand(1).item() < 0.5 else image
        return {"image": (image.float() / 255 - 0.5) / 0.25, "label": labels[index]}

    return {
        "rows with noise": Items(noise),
        "the same in NumPy": Items(noise_by_numpy),
        "cropped, flipped images": Items(crop_and_flip),
        "TensorDataset": data.TensorDataset(rows, labels),
    }


def milliseconds(loader: Any) -> float:
    start = time.perf_counter()
    for _ in loader:
        pass
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    ours, theirs = datasets(sg, sg.data), datasets(torch, torch.utils.data)
    print(f"{ITEMS} items in shuffled batches of {BATCH}: the median of {ROUNDS} interleaved passes, in ms")
    print(f"{'':24} {'workers':>7} {'shapegrad':>9} {'PyTorch':>9} {'ratio':>6}")
    for name in ours:
        for workers in (0, 2):
            loaders = [
                sg.data.DataLoader(ours[name], BATCH, shuffle=True, num_workers=workers),
                torch.utils.data.DataLoader(theirs[name], BATCH, shuffle=True, num_workers=workers),
            ]
            rounds = [list(map(milliseconds, loaders)) for _ in range(1 + ROUNDS)]
            first, second = np.median(rounds[1:], axis=0)
            print(f"{name:24} {workers:7} {first:9.1f} {second:9.1f} {first / second:6.2f}", flush=True)


if __name__ == "__main__":
    main()
