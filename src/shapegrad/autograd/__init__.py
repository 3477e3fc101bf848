"""Backward, gradient transforms, custom ops, and the tools that check gradients."""
