"""Calling a module with other tensors in the places of its own."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from shapegrad.autograd.checkpoint import repeated_in_backward
from shapegrad.autograd.engine import watch
from shapegrad.core.graph import LEAF
from shapegrad.core.memory import alias, array_of
from shapegrad.core.tensor import Tensor
from shapegrad.nn.module import Module
from shapegrad.shapes.errors import ShapeError


def functional_call(
    module: Module,
    parameters: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Return `module(*args, **kwargs)`, computed with `parameters` in the places of its own.

    `parameters` has names as in `named_parameters` and `named_buffers`; those that it lacks keep their tensors. A tied
    weight needs one of its names. Several dicts may be given in a tuple, and one argument without a tuple. Gradients
    and writes reach the given tensors, and one that the module assigns anew is put in its dict. The module holds them
    during the call, so threads must not share it meanwhile.
    """
    if not isinstance(module, Module):
        raise TypeError(f"functional_call takes a module, not {type(module).__name__}")
    tables = [parameters] if isinstance(parameters, Mapping) else parameters
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    replacements = _replacements(type(module).__name__, own, tables)
    assigned: dict[Tensor, Tensor] = {}
    with repeated_in_backward(lambda: _replaced(module, replacements, assigned)):
        result = module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    for table in tables if assigned else ():
        for name in [name for name in table if own[name] in assigned]:
            table[name] = assigned[own[name]]  # type: ignore[index]
    return result


def _replacements(kind: str, own: Mapping[str, Tensor], tables: Sequence[Mapping[str, Tensor]]) -> dict[Tensor, Tensor]:
    """Return the tensor that takes the place of each of the module's."""
    given: dict[Tensor, tuple[str, Tensor]] = {}
    for name, value in [item for table in tables for item in table.items()]:
        if name not in own:
            raise KeyError(f"functional_call: {kind} has no parameter or buffer {name!r}")
        if not isinstance(value, Tensor):
            raise TypeError(f"functional_call: {name} must be a tensor, not {type(value).__name__}")
        if value.shape != own[name].shape:
            hint = "to run a stack of models, map the call with sg.vmap" if value.shape[1:] == own[name].shape else ""
            raise ShapeError(f"functional_call: {name} has shape {own[name].shape}, not {value.shape}", hint=hint)
        first, earlier = given.setdefault(own[name], (name, value))
        if array_of(earlier) is not array_of(value):
            raise ValueError(f"functional_call: {first} and {name} are tied, but are given different tensors")
    return {original: _as_kind_of(original, value) for original, (_, value) in given.items()}


def _as_kind_of(original: Tensor, value: Tensor) -> Tensor:
    """Return `value` as a parameter if `original` is one, so that `parameters()` finds it during the call."""
    if isinstance(value, type(original)):
        return value
    source = watch(value)[0] if value._node is LEAF else value
    twin = alias(source, type(original))
    twin._node, twin._window = source._node, source._window
    return twin


@contextmanager
def _replaced(module: Module, replacements: Mapping[Tensor, Tensor], assigned: dict[Tensor, Tensor]) -> Iterator[None]:
    """Swap the tensors in. Note in `assigned` what the module puts in their places meanwhile."""

    def swapped(value: Any) -> Any:
        if isinstance(value, Tensor):
            return replacements.get(value, value)
        if type(value) in (tuple, list, dict):  # A container of parameters keeps its items so.
            items = list(value.values() if isinstance(value, dict) else value)
            if any(isinstance(item, Tensor) and item in replacements for item in items):
                new = list(map(swapped, items))
                return dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
        return value

    originals = []
    for each in module.modules():
        for name, value in list(vars(each).items()):
            if isinstance(value, Tensor | tuple | list | dict) and (other := swapped(value)) is not value:
                originals.append((each, name, value))
                object.__setattr__(each, name, other)
    try:
        yield
    finally:
        for each, name, value in originals:
            if isinstance(value, Tensor) and (last := vars(each).get(name, value)) is not replacements[value]:
                assigned[value] = last
            object.__setattr__(each, name, value)
