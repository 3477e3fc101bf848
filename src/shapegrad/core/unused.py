"""Notices a call whose result is thrown away, although the result is all that it gives."""

import opcode
import sys
import warnings
from types import FrameType

from shapegrad.core.guards.decorators import GUARD_MODULE

_PASS_IT_ON = {
    GUARD_MODULE,
    *(f"shapegrad.{name}" for name in ("ops.dropout", "nn.functional.activation", "nn.activation", "nn.dropout")),
    *(f"shapegrad.{name}" for name in ("nn.module", "nn.hooks")),
}
"""The modules between a caller and the function that takes `inplace`."""

_CACHE, _POP_TOP = opcode.opmap["CACHE"], opcode.opmap["POP_TOP"]


def warn_if_unused(inplace: bool) -> None:
    """Warn about a statement such as `F.relu(x, inplace=True)`, which counts on a write that is not made."""
    if not inplace:
        return
    frame, level = sys._getframe().f_back, 2
    while frame is not None and frame.f_globals.get("__name__") in _PASS_IT_ON:
        frame, level = frame.f_back, level + 1
    if frame is not None and _drops_result(frame):
        warnings.warn(
            "this call has no effect: `inplace=True` leaves the input as it is, and the result is not used. "
            "Assign it, as in `x = F.relu(x)`, or `x[...] = F.relu(x)` to write",
            stacklevel=level,
        )


def _drops_result(frame: FrameType) -> bool:
    code, following = frame.f_code.co_code, frame.f_lasti + 2
    while code[following] == _CACHE:
        following += 2
    return code[following] == _POP_TOP
