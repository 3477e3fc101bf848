"""Rules of communication between ranks. Each op writes in place, and also writes the ticket that orders them."""

from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec

_KINDS = {
    "sum": ("int", "float", "complex"),
    "mean": ("float", "complex"),
    "max": ("bool", "int", "float"),
    "min": ("bool", "int", "float"),
}


def all_reduce(sizes: Solver, ticket: Spec, x: Spec, *, op: str) -> tuple[()]:
    if op not in _KINDS:
        raise ValueError(f'op must be "sum", "mean", "max" or "min", not {op!r}')
    sizes.require_kind(x.dtype, _KINDS[op], f"the operand of a {op}")
    return ()


def exchange(sizes: Solver, ticket: Spec, *tensors: Spec, **arguments: object) -> tuple[()]:
    return ()
