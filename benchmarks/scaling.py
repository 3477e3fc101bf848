"""What a second rank gains, at one thread each. Run: mpiexec -n 2 python -m benchmarks.scaling

Rounds of one rank alone, while the others sleep, alternate with rounds of all ranks together.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import shapegrad as sg
from benchmarks.training import workloads
from benchmarks.training.contenders.in_shapegrad import CNN, GPT, MLP
from shapegrad import Tensor, distributed, nn, optim
from shapegrad.nn import functional as F

MODELS: dict[str, tuple[Callable[..., nn.Module], workloads.Workload]] = {
    "mlp": (MLP, workloads.MLP()),
    "cnn": (CNN, workloads.CNN()),
    "gpt": (GPT, workloads.GPT()),
}
STEPS = 4
SETTLING_SECONDS = 0.1
"""Waiting ranks spin before they sleep, which would slow the one that runs alone."""


def compiled_step(model: nn.Module, x: Tensor, y: Tensor) -> Callable[[], None]:
    optimizer = optim.Adam(model.parameters(), lr=workloads.LEARNING_RATE)

    @sg.compile
    def step(x: Tensor, y: Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(x).flatten(0, -2), y.flatten()).backward()
        optimizer.step()

    return partial(step, x, y)


def seconds(step: Callable[[], None]) -> float:
    step()  # Warms the caches, and lines the ranks up.
    start = time.perf_counter()
    for _ in range(STEPS):
        step()
    return (time.perf_counter() - start) / STEPS


def measure(name: str, rounds: int) -> list[float]:
    """Return a step's least time: alone, with the batch shared among the ranks, and with a whole batch on each."""
    kind, workload = MODELS[name]
    x, y = map(sg.tensor, workloads.batches(workload)[0])
    part = slice(distributed.rank(), None, distributed.world_size())
    alone = compiled_step(kind(workload), x, y)
    shared = compiled_step(distributed.DataParallel(kind(workload)), x[part].clone(), y[part].clone())
    whole = compiled_step(distributed.DataParallel(kind(workload)), x, y)
    times = []
    for _ in range(rounds):
        first = sg.tensor(0.0)
        if distributed.rank() == 0:
            time.sleep(SETTLING_SECONDS)
            first = sg.tensor(seconds(alone))
        times.append((distributed.broadcast(first).item(), seconds(shared), seconds(whole)))
    return [min(column) for column in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    ranks = distributed.world_size()
    sg.set_num_threads(1)
    for name in arguments.models:
        alone, shared, whole = measure(name, arguments.rounds)
        if distributed.rank() == 0:
            print(
                f"{name}: 1 rank {alone * 1e3:.1f} ms; "
                f"{ranks} ranks sharing the batch {shared * 1e3:.1f} ms ({alone / shared:.2f}x); "
                f"with a batch each {whole * 1e3:.1f} ms ({ranks * alone / whole:.2f}x)"
            )


if __name__ == "__main__":
    main()
