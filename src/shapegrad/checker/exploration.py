"""Trying a root's paths, and telling errors from requirements by comparing them."""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Mapping
from itertools import islice
from typing import NamedTuple

from shapegrad.checker import roots
from shapegrad.checker.failures import Failure
from shapegrad.checker.memo import Memo
from shapegrad.checker.observations import Observations
from shapegrad.checker.path import Path, RaisedError
from shapegrad.checker.report import Location
from shapegrad.shapes.symbolic.facts import reduced
from shapegrad.shapes.symbolic.sizes import BudgetError, allowance, symbols_of, terms_of

BUDGET = 40_000
"""The steps that all paths through one root may take together. A step is a statement, or a quarter of a rule."""
TERMS = 400_000
"""The same for the algebra, and for copying large values."""
_MAX_PATHS = 16
_RANKS = (1, 2, 3, 4)
"""Of a variadic axis. A list of sizes is two longer, so -1 is tried too where these fail."""
_UNEQUAL_RANKS = ((2, -1), (1, 1), (1, -1), (3, -2), (3, -1), (1, 2), (4, -3))
"""Pairs of a rank and a skew, for variadic axes that nothing ties to one another."""


class _Outcome(NamedTuple):
    path: Path
    failures: list[Failure]
    is_complete: bool
    """False if the path raises, which rules its choices out."""

    @property
    def passes(self) -> bool:
        return self.is_complete and not self.failures


class Exploration:
    def __init__(self, root: roots.Root, observations: Observations, memo: Memo, entered: set[ast.AST]) -> None:
        self.root = root
        self.observations = observations
        self.memo = memo
        self.entered = entered
        self.budget = BUDGET
        self.terms: float = TERMS

    def failures(self) -> list[Failure]:
        """Run the default path, and then those that differ from an earlier one by one choice."""
        queue: list[Mapping[str, Hashable]] = [{}]
        offered: set[tuple[str, Hashable]] = set()
        questioned: set[tuple[tuple[Location, ...], frozenset[str]]] = set()
        outcomes: list[_Outcome] = []
        for choices in queue:
            if len(outcomes) >= _MAX_PATHS * (1 + bool(questioned)) or self.budget <= 0:
                break
            outcomes.append(outcome := self._at_all_ranks(choices))
            path = outcome.path
            offered.update((key, decision.taken) for key, decision in path.decisions.items())
            call = frozenset(key for key in choices if key in path.decisions and not path.decisions[key].selects)
            needs = {(failure.trail, call) for failure in outcome.failures if failure.among_fields}
            if not needs <= questioned:  # Every way of building the instance is tried with these other choices.
                offered -= {pair for pair in path.untried if path.decisions[pair[0]].selects and pair[0] not in choices}
                questioned |= needs
            for (key, option), is_near in path.untried.items():
                # Another function's choices are tried when that is checked, unless they may excuse an error here.
                if (key, option) not in offered and (is_near or outcome.failures or not outcome.is_complete):
                    offered.add((key, option))
                    queue.append({**choices, key: option})
        cut_short = len(outcomes) < len(queue)
        return [
            failure
            for outcome in outcomes
            for failure in outcome.failures
            if not failure.among_fields
            or not (cut_short or _may_hide_a_product(failure, outcome) or _is_requirement(failure, outcome, outcomes))
        ]

    def _at_all_ranks(self, choices: Mapping[str, Hashable]) -> _Outcome:
        """`*batch` promises every rank, so a clash with its sizes is an error. Else, one rank that works will do."""
        tried = [self._run(choices, _RANKS[0])]
        path = tried[0].path
        # A depth that we chose grows with the rank, since some constant may imply another.
        is_counted = all(failure.is_among_constants for failure in tried[0].failures)
        if not path.variadics and not (path.has_known_depth and is_counted and tried[0].failures):
            return tried[0]
        if "..." not in path.variadics:
            if not _clashes_with_variadic(tried[0]):
                tried.append(self._run(choices, _RANKS[1]))
            if _clashes_with_variadic(tried[-1]):
                return tried[-1]
        for rank in _RANKS[len(tried) :]:
            if not any(each.passes for each in tried):
                tried.append(self._run(choices, rank))
        if not any(each.passes for each in tried):
            clashes = [any(failure.sizes for failure in each.failures) for each in tried]
            # A list of widths may have to be as long as some constant implies.
            unusual = [(0, 0)] * (path.has_lists and is_counted) if any(clashes) else [(0, 0), (-1, 0)]
            unusual += _UNEQUAL_RANKS if len(path.groups) > 1 and not clashes[1] else ()
            tried += islice(filter(lambda each: each.passes, (self._run(choices, *pair) for pair in unusual)), 1)
        return min(tried, key=lambda each: (not each.passes, not each.failures))

    def _run(self, choices: Mapping[str, Hashable], rank: int, skew: int = 0) -> _Outcome:
        path, is_complete = Path(choices, rank, self.budget, self.observations, self.memo), True
        path.skew = skew
        allowance[0] = self.terms
        try:
            roots.run(path, self.root)
        except RaisedError:
            is_complete = False
        except (BudgetError, RecursionError):
            path.budget = 0
            if path.has_tensors:
                self.observations.lose(self.root.node, "shapes are unknown from here on: the checker's budget is spent")
        finally:
            self.terms, allowance[0] = allowance[0], math.inf
        self.budget = path.budget
        self.entered |= path.entered
        return _Outcome(path, path.failures, is_complete)


def _clashes_with_variadic(outcome: _Outcome) -> bool:
    sizes = [size for failure in outcome.failures for size in failure.sizes]
    return outcome.is_complete and any(symbols_of(size) & outcome.path.stretchy for size in sizes)


def _may_hide_a_product(failure: Failure, outcome: _Outcome) -> bool:
    """Where the number of heads was taken to be 2, `width = heads * size` looks like `width = 2 * size`."""
    terms = terms_of(failure.sizes[0] - failure.sizes[1])
    return outcome.path.has_known_depth and (() in terms or len({abs(factor) for factor in terms.values()}) > 1)


def _is_requirement(failure: Failure, outcome: _Outcome, outcomes: list[_Outcome]) -> bool:
    """Tell whether constructor arguments select some path that does without this equality among them."""
    taken, futile = outcome.path.decisions, _futile_options(failure, outcome, outcomes)
    for other in outcomes:
        differing = [key for key, each in other.path.decisions.items() if key in taken and each != taken[key]]
        if not other.is_complete or not differing or not all(taken[key].selects for key in differing):
            continue
        if futile.isdisjoint(differing) and _does_without(other, failure):
            return True
    return False


def _does_without(outcome: _Outcome, failure: Failure) -> bool:
    return outcome.passes and not outcome.path.facts.is_equal(*failure.sizes)


def _futile_options(failure: Failure, outcome: _Outcome, outcomes: list[_Outcome]) -> set[str]:
    """Return the choices of those optional sizes that, whenever they are given, must repeat another argument."""
    taken, gap = outcome.path.decisions, reduced(failure.sizes[0] - failure.sizes[1])
    if failure.is_declared or () in terms_of(gap):
        return set()
    keys = {f"{name.owner}:type of {name.name}" for name in symbols_of(gap)} & taken.keys()
    working = [other.path.decisions for other in outcomes if _does_without(other, failure)]
    return {key for key in keys if all(decisions.get(key) != taken[key] for decisions in working)}
