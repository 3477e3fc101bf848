"""What a guard adds to a call, beside jaxtyping with beartype. Run: python -m benchmarks.guards"""

import timeit
from collections.abc import Callable
from functools import partial

from beartype import beartype
from jaxtyping import Float, jaxtyped

import shapegrad as sg
from shapegrad import Tensor

ROUNDS, CALLS = 30, 500


class Layer:
    width = 64


def one(x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:
    return x


def three(x: Float[Tensor, "b i"], w: Float[Tensor, "i i"], bias: Float[Tensor, "i"]) -> Float[Tensor, "b i"]:
    return x


def method(self: Layer, x: Float[Tensor, "*batch {self.width}"]) -> Float[Tensor, "*batch {self.width}"]:
    return x


def optional(
    x: Float[Tensor, "b d"], mask: Float[Tensor, "b d"] | None = None
) -> tuple[Float[Tensor, "b d"], Float[Tensor, "b d"]]:
    return x, x


def cached(
    x: Float[Tensor, "b d"], cache: tuple[Float[Tensor, "b d"], Float[Tensor, "b d"]] | None
) -> Float[Tensor, "b d"]:
    return x


def listed(xs: list[Float[Tensor, "b d"]]) -> Float[Tensor, "b d"]:
    return xs[0]


def microseconds(calls: list[Callable[[], object]]) -> list[float]:
    """Return each call's least time over interleaved rounds."""
    rounds = [[timeit.timeit(call, number=CALLS) for call in calls] for _ in range(ROUNDS)]
    return [min(times) / CALLS * 1e6 for times in zip(*rounds, strict=True)]


def main() -> None:
    x = sg.zeros(32, 64)
    cases: dict[str, tuple[Callable[..., object], tuple[object, ...]]] = {
        "one tensor": (one, (x,)),
        "three tensors": (three, (x, sg.zeros(64, 64), sg.zeros(64))),
        "{self.width}": (method, (Layer(), x)),
        "optional, tuple": (optional, (x, x)),
        "optional pair": (cached, (x, (x, x))),
        "list of three": (listed, ([x, x, x],)),
    }
    print(f"{'added, in us':16} {'sg.checked':>10} {'jaxtyping':>10} {'ratio':>6}")
    for name, (function, arguments) in cases.items():
        versions = (function, sg.checked(function), jaxtyped(typechecker=beartype)(function))
        bare, ours, theirs = microseconds([partial(version, *arguments) for version in versions])
        print(f"{name:16} {ours - bare:10.2f} {theirs - bare:10.2f} {(ours - bare) / (theirs - bare):6.3f}")


if __name__ == "__main__":
    main()
