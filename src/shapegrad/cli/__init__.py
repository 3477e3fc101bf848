"""The `shapegrad` command."""

from shapegrad.cli.arguments import main

__all__ = ["main"]
