"""A package, for relative imports."""

from .layers import *
