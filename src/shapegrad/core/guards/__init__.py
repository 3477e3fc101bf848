"""Run-time checks of annotations: what the checker could not see is caught here."""

from shapegrad.core.guards.assertions import assert_shape, reveal_shape
from shapegrad.core.guards.decorators import checked, guard_forward

__all__ = ["assert_shape", "checked", "guard_forward", "reveal_shape"]
