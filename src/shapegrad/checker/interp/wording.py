"""Messages in the user's own names: `head_dim`, and not the formula that it was computed by."""

from __future__ import annotations

import re
from collections.abc import Sequence

from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.symbolic.sizes import Poly, Symbol, as_atom, in_names, is_vague, symbols_of

_LONG_FORMULA = re.compile(r"(?<![^ (])([\w(][^ ,;]{19})[^ ,;]{20,}([^ ,;]{9}[\w)])")


def in_users_names(message: str, frames: Sequence[Frame]) -> str:
    """Return `message` with each formula that a variable or an attribute in `frames` holds replaced by its name."""
    labels: dict[str, str] = {}
    taken: set[str] = set()
    for frame in reversed(frames):
        owners = [value for value in frame.variables.values() if isinstance(value, Instance)]
        for table in (frame.variables, *[owner.attributes for owner in owners]):
            for name, size in table.items():
                if type(size) is Poly and isinstance(name, str) and not is_vague(size):
                    taken.update(each.name for each in symbols_of(size))
                    normal = frame.path.facts.normal(size)
                    if not _is_name(size) and not name.startswith("_"):
                        for form in (size, normal, in_names(normal)):
                            if isinstance(form, Poly) and not _is_name(form):
                                labels.setdefault(str(form), name)
        taken.update(frame.bindings.sizes if frame.bindings else ())
    for formula in sorted(labels, key=len, reverse=True):
        if labels[formula] not in taken:  # One word would then mean two sizes.
            whole = rf"(?<![\w.+\-*/]){re.escape(formula)}(?![\w.+\-*/\[])|\({re.escape(formula)}\)(?=[*/])"
            message = re.sub(whole, labels[formula], message)
    return _LONG_FORMULA.sub(r"\1...\2", message)


def _is_name(size: Poly) -> bool:
    atom = as_atom(size)
    return isinstance(atom, Symbol) and atom.definition is None and not atom.name.startswith("int(")
