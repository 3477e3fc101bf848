"""Tensors whose shapes mypy checks, trained on a fast C core."""

import os as _os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shapegrad import data as data
    from shapegrad import distributed as distributed
    from shapegrad import distributions as distributions
    from shapegrad import fft as fft
    from shapegrad import linalg as linalg
    from shapegrad import nn as nn
    from shapegrad import optim as optim
    from shapegrad import special as special
    from shapegrad._api import *  # noqa: F403
    from shapegrad.ops import *  # noqa: F403  # mypy cannot follow `__all__ +=`

    __version__: str
else:
    # The mypy plugin and `shapegrad check` import this package too, and must not pay for NumPy.
    _SUBMODULES = ("data", "distributed", "distributions", "fft", "linalg", "nn", "optim", "special")

    def __getattr__(name: str) -> object:
        import importlib

        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("shapegrad")
        if name in ("load_ipython_extension", "unload_ipython_extension"):
            return getattr(importlib.import_module("shapegrad.notebook.extension"), name)
        if name in _SUBMODULES:
            return importlib.import_module(f"shapegrad.{name}")
        if not name.startswith("_") or name == "__all__" or name.startswith("__array_"):
            api = importlib.import_module("shapegrad._api")
            if name == "__all__" or name in api.__all__ or (name.startswith("__array_") and hasattr(api, name)):
                globals()[name] = value = getattr(api, name)
                return value
        raise AttributeError(f"module 'shapegrad' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted([*__getattr__("__all__"), *_SUBMODULES])

    if "PMI_SIZE" in _os.environ:  # Under mpiexec, an exception from here on must end the other ranks too.
        __getattr__("distributed")
