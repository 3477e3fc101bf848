"""What can go wrong in a capture."""

from shapegrad.core.callers import user_line


class CaptureError(RuntimeError):
    """A function did something that a recorded graph cannot hold, such as branching on a tensor's value."""

    __module__ = "shapegrad"


class CaptureWarning(UserWarning):
    """A compiled function gives the right answer, but no faster than eager code."""

    __module__ = "shapegrad"


def value_read(call: str, user: str) -> CaptureError:
    return CaptureError(
        f"{user}: {call} at {user_line()} reads a tensor's values into Python, which a recorded graph cannot repeat; "
        "return the tensor and read it outside, or choose between values with sg.where"
    )
