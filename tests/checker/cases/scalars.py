# fmt: off
"""The type of `item()`."""

import shapegrad as sg
from jaxtyping import Bool, Float, Int
from shapegrad import Tensor, nn


def annotated(ids: Int[Tensor, "n"], x: Float[Tensor, "n"], mask: Bool[Tensor, "n"], names: list[str]) -> None:
    ids[0].item()  # gives int
    mask[0].item()  # gives bool
    mask.sum().item()  # gives int
    x.sum().item()  # gives float
    mask.float().mean().item()  # gives float
    (ids / 2)[0].item()  # gives float
    names[x[0].item()]  # gives float
    for each in ids:
        each.item()  # gives int


def same(x: Tensor, y: Tensor) -> Tensor:
    return x == y


def without_shapes(x: Tensor, y: Tensor) -> None:
    same(x, y).sum().item()  # gives int
    same(x, y).squeeze().item()  # gives bool
    (x + y).item()  # gives float


def unfollowed(model: nn.Module, loader, names: list[str]) -> None:
    for x, y in loader:
        predicted = model(x).argmax(1)
        predicted[0].item()  # gives int
        (predicted == y).sum().item()  # gives int
        sg.sum(model(x) > y).item()  # gives int
        (predicted == y).all().item()  # gives bool
        (predicted == y).float().sum().item()  # gives float
        model(x).sum().item()  # gives float
        names[y[0].item()]  # gives int
        changed = model(x).argmax(1)
        changed = changed / 2
        changed.item()  # gives float


def first(x: Tensor) -> float:
    return x[0].item()  # gives float


def both_kinds(ids: Int[Tensor, "n"], x: Float[Tensor, "n"]) -> float:
    return first(ids) + first(x)


def a_scalar_as_a_list(x: Float[Tensor, ""]) -> Float[Tensor, "1"]:  # proved
    return sg.tensor([x.tolist()])
