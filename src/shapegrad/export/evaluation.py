"""Running a user's model on made-up inputs, and leaving it as it was."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from shapegrad.capture.compiled import Compiled
from shapegrad.core._dispatch import wrap_like
from shapegrad.core.memory import array_of
from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor
from shapegrad.distributed.parallel import DataParallel
from shapegrad.nn.module import Module


def unwrapped(model: Any) -> Any:
    """Return the module or function inside `sg.compile` and `DataParallel`."""
    if not callable(model):
        raise TypeError(f"expected a module or a function, not {type(model).__name__}")
    if isinstance(model, Compiled):
        return unwrapped(model._function)
    return unwrapped(model.module) if isinstance(model, DataParallel) else model


def suited(model: Module, inputs: Iterable[Tensor]) -> list[Tensor]:
    """A model of the PyTorch dialect calls that type's methods on its inputs."""
    weight = next(model.parameters(), None)
    return [wrap_like(array_of(x), weight) if type(x) is Tensor else x for x in inputs]


@contextmanager
def hooked(model: Module, enter: Callable[..., None], leave: Callable[..., None]) -> Iterator[None]:
    """Have every module of a model call these before and after its `forward`."""
    with ExitStack() as stack:
        for module in model.modules():
            stack.callback(module.register_forward_pre_hook(enter).remove)
            stack.callback(module.register_forward_hook(leave).remove)
        yield


@contextmanager
def evaluating(model: object) -> Iterator[None]:
    """Turn off gradients, dropout and the update of running statistics, and then put every attribute back.

    That includes a cache that `forward` has filled from made-up inputs.
    """
    before = [(module, dict(vars(module))) for module in model.modules()] if isinstance(model, Module) else []
    try:
        for module, _ in before:
            module.training = False
        with no_grad():
            yield
    finally:
        for module, attributes in before:
            for name in vars(module).keys() - attributes.keys():
                delattr(module, name)
            vars(module).update(attributes)
