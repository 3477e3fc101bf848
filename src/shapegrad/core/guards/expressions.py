"""What the names in a symbolic axis mean, besides other axes. docs/guards.md has the rules."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Iterable, Mapping

import numpy as np


def given_sizes(names: Iterable[str], arguments: Mapping[str, object], outer: Mapping[str, object]) -> dict[str, int]:
    """Return the sizes of names that no axis binds: an int argument, an int attribute of `self`, or a constant."""
    sizes = {}
    for name in names:
        if name in arguments:
            value = arguments[name]
        else:
            value = getattr(arguments["self"], name, None) if "self" in arguments else None
            # A script's other globals come and go, and may share an axis's name by chance.
            value = outer.get(name) if value is None and name.isupper() else value
        if isinstance(value, int | np.integer):
            sizes[name] = operator.index(value)
    return sizes


def unchecked_message(axis: str, name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, [each for each in known if each != name], n=1)
    cure = f"did you mean `{near[0]}`?" if near else f"any other value goes in braces, as in `{{self.cfg.{name}}}`"
    return f"the axis `{axis}` is not checked, because `{name}` is no axis, int argument, attribute or constant; {cure}"
