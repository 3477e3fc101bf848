"""Lowerings of attention and the other ops of sequence models."""
