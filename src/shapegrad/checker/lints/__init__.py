"""What is legal, and hardly ever meant: one file for each code. Importing this package sets them listening."""

from shapegrad.checker.lints import batch, broadcast, name, narrow, reorder, suspect

__all__ = ["batch", "broadcast", "name", "narrow", "reorder", "suspect"]
