"""Feeding arrays to a model."""

from shapegrad.data.batches import Batches

__all__ = ["Batches"]
