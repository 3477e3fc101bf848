"""Times our matrix product beside NumPy's, over the products of a training step: `python -m benchmarks.gemm`.

The two take turns, and each figure is a minimum. A turn is a whole pass over the products, so that each finds its
operands as cold as it would in a step. SHAPEGRAD_ISA picks our instruction set, and OPENBLAS_CORETYPE picks NumPy's.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import shapegrad as sg
from shapegrad.backends import native


class Product(NamedTuple):
    """`(m, k) @ (k, n)`, `batch` times, where each operand is stored as it is (N) or transposed (T)."""

    m: int
    n: int
    k: int
    layout: str
    batch: int = 1


def training_products(rows: int, layers: Sequence[tuple[int, int]], *, input_gradient: bool) -> list[Product]:
    """Return the products of linear layers of these sizes, forward and then backward."""
    products = [Product(rows, outputs, inputs, "NT") for inputs, outputs in layers]
    for depth, (inputs, outputs) in reversed(list(enumerate(layers))):
        products.append(Product(outputs, inputs, rows, "TN"))
        if depth or input_gradient:
            products.append(Product(rows, inputs, outputs, "NN"))
    return products


SUITES = {
    "mlp": training_products(128, list(pairwise([784, 512, 512, 10])), input_gradient=False),
    "awkward": training_products(100, list(pairwise([601, 333, 1003, 37])), input_gradient=False),
    "gpt": training_products(768, [(128, 384), (128, 128), (128, 512), (512, 128), (128, 65)], input_gradient=True),
    "square": [Product(1024, 1024, 1024, layout) for layout in ("NN", "NT", "TN")],
    "skinny": [Product(m, 2048, 768, layout) for m in (1, 8, 32) for layout in ("NN", "NT")],
    "batched": [
        Product(m, n, k, layout, batch)
        for batch, m, n, k in [(48, 64, 64, 32), (12, 197, 197, 64), (30, 50, 50, 50), (500, 16, 16, 16)]
        for layout in ("NN", "NT", "TN")
    ],
}

_SETTLING_SECONDS = 0.15
"""OpenBLAS's idle threads spin for about a tenth of a second, and would take a core from ours."""


def operands(product: Product, rng: np.random.Generator) -> list[np.ndarray]:
    shapes = (product.m, product.k), (product.k, product.n)
    return [
        rng.standard_normal((product.batch, *shape), np.float32)
        if stored == "N"
        else rng.standard_normal((product.batch, *shape[::-1]), np.float32).mT
        for shape, stored in zip(shapes, product.layout, strict=True)
    ]


def time_each(calls: Sequence[Callable[[], object]]) -> list[float]:
    seconds = []
    for call in calls:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds


def measure(products: Sequence[Product], threads: int, seconds: float) -> np.ndarray:
    """Return the least seconds that each product took, as `(ours and NumPy's, products)`."""
    rng = np.random.default_rng(0)
    pairs = [operands(product, rng) for product in products]
    ours = [partial(sg.matmul, sg.from_numpy(a), sg.from_numpy(b)) for a, b in pairs]
    # NumPy gets its result's memory ready made, since ours comes from a cache.
    theirs = [partial(np.matmul, a, b, out=a @ b) for a, b in pairs]
    for our_call, their_call in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our_call().numpy(), their_call(), atol=1e-3)
    best = np.full((2, len(products)), np.inf)
    sg.set_num_threads(threads)
    with threadpool_limits(threads, "blas"):
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            time.sleep(_SETTLING_SECONDS if threads > 1 else 0)
            for side, calls in enumerate((ours, theirs)):
                for _ in range(10 if threads > 1 else 2):
                    best[side] = np.minimum(best[side], time_each(calls))
    return best


def report(name: str, threads: int, best: np.ndarray) -> None:
    blas = ", ".join(each.get("architecture", "?") for each in threadpool_info() if each["user_api"] == "blas")
    print(f"\n{name}, {threads} thread{'s' * (threads > 1)}, {native.info().instruction_set}; NumPy's BLAS runs {blas}")
    print(f"{'m x n x k':<24}{'ours, us':>10}{'NumPy, us':>11}{'ratio':>7}{'GFLOP/s':>9}")
    rows = [
        (f"{b} of " * (b > 1) + f"{m} x {n} x {k} {layout}", 2 * b * m * n * k) for m, n, k, layout, b in SUITES[name]
    ]
    rows.append(("all", sum(flops for _, flops in rows)))
    for (label, flops), (ours, theirs) in zip(rows, [*best.T, best.sum(axis=1)], strict=True):
        print(f"{label:<24}{ours * 1e6:>10.0f}{theirs * 1e6:>11.0f}{ours / theirs:>7.2f}{flops / ours / 1e9:>9.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["mlp"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2, help="for each suite and number of threads")
    options = parser.parse_args()
    for name in options.suites:
        for threads in options.threads:
            report(name, threads, measure(SUITES[name], threads, options.seconds))


if __name__ == "__main__":
    main()
