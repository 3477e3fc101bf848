"""The requirements of a function, from the paths through it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from shapegrad.checker.contracts.runs import Outcome
from shapegrad.checker.interp.path import Condition, Decision
from shapegrad.shapes.symbolic.facts import is_evident
from shapegrad.shapes.symbolic.sizes import Symbol, as_atom, in_names, is_vague
from shapegrad.shapes.symbolic.spelling import sides_of, spell_step


def requirements(tried: Sequence[Outcome], assumptions: Sequence[str]) -> tuple[str, ...]:
    """Return what a proof rests on, as Python conditions. One that only some paths need names the others first."""
    complete = [outcome for outcome in tried if outcome.is_complete and not outcome.is_repeat]
    needing: dict[str, list[Outcome]] = {}
    for outcome in complete:
        path = outcome.path
        pinned = [
            each.spell(each.taken, True)
            for each in outcome.decisions.values()
            if len(each.options) == 1 and each.is_tested and each.taken is not None
        ]
        for text in dict.fromkeys([*spell_conditions(path.conditions), *path.assumptions, *pinned]):
            needing.setdefault(text, []).append(outcome)
    texts = [_conditional(text, outcomes, complete) for text, outcomes in needing.items()]
    raising = [outcome for outcome in tried if not outcome.is_complete and not outcome.errors]
    texts += [" or ".join(exits) for outcome in raising if complete and (exits := _ways_out([outcome], complete))]
    return tuple(dict.fromkeys([*filter(None, texts), *assumptions]))


def spell_conditions(conditions: Iterable[Condition]) -> Iterator[str]:
    """Yield the requirements, but for those that go without saying or follow from another."""
    steps = [step for role, step, _ in conditions if role == "requirement"]
    gaps = [in_names(left - right) for left, right in map(sides_of, steps)]
    bounds = [gap for step, gap in zip(steps, gaps, strict=True) if step[0] == "bounds" and not is_vague(gap)]
    for step, gap in zip(steps, gaps, strict=True):
        is_plain = step[0] == "bounds" and (
            is_evident(gap)
            or type(as_atom(gap)) is Symbol
            or any(other != gap and is_evident(gap - other) and not is_evident(other - gap) for other in bounds)
        )
        left, right = (str(in_names(side)) for side in sides_of(step))
        if not is_vague(gap) and gap != 0 and not is_plain and left != right:
            yield spell_step(step)


def _conditional(text: str, needing: Sequence[Outcome], complete: Sequence[Outcome]) -> str:
    exits = _ways_out(needing, [outcome for outcome in complete if outcome not in needing])
    is_branch = all(
        any(each.spell(each.taken, True) == text and len(each.options) > 1 for each in one.decisions.values())
        for one in needing
    )
    return "" if is_branch else " or ".join(dict.fromkeys([*exits, text]))


def _ways_out(these: Sequence[Outcome], others: Sequence[Outcome]) -> list[str]:
    """Return conditions of which each rules all of `these` paths out, and leads to some of the `others`."""
    shared: dict[str, Decision] = {
        key: decision
        for key, decision in these[0].decisions.items()
        if all(key in each.decisions and each.decisions[key].taken == decision.taken for each in these)
    }
    differing = [
        decision
        for key, decision in shared.items()
        if any(key in other.decisions and other.decisions[key].taken != decision.taken for other in others)
    ]
    return [decision.spell(decision.taken, False) for decision in differing]
