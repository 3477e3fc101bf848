"""Random programs read and write views of one block, on the host, the C core and two devices. NumPy does the same."""

import random

import numpy as np
import pytest

import shapegrad as sg
from tests.capture.mock_device import Mock

VIEWS = (
    lambda x: x,
    lambda x: x[0],
    lambda x: x[3],
    lambda x: x[:, 1],
    lambda x: x[::-1, 2],
    lambda x: x[1:3],
    lambda x: x.T,
)


def _mix(target, source):
    target[...] = (target + source.sum() + 1) % 17
    return source * 1


def _places():
    return [lambda f: f, sg.compile, *[lambda f, name=name: sg.compile(f, device=Mock(name)) for name in "aab"]]


@pytest.mark.filterwarnings("ignore::shapegrad.CaptureWarning")
@pytest.mark.parametrize("seed", range(6))
def test_no_order_of_reads_and_writes_loses_a_value(seed):
    rng, expected = random.Random(seed), np.arange(16).reshape(4, 4)
    whole = sg.tensor(expected)
    pairs = [(view(whole), view(expected)) for view in VIEWS]

    def action():
        (target, to), (source, of), place = rng.choice(pairs), rng.choice(pairs), rng.choice(_places())
        kind = rng.choice(["state", "argument", "read"])
        if kind == "read":
            return place(lambda: source * 1), (), lambda: of * 1
        if kind == "state":
            return place(lambda: _mix(target, source)), (), lambda: _mix(to, of)
        return place(lambda source: _mix(target, source)), (source,), lambda: _mix(to, of)

    actions, lent = [action() for _ in range(8)], []
    for _ in range(150):
        function, arguments, reference = rng.choice(actions)
        assert function(*arguments).tolist() == reference().tolist()
        for array, twin in lent:
            np.testing.assert_array_equal(array, twin)
        tensor, twin = rng.choice(pairs)
        if (chance := rng.random()) < 0.05:
            lent.append((np.asarray(tensor), twin))
            lent[-1][0].flat[0] = twin.flat[0] = 5
        elif chance < 0.3:
            lent, array = [], None
        elif chance < 0.4:
            assert tensor.tolist() == twin.tolist()
    assert whole.tolist() == expected.tolist()
