"""Runs one scenario eagerly and compiled, from the same seed, and requires the same observations."""

import numpy as np

import shapegrad as sg
from shapegrad.graph.python.control import unobserved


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
            unobserved(runs.append, None)  # or else a replay would append too
            return function(*args, **kwargs)

        return sg.compile(counted)

    sg.manual_seed(0)
    expected = [plain(each) for each in scenario(lambda function: function)]
    sg.manual_seed(0)
    found = [plain(each) for each in scenario(counting_compile)]
    assert expected
    np.testing.assert_equal(found, expected)
    assert captures is None or len(runs) == captures, f"{len(runs)} runs in Python, not {captures}"
    return len(runs)


def lowered(compiled):
    """Return the schedule, the program and the stages of the latest call."""
    executable = compiled._captures.entries[0].executable
    return executable.lowered(executable.latest)
