"""Keywords that PyTorch takes nearly everywhere. The dialect's signatures leave them out, and its callers respell."""

SYNONYMS = {
    "axis": ("dim", "dims"),
    "dim": ("dimension",),
    "keepdims": ("keepdim",),
    "split_size": ("split_size_or_sections",),
    "indices": ("indices_or_sections",),
    "sections": ("indices_or_sections",),
}
OPERANDS = ("input", "self", "x", "size", "shape", "dims", "repeats", "other", "exponent")
"""Passed by position, in this order, to a function that has no parameter of that name."""
INERT = ("memory_format", "layout", "pin_memory", "non_blocking", "sparse_grad")
"""These change how a tensor is stored, and none of its values."""
