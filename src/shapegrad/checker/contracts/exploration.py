"""Running every path through a root, and comparing what they found."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

from shapegrad.checker.contracts import excuses, second_call, verdicts
from shapegrad.checker.contracts.runs import Outcome
from shapegrad.checker.contracts.summary import Summary
from shapegrad.checker.contracts.trials import BUDGET, Choices, Trials
from shapegrad.checker.interp import hints, losses
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.losses import Loss
from shapegrad.checker.lints import name

MAX_PATHS = 32
_MAX_CHOICES = 256
"""Paths that only repeat another count too, up to this."""
_MAX_SECOND_CALLS = 3
_MAX_LOST_STEPS = 6000
_MAX_LOST_PATHS = 8
_MAX_LOST_CHOICES = 16
_MAX_IDLE_PATHS = 4
"""The same for a function without shape strings."""


class Exploration(Trials):
    _is_cut_short = True

    @property
    def is_shaped(self) -> bool:
        return self.signature is not None and self.signature.is_shaped

    def run(self) -> None:
        """Run the default path, then those that differ from it in one choice, then in two, and so on."""
        if self.signature is not None and self.signature.is_stub:
            return
        queue: list[Choices] = [{}]
        seen, paths = {frozenset[tuple[str, Hashable]]()}, 0
        for count, choices in enumerate(queue):
            if self.spent is not None or (count and self._is_enough(choices, count, paths)):
                break
            if paths >= MAX_PATHS or (len(queue) > _MAX_CHOICES and count >= _MAX_LOST_CHOICES):
                self.spent = Loss(self.root.node, f"{losses.SPENT}: there are more than {MAX_PATHS} paths")
                break
            outcomes = self.follow(choices, is_lost=self._is_lost())
            paths += not outcomes[0].is_repeat
            for other in (other for outcome in outcomes for other in _alternatives(outcome, choices)):
                if (key := frozenset(other.items())) not in seen:
                    seen.add(key)
                    queue.append(other)
        else:
            self._is_cut_short = self.spent is not None
        self._collect()

    def _is_lost(self) -> bool:
        return any(each.path.loss is not None and each.passes for each in self.outcomes)

    def _is_enough(self, choices: Choices, count: int, paths: int) -> bool:
        """Once no proof is in reach, more paths could only show more errors, and combinations of choices seldom do."""
        errors = [(each, outcome) for outcome in self.outcomes for each in outcome.errors]
        if any(each.relates and not excuses.has_excuse(each, outcome, self.outcomes) for each, outcome in errors):
            return False  # Only all paths can tell whether that is an error.
        if self._promises_nothing():
            is_hopeless = any(each.path.loss for each in self.outcomes) or not self._has_tensors()
            return is_hopeless and (count >= _MAX_IDLE_PATHS or any(each.passes for each in self.outcomes))
        is_hopeless = self._is_lost() or any(not each.relates for each, _ in errors)
        is_long = paths >= _MAX_LOST_PATHS or count >= _MAX_LOST_CHOICES or BUDGET - self.budget > _MAX_LOST_STEPS
        return is_hopeless and (len(choices) > 1 or is_long)

    def _promises_nothing(self) -> bool:
        """Tell whether the root is a function without shape strings, or a constructor in a file without any."""
        if self.signature is not None:
            return not self.is_shaped
        return self.root.cls is not None and not self.outcomes[0].path.is_annotated

    def _has_tensors(self) -> bool:
        declared = (*self.signature.parameters.values(), self.signature.result) if self.signature else ()
        is_building = self.root.function is None and self.root.cls is not None and self.root.cls.is_network
        has_ops = any(each.path.ops for each in self.outcomes)
        return has_ops or is_building or self.root.is_forward or any(map(hints.is_tensor, declared))

    @functools.cached_property
    def cases(self) -> list[Summary]:
        """The contract."""
        return [outcome.summary for outcome in self.outcomes if outcome.summary is not None]

    @functools.cached_property
    def loss(self) -> Loss | None:
        """Why the root is unchecked, if it is."""
        found = [outcome.path.loss for outcome in self.outcomes if outcome.path.loss is not None]
        found += [
            Loss(each.node, "a call meets an error") for each in self.failures if each.is_error and len(each.trail) > 1
        ]
        if self.spent is not None or found:
            return self.spent or min(found, key=lambda loss: loss.line)
        is_dead = self.outcomes and not any(outcome.is_complete for outcome in self.outcomes)
        return Loss(self.root.node, "every path that was tried raises") if is_dead else None

    @functools.cached_property
    def requirements(self) -> tuple[str, ...]:
        return verdicts.requirements(self.outcomes, self.assumptions)

    def _collect(self) -> None:
        """Keep the failures that stand, after comparing the paths."""
        own = [outcome for outcome in self.outcomes if not outcome.is_repeat]
        for outcome in own:
            kept = [each for each in outcome.path.failures if not self._is_excused(each, outcome)]
            if any(each.diagnostic.code == "shape" for each in kept) and "ties" in outcome.path.consulted:
                untied = self._run(outcome.path.choices, outcome.path.trial._replace(ties=False))
                standing = [each for each in untied.path.failures if not self._is_excused(each, untied)]
                kept = name.of_ties(kept, standing, outcome.path)
            if any(each.diagnostic.code in ("shape", "shape-dtype", "shape-name") for each in kept):
                outcome.summary = None
            self.failures += kept
        self.failures += self._narrow if len(self._ranks) == 1 else ()
        cleared = {key for outcome in own for key, failure in outcome.path.suspects.items() if failure is None}
        self.failures += [
            failure
            for outcome in own
            for key, failure in outcome.path.suspects.items()
            if failure and key not in cleared
        ]
        if self.is_shaped and second_call.keeps_state(self.root):
            for outcome in [each for each in own if each.build and each.changes_state][:_MAX_SECOND_CALLS]:
                if not self.failures and self.spent is None:
                    self._call_twice(outcome)

    def _is_excused(self, failure: Failure, outcome: Outcome) -> bool:
        return failure.relates is not None and (
            self._is_cut_short or excuses.has_excuse(failure, outcome, self.outcomes)
        )


def _alternatives(outcome: Outcome, choices: Choices) -> Iterator[Choices]:
    """Yield the choices that agree with a path up to some decision, and take another option there."""
    earlier: dict[str, Hashable] = {}
    for key, decision in outcome.decisions.items():
        for option in decision.options[1:]:
            if option != decision.taken:
                yield {**earlier, key: option}
        if decision.taken != decision.options[0] or key in choices:
            earlier[key] = decision.taken
