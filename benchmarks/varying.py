"""Sizes, positions and Python numbers that change from call to call: python -m benchmarks.varying

Times are CPU time on one thread. Contenders take turns, and each figure is the least of its rounds.
"""

import argparse
import itertools
import random
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import shapegrad as sg
from benchmarks.training import workloads
from benchmarks.training.contenders import in_shapegrad
from benchmarks.training.measurements import Row
from benchmarks.training.report import print_rows
from benchmarks.training.worker import Session
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

ROUNDS = 3
LENGTHS = random.Random(0).sample(range(9, 209), 200)
BATCHES = random.Random(0).sample(range(128, 2049, 128), 16)
GPT = workloads.GPT(batch=4, context=max(LENGTHS), depth=2)
TOKENS = 256


def seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def in_turns(*runs: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    return [min(times) for times in zip(*([seconds(run) for run in runs] for _ in range(rounds)), strict=True)]


def step_of(contender: str, workload: workloads.Workload = GPT) -> Callable[..., Tensor]:
    return in_shapegrad.trainer(contender, workload, 1).step


def text(length: int) -> list[Tensor]:
    return [sg.randint(GPT.vocabulary, (GPT.batch, length)) for _ in range(2)]


def lengths() -> Iterator[Row]:
    eager = step_of("eager")
    varying, batches = sg.compile(eager), list(map(text, LENGTHS))
    first = seconds(lambda: [varying(*batch) for batch in batches])
    ours = fixed = 0.0
    for batch, other in zip(batches, batches[1:] + batches[:1], strict=True):
        step, times = sg.compile(eager), []
        for _ in range(2):
            step(*batch)
        for _ in range(ROUNDS):
            varying(*other)  # So the size is new to the call that is timed.
            times.append([seconds(partial(each, *batch)) for each in (varying, step)])
        ours, fixed = (total + min(each) for total, each in zip((ours, fixed), zip(*times, strict=True), strict=True))
    yield Row("a step at each of 200 lengths", ours, "each compiled alone", fixed, "s", 1.1)
    yield Row("the first such pass, with its recordings", first, "each compiled alone", fixed, "s", None)

    def train(contender: str) -> None:
        step = step_of(contender)
        for batch in batches[:40] * 3:
            step(*batch)

    ours, theirs = in_turns(partial(train, "compiled"), partial(train, "eager"))
    yield Row("40 lengths, 3 passes, with the recordings", ours, "eager", theirs, "s", 1.0)


def _train_for_memory(case: str) -> None:
    kind, _, which = case.partition(" ")
    sizes = LENGTHS if kind == "lengths" else BATCHES
    workload = GPT if kind == "lengths" else workloads.MLP(batch=1, width=1024, depth=4)
    step = step_of("compiled", workload)
    for size in 2 * sizes if which == "all" else [max(sizes)] * 4:
        step(*(text(size) if kind == "lengths" else (sg.randn(size, 784), sg.randint(10, (size,)))))
    print(Session.memory()[1])


def memory() -> Iterator[Row]:
    def peak(case: str) -> float:
        command = [sys.executable, "-W", "ignore", "-m", "benchmarks.varying", "--peak-of", case]
        return int(subprocess.run(command, capture_output=True, check=True).stdout) / 1e6

    for kind, count in (("lengths", len(LENGTHS)), ("batches", len(BATCHES))):
        yield Row(f"peak over {count} {kind}", peak(f"{kind} all"), "the largest", peak(f"{kind} largest"), "MB", 1.2)


class Decoder(nn.Module):
    """The GPT of the training benchmark, one token at a time. `remember` adds to a layer's cache, and returns it."""

    def __init__(self, config: workloads.GPT) -> None:
        super().__init__()
        self.gpt = in_shapegrad.GPT(config).requires_grad_(False)

    def forward(self, token: Tensor, position: Any, remember: Callable[..., Sequence[Any]]) -> Tensor:
        x = self.gpt.tokens(token) + self.gpt.positions.weight[position]
        for layer, block in enumerate(self.gpt.blocks):
            q, k, v = block.qkv(block.attention_norm(x)).reshape(3, 1, block.heads, 1, -1)
            x = x + block.project(F.scaled_dot_product_attention(q, *remember(layer, k, v)).reshape(1, 1, -1))
            x = x + block.contract(F.gelu(block.expand(block.mlp_norm(x))))
        return self.gpt.head(self.gpt.norm(x)).argmax(-1)


def decoding() -> Iterator[Row]:
    """At the size of the training benchmark's GPT, and at the width of GPT-2."""
    for sizes in ({}, {"width": 768, "heads": 12, "depth": 2}):
        yield from _decoding(workloads.GPT(context=TOKENS, **sizes))


def _decoding(config: workloads.GPT) -> Iterator[Row]:
    model, grown = Decoder(config), {}
    shape = 1, config.heads, TOKENS, config.width // config.heads
    stores = [[sg.zeros(shape), sg.zeros(shape)] for _ in model.gpt.blocks]

    def joined(token: Tensor, position: int) -> Tensor:
        def remember(layer: int, *new: Tensor) -> Sequence[Tensor]:
            pairs = zip(grown[layer], new, strict=True) if position else zip(new)
            grown[layer] = [sg.concat(pair, axis=2) for pair in pairs]
            return grown[layer]

        return model(token, position, remember)

    def sliced(token: Tensor, position: int) -> Tensor:
        def remember(layer: int, *new: Tensor) -> Sequence[Tensor]:
            for store, part in zip(stores[layer], new, strict=True):
                store[:, :, position : position + 1] = part
            return [store[:, :, : position + 1] for store in stores[layer]]

        return model(token, position, remember)

    def masked(token: Tensor, position: Tensor) -> Tensor:
        def remember(layer: int, *new: Tensor) -> Sequence[Tensor]:
            for store, part in zip(stores[layer], new, strict=True):
                store[:, :, position] = part
            return *stores[layer], visible

        visible = sg.arange(TOKENS)[None] <= position
        return model(token, position, remember)

    def decode(step: Callable[..., Tensor], positions: Sequence[Any]) -> list[int]:
        tokens = itertools.accumulate(positions, step, initial=sg.zeros(1, 1, dtype=sg.int64))
        return [token.item() for token in tokens]

    runs = [partial(decode, sg.compile(step), range(TOKENS)) for step in (joined, sliced)]
    runs.append(partial(decode, sg.compile(masked), list(sg.arange(TOKENS)[:, None])))
    if any(run() != decode(joined, range(TOKENS)) for run in runs):
        raise SystemExit("the tokens disagree, so the times would mean nothing")
    *growing, static = (each / TOKENS * 1e6 for each in in_turns(*runs, rounds=3 * ROUNDS))
    for how, ours in zip(("concat", "slices"), growing, strict=True):
        yield Row(f"a token at width {config.width}, cache grown by {how}", ours, "static, masked", static, "us", 1.1)


def missing() -> Iterator[Row]:
    """A table that Python fills anew for each count leaves nothing to replay."""
    for name in ("tiny", "gpt"):
        trainer = in_shapegrad.trainer("eager", workloads.WORKLOADS[name], 1)
        calls, counts = 3000 if name == "tiny" else 50, itertools.count()

        def step(count: int, trainer: Any = trainer) -> Tensor:
            return trainer.step(*trainer.batches[0]) * len(str(count))

        def run(function: Callable[[int], Tensor], calls: int = calls, counts: Iterator[int] = counts) -> None:
            for count in itertools.islice(counts, calls):
                function(count)

        with warnings.catch_warnings(action="ignore"):
            compiled = sg.compile(step)
            first = seconds(partial(run, compiled))
            times = first, *in_turns(partial(run, compiled), partial(run, step))
        first, ours, theirs = (each / calls * 1e3 for each in times)
        yield Row(f"{name}, where no call can be replayed", ours, "eager", theirs, "ms", 1.1)
        yield Row(f"its first {calls} calls", first, "eager", theirs, "ms", None)


def eager() -> Iterator[Row]:
    import torch

    torch.set_num_threads(1)
    count, functional = 20_000, {Tensor: F, torch.Tensor: torch.nn.functional}
    cases: dict[str, tuple[Callable[[Any, int], object], float | None]] = {
        "x[i]": (lambda x, i: x[i], 1.5),
        "x[i : i + 4]": (lambda x, i: x[i : i + 4], 1.5),
        "x[i, :3] = 0": (lambda x, i: x.__setitem__((i, slice(3)), 0), None),
        "x[:n] * 2": (lambda x, i: x[: 2 + i // 4, 0] * 2, None),
        "x[:n].reshape(-1, 4).sum(0)": (lambda x, i: x[: 2 + i // 4].reshape(-1, 4).sum(0), None),
        "x[:n] @ w": (lambda x, i: x[: 2 + i // 4] @ x[:8], None),
        "max_pool1d(x[:n].T, 2)": (lambda x, i: functional[type(x)].max_pool1d(x[None, : 2 + i // 4].mT, 2), None),
    }

    def run(case: Callable[[Any, int], object], x: object, indices: Sequence[int]) -> None:
        for index in indices:
            case(x, index)

    for name, (case, target) in cases.items():
        indices = range(count - 4) if "n]" not in name else range(0, 8000, 4)  # More sizes than plans are kept for.
        runs = (partial(run, case, library.randn(count, 8), indices) for library in (sg, torch))
        ours, theirs = (each / len(indices) * 1e6 for each in in_turns(*runs))
        yield Row(f"{name}, new on each call", ours, "torch", theirs, "us", target)

    def pieces(library: Any, rows: int) -> None:
        x = library.randn(rows, 64).requires_grad_()
        library.stack([2 * row for row in x.unbind(0)]).sum().backward()

    for rows in (1000, 10_000):
        ours, theirs = (each / rows * 1e6 for each in in_turns(*(partial(pieces, each, rows) for each in (sg, torch))))
        yield Row(f"unbind, stack and backward, for each of {rows:,} rows", ours, "torch", theirs, "us", None)


SECTIONS = {
    "lengths": ("Training at many lengths", lengths),
    "memory": ("Resident memory", memory),
    "decoding": ("Decoding", decoding),
    "missing": ("A function that keeps missing", missing),
    "eager": ("Eager code", eager),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-r", "--rows", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--peak-of", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sg.set_num_threads(1)
    if options.peak_of:
        _train_for_memory(options.peak_of)
        return
    for title, section in map(SECTIONS.__getitem__, options.rows):
        print_rows(title, section())


if __name__ == "__main__":
    main()
