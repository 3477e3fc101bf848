"""Turns an op and its operands' layouts into a kernel: C where there is one, and NumPy otherwise."""
