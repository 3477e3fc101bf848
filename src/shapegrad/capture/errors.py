"""What can go wrong in a capture."""

import warnings

from shapegrad.core.callers import user_line


class CaptureError(RuntimeError):
    """A function did something that a recorded graph cannot hold, such as branching on a tensor's value."""

    __module__ = "shapegrad"


class CaptureWarning(UserWarning):
    """A compiled function gives the right answer, but no faster than eager code."""

    __module__ = "shapegrad"


class Miss:
    """What a replay returns in place of a result, before it has changed anything."""

    __slots__ = ("cause", "is_final")

    def __init__(self, cause: str, *, is_final: bool = False) -> None:
        self.cause = cause
        """To follow "because". It is empty where there is nothing to tell yet."""
        self.is_final = is_final
        """Whether the capture does serve this call, and says to run it eagerly."""


def warn_at_user(message: str) -> None:
    """Give a `CaptureWarning` at the user's line, however deep in a replay this is."""
    path, _, line = (place := user_line()).rpartition(":")
    warnings.warn_explicit(message, CaptureWarning, path or place, int(line) if path else 0)


def no_lowering(op: str, line: str, device: str, detail: str = "") -> CaptureError:
    subject = f"`{op}` {detail}".rstrip()
    return CaptureError(
        f"compile: {subject} at {line} has no lowering for {device}; "
        "call it outside the compiled function, or compile without a device"
    )


def value_read(call: str, user: str) -> CaptureError:
    return CaptureError(
        f"{user}: {call} at {user_line()} reads a tensor's values into Python, which a recorded graph cannot repeat; "
        "return the tensor and read it outside, or choose between values with sg.where"
    )
