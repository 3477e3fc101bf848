"""Run ResNet-18 on its published weights, and fine-tune its head: python examples/resnet18.py [WEIGHTS]

The new head learns scikit-learn's handwritten digits. With `--compare`, PyTorch runs the same weights too.
"""

import argparse
from pathlib import Path

from jaxtyping import Float, Int
from sklearn.datasets import load_digits, load_sample_images
from tqdm import trange

import shapegrad as sg
from shapegrad import Tensor, data, nn, optim
from shapegrad.nn import functional as F

HELD_OUT = 360


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1 or inputs != outputs:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c2 h2 w2"]:
        y = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class ResNet18(nn.Module):
    """The attributes have the names that timm and torchvision give them."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64, 1), Block(64, 64, 1))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128, 1))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256, 1))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512, 1))
        self.fc = nn.Linear(512, 1000)

    def features(self, images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 512"]:
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean(axis=(2, 3))

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b classes"]:
        return self.fc(self.features(images))


def prepare(images: Float[Tensor, "b #3 h w"], size: int) -> Float[Tensor, "b 3 {size} {size}"]:
    """Resize grey or colour images in the range 0 to 1, and standardise them as ImageNet's were."""
    mean, deviation = sg.tensor([0.485, 0.456, 0.406]), sg.tensor([0.229, 0.224, 0.225])
    return (F.interpolate(images, size, mode="bilinear") - mean[:, None, None]) / deviation[:, None, None]


def fine_tune(model: ResNet18, images: Float[Tensor, "n 1 8 8"], labels: Int[Tensor, "n"], size: int) -> float:
    """Give the model a head for ten classes, and return its accuracy on images that it was not trained on."""
    with sg.no_grad():  # The rest stays frozen, so each image passes through it once.
        batches = data.Batches(images, batch_size=32, progress=True)
        features = sg.concat([model.features(prepare(x, size)) for (x,) in batches])
    model.fc = nn.Linear(512, 10)
    optimizer = optim.AdamW(model.fc.parameters(), lr=1e-2)
    batches = data.Batches(features[HELD_OUT:], labels[HELD_OUT:], batch_size=64, shuffle=True)
    for _ in trange(30, desc="fine-tuning", unit="epoch"):
        for x, y in batches:
            optimizer.zero_grad()
            F.cross_entropy(model.fc(x), y).backward()
            optimizer.step()
    return (model.fc(features[:HELD_OUT]).argmax(axis=1) == labels[:HELD_OUT]).astype(sg.float32).mean().item()


def download() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="?", type=Path, help="a safetensors file; by default timm/resnet18.a1_in1k")
    parser.add_argument("--compare", action="store_true", help="print how far the logits are from PyTorch's")
    parser.add_argument("--size", type=int, default=64, help="to which the digits are enlarged")
    options = parser.parse_args()

    sg.manual_seed(0)
    weights = options.weights or download()
    model = ResNet18()
    model.load_state_dict(sg.load(weights))
    model.eval()

    samples = sg.stack([sg.tensor(photo / 255, sg.float32) for photo in load_sample_images().images])
    photos = prepare(samples.permute(0, 3, 1, 2), 224)
    with sg.no_grad():
        logits = model(photos)
    print(f"ImageNet classes of the two sample photos: {logits.argmax(axis=1).tolist()}")
    if options.compare:
        from resnet18_in_torch import run

        difference = abs(logits - sg.from_numpy(run(weights, photos.numpy()))).max().item()
        print(f"largest difference from PyTorch's logits: {difference:.1e}")

    digits = load_digits()
    order = sg.randperm(len(digits.target))
    images, labels = sg.tensor(digits.images / 16, sg.float32)[order, None], sg.tensor(digits.target)[order]
    print(f"held-out accuracy of the new head: {fine_tune(model, images, labels, options.size):.1%}")


if __name__ == "__main__":
    main()
