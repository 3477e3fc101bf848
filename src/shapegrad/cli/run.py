"""`shapegrad run`: Python, with `import torch` meaning the dialect."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def run(arguments: Sequence[str]) -> int:
    """Become `python ARGUMENTS`. The Pythons that it starts in turn, such as workers, get the dialect too."""
    paths = [_STARTUP, *filter(None, [os.environ.get("PYTHONPATH")])]
    command, environment = [sys.executable, *arguments], {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)
