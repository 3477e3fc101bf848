"""What can go wrong in an export."""

from collections.abc import Sequence


class ExportError(NotImplementedError):
    """A model does something that an ONNX file cannot hold. The message names the op."""

    __module__ = "shapegrad"


class Unsupported(Exception):
    """A rule cannot translate this use of its op. The message completes the op's name."""


class CannotVary(Exception):
    """Something differs between the traces in a way that no formula in the file would follow."""

    def __init__(self, values: Sequence[object], what: str = "") -> None:
        super().__init__(what)
        self.values = values
        """What it is in each trace."""
