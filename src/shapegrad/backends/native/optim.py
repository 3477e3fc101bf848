"""Lowerings of the optimisers."""
