"""The rule of dropout."""

from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec


def dropout(sizes: Solver, x: Spec, key: Spec, *, p: float) -> tuple[Spec, Spec]:
    """The result, and the key again: it is all that backward needs."""
    sizes.require_kind(x.dtype, ("float", "complex"))
    require_probability(p, "the dropout probability")
    return Spec(x.shape, x.dtype), key


def require_probability(p: float, what: str) -> None:
    # The checker passes a value that it does not know as something other than a number.
    if isinstance(p, int | float) and not 0 <= p <= 1:
        raise ValueError(f"{what} must be between 0 and 1, not {p}")
