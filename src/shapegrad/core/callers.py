"""Finds the user's line, for a message about something that happened deep inside the library."""

import inspect
import linecache
from types import FrameType

_LIBRARIES = ("shapegrad", "numpy", "beartype", "jaxtyping", "einops", "functools", "contextlib")
_GENERATED = ("<@beartype", "<guard", "<shapegrad", "<frozen")


def user_line(*, with_source: bool = False) -> str:
    """Return `file:line` for the innermost call that is no library's, and if asked, the text of that line."""
    frame = inspect.currentframe()
    while frame is not None and _is_library(frame):
        frame = frame.f_back
    if frame is None:
        return "an unknown line"
    path, line = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(path, line).strip() if with_source else ""
    return f"{path}:{line}: {source}" if source else f"{path}:{line}"


def _is_library(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in _LIBRARIES or frame.f_code.co_filename.startswith(_GENERATED)
