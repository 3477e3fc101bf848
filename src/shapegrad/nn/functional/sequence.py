"""Functions for sequences."""

__all__: list[str] = []
