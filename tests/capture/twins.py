"""Runs one scenario eagerly and compiled, from the same seed, and requires the same observations."""

import numpy as np

import shapegrad as sg


def plain(value):
    if isinstance(value, sg.Tensor):
        return value.numpy().copy(), value.requires_grad
    if isinstance(value, dict):
        return [(key, plain(each)) for key, each in value.items()]
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def assert_same(scenario, *, captures=None):
    """`scenario(compile)` yields observations, which must agree bit for bit. `captures` counts the runs in Python."""
    runs = []

    def counting_compile(function):
        def counted(*args, **kwargs):
            runs.append(None)
            return function(*args, **kwargs)

        return sg.compile(counted)

    sg.manual_seed(0)
    expected = [plain(each) for each in scenario(lambda function: function)]
    sg.manual_seed(0)
    found = [plain(each) for each in scenario(counting_compile)]
    assert expected
    np.testing.assert_equal(found, expected)
    assert captures is None or len(runs) == captures
