"""Python's built-ins, and what models use of the standard library."""

from shapegrad.checker.libraries.python import builtins, containers, numbers, stdlib

__all__ = ["builtins", "containers", "numbers", "stdlib"]
