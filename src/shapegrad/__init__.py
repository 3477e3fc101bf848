"""Tensors whose shapes mypy proves, trained on a fast C core."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shapegrad._api import *  # noqa: F403
else:
    # The mypy plugin and `shapegrad check` import this package too, and must not pay for NumPy.

    def __getattr__(name: str) -> object:
        import importlib

        if not name.startswith("_") or name in ("__all__", "__version__") or name.startswith("__array_"):
            api = importlib.import_module("shapegrad._api")
            if name == "__all__" or name in api.__all__:
                globals()[name] = value = getattr(api, name)
                return value
        raise AttributeError(f"module 'shapegrad' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(__getattr__("__all__"))
