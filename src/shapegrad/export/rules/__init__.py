"""Each primitive in terms of ONNX's operators."""

# Importing a family registers its rules.
from shapegrad.export.rules import arithmetic, images, indexing, layers, resizing, shapes  # noqa: F401
from shapegrad.export.rules.table import RULES

__all__ = ["RULES"]
