"""Making `import torch` mean the dialect, for `shapegrad run`."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from shapegrad.torch._calls import unsupported


class _Finder:
    """Gives `torch.nn` as the very module that `shapegrad.torch.nn` is. An installed PyTorch is never reached."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        try:
            importlib.import_module(f"shapegrad.{name}")
        except ModuleNotFoundError as error:
            if not f"shapegrad.{name}.".startswith(f"{error.name}."):
                raise
            raise ModuleNotFoundError(str(unsupported(f"`{name}`")), name=name) from None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        module = sys.modules[placeholder.__name__] = sys.modules[f"shapegrad.{placeholder.__name__}"]
        vars(module).setdefault("__path__", [])  # Python looks for a submodule only where there is one.
        # Were these loaded later, each would take the place of a function of the same name, such as `weight_norm`.
        for name in vars(module).get("_SUBMODULES", "").split():
            sys.modules[f"{placeholder.__name__}.{name}"] = module


def stand_in_for_torch() -> None:
    sys.modules["torch"] = sys.modules["shapegrad.torch"]
    sys.meta_path.insert(0, _Finder())
