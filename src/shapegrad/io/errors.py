"""The error of everything that is saved and restored."""


class CheckpointError(ValueError):
    """A file that cannot be read, or saved state that does not fit what it is loaded into."""

    __module__ = "shapegrad"


def unreadable(path: object, cause: object) -> CheckpointError:
    return CheckpointError(f"cannot load {path}: {cause}")
