"""Running one path at each rank and depth that the annotations leave open. Only an error at all of them stands."""

from __future__ import annotations

import ast
import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from shapegrad.checker.contracts import construction, excuses, runs, second_call, variadics
from shapegrad.checker.contracts.construction import Build
from shapegrad.checker.contracts.roots import Root
from shapegrad.checker.contracts.runs import Outcome
from shapegrad.checker.interp import hints, losses
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.losses import Loss
from shapegrad.checker.interp.observations import Observations
from shapegrad.checker.interp.path import Basis, Frame, Path, Trial
from shapegrad.checker.lints import narrow
from shapegrad.checker.values.annotations import axes_in, is_shaped
from shapegrad.checker.values.objects import Class
from shapegrad.shapes.symbolic.sizes import BudgetError, Symbol, allowance

if TYPE_CHECKING:
    from shapegrad.checker.contracts.store import Store

BUDGET = 40_000
"""The steps that all paths through one root may take together. A step is a statement, or a quarter of a rule."""
TERMS = 400_000
"""The same for the algebra, and for copying large values."""
_MAX_PINNINGS = 3
_LONGER, _SHORTER = (1, 2, 3), (-1, -2)
_UNKNOWN_RANKS = (2, 3, 4, 5)
_UNEQUAL_RANKS = ((2, -1), (1, 1), (1, -1), (3, -2), (3, -1), (1, 2), (4, -3))
"""Pairs of a rank and a skew, for variadic axes that nothing ties to one another."""

Choices = Mapping[str, Hashable]


class Trials:
    """Runs the paths through one root, on one budget."""

    def __init__(self, store: Store, root: Root) -> None:
        self.store = store
        self.root = root
        self.budget = BUDGET
        self.terms: float = TERMS
        self.spent: Loss | None = None
        self.outcomes: list[Outcome] = []
        """Those that count: for each set of choices, the trials that pass, or else the one whose errors stand."""
        self.failures: list[Failure] = []
        self.assumptions: list[str] = []
        self.basis = Basis()
        self._ranks: set[int] = set()
        """Those of the variadic axes that work on some path."""
        self._narrow: list[Failure] = []
        self._runs: list[Outcome] = []
        self._forking: set[ast.stmt] = set()
        self._pins: frozenset[Symbol] | None = None
        """The depths that it helped to choose, once that was tried."""
        frame = Frame(self._path({}, Trial()), root.module)
        self.signature = hints.signature(frame, root.function) if root.function else None

    def follow(self, choices: Choices, *, is_lost: bool) -> list[Outcome]:
        """Add the outcomes of one set of choices, and return them. Once a root `is_lost`, one rank is enough."""
        outcomes = self._at_all_ranks(choices, is_lost=is_lost)
        for outcome in outcomes:
            if self.spent is not None and not outcome.path.consulted.isdisjoint(("rank", "depth", "unknown_rank")):
                outcome.path.failures = []  # A trial that there was no budget for might have cured them.
        self.outcomes += outcomes
        return outcomes

    def _path(self, choices: Choices, trial: Trial) -> Path:
        path = Path(self.store, self.root.module, choices, trial, self.budget)
        path.forking, path.basis = self._forking, self.basis
        path.is_annotated = self.store.is_annotated(self.root.module)
        path.observations = Observations() if trial[:3] == Trial()[:3] else None
        return path

    def _built(self, path: Path, cls: Class) -> Build:
        builds = self.store.builds.setdefault(cls, [])
        found = next((each for each in builds if each.path.fits(path.choices, path.trial)), None)
        if found is None:
            budget, terms, path.budget, allowance[0] = path.budget, allowance[0], BUDGET, TERMS
            builds.append(found := construction.build(path, cls))
            path.budget, allowance[0] = budget, terms  # Whichever method comes first does not pay for the others.
        return found

    def _run(self, choices: Choices, trial: Trial, *, is_tentative: bool = False) -> Outcome:
        path, outer, allowance[0] = self._path(choices, trial), allowance[0], self.terms
        path.is_tentative = is_tentative
        try:
            outcome = runs.run(path, self.root, self._built, self._runs)
        except (BudgetError, RecursionError):
            outcome, node = Outcome(path), path.root.outermost().node if path.root else self.root.node
            self.spent = self.spent or Loss(node, losses.SPENT)
            path.budget = 0
        finally:
            self.terms, allowance[0] = allowance[0], outer
        self.budget = path.budget
        self._runs.append(outcome)
        return outcome

    def _first_passing(self, choices: Choices, trials: Iterable[Trial]) -> Outcome | None:
        for trial in trials:
            if self.spent is None and (outcome := self._settled(choices, trial, is_tentative=True)).passes:
                return outcome
        return None

    def _at_a_depth(self, choices: Choices, trial: Trial, *, is_tentative: bool) -> Outcome:
        """Run a path. Where a stack of layers of any depth loses their sizes, follow one of a chosen depth."""
        run = functools.partial(self._run, choices, is_tentative=is_tentative)
        outcome = general = run(trial._replace(pins=trial.pins or self._pins or frozenset()))
        for _ in range(_MAX_PINNINGS if self._pins != frozenset() and self.root.function else 0):
            path = outcome.path
            depths = {name for name in path.depths if name.owner == construction.SELF} - path.trial.pins
            if path.loss is None or not depths or outcome.is_repeat or self.spent is not None or not path.shapes:
                break
            outcome = run(trial._replace(pins=path.trial.pins | depths))
        if outcome is not general:
            helps = outcome.path.loss is None or len(outcome.errors) > len(general.errors)
            self._pins, outcome = (outcome.path.trial.pins, outcome) if helps else (self._pins or frozenset(), general)
        return outcome

    def _settled(self, choices: Choices, trial: Trial, *, is_tentative: bool = False) -> Outcome:
        """Run a path. What was only taken for granted about depths and unknown values must not cause its errors."""
        outcome = self._at_a_depth(choices, trial, is_tentative=is_tentative)
        trial = outcome.path.trial
        consulted, errors = outcome.path.consulted, outcome.errors
        if "fills_in" in consulted and not trial.fills_in and _has_negative_size(outcome):
            return self._settled(choices, trial._replace(fills_in=True), is_tentative=is_tentative)
        if "any_length" in consulted and trial.any_length and outcome.path.loss and not errors:
            sampled = self._settled(choices, trial._replace(any_length=False), is_tentative=is_tentative)
            is_by_length = any(not sampled.path.lengths.isdisjoint(each.sizes) for each in sampled.errors)
            return sampled if (sampled.errors or not sampled.path.loss) and not is_by_length else outcome
        if outcome.passes or outcome.is_repeat or trial.depth or self._needs_no_trials(outcome):
            return outcome
        if "depth" in consulted:  # A shorter list may have no layers left in which a mistake could show.
            may_shorten = outcome.build is None or all(each.is_among_constants or not each.sizes for each in errors)
            depths = (*_SHORTER * may_shorten, *_LONGER)
            passing = self._first_passing(choices, (trial._replace(depth=depth) for depth in depths))
            if passing and (passing.path.loss is None or outcome.path.loss is not None or not errors):
                return passing
        others = [trial._replace(unknown_rank=rank) for rank in _UNKNOWN_RANKS if "unknown_rank" in consulted]
        if outcome.build is not None and not all(each.sizes for each in errors):
            names = construction.may_be_shapes(outcome.build.instance)
            others += [trial._replace(shapes=names)] * bool(names)
        if others and is_tentative and errors:
            outcome = self._run(choices, trial)
        for other in others:
            if outcome.path.failures and self.spent is None:
                _keep_recurring(outcome, self._run(choices, other).path.failures)
        return outcome

    def _needs_no_trials(self, outcome: Outcome) -> bool:
        """Tell whether each error is excused, or is one that no trial has cured on an earlier path."""
        standing = {each.trail for other in self.outcomes for each in other.errors}
        errors = outcome.errors
        is_varied = "rank" in outcome.path.consulted
        return bool(errors) and all(
            each.trail in standing or (not is_varied and excuses.has_excuse(each, outcome, self.outcomes))
            for each in errors
        )

    def _at_all_ranks(self, choices: Choices, *, is_lost: bool) -> list[Outcome]:
        """Return the outcomes at those ranks of the variadic axes that work. One that works is enough."""
        first = self._settled(choices, Trial())
        if first.is_repeat or self._needs_no_trials(first) or (first.build and first.build.instance is None):
            return [first]
        if first.passes and not first.nested and (is_lost or first.path.loss is not None):
            if first.summary is not None and first.path.loss is not None:
                has_promise = self.signature is not None and is_shaped(self.signature.result)
                first.summary = first.summary._replace(folds=has_promise, stretches=True)
            return [first]
        if "rank" not in first.path.consulted:
            self._stretch(choices, first)
            return [first]
        attempt = functools.partial(self._settled, choices, is_tentative=True)
        usual = Trial(depth=first.path.trial.depth)
        tried = {1: first, 2: attempt(usual._replace(rank=2))}
        if not (first.passes and tried[2].passes):
            tried[3] = attempt(usual._replace(rank=3))
        tried[0] = attempt(usual._replace(rank=0))
        passing = [outcome for outcome in tried.values() if outcome.passes]
        if not any(tried[rank].passes for rank in tried if rank):
            may_differ = len(first.path.variadics) > 1 and not any(each.sizes for each in tried[2].errors)
            unequal = _UNEQUAL_RANKS if may_differ else ()
            unusual = self._first_passing(choices, [Trial(rank=4), *[Trial(rank, skew) for rank, skew in unequal]])
            is_scalar = passing and not any(each.sizes for each in first.errors)
            passing = [unusual] if unusual else passing if is_scalar else []
        if not passing:  # The rank at which the most lines work is the one that was meant.
            failing = [tried[rank] for rank in (1, 2, 3) if tried[rank].errors]
            meant = max(failing, key=lambda each: each.errors[0].trail[0].line, default=first)
            return [meant if meant is first else self._settled(choices, meant.path.trial)]
        self._ranks.update(each.path.trial.rank for each in passing)
        if len(passing) < len(tried):
            self.assumptions += narrow.rank_requirements(
                [each.path for each in passing], is_open=tried[2].passes and tried.get(3, tried[2]).passes
            )
            self._narrow += narrow.of_ranks(
                self.root.function, {rank: (each.path, each.passes, each.errors) for rank, each in tried.items()}
            )
        elif first.summary is not None and not first.summary.effects:
            first.summary = first.summary._replace(folds=variadics.scales_with_rank(first.result, tried[2].result))
        self._stretch(choices, passing[0])
        return passing

    def _stretch(self, choices: Choices, base: Outcome) -> None:
        """Try each parameter with `#` axes at 1, beside the others at their full size."""
        parameters = self.signature.parameters if self.signature and base.passes and base.path.loss is None else {}
        passed = []
        for parameter, hint in parameters.items():
            names = {axis.text for axis in axes_in(hint) if axis.broadcastable}
            others = {axis.text for each in parameters if each != parameter for axis in axes_in(parameters[each])}
            if names & others and self.spent is None:
                outcome = self._run(choices, base.path.trial._replace(stretched=parameter), is_tentative=True)
                passed.append(outcome.passes and outcome.path.loss is None)
                self.assumptions += [f"{parameter} is not broadcast"] * (not passed[-1])
        if passed and all(passed) and base.summary is not None:
            base.summary = base.summary._replace(stretches=True)

    def _call_twice(self, first: Outcome) -> None:
        assert first.build is not None
        outer, allowance[0] = allowance[0], self.terms
        try:
            new_path = functools.partial(self._path, trial=Trial(rank=2))
            self.failures += second_call.failures(new_path, first.path.choices, self.root, first.build)
        except (BudgetError, RecursionError):
            self.spent = Loss(self.root.node, losses.SPENT)
        finally:
            allowance[0] = outer


def _has_negative_size(outcome: Outcome) -> bool:
    failures = [*outcome.path.failures, *(outcome.build.path.failures if outcome.build else ())]
    return any(type(size) is int and size < 0 for each in failures for size in each.sizes)


def _keep_recurring(outcome: Outcome, others: Sequence[Failure]) -> None:
    path = outcome.path
    if dropped := [each for each in path.failures if not _recurs(each, others)]:
        path.failures = [each for each in path.failures if _recurs(each, others)]
        path.loss = path.loss or Loss(dropped[0].node, "an argument's type is unknown")
        outcome.summary = None


def _recurs(failure: Failure, others: Sequence[Failure]) -> bool:
    """Tell whether an error shows in another trial too. One of rank that reads otherwise there is not the same."""
    message = failure.diagnostic.message
    return any(each.trail == failure.trail and (failure.sizes or each.diagnostic.message == message) for each in others)
