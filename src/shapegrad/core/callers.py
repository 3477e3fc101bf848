"""Finds the user's line, for a message about something that happened deep inside the library."""

import inspect
import linecache
import os
from types import FrameType

_LIBRARIES = ("shapegrad", "numpy", "beartype", "jaxtyping", "einops")
_GENERATED = ("<@beartype", "<guard", "<shapegrad")
_STANDARD = os.path.dirname(linecache.__file__) + os.sep


def user_line(*, with_source: bool = False, past_installed: bool = False) -> str:
    """Return `file:line` for the innermost call that is no library's, and if asked, the text of that line."""
    frame = inspect.currentframe()
    while frame is not None and (_is_library(frame) or (past_installed and is_installed(frame.f_code.co_filename))):
        frame = frame.f_back
    if frame is None:
        return "an unknown line"
    path, line = frame.f_code.co_filename, frame.f_lineno
    source = linecache.getline(path, line).strip() if with_source else ""
    return f"{path}:{line}: {source}" if source else f"{path}:{line}"


def _is_library(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    path = frame.f_code.co_filename
    return package in _LIBRARIES or path.startswith(_GENERATED) or is_standard(path)


def is_standard(path: str) -> bool:
    """Tell whether a file belongs to Python's standard library."""
    return path.startswith("<frozen") or (path.startswith(_STANDARD) and not is_installed(path))


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path
