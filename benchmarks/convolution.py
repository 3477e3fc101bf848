"""Times a training step of several convolutional networks beside tuned PyTorch: python -m benchmarks.convolution

Both libraries build each network from the same code and start from the same weights. PyTorch runs channels-last, with
fused Adam and flushed denormals. One thread is timed by its CPU time, which other processes disturb less.
"""

import argparse
import ctypes
import math
import time

import numpy as np
import torch

import shapegrad as sg


def _residual(nn, body, shortcut=None):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

        def forward(self, x):
            return self.body(x) + self.shortcut(x)

    return Residual()


def _normed(nn, inputs, outputs, kernel, stride=1, groups=1):
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


def _head(nn, channels):
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)]


def lenet(nn):
    stages = [nn.Conv2d(1, 20, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.ReLU(), nn.MaxPool2d(2)]
    return (64, 1, 28, 28), [*stages, nn.Flatten(), nn.Linear(800, 10)]


def odd(nn):
    layers = [nn.Conv2d(3, 23, 3, padding=1), nn.ReLU(), nn.Conv2d(23, 37, 3), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(37, 53, 3, stride=2), nn.ReLU(), nn.Conv2d(53, 71, 3, padding=2, dilation=2), nn.ReLU()]
    return (27, 3, 33, 31), [*layers, *_head(nn, 71)]


def resnet(nn):
    layers = [*_normed(nn, 3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2)]:
        body = [*_normed(nn, inputs, outputs, 3, stride), nn.ReLU(), *_normed(nn, outputs, outputs, 3)]
        shortcut = nn.Sequential(*_normed(nn, inputs, outputs, 1, stride)) if stride > 1 else None
        layers += [_residual(nn, body, shortcut), nn.ReLU()]
    return (16, 3, 64, 64), [*layers, *_head(nn, 256)]


def resnext(nn):
    layers = [*_normed(nn, 3, 256, 3, 2), nn.ReLU()]
    for _ in range(2):
        body = [*_normed(nn, 256, 128, 1), nn.ReLU(), *_normed(nn, 128, 128, 3, groups=32), nn.ReLU()]
        layers += [_residual(nn, [*body, *_normed(nn, 128, 256, 1)]), nn.ReLU()]
    return (16, 3, 28, 28), [*layers, *_head(nn, 256)]


def mobilenet(nn):
    layers = [*_normed(nn, 3, 24, 3, 2), nn.ReLU6()]
    for inputs, outputs, stride in [(24, 24, 1), (24, 32, 2), (32, 32, 1), (32, 64, 2)]:
        wide = 6 * inputs
        body = [*_normed(nn, inputs, wide, 1), nn.ReLU6(), *_normed(nn, wide, wide, 3, stride, wide), nn.ReLU6()]
        body += _normed(nn, wide, outputs, 1)
        layers += body if stride > 1 else [_residual(nn, body)]
    return (16, 3, 48, 48), [*layers, *_head(nn, 64)]


def autoencoder(nn):
    layers = [nn.Conv2d(3, 32, 4, 2, 1), nn.ReLU(), nn.Conv2d(32, 64, 4, 2, 1), nn.GroupNorm(8, 64), nn.ReLU()]
    layers += [nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(32, 3, 4, 2, 1)]
    return (32, 3, 32, 32), [*layers, nn.AvgPool2d(4), nn.Flatten(), nn.Linear(192, 10)]


NETWORKS = {network.__name__: network for network in (lenet, odd, resnet, resnext, mobilenet, autoencoder)}


def _step(library, model, optimizer):
    def step(x, labels):
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def contenders(network):
    """Return each contender's step, with the batch to call it on."""
    shape, layers = network(torch.nn)
    random = np.random.default_rng(0)
    x, labels = random.standard_normal(shape, np.float32), random.integers(10, size=shape[0])
    theirs = torch.nn.Sequential(*layers)
    steps = {}
    for name in ("compiled", "eager"):
        ours = sg.nn.Sequential(*network(sg.nn)[1])
        ours.load_state_dict({key: sg.tensor(value.numpy()) for key, value in theirs.state_dict().items()})
        step = _step(sg, ours, sg.optim.Adam(ours.parameters()))
        steps[name] = sg.compile(step) if name == "compiled" else step, sg.tensor(x), sg.tensor(labels)
    theirs.to(memory_format=torch.channels_last)
    step = _step(torch, theirs, torch.optim.Adam(theirs.parameters(), fused=True))
    return {**steps, "torch": (step, torch.tensor(x).to(memory_format=torch.channels_last), torch.tensor(labels))}


def measure(network, rounds, clock):
    """Return each contender's least milliseconds for a step, once their losses are seen to agree."""
    steps = contenders(network)
    for _ in range(2):
        losses = [step(*batch).item() for step, *batch in steps.values()]
        if not np.allclose(losses, losses[-1], rtol=1e-2):
            raise SystemExit(f"{network.__name__}: the losses differ: {losses}")
    least = dict.fromkeys(steps, math.inf)
    for _ in range(rounds):
        for name, (step, *batch) in steps.items():
            for _ in range(2):  # The second finds its caches warm, and the others' threads asleep.
                start = clock()
                step(*batch)
                least[name] = min(least[name], 1e3 * (clock() - start))
    return least


def _keep_freed_memory():
    """Stop glibc from handing PyTorch's large tensors back to the system after each step."""
    trim_threshold, mmap_max = -1, -4
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=f"of {', '.join(NETWORKS)}")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    _keep_freed_memory()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    torch.set_num_threads(options.threads)
    sg.set_num_threads(options.threads)
    print("| Network | torch, ms | compiled, ms | ratio | eager, ms | ratio |\n|---|---|---|---|---|---|")
    for name in options.networks:
        times = measure(NETWORKS[name], options.rounds, time.thread_time if options.threads == 1 else time.perf_counter)
        ours = (f"{times[kind]:.1f} | {times[kind] / times['torch']:.2f}" for kind in ("compiled", "eager"))
        print(f"| {name} | {times['torch']:.1f} | {' | '.join(ours)} |", flush=True)


if __name__ == "__main__":
    main()
