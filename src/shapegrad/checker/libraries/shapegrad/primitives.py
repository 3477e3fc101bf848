"""Where reading the library ends: a primitive's rule, applied to symbols."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from shapegrad.checker.interp import arrays, failures, hooks, losses
from shapegrad.checker.interp.path import Frame, RaisedError
from shapegrad.checker.interp.stubs import stub
from shapegrad.checker.libraries.shapegrad import hosts
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import MISSING, OTHER_KEYS, SOME_BOOL, UNKNOWN, Run, Tensor, Value, present
from shapegrad.checker.values.objects import Instance, Native, Partial, Stub
from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import RuleError, ShapeError
from shapegrad.shapes.spec import Spec
from shapegrad.shapes.symbolic.provenance import InsertedOne
from shapegrad.shapes.symbolic.sizes import Dim, Poly, Symbol, UndecidedError, as_atom, is_vague, opaque, symbols_of
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver

Results: TypeAlias = tuple[Tensor, ...] | None
"""None where not even their number is known."""

_MAX_ODD = 3
_TRIED_RANKS = (7, 1, 2, 3, 4, 5, 6, 0)


class Primitive(Stub):
    __slots__ = ("name", "rule")

    def __init__(self, name: str, rule: Callable[..., Any]) -> None:
        self.name = name
        self.rule = rule

    def attribute(self, frame: Frame, name: str) -> Value:
        return Partial(_ALL_RESULTS, (self,)) if name == "all" else MISSING

    def call(self, frame: Frame, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        results = apply(frame, self, arguments, keywords)
        return results[0] if results else None if results == () else Tensor(None)


@stub("shapegrad.Primitive")
def _define(frame: Frame, name: Value, rule: Value, *parts: Value, **options: Value) -> Value:
    return Primitive(name, rule.target) if isinstance(rule, hosts.Host) and isinstance(name, str) else UNKNOWN


def _all_results(frame: Frame, primitive: Primitive, /, *inputs: Value, **keywords: Value) -> Value:
    results = apply(frame, primitive, inputs, keywords)
    return tuple(sequences.any_number_of(Tensor(None))) if results is None else results


_ALL_RESULTS = Native(_all_results, takes_runs=True)


def apply(frame: Frame, primitive: Primitive, inputs: Sequence[Value], keywords: Mapping[str, Value]) -> Results:
    """Return a primitive's results. If its rule refuses the inputs, report that and raise `RaisedError`."""
    if OTHER_KEYS in keywords:
        losses.lose(frame, f"{primitive.name}: an argument is unknown")
        return None
    for name, value in keywords.items():
        if value is SOME_BOOL:
            return _with_either(frame, primitive, inputs, keywords, name)
    inputs = sequences.spelled_out(frame.path.facts, inputs)
    if sequences.has_runs(inputs):
        return _with_runs(frame, primitive, inputs, keywords)
    if not inputs and "axis" in keywords and frame.path.losses:  # Code that was not followed may have filled the list.
        losses.lose_operand(frame)
        return None
    operands = [present(value) for value in inputs]
    if any(map(_is_several_tensors, operands)):
        hint = "take one of them, as in `x.max(1)[0]` or `output, state = rnn(x)`"
        failures.report(
            frame, Finding(ShapeError(f"{primitive.name}: expected a tensor, not a tuple of them", hint=hint))
        )
        raise RaisedError
    specs = [arrays.spec_of(value) for value in operands]
    try:
        arguments = {name: hosts.to_host(frame, value) for name, value in keywords.items()}
        if None not in specs:
            return _on_specs(frame, primitive, operands, specs, arguments)  # type: ignore[arg-type]
        losses.lose_operand(frame)
        return _at_any_rank(frame, primitive, operands, specs, arguments)
    except UndecidedError as error:
        losses.lose(frame, f"{primitive.name}: {error}", is_new=None not in specs)
        return None


def _is_several_tensors(value: Value) -> bool:
    is_named = type(value) is Instance and value.cls.record == "tuple" and value.cls.is_library
    items = list(value.attributes.values()) if is_named else value if type(value) is tuple else ()
    return bool(items) and type(items[0]) is Tensor and items[0].shape is not None


def _on_specs(
    frame: Frame, primitive: Primitive, operands: Sequence[Value], specs: Sequence[Spec], arguments: Mapping[str, Any]
) -> Results:
    path, stretched = frame.path, None

    def run(sizes: SymbolicSolver) -> Any:
        nonlocal stretched
        counted = [(id(spec), each) for spec, each in zip(specs, operands, strict=True) if type(each) is Tensor]
        sizes.counts = {key: path.counts[each] for key, each in counted if each in path.counts} if path.counts else {}
        found = primitive.rule(sizes, *specs, **arguments)
        if sizes.counts:
            path.counts.update({each: sizes.counts[key] for key, each in counted if key in sizes.counts})
        stretched = sizes.stretched
        return found

    found = arrays.solve(frame, primitive.name, operands, run)
    results = []
    for spec in (found,) if isinstance(found, Spec) else found:
        shape = tuple([path.facts.readable(size) if type(size) is Poly else size for size in _shape_of(spec)])
        if spec.shape is not stretched:
            shape = _without_inherited_ones(shape, specs[1:]) if 1 in shape else shape
            is_uniform = not shape or (bool(specs) and spec.shape is specs[0].shape and "axis" not in arguments)
            path.axis_ops += not is_uniform
        results.append(Tensor(shape, _dtype_of(spec)))
        if specs and specs[0].shape and (getattr(operands[0], "origin", None) is None):
            path.seen[shape] = None
    if path.watched is not None and primitive.rule in hooks.WATCHED:
        shapes: Any = tuple([spec.shape for spec in specs])
        path.watched.append(hooks.Application(primitive.rule, shapes, arguments, (results and results[0].shape) or ()))
    return tuple(results)


def _without_inherited_ones(shape: Sequence[Any], later: Sequence[Spec]) -> tuple[Any, ...]:
    """A 1 that was inserted into a weight or an index does not say that the result is meant to broadcast."""
    inherited = [size for spec in later for size in spec.shape if isinstance(size, InsertedOne)]
    return tuple([1 if any(size is each for each in inherited) else size for size in shape])


def _shape_of(result: Spec) -> tuple[Any, ...]:
    """A rule may hand back, as a size, an argument that is not known."""
    return tuple([opaque() if hosts.is_undecided(size) else size for size in result.shape])


def _dtype_of(result: Spec) -> str:
    """A rule hands back a `dtype` argument as it is, even one that is not known."""
    return result.dtype if isinstance(result.dtype, str) else dtypes.UNKNOWN


def _with_either(
    frame: Frame, primitive: Primitive, inputs: Sequence[Value], keywords: Mapping[str, Value], name: str
) -> Results:
    """Apply a rule with an unknown flag set both ways. It is an error only if both are."""
    path, facts, watched = frame.path, frame.path.facts, frame.path.watched
    outcomes, reported = [], len(path.failures)
    for flag in (True, False):
        path.watched = None if flag else watched
        try:
            outcomes.append(apply(frame, primitive, inputs, {**keywords, name: flag}))
        except RaisedError:
            continue
        finally:
            path.facts, path.watched = facts, watched
    if not outcomes:
        raise RaisedError
    if path.failures[reported:]:
        losses.lose(frame, f"{primitive.name}: `{name}` is unknown")
        del path.failures[reported:]
    return _joined(frame, outcomes)


def _joined(frame: Frame, outcomes: Sequence[Results]) -> Results:
    if any(each is None or len(each) != len(outcomes[0] or ()) for each in outcomes):
        return None
    joined: Results = frame.path.join.all(outcomes)
    return joined


def _with_runs(frame: Frame, primitive: Primitive, inputs: Sequence[Value], keywords: Mapping[str, Value]) -> Results:
    """Sizes grow evenly with the number of inputs, so the results for one and two turns of a run give the rest."""
    index = next(index for index, entry in enumerate(inputs) if type(entry) is Run)
    run = inputs[index]
    items, facts = sequences.items_at(run, opaque()), frame.path.facts
    if len(inputs) == 1 and not is_vague(run.count) and not facts.is_nonnegative(run.count - 1):
        frame.path.learn(frame, facts.with_bound(run.count - 1))  # There must be something to join.
    once, twice = (
        apply(frame, primitive, [*inputs[:index], *turns, *inputs[index + 1 :]], keywords)
        for turns in (items, (*items, *map(_another, items)))
    )
    if not once or not twice:
        return None
    first, second = once[0].shape, twice[0].shape
    if first is None or second is None or len(first) != len(second):
        return None
    return (
        Tensor(tuple([_after(frame, run.count, a, b) for a, b in zip(first, second, strict=True)]), twice[0].dtype),
    )


def _after(frame: Frame, turns: Dim, first: Dim, second: Dim) -> Dim:
    """Return a size after so many turns, from what it is after one and after two."""
    if first == second or not _is_ragged(first):
        return first if first == second else first + (second - first) * (turns - 1)
    batch = as_atom(first)
    is_joined = as_atom(second - first) is not None
    if not (is_joined and isinstance(batch, Symbol) and batch.total is not None and batch.most is not None):
        return opaque()
    return batch.total if frame.path.facts.is_equal(turns, (batch.total + batch.most - 1) // batch.most) else opaque()


def _is_ragged(size: Dim) -> bool:
    return any(name.is_ragged or name.most is not None for name in symbols_of(size))


def _another(item: Value) -> Value:
    """Return another item of the same run, which need not agree with the first in its ragged sizes."""
    if type(item) is not Tensor or item.shape is None:
        return item
    return item.reshaped(tuple([opaque(least=1) if _is_ragged(size) else size for size in item.shape]))


def _dtype_alone(at_rank: Callable[[int], tuple[Results, bool]]) -> Results:
    try:
        return tuple([x.reshaped(None) for x in at_rank(0)[0] or ()]) or None
    except (RuleError, *arrays.UNDECIDED):
        return None


def _at_any_rank(
    frame: Frame,
    primitive: Primitive,
    operands: Sequence[Value],
    specs: Sequence[Spec | None],
    arguments: Mapping[str, Any],
) -> Results:
    """Return what holds whatever the rank of the unknown inputs, such as the shape that `reshape` was given."""
    kinds = [each.dtype if type(each) is Tensor else dtypes.UNKNOWN for each in operands]

    def at_rank(rank: int, odd: int = -1, more: int = 0) -> tuple[Results, bool]:
        """Also tell whether the result is what the inputs broadcast to. The `odd` input gets `more` axes."""
        frame.path.spend()
        shape = tuple([opaque() for _ in range(rank + more)])
        filled = [spec or Spec(shape if at == odd else shape[more:], kinds[at]) for at, spec in enumerate(specs)]
        sizes = SymbolicSolver(frame.path.facts)
        found: Any = primitive.rule(sizes, *filled, **arguments)
        results: Any = (found,) if isinstance(found, Spec) else found
        broadcasts = bool(results) and results[0].shape is sizes.stretched
        return tuple([Tensor(_shape_of(each), _dtype_of(each)) for each in results]), broadcasts

    outcomes: list[Results] = []
    known = max((spec.ndim for spec in specs if spec is not None), default=0)
    unknown = [at for at, spec in enumerate(specs) if spec is None]
    uneven = itertools.product(unknown[:_MAX_ODD] * (len(unknown) > 1), (1, 2))
    for (odd, more), rank in itertools.product([(-1, 0), *uneven], _TRIED_RANKS):
        try:
            results, broadcasts = at_rank(rank, odd, more)
            if broadcasts and known:  # An unknown factor does not erase what is known of the other.
                return at_rank(max(known, frame.path.consult("unknown_rank")))[0]
        except RuleError:
            continue
        except arrays.UNDECIDED:
            return None if len(kinds) > 1 or not rank else _dtype_alone(at_rank)
        outcomes = [_joined(frame, [*outcomes, results])]
        if not outcomes[0] or outcomes[0][0].shape is None:
            break
    return outcomes[0] if outcomes else None
