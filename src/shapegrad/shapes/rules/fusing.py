"""The rule of an elementwise function that runs as one kernel."""

from shapegrad.shapes.dtypes import NARROW
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Spec


def formula(sizes: Solver, *inputs: Spec) -> Spec:
    """The first tensor gives the dtype. Python's numbers take it too, unless it is narrow and would lose them."""
    dtype = next(spec.dtype for spec in inputs if not spec.weak)
    sizes.cast([spec for spec in inputs if spec.weak], "float32" if dtype in NARROW else dtype)
    return Spec(sizes.broadcast(*(spec.shape for spec in inputs)), dtype)
