"""Trying a root's paths, and telling errors from requirements by comparing them."""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from shapegrad.checker import roots
from shapegrad.checker.failures import Failure
from shapegrad.checker.memo import Memo
from shapegrad.checker.observations import Observations
from shapegrad.checker.path import Path, RaisedError
from shapegrad.shapes.symbolic.sizes import BudgetError, allowance, symbols_of

BUDGET = 60_000
"""The steps that all paths through one root may take together. A step is a statement, or a quarter of a rule."""
_TERMS = 400_000
_MAX_PATHS = 16
_RANKS = (1, 2, 3, 4)
_UNEQUAL_RANKS = ((2, -1), (1, 1), (1, -1), (3, -2), (3, -1), (1, 2), (4, -3))
"""Pairs of a rank and a skew, for variadic axes that nothing ties to one another."""


class _Outcome(NamedTuple):
    path: Path
    failures: list[Failure]
    is_complete: bool
    """False if the path raises, which rules its choices out."""


class Exploration:
    def __init__(self, root: roots.Root, observations: Observations, memo: Memo, entered: set[ast.AST]) -> None:
        self.root = root
        self.observations = observations
        self.memo = memo
        self.entered = entered
        self.budget = BUDGET
        self.terms: float = _TERMS

    def failures(self) -> list[Failure]:
        """Run the default path, and then those that differ from an earlier one by one choice."""
        queue: list[Mapping[str, Hashable]] = [{}]
        offered: set[tuple[str, Hashable]] = set()
        outcomes: list[_Outcome] = []
        for choices in queue:
            if len(outcomes) == _MAX_PATHS or self.budget <= 0:
                break
            outcomes.append(outcome := self._at_all_ranks(choices))
            path = outcome.path
            offered.update((key, decision.taken) for key, decision in path.decisions.items())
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
            if not (failure.among_fields and (cut_short or _is_requirement(failure, outcome, outcomes)))
        ]

    def _at_all_ranks(self, choices: Mapping[str, Hashable]) -> _Outcome:
        """`*batch` promises every rank, so sizes that clash at one are an error. Else, some rank must do."""
        first = self._run(choices, _RANKS[0])
        if not first.path.variadics:
            return first
        is_promise = "..." not in first.path.variadics
        tried = [first]
        for rank in _RANKS[1:]:
            last = tried[-1]
            if is_promise and len(tried) <= 2 and last.is_complete and _clashes_with_variadic(last):
                return last
            if any(each.is_complete and not each.failures for each in tried) and (len(tried) > 1 or not is_promise):
                break
            tried.append(self._run(choices, rank))
        passing = [each for each in tried if each.is_complete and not each.failures]
        if not passing and (scalar := self._run(choices, 0)).is_complete and not scalar.failures:
            if not any(failure.sizes for each in tried for failure in each.failures):
                return scalar
        if not passing and len(first.path.groups) > 1 and not any(each.sizes for each in tried[1].failures):
            for rank, skew in _UNEQUAL_RANKS:
                if (unequal := self._run(choices, rank, skew)).is_complete and not unequal.failures:
                    return unequal
        return (passing or [each for each in tried if each.failures] or tried)[0]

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
    return any(symbols_of(size) & outcome.path.stretchy for size in sizes)


def _is_requirement(failure: Failure, outcome: _Outcome, outcomes: list[_Outcome]) -> bool:
    """Tell whether constructor arguments select some path that does without this equality among them."""
    taken = outcome.path.decisions
    for other in outcomes:
        differing = [key for key, each in other.path.decisions.items() if key in taken and each != taken[key]]
        if not other.is_complete or not any(taken[key].selects for key in differing):
            continue
        if other.path.facts.is_equal(*failure.sizes) or other.failures:
            continue
        return True
    return False
