"""An object that is passed in is built from symbols once, and copied for each path that takes it."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from shapegrad.checker.interp.path import Frame, Path
from shapegrad.checker.values.kinds import MISSING, Value
from shapegrad.checker.values.walking import deep_copy
from shapegrad.shapes.symbolic.sizes import BudgetError, allowance

_BUDGET = 3000
_TERMS = 50_000


def instance(frame: Frame, key: Hashable, make: Callable[[Path], Value]) -> Value:
    """Return a copy of what `make` builds, or `MISSING` if that takes too many steps."""
    path = frame.path
    builds = path.contracts.given.setdefault(key, [])
    found = next((each for each in builds if each[0].fits(path.choices, path.trial)), None)
    if found is None:
        builds.append(found := _build(path, make))
    built, value = found
    path.consulted |= built.consulted
    if value is MISSING:
        return value
    line = frame.outermost_line()
    path.conditions += [each._replace(line=line) for each in built.conditions if not path.facts.knows(each.step)]
    path.facts = path.facts.with_all(built.facts)
    path.decisions.update({key: each.copy() for key, each in built.decisions.items() if key not in path.decisions})
    path.assumptions += built.assumptions
    path.unparsed += built.unparsed
    path.shapes += built.shapes
    path.depths |= built.depths
    path.lengths |= built.lengths
    path.spend()
    return deep_copy(value)


def _build(outer: Path, make: Callable[[Path], Value]) -> tuple[Path, Value]:
    path = Path(outer.contracts, outer.module, outer.choices, outer.trial, _BUDGET)
    path.is_annotated = True
    terms, allowance[0] = allowance[0], _TERMS
    try:
        return path, make(path)
    except BudgetError:
        return path, MISSING
    finally:
        allowance[0] = terms
