"""Keywords that PyTorch takes nearly everywhere. The dialect's signatures leave them out, and its callers respell."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

_SYNONYMS = {
    "axis": ("dim", "dims"),
    "dim": ("dimension",),
    "grad_tensors": ("gradient",),
    "keepdims": ("keepdim",),
    "split_size": ("split_size_or_sections",),
    "indices": ("indices_or_sections",),
    "sections": ("indices_or_sections",),
}
_OPERANDS = ("input", "self", "x", "size", "shape", "dims", "repeats", "other", "exponent")
"""Passed by position, in this order, to a function that has no parameter of that name."""
STORAGE = ("memory_format", "layout", "pin_memory", "non_blocking", "sparse_grad")
"""These change how a tensor is stored, and none of its values."""


def respelled(
    known: Collection[str], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
    """Return the arguments and keywords for a function that has the keywords `known`, and those that are left over."""
    named = {name: value for name, value in keywords.items() if name in known}
    others = {name: value for name, value in keywords.items() if name not in known}
    positional = [*arguments, *[others.pop(name) for name in _OPERANDS if name in others]]
    for name in list(others):
        for synonym in _SYNONYMS.get(name, ()):
            if synonym in known and synonym not in named:
                named[synonym] = others.pop(name)
                break
    return positional, named, others
