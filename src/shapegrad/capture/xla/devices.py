"""The names of devices, and what each needs to be installed."""

from __future__ import annotations

import importlib.util
import os
import re
from typing import Any, NamedTuple


class _Platform(NamedTuple):
    name: str
    """As JAX knows it."""
    requirement: str
    """That of the device's extra. A command that named shapegrad itself might fetch a stranger's package from PyPI."""
    hardware: str


_PLATFORMS = {
    "cuda": _Platform("cuda", "jax[cuda12]>=0.10", "NVIDIA GPU"),
    "tpu": _Platform("tpu", "jax[tpu]>=0.10", "TPU"),
    "xla:cpu": _Platform("cpu", "jax>=0.10", "CPU"),
}
_NAME = re.compile(f"({'|'.join(_PLATFORMS)})(?::([0-9]+))?")


def _install(platform: _Platform) -> str:
    return f"pip install '{platform.requirement}'"


def _has_jax() -> bool:
    return importlib.util.find_spec("jax") is not None


def _devices(platform: _Platform) -> list[Any]:
    import jax

    try:
        return list(jax.local_devices(backend=platform.name))
    except AssertionError as error:  # As where JAX_PLATFORMS names only hardware that is absent.
        raise RuntimeError("JAX has no platform that it may use") from error


def _canonical(kind: str, index: int) -> str:
    return kind if kind == "xla:cpu" and not index else f"{kind}:{index}"


def find_device(name: str) -> tuple[str, Any]:
    """Return a device's full name, and JAX's object for it."""
    if (match := _NAME.fullmatch(name)) is None:
        raise ValueError(
            f"compile: the device must be 'cpu', 'cuda', 'cuda:1', 'tpu', 'xla:cpu' or the like, not {name!r}"
        )
    kind, index = match[1], int(match[2] or 0)
    platform = _PLATFORMS[kind]
    if not _has_jax():
        raise ImportError(f"compile: the device {name!r} needs JAX: {_install(platform)}")
    try:
        devices = _devices(platform)
    except RuntimeError as error:
        advice = f"If this machine has one, run: {_install(platform)}"
        if (allowed := os.environ.get("JAX_PLATFORMS")) and platform.name not in allowed.split(","):
            advice += f", and unset JAX_PLATFORMS, which is {allowed!r}"
        raise RuntimeError(f"compile: JAX finds no {platform.hardware} for the device {name!r}. {advice}") from error
    if index >= len(devices):
        names = ", ".join(_canonical(kind, each) for each in range(len(devices)))
        raise RuntimeError(f"compile: there is no device {name!r}, only {names}")
    return _canonical(kind, index), devices[index]


def describe_devices() -> str:
    """Return all that `sg.compile` takes for `device` here."""
    if not _has_jax():
        return f"cpu (others need JAX; for an NVIDIA GPU: {_install(_PLATFORMS['cuda'])})"
    names = ["cpu"]
    for kind, platform in _PLATFORMS.items():
        try:
            devices = _devices(platform)
        except RuntimeError:
            continue
        except ImportError as error:
            return f"cpu (JAX does not load: {error})"
        for index, device in enumerate(devices):
            names.append(_canonical(kind, index) + ("" if platform.name == "cpu" else f" ({device.device_kind})"))
    return ", ".join(names)
