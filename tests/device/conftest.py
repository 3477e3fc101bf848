"""`make test-device` runs these in full, on the device that it is given. A plain run takes only the quick ones."""

import os

import pytest

DEVICE = os.environ.get("SHAPEGRAD_TEST_DEVICE")


@pytest.fixture
def device(request):
    if DEVICE is None:  # A device that was asked for and is missing fails the tests instead.
        if request.node.get_closest_marker("quick") is None:
            pytest.skip("make test-device runs this")
        pytest.importorskip("jax")
    return DEVICE or "xla:cpu"


@pytest.fixture
def compilations(device, monkeypatch):
    """Gets an entry for each program that XLA compiles."""
    from shapegrad.capture.xla.target import Target

    programs, compile = [], Target.compile
    monkeypatch.setattr(Target, "compile", lambda *call: programs.append(compile(*call)) or programs[-1])
    return programs
