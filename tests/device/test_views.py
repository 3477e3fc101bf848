"""Views of what only the device has."""

import pytest

import shapegrad as sg
from tests.capture.mock_device import moved

KEYS = {"reversed": (slice(None), slice(None, None, -2)), "an element": (1, 2), "a row": (1,)}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_part_of_a_transposed_result_stays_on_the_device(device, key):
    x = sg.arange(12).reshape(4, 3) + 2**40
    first, second = sg.compile(lambda x: x.T + 1, device=device), sg.compile(lambda x: x * 2, device=device)
    for _ in range(2):
        second(first(x)[key])
    found = []
    assert moved(lambda: found.append(second(first(x)[key]))) == (0, 0)
    assert found[0].tolist() == ((x.T + 1)[key] * 2).tolist()
