"""One file for each group of ops. Importing it registers its rules."""

from shapegrad.batching.rules import axes, images, indexing, products, random, sequences  # noqa: F401
from shapegrad.batching.rules.table import rule_for

__all__ = ["rule_for"]
