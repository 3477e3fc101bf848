"""`torch.func`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from shapegrad import ops
from shapegrad.autograd import transforms
from shapegrad.autograd import vmap as batching
from shapegrad.autograd.differentiation import Argnums
from shapegrad.nn import stateless
from shapegrad.nn.module import Module
from shapegrad.torch._calls import publish
from shapegrad.torch._tensor import Tensor, adopt_all


def _adopting(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: adopt_all(function(*args, **kwargs))


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: Literal["error", "different", "same"] = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """Unlike ours, it maps no keyword."""

    def mapped(*args: Any, **kwargs: Any) -> Any:
        bound = functools.partial(func, **kwargs) if kwargs else func
        return adopt_all(batching.vmap(bound, in_dims, out_dims, randomness=randomness)(*args))

    return mapped


def grad(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    return _adopting(transforms.grad(func, argnums, has_aux=has_aux))


def grad_and_value(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    both = transforms.value_and_grad(func, argnums, has_aux=has_aux)
    return lambda *args, **kwargs: adopt_all(both(*args, **kwargs)[::-1])


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    result, pull_back, *aux = transforms.vjp(func, *primals, has_aux=has_aux)  # type: ignore[call-overload]
    return adopt_all(result), _adopting(pull_back), *adopt_all(aux)


def jvp(func: Callable[..., Any], primals: Any, tangents: Any, *, has_aux: bool = False) -> Any:
    return adopt_all(transforms.jvp(func, primals, tangents, has_aux=has_aux))  # type: ignore[call-overload]


def jacrev(
    func: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    return _adopting(transforms.jacobian(func, argnums, has_aux=has_aux))


def jacfwd(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    return _adopting(transforms.jacobian(func, argnums, has_aux=has_aux, mode="forward"))


def hessian(func: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    return _adopting(transforms.hessian(func, argnums))


def functional_call(module: Module, parameter_and_buffer_dicts: Any, args: Any = None, kwargs: Any = None) -> Any:
    return stateless.functional_call(module, parameter_and_buffer_dicts, () if args is None else args, kwargs)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    parameters, buffers = (
        [dict(each.named_parameters()) for each in models],
        [dict(each.named_buffers()) for each in models],
    )
    return _stacked(parameters), _stacked(buffers)


def _stacked(tables: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
    stacks = {name: ops.stack([table[name].detach() for table in tables]) for name in tables[0]}
    return {name: each.requires_grad_(tables[0][name].requires_grad) for name, each in stacks.items()}  # type: ignore[misc]


__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "stack_module_state", "vjp",
    "vmap",
]  # fmt: skip
publish(__name__)
