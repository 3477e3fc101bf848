"""One case of a contract: what a function does with arguments of some form, in those arguments' symbols."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from shapegrad.checker.contracts.substitution import MismatchError, Substitution
from shapegrad.checker.contracts.unification import Unification
from shapegrad.checker.contracts.variadics import Folding
from shapegrad.checker.interp import failures, losses
from shapegrad.checker.interp.losses import Loss
from shapegrad.checker.interp.path import Condition, Decision, Frame
from shapegrad.checker.values.kinds import MISSING, Tensor, Value
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.symbolic.equalities import judge
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import Symbol, is_vague, symbols_of
from shapegrad.shapes.symbolic.spelling import sides_of


class Summary(NamedTuple):
    parameters: Mapping[str, Value]
    reads: Set[tuple[int, str]]
    """The attributes that were read, by the `id` of their owner. The others may be anything."""
    decisions: Mapping[str, Decision]
    conditions: Sequence[Condition]
    """The requirements with their lines, and the branches that lead to this case."""
    facts: Facts
    """What held at the end. A requirement that is not among these was made under an unknown condition."""
    result: Value
    effects: Sequence[tuple[Instance, str, Value]]
    """The attributes that were assigned."""
    loss: Loss | None
    is_exact: bool
    """Whether reading the body could tell no more, whatever the arguments."""
    is_elementwise: bool
    has_tensors: bool
    depths: Set[Symbol]
    since: int
    """The time at which the body began. An older object that is no argument's cannot be copied."""
    folds: bool = False
    """Whether it serves for any number of axes where it has one for `*batch`."""
    stretches: bool = False
    """Whether it serves where a `#` axis is 1."""


def apply(callee: Frame, summary: Summary, *, is_example: bool, folded: bool = False) -> Value:
    """Return the result of a call, and make its effects, or return `MISSING` and change nothing.

    A call that `is_example` has numbers for all its sizes, and takes no case that reading the body could improve on.
    """
    path, caller, arguments = callee.path, callee.caller, callee.variables
    assert caller is not None and callee.function is not None and callee.function.signature is not None
    hints = callee.function.signature.parameters
    sigma, folding = Substitution(path.facts, summary.since), Folding(path.facts)
    unification = Unification(caller, sigma, summary.reads, summary.decisions)
    try:
        if folded:
            arguments = folding.arguments(hints, arguments, stretches=summary.stretches)  # type: ignore[assignment]
        unification.arguments(summary.parameters, arguments, hints)
        if not summary.is_exact and (unification.knows_more or (unification.has_numbers and is_example)):
            return MISSING
        facts, is_proved = _meet(
            caller, summary, sigma, list(arguments.values()), {*unification.merged, *folding.groups}
        )
        result = sigma.value(summary.result)
        result = folding.unfolded(result) if folded else result
        effects = [(sigma.owner(owner), name, sigma.value(value)) for owner, name, value in summary.effects]
    except MismatchError:
        return MISSING
    path.spend(1 + len(sigma.objects) // 16)
    path.ops += summary.has_tensors
    path.learn(caller, facts)
    path.depths.update(name for each in summary.depths for name in symbols_of(sigma.sizes.get(each, 0)))
    path.joins += not summary.is_exact
    path.axis_ops += not summary.is_elementwise
    for owner, name, value in effects:
        path.heap.store(owner.attributes, name, value)
    if unification.has_unknown:
        losses.lose(caller, "an argument of {} has an unknown size", is_new=False)
    if summary.loss is not None:
        losses.lose(caller, summary.loss.reason, summary.loss.place or losses.place_of(callee, summary.loss.node))
    elif not is_proved:
        losses.lose(caller, "{} has a requirement on a size that is unknown", is_new=False)
    if type(result) is Tensor and result.shape is not None:
        path.seen[result.shape] = None
    return result


def _meet(
    caller: Frame, summary: Summary, sigma: Substitution, arguments: Sequence[Value], composite: Set[Symbol]
) -> tuple[Facts, bool]:
    """Return the caller's facts with the callee's requirements, and whether all of those could be stated.

    Whatever is more than a requirement is left to the reading of the body, which can say where it fails. So is an
    equation on an axis that is `composite`: only the body shows in which order that is split.
    """
    facts, is_proved = caller.path.facts, True
    for role, step, _ in summary.conditions:
        left, right = map(sigma.size, sides_of(step))
        is_equation = step[0] in ("solved", "zeros")
        if composite and is_equation and not composite.isdisjoint(symbols_of(sides_of(step)[0])):
            raise MismatchError
        if facts.is_equal(left, right) if is_equation else _holds(facts, step[0], left, right):
            continue
        if any(name.most is not None for name in symbols_of(left - right)):
            raise MismatchError  # The last batch may be short.
        if is_vague(left - right) and role != "branch":
            is_proved = is_proved and role == "tie"
            continue
        if (
            role != "requirement"
            or not composite.isdisjoint(symbols_of(left - right))
            or not summary.facts.knows(step)
            or (is_equation and 1 in (left, right))
        ):
            raise MismatchError
        if is_equation:
            verdict = judge(facts, left, right, failures.setting(caller, arguments)._replace(in_layer=False))
            facts = verdict.facts
            if verdict.outcome != "requirement":
                raise MismatchError
        else:
            facts = facts.with_bound(left - right) if step[0] == "bounds" else facts.with_different(left, right)
            if facts.is_contradictory():
                raise MismatchError
    return facts, is_proved


def _holds(facts: Facts, field: str, left: Value, right: Value) -> bool:
    return facts.is_nonnegative(left - right) if field == "bounds" else facts.is_different(left, right)
