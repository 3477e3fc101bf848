"""Attributes of a module that are computed, each time that they are read, from the tensors that are trained."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor
from shapegrad.nn.containers import ModuleDict, ModuleList
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Parameter
from shapegrad.nn.utils.weight_norms import parameter_like
from shapegrad.ops import clone
from shapegrad.ops.assignment import assign_

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_M = TypeVar("_M", bound=Module)
_caches: list[dict[Module, Tensor]] = []
"""Holds the one cache while a `cached` block runs."""


class ParametrizationList(ModuleList[Module]):
    """The parametrizations of one tensor, in the order in which they are applied.

    It holds what is trained: `original`, or `original0`, `original1`, ... where the first takes several tensors.
    """

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        parts = self._preimage(original)
        self.is_tensor = isinstance(parts, Tensor)
        self._originals = ("original",) if self.is_tensor else tuple(f"original{at}" for at in range(len(parts)))
        if not unsafe:
            with no_grad():
                _require_alike(self._image([parts] if self.is_tensor else parts), original)
        if isinstance(parts, Tensor):
            if parts is not original:
                original.data = parts.detach()
            parts = [original]  # The same object, which an optimiser may already hold.
        elif isinstance(original, Parameter):
            parts = [parameter_like(original, part) for part in parts]
        for name, part in zip(self._originals, parts, strict=True):
            (self.register_parameter if isinstance(original, Parameter) else self.register_buffer)(name, part)

    def forward(self) -> Tensor:
        """Return the parametrized tensor."""
        return self._image([getattr(self, name) for name in self._originals])

    def right_inverse(self, value: Tensor) -> None:
        """Change the originals so that they give `value`."""
        if missing := [type(each).__name__ for each in self if not hasattr(each, "right_inverse")]:
            raise RuntimeError(f"the tensor cannot be assigned, since {missing[0]} has no right_inverse")
        parts = self._preimage(value)
        pairs = list(zip(self._originals, [parts] if self.is_tensor else parts, strict=True))
        for name, part in pairs:
            _require_alike(part, getattr(self, name))
        with no_grad():
            for name, part in pairs:
                assign_(getattr(self, name), part)

    def _image(self, parts: Sequence[Tensor]) -> Tensor:
        for parametrization in self:
            parts = [parametrization(*parts)]
        return parts[0]

    def _preimage(self, value: Tensor) -> Any:
        with no_grad():
            for parametrization in reversed(self):
                if hasattr(parametrization, "right_inverse"):
                    with contextlib.suppress(NotImplementedError):
                        value = parametrization.right_inverse(value)  # type: ignore[operator]
        return value


def register_parametrization(module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> _M:
    """Make a parameter or a buffer the result of `parametrization`, which keeps its shape and dtype unless `unsafe`.

    What is trained moves to `module.parametrizations[tensor_name]`, through the parametrization's `right_inverse` if it
    has one. Returns the module.
    """
    parametrization.train(module.training)
    owner: Any = module
    if is_parametrized(module, tensor_name):
        if not unsafe:
            with no_grad():
                _require_alike(parametrization(current := getattr(module, tensor_name)), current)
        owner.parametrizations[tensor_name].append(parametrization)
        return module
    original = dict([*module._own_parameters(), *module._own_buffers()]).get(tensor_name)
    if original is None:
        raise ValueError(f"this {type(module).__name__} has no parameter or buffer named {tensor_name!r}")
    chain = ParametrizationList([parametrization], original, unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        owner.parametrizations = ModuleDict()
    owner.parametrizations[tensor_name] = chain
    module.__class__ = _parametrized(type_before_parametrizations(module), tuple(owner.parametrizations))
    return module


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Make a tensor plain again, with today's value or else with its original's, and return the module."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{tensor_name} of this {type(module).__name__} is not parametrized")
    owner: Any = module
    chain = owner.parametrizations[tensor_name]
    tensor = getattr(chain, chain._originals[0])
    if leave_parametrized:
        with no_grad():
            value = clone(chain())
        if chain.is_tensor:
            tensor.data = value
        else:
            tensor = parameter_like(tensor, value) if isinstance(tensor, Parameter) else value
    elif not chain.is_tensor:
        raise ValueError(f"{tensor_name} has several originals, so it can only be left parametrized")
    del owner.parametrizations[tensor_name]
    plain, names = type_before_parametrizations(module), tuple(owner.parametrizations)
    module.__class__ = _parametrized(plain, names) if names else plain
    if not names:
        del owner.parametrizations
    (module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer)(tensor_name, tensor)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Tell whether a module's tensor of that name is parametrized, or without a name, any."""
    names = getattr(type(module), "_parametrized_names", ())
    return bool(names) if tensor_name is None else tensor_name in names


def type_before_parametrizations(module: Module) -> type:
    """Return the module's own class. A parametrized module belongs to a subclass of it."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Within this block, compute each parametrized tensor only once, as a loop over steps wants."""
    _caches.append(_caches[0] if _caches else {})
    try:
        yield
    finally:
        _caches.pop()


@functools.cache
def _parametrized(plain: type, names: tuple[str, ...]) -> Any:
    """A property needs a class. With one for each set of names, no module's class changes under another."""

    def reduce(self: Module, protocol: int) -> object:
        return _blank, (plain, names), dict(vars(self))

    members = {name: _attribute(name) for name in names}
    return type(
        f"Parametrized{plain.__name__}", (plain,), {**members, "_parametrized_names": names, "__reduce_ex__": reduce}
    )


def _blank(plain: type, names: tuple[str, ...]) -> object:
    return object.__new__(_parametrized(plain, names))


def _attribute(name: str) -> property:
    def read(module: Any) -> Tensor:
        chain, cache = module.parametrizations[name], _caches[0] if _caches else {}
        if chain not in cache:
            cache[chain] = chain()
        return cache[chain]

    def write(module: Any, value: Tensor) -> None:
        module.parametrizations[name].right_inverse(value)

    return property(read, write)


def _require_alike(result: object, tensor: Tensor) -> None:
    if not isinstance(result, Tensor):
        raise ValueError(f"a parametrization must give a tensor, not a {type(result).__name__}")
    if (result.shape, result.dtype) != (tensor.shape, tensor.dtype):
        raise ValueError(
            f"a parametrization must keep the shape and the dtype, but {tensor.dtype} of shape {tensor.shape} "
            f"became {result.dtype} of shape {result.shape}"
        )
