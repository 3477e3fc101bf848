"""Layers for images and signals."""

__all__: list[str] = []
