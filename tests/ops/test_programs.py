"""Random programs of views, writes and arithmetic. NumPy runs the same lines, and gives the gradient by differences.

Backward may refuse a program that changed a value it needs. It may never give another gradient.
"""

import random

import numpy as np
import pytest

import shapegrad as sg

# Every variable is a 3 by 3 matrix, so any line can follow any other.
VIEWS = ["{}.T", "{}[::-1]", "{}[:, ::-1]", "{}[None][0]", "{}[...]"]
VALUES = ["{} * {}", "{} + {}", "{} @ {} / 3", "xp.tanh({})", "xp.sin({})", "{}[[2, 0, 2]]", "xp.ones_like({})"]
WRITES = [
    "{}[...] = {}",
    "{}[1] = +{}[:, 2]",
    "{}[1:] += {}[:-1]",
    "{}[:, 0] *= {}[1]",
    "{}[[0, 2, 0]] = {}",
    "{}[[1, 1], [0, 2]] -= {}[0, 1]",
    "{}[mask] = {}[mask.T]",
    "{}[0, 1] = 0.5",
    "{}[2] = [{}[0, 0], 1, {}[1, 2]]",
    "{} *= {}",
    "{} -= {}",
    "diagonal({})[...] += {}[0]",
]


def program(seed):
    choose, names, lines = random.Random(seed).choice, ["v0"], ["v0 = x * 1"]
    for _ in range(8):
        kind = choose([VIEWS, VALUES, WRITES])
        line = choose(kind).format(*[choose(names) for _ in range(3)])
        if kind is not WRITES:
            names.append(f"v{len(names)}")
            line = f"{names[-1]} = {line}"
        lines.append(line)
    return "\n".join([*lines, f"y = (({' + '.join(names)}) * {choose(names)} * weights).sum()"])


def run(source, xp, x):
    diagonal = sg.diagonal if xp is sg else lambda matrix: np.einsum("ii->i", matrix)
    weights = xp.asarray(np.linspace(-1, 2, 9).reshape(3, 3))
    names = {"xp": xp, "x": x, "weights": weights, "mask": weights > 0.6, "diagonal": diagonal}
    exec(source, names)
    return names["y"]


def check(seed):
    """Return whether backward took the program."""
    source, (x, direction) = program(seed), np.random.default_rng(seed).uniform(-1, 1, (2, 3, 3))
    step = 1e-4
    before, value, after = (run(source, np, x + way * direction) for way in (-step, 0, step))

    def slope(x):
        return (sg.grad(lambda x: run(source, sg, x))(x) * sg.tensor(direction)).sum()

    assert run(source, sg, sg.tensor(x)).item() == pytest.approx(value), source
    try:
        first, gradient = sg.value_and_grad(slope)(sg.tensor(x))
    except RuntimeError as error:
        if "changed in place" not in str(error):
            raise
        return False
    assert first.item() == pytest.approx((after - before) / (2 * step), rel=1e-3, abs=1e-4), source
    second = (gradient.numpy() * direction).sum()
    assert second == pytest.approx((after - 2 * value + before) / step**2, rel=1e-3, abs=1e-3), source
    return True


def test_first_and_second_gradients_are_right_or_refused():
    assert sum(map(check, range(200))) > 100
