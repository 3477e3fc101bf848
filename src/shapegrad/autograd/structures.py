"""How the transforms walk nested arguments and results: tuples, lists, dicts and dataclasses."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shapegrad.core import trees
from shapegrad.core.tensor import Tensor


def map_values(function: Callable[[str, Any, Any], Any], tree: Any, guide: Any, path: str, depth: int = 0) -> Any:
    """Return a copy of `tree` with `function(path, value, its part of guide)` for each value.

    `guide` has the structure of `tree`, but may end early: its leaf then goes with all that lies below. Settings are
    no values, and stay as they are: `None`, strings, and the fields of a dataclass that are no tensors or floats.
    """
    if not trees.is_container(tree):
        return tree if tree is None or isinstance(tree, str) else function(path, tree, guide)
    trees.require_shallow(depth)
    parts, is_record = trees.named_children(tree), trees.is_record(tree)
    guides = _guides(tree, parts, guide, path) if trees.is_container(guide) else [guide] * len(parts)
    mapped = []
    for (key, part), each in zip(parts, guides, strict=True):
        if not is_record or trees.is_container(part) or isinstance(part, Tensor | np.ndarray | float | complex):
            step = f"[{key!r}]" if isinstance(tree, dict) or isinstance(key, int) else f".{key}"
            part = map_values(function, part, each, path + step, depth + 1)
        mapped.append((key, part))
    return trees.rebuilt(tree, mapped)


def _guides(tree: Any, parts: list[tuple[Any, Any]], guide: Any, path: str) -> list[Any]:
    if isinstance(tree, tuple | list) and isinstance(guide, tuple | list):
        if len(tree) != len(guide):
            raise ValueError(f"{path} has {len(tree)} items, but what goes with it has {len(guide)}")
        return list(guide)
    given = dict(trees.named_children(guide))
    if given.keys() != (keys := dict(parts).keys()):
        raise ValueError(f"{path} has the parts {list(keys)}, but what goes with it has {list(given)}")
    return [given[key] for key in keys]


def values_of(tree: Any, guide: Any = None, path: str = "") -> list[tuple[str, Any, Any]]:
    """Return the path of each value, the value, and its part of `guide`."""
    found: list[tuple[str, Any, Any]] = []
    map_values(lambda *each: found.append(each), tree, guide, path)
    return found


def filled(tree: Any, values: Iterable[Any]) -> Any:
    """Return a copy of `tree` with other values, in the order of `values_of`."""
    remaining = iter(values)
    return map_values(lambda *_: next(remaining), tree, None, "")
