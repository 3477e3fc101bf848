"""An equality among constructor arguments is no error if some way of building the instance does without it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from shapegrad.checker.contracts import runs
from shapegrad.checker.contracts.runs import Outcome
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.path import Decision
from shapegrad.shapes.symbolic.facts import reduced
from shapegrad.shapes.symbolic.sizes import Dim, in_names, symbols_of, terms_of


def has_excuse(failure: Failure, outcome: Outcome, others: Sequence[Outcome]) -> bool:
    """Tell whether constructor arguments select some path that does without this equality among them."""
    if failure.relates is None:
        return False
    sizes = failure.relates
    taken = outcome.decisions
    working = [each for each in others if _does_without(each, sizes, taken)]
    gap = reduced(sizes[0] - sizes[1])
    # An optional size that, whenever it is given, must repeat another argument is no option.
    keys = {f"{name.owner}:type of {name.name}" for name in symbols_of(gap)} & taken.keys()
    futile = {
        key
        for key in keys
        if all(key not in each.decisions or each.decisions[key].taken != taken[key].taken for each in working)
    }
    futile = set() if failure.is_declared or () in terms_of(gap) else futile
    for other in working:
        differing = [key for key, each in other.decisions.items() if key in taken and each.taken != taken[key].taken]
        if differing and all(taken[key].selects for key in differing) and futile.isdisjoint(differing):
            return True
    return False


def _does_without(outcome: Outcome, sizes: tuple[Dim, Dim], taken: Mapping[str, Decision]) -> bool:
    """A path that has not got these sizes at all shows nothing, unless they are optional."""
    if not outcome.passes or outcome.path.facts.is_equal(*sizes):
        return False
    names = {
        name for name in symbols_of(in_names(sizes[0] - sizes[1])) if f"{name.owner}:type of {name.name}" not in taken
    }
    return outcome.build is None or runs.has_symbols(outcome.build, {name for name in names if name.kind == "field"})
