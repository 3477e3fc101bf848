"""Train a variational autoencoder on scikit-learn's 8x8 handwritten digits, and draw its plane of codes."""

import argparse
from pathlib import Path
from typing import Any

from jaxtyping import Float
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import shapegrad as sg
from shapegrad import Tensor, data, nn, optim
from shapegrad.distributions import Binomial, Independent, Normal, kl_divergence
from shapegrad.nn import functional as F

INK = 16
"""Each pixel counts the inked cells of a 4x4 block, so it is binomial."""
HELD_OUT = 360
GRID = 11
REACH = 3.0


class VAE(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(64, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, 4)
        )
        self.decoder = nn.Sequential(
            nn.Linear(2, hidden), nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, 64)
        )

    def encode(self, images: Float[Tensor, "b 64"]) -> Independent[Normal]:
        mean, spread = self.encoder(images / INK).chunk(2, axis=1)
        return Independent(Normal(mean, F.softplus(spread)), 1)

    def decode(self, codes: Float[Tensor, "b 2"]) -> Independent[Binomial]:
        return Independent(Binomial(INK, logits=self.decoder(codes)), 1)

    def forward(self, images: Float[Tensor, "b 64"]) -> Float[Tensor, "b"]:
        """Return each image's evidence lower bound, from one sample of its code."""
        posterior, prior = self.encode(images), Independent(Normal(sg.zeros(2), 1.0), 1)
        return self.decode(posterior.rsample()).log_prob(images) - kl_divergence(posterior, prior)


def train(model: VAE, images: Float[Tensor, "n 64"], epochs: int, device: str = "cpu") -> None:
    optimizer = optim.Adam(model.parameters(), lr=3e-3)

    @sg.compile(device=device)
    def step(batch: Float[Tensor, "b 64"]) -> None:
        optimizer.zero_grad()
        (-model(batch).mean()).backward()
        optimizer.step()

    batches = data.Batches(images, batch_size=128, shuffle=True, drop_last=True)
    for _ in range(epochs):
        for (batch,) in batches:
            step(batch)


def atlas(model: VAE) -> Float[Tensor, "10*{GRID} 10*{GRID}"]:
    """Return the mean images of a grid of codes, side by side, each with a margin."""
    steps = sg.linspace(-REACH, REACH, GRID)
    codes = sg.stack(sg.meshgrid(steps, -steps), axis=-1)
    images = model.decode(codes.reshape(-1, 2)).mean.reshape(GRID, GRID, 8, 8)
    return F.pad(images, (1, 1, 1, 1)).permute(0, 2, 1, 3).reshape(10 * GRID, 10 * GRID)


def plot(codes: NDArray[Any], labels: NDArray[Any], images: NDArray[Any], path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    points = left.scatter(*codes.T, c=labels, cmap="tab10", vmin=-0.5, vmax=9.5, s=12)
    figure.colorbar(points, ticks=range(10), label="digit, which training never sees")
    left.set(title="Codes of held-out images")
    right.imshow(images, cmap="gray_r", extent=(-REACH, REACH, -REACH, REACH))
    right.set(title="Images of a grid of codes")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=150)
    parser.add_argument("--picture", type=Path, default=Path("vae.png"), help="where to save the picture")
    parser.add_argument("--device", default="cpu", help="where to train, such as cuda")
    options = parser.parse_args()

    sg.manual_seed(0)
    digits = load_digits()
    images, order = sg.tensor(digits.data, sg.float32), sg.randperm(len(digits.data))
    held_out, labels = images[order[:HELD_OUT]], digits.target[order[:HELD_OUT].numpy()]
    model = VAE(hidden=128)
    train(model, images[order[HELD_OUT:]], options.epochs, options.device)

    with sg.no_grad():
        plot(model.encode(held_out).mean.numpy(), labels, atlas(model).numpy(), options.picture)
        print(f"held-out ELBO: {model(held_out).mean().item():.1f} nats; the picture is in {options.picture}")


if __name__ == "__main__":
    main()
