"""`shapegrad info`: what a bug report or a benchmark needs to say about the installation."""

import platform

import numpy as np

import shapegrad
from shapegrad.backends import native
from shapegrad.capture.xla.devices import describe_devices
from shapegrad.core.guards.decorators import guards_are_on
from shapegrad.core.mode import current_mode


def info() -> int:
    facts = {
        "shapegrad": shapegrad.__version__,
        "backend": current_mode().backend,
        **native.info()._asdict(),
        "devices": describe_devices(),
        "guards": "on" if guards_are_on() else "off",
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": platform.platform(),
    }
    for name, value in facts.items():
        print(f"{name.replace('_', ' ')}: {value}")
    return 0
