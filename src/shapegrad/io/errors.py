"""The error of everything that is saved and restored."""


class CheckpointError(ValueError):
    """A file that cannot be read, or saved state that does not fit what it is loaded into."""
