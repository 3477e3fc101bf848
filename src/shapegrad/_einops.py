"""Makes einops take our tensors, whichever of the two is imported first, and without importing it."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from shapegrad import ops
from shapegrad.core.dtypes import kind_of
from shapegrad.core.tensor import Tensor

_BACKENDS = "einops._backends"
_defined: list[type] = []
"""einops looks among the subclasses of its base class, and Python holds those only weakly."""


class _Backend:
    """What einops asks of a framework, where its base class has no answer that suits."""

    framework_name = "shapegrad"
    from_numpy = staticmethod(ops.asarray)
    to_numpy = staticmethod(Tensor.numpy)
    arange = staticmethod(ops.arange)
    transpose = staticmethod(ops.permute_dims)
    stack_on_zeroth_dimension = staticmethod(ops.stack)
    add_axis = staticmethod(ops.expand_dims)
    tile = staticmethod(ops.tile)
    concat = staticmethod(ops.concat)
    einsum = staticmethod(ops.einsum)
    is_appropriate_type = staticmethod(ops.is_tensor)

    def reduce(self, x: Tensor, operation: str, axes: tuple[int, ...]) -> Tensor:
        """By the op, since the PyTorch dialect's methods of these names mean something else."""
        reduced: Tensor = getattr(ops, operation)(x, axes)
        return reduced

    def is_float_type(self, x: Tensor) -> bool:
        return kind_of(x.dtype) in "fc"


def _define(backends: ModuleType) -> None:
    _defined.append(type("ShapegradBackend", (_Backend, backends.AbstractBackend), {}))


class _Waiter:
    """Finds no module itself, but adds our back end once einops has loaded its own."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _BACKENDS:
            return None
        finders = [finder for finder in sys.meta_path if finder is not self]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _define(module)


if _BACKENDS in sys.modules:
    _define(sys.modules[_BACKENDS])
else:
    sys.meta_path.insert(0, _Waiter())
