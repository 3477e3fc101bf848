"""NumPy, as far as preprocessing uses it. Each function is respelled as ops of ours, and so has their shape rules."""

from shapegrad.checker.libraries.numpy import arrays, creation, functions, manipulation

__all__ = ["arrays", "creation", "functions", "manipulation"]
