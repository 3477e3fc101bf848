"""ResNet-18 in PyTorch, straight from the weights' names, for `resnet18.py --compare`."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch.nn import functional as F


def run(path: Path, images: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the logits (batch, 1000) of standardised images (batch, 3, height, width)."""
    weights = load_file(path)

    def layer(x: torch.Tensor, conv: str, norm: str, stride: int) -> torch.Tensor:
        kernel = weights[f"{conv}.weight"]
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(
            x, *(weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        )

    x = F.max_pool2d(layer(torch.tensor(images), "conv1", "bn1", 2).relu(), 3, stride=2, padding=1)
    for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
        halves = f"{block}.downsample.0.weight" in weights
        shortcut = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = layer(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1).relu()
        x = (layer(x, f"{block}.conv2", f"{block}.bn2", 1) + shortcut).relu()
    return np.asarray(F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"]))
