"""A physics-informed network learns Poisson's equation on the unit square from the equation alone.

It solves -(u_xx + u_yy) = f with u = 0 on the boundary, in float64, and is compared with the known solution.
Run: python examples/pinn.py [--picture pinn.png]
"""

import argparse
import math

from jaxtyping import Float
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

import shapegrad as sg
from shapegrad import Tensor, nn, optim


def solution(point: Float[Tensor, "2"]) -> Float[Tensor, ""]:
    return sg.sin(math.pi * point[0]) * sg.sin(2 * math.pi * point[1])


def source(point: Float[Tensor, "2"]) -> Float[Tensor, ""]:
    return 5 * math.pi**2 * sg.sin(math.pi * point[0]) * sg.sin(2 * math.pi * point[1])


class Field(nn.Module):
    """A function of one point, which is 0 on the boundary whatever its weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, point: Float[Tensor, "2"]) -> Float[Tensor, ""]:
        bump = 4 * point * (1 - point)
        return bump[0] * bump[1] * self.layers(2 * point - 1)[0]


def residual_loss(field: Field, points: Float[Tensor, "n 2"]) -> Float[Tensor, ""]:
    def residual(point: Float[Tensor, "2"]) -> Float[Tensor, ""]:
        return sg.trace(sg.hessian(field)(point)) + source(point)

    return (sg.vmap(residual)(points) ** 2).mean()


def grid(side: int) -> Float[Tensor, "side side 2"]:
    """Chebyshev points, which crowd towards the boundary."""
    ticks = (1 - sg.cos(sg.linspace(0, math.pi, side))) / 2
    return sg.stack(sg.meshgrid(ticks, ticks, indexing="xy"), -1)


def train(field: Field, points: Float[Tensor, "n 2"], steps: int, device: str = "cpu") -> None:
    optimizer = optim.LBFGS(field.parameters(), max_iter=steps, history_size=50, line_search_fn="strong_wolfe")

    @sg.compile(device=device)
    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = residual_loss(field, points)
        loss.backward()
        return loss

    optimizer.step(closure)


def draw(ticks: list[float], pictures: dict[str, list[list[float]]], path: str) -> None:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    for place, (title, rows) in enumerate(pictures.items(), 1):
        panel = figure.add_subplot(1, len(pictures), place, title=title, aspect="equal")
        figure.colorbar(panel.pcolormesh(ticks, ticks, rows, cmap="RdBu_r", norm=CenteredNorm(), shading="gouraud"))
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="of L-BFGS")
    parser.add_argument("--picture", metavar="PATH.png")
    parser.add_argument("--device", default="cpu", help="where to train, such as cuda")
    options = parser.parse_args()

    sg.set_default_dtype(sg.float64)
    sg.manual_seed(0)
    field, points = Field(width=16), grid(16).reshape(-1, 2)
    train(field, points, options.steps, options.device)

    with sg.no_grad():
        unseen = grid(61)
        found, known = sg.vmap(sg.vmap(field))(unseen), sg.vmap(sg.vmap(solution))(unseen)
        print(f"mean squared residual: {residual_loss(field, points).item():.1e}")
    print(f"largest error: {abs(found - known).max().item():.1e}")
    if options.picture:
        pictures = {"Known solution": known.tolist(), "Network": found.tolist(), "Error": (found - known).tolist()}
        draw(unseen[0, :, 0].tolist(), pictures, options.picture)


if __name__ == "__main__":
    main()
