"""What can go wrong in a capture."""

import inspect
from pathlib import Path

import numpy as np

_LIBRARIES = (f"{Path(__file__).parents[1]}/", f"{Path(np.__file__).parent}/", "<@beartype", "<frozen")


class CaptureError(RuntimeError):
    """A function did something that a recorded graph cannot hold, such as branching on a tensor's value."""

    __module__ = "shapegrad"


class CaptureWarning(UserWarning):
    """A compiled function gives the right answer, but no faster than eager code."""

    __module__ = "shapegrad"


def user_line() -> str:
    """Return `file:line` for the innermost call that is not ours or NumPy's."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return "an unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def value_read(call: str, user: str) -> CaptureError:
    return CaptureError(
        f"{user}: {call} at {user_line()} reads a tensor's values into Python, which a recorded graph cannot repeat; "
        "return the tensor and read it outside, or choose between values with sg.where"
    )
