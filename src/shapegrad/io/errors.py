"""The error of everything that is saved and restored."""

from pathlib import Path


class CheckpointError(ValueError):
    """A file that cannot be read, or saved state that does not fit what it is loaded into."""

    __module__ = "shapegrad"


def unreadable(path: Path, cause: object) -> CheckpointError:
    return CheckpointError(f"cannot load {path}: {cause}")
