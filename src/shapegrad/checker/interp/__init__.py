"""Python's semantics on abstract values. Libraries register in `stubs.py`, and lints in `hooks.py`."""

# The files call one another, as expressions, statements and calls do. Their imports resolve when `hints` comes first.
from shapegrad.checker.interp import hints

__all__ = ["hints"]
