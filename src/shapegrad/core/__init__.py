"""Tensor, the primitive, recording and guards."""
