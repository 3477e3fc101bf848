"""Train a small network on scikit-learn's 8x8 handwritten digits: python examples/digits.py"""

import argparse

from jaxtyping import Float, Int
from sklearn.datasets import load_digits
from tqdm import trange

import shapegrad as sg
from shapegrad import Tensor, data, nn, optim
from shapegrad.nn import functional as F

EPOCHS = 40
HELD_OUT = 360


class Classifier(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.first = nn.Linear(64, hidden)
        self.last = nn.Linear(hidden, 10)

    def forward(self, images: Float[Tensor, "b 8 8"]) -> Float[Tensor, "b 10"]:
        x = F.relu(self.first(images.flatten(1)))
        return self.last(x)


@sg.no_grad()
def accuracy(model: Classifier, images: Float[Tensor, "b 8 8"], labels: Int[Tensor, "b"]) -> float:
    correct = model(images).argmax(axis=1) == labels
    return correct.astype(sg.float32).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="where to train, such as cuda")
    options = parser.parse_args()

    sg.manual_seed(0)
    digits = load_digits()
    images, labels = sg.tensor(digits.images / 16, sg.float32), sg.tensor(digits.target)
    order = sg.randperm(len(labels))
    test, train = order[:HELD_OUT], order[HELD_OUT:]

    model = Classifier(hidden=128)
    optimizer = optim.Adam(model.parameters(), lr=3e-3)

    @sg.compile(device=options.device)
    def step(x: Float[Tensor, "b 8 8"], y: Int[Tensor, "b"]) -> Float[Tensor, ""]:
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    batches = data.Batches(images[train], labels[train], batch_size=32, shuffle=True)
    for _ in (progress := trange(EPOCHS, desc="training", unit="epoch")):
        for x, y in batches:
            loss = step(x, y)
        progress.set_postfix(loss=f"{loss.item():.4f}", refresh=False)

    print(f"held-out accuracy: {accuracy(model, images[test], labels[test]):.1%} of {HELD_OUT} images")


if __name__ == "__main__":
    main()
