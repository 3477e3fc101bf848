"""A training step through XLA on the host, beside the same model written in JAX: python -m benchmarks.devices"""

import argparse
from contextlib import ExitStack

from benchmarks.training.worker import Worker
from benchmarks.training.workloads import WORKLOADS

CONTENDERS = ("xla:cpu", "jax.jit")
WARM_UP_STEPS = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("-t", "--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=8, help="of a quarter of a second each, in turns")
    options = parser.parse_args()

    print(f"{'ms':8}{CONTENDERS[0]:>10}{CONTENDERS[1]:>10}{'ratio':>8}")
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(name, options.threads)) for name in CONTENDERS]
        for name in options.workloads:
            for worker in workers:
                worker.ask("start", WORKLOADS[name], WARM_UP_STEPS)
            rounds = [[worker.ask("fastest", 0.25) for worker in workers] for _ in range(options.rounds)]
            ours, theirs = map(min, zip(*rounds, strict=True))
            print(f"{name:8}{ours * 1e3:10.3f}{theirs * 1e3:10.3f}{ours / theirs:8.2f}")


if __name__ == "__main__":
    main()
