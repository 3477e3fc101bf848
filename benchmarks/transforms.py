"""Times per-sample gradients and Hessians beside torch.func: python -m benchmarks.transforms

Both libraries run the same function on the same numbers, and must agree. One thread is timed by its CPU time.
"""

import argparse
import statistics
import time
from types import SimpleNamespace

import numpy as np
import torch

import shapegrad as sg

TARGETS = {"eager": 1.5, "compiled": 1.0}
"""The most time, as a multiple of that of torch.func."""

OURS = SimpleNamespace(
    lib=sg, nn=sg.nn, vmap=sg.vmap, grad=sg.grad, hessians=[sg.hessian], functional_call=sg.nn.functional_call
)
THEIRS = SimpleNamespace(
    lib=torch,
    nn=torch.nn,
    vmap=torch.vmap,
    grad=torch.func.grad,
    hessians=[torch.func.hessian, lambda f: torch.func.jacrev(torch.func.grad(f))],
    functional_call=torch.func.functional_call,
)


def _drawn(peer, *shapes, scale=1.0):
    random = np.random.default_rng(0)
    return [peer.lib.tensor((scale * random.standard_normal(shape)).astype(np.float32)) for shape in shapes]


def _per_sample(peer, layers, image):
    model = peer.nn.Sequential(*layers)
    shapes = {name: tuple(each.shape) for name, each in model.named_parameters()}
    weights = dict(zip(shapes, _drawn(peer, *shapes.values(), scale=0.1), strict=True))
    (images,), labels = _drawn(peer, (64, *image)), peer.lib.arange(64) % 10

    def loss(weights, image, label):
        return peer.nn.functional.cross_entropy(peer.functional_call(model, weights, (image[None],)), label[None])

    return [peer.vmap(peer.grad(loss), (None, 0, 0))], (weights, images, labels)


def mnist_cnn(peer):
    """Per-sample gradients: 64 images of 28x28, two convolutions and a linear layer."""
    nn = peer.nn
    stages = [nn.Conv2d(1, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return _per_sample(peer, [*stages, nn.Flatten(), nn.Linear(512, 10)], (1, 28, 28))


def cifar_cnn(peer):
    """Per-sample gradients: 64 images of 3x32x32, three convolutions with group norm, and two linear layers."""
    nn, layers = peer.nn, []
    for inputs, outputs in [(3, 16), (16, 32), (32, 32)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.ReLU(), nn.AvgPool2d(2)]
    return _per_sample(peer, [*layers, nn.Flatten(), nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 10)], (3, 32, 32))


def network_hessian(peer):
    """The 200 by 200 Hessian of a network with two hidden layers of 256, for its input."""
    x, first, second, last = _drawn(peer, 200, (256, 200), (256, 256), 256, scale=0.1)
    return [hessian(lambda x: last @ (second @ (first @ x).tanh()).tanh()) for hessian in peer.hessians], (x,)


def rosenbrock_hessian(peer):
    """The 200 by 200 Hessian of Rosenbrock's function."""

    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return [hessian(rosenbrock) for hessian in peer.hessians], _drawn(peer, 200)


WORKLOADS = {each.__name__: each for each in (mnist_cnn, cifar_cnn, network_hessian, rosenbrock_hessian)}


def _arrays(result):
    return [np.asarray(each) for each in (result.values() if isinstance(result, dict) else [result])]


def _seconds(function, arguments, clock):
    start, calls = clock(), 0
    while (elapsed := clock() - start) < 0.05:
        function(*arguments)
        calls += 1
    return elapsed / calls


def measure(workload, rounds, clock):
    """Return the median seconds of each contender. Where torch.func has two ways, the faster counts."""
    ((ours,), arguments), (theirs, their_arguments) = workload(OURS), workload(THEIRS)
    contenders = [(ours, arguments), (sg.compile(ours), arguments), *[(each, their_arguments) for each in theirs]]
    expected = _arrays(theirs[0](*their_arguments))
    for function, given in contenders * 3:
        for found, wanted in zip(_arrays(function(*given)), expected, strict=True):
            # A near tie in a ReLU or a maximum may go either way in float32, so a few elements may differ.
            assert np.linalg.norm(found - wanted) <= 1e-2 * np.linalg.norm(wanted), "the results differ"
    times = zip(*[[_seconds(*each, clock) for each in contenders] for _ in range(rounds)], strict=True)
    eager, compiled, *peers = map(statistics.median, times)
    return {"torch.func": min(peers), "eager": eager, "compiled": compiled}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transforms", description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("-t", "--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=15, help="how often the contenders take turns")
    options = parser.parse_args()
    sg.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    clock = time.thread_time if options.threads == 1 else time.perf_counter
    for name in options.workloads:
        times = measure(WORKLOADS[name], options.rounds, clock)
        cells = [f"torch.func {times['torch.func'] * 1e3:6.2f} ms"]
        for way, target in TARGETS.items():
            ratio = times[way] / times["torch.func"]
            cells.append(f"{way} {times[way] * 1e3:6.2f} ms, {ratio:.2f}x ({'met' if ratio <= target else 'MISSED'})")
        print(f"{name:20}", " | ".join(cells))


if __name__ == "__main__":
    main()
