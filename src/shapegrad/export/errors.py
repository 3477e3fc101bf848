"""What can go wrong in an export."""

from shapegrad.shapes.symbolic.sizes import Dim


class ExportError(NotImplementedError):
    """A model does something that an ONNX file cannot hold. The message names the op."""

    __module__ = "shapegrad"


class Unsupported(Exception):
    """A rule cannot translate this use of its op. The message completes the op's name."""


class CannotVary(Exception):
    """A number depends on dynamic axes in a way that no formula in the file would follow."""

    def __init__(self, term: Dim, what: str = "") -> None:
        super().__init__(what)
        self.term = term
