"""Stubs for the code that is not read. Importing this package registers them all in `interp/stubs.py`."""

from shapegrad.checker.libraries import einops, numpy, python, shapegrad, torch

__all__ = ["einops", "numpy", "python", "shapegrad", "torch"]
