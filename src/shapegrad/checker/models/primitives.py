"""Where reading the library ends: a primitive's rule, applied to symbols."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from shapegrad.checker import failures
from shapegrad.checker.models import hosts
from shapegrad.checker.models.registry import models, replaces
from shapegrad.checker.path import Frame, RaisedError
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import (
    OTHER_KEYS,
    SOME_BOOL,
    UNKNOWN,
    Ratio,
    Run,
    Tensor,
    Value,
    is_guessed,
    present,
    scalar_type,
)
from shapegrad.checker.values.objects import Host, Primitive
from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import RuleError, with_operands
from shapegrad.shapes.spec import Spec
from shapegrad.shapes.symbolic.sizes import Dim, Poly, UndecidedError, is_vague, opaque, symbols_of
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver
from shapegrad.shapes.symbolic.suspicions import CREATED_ONE, CreatedOne, InsertedOne

Results: TypeAlias = tuple[Tensor, ...] | None
"""None where not even their number is known."""

_TRIED_RANKS = (7, 1, 2, 3, 4, 5, 6, 0)
_STEPS_PER_RULE = 4


@models("shapegrad.Primitive")
def _define(frame: Frame, name: Value, rule: Value, *parts: Value, **options: Value) -> Value:
    return Primitive(name, rule.target) if isinstance(rule, Host) and isinstance(name, str) else UNKNOWN


def first_result(frame: Frame, primitive: Primitive, inputs: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    results = apply(frame, primitive, inputs, keywords)
    return results[0] if results else Tensor(None)


@replaces("shapegrad.Primitive.all", takes_runs=True)
def _all_results(frame: Frame, primitive: Primitive, /, *inputs: Value, **keywords: Value) -> Value:
    results = apply(frame, primitive, inputs, keywords)
    return tuple(sequences.any_number_of(Tensor(None))) if results is None else results


def apply(frame: Frame, primitive: Primitive, inputs: Sequence[Value], keywords: Mapping[str, Value]) -> Results:
    """Return a primitive's results. If its rule refuses the inputs, report that and raise `RaisedError`."""
    if OTHER_KEYS in keywords:
        return None
    for name, value in keywords.items():
        if value is SOME_BOOL:
            return _with_either(frame, primitive, inputs, keywords, name)
    inputs = sequences.spelled_out(frame.path.facts, inputs)
    if sequences.has_runs(inputs):
        return _with_runs(frame, primitive, inputs, keywords)
    operands = [present(value) for value in inputs]
    specs = [_spec(value) for value in operands]
    try:
        arguments = {name: hosts.to_host(frame, _whole(primitive, value)) for name, value in keywords.items()}
        if None in specs:
            return _at_any_rank(frame, primitive, operands, specs, arguments)
        return _on_specs(frame, primitive, operands, [spec for spec in specs if spec is not None], arguments)
    except UndecidedError as error:
        if None not in specs:
            frame.path.lost = frame.path.lost or f"{primitive.name}: {error}"
        return None


def _whole(primitive: Primitive, value: Value) -> Value:
    """`arange(0.0, n)` is as long as `arange(0, n)`."""
    if primitive.name != "arange":
        return value
    if isinstance(value, Ratio) and value.is_whole():
        return value.numerator
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _spec(value: Value) -> Spec | None:
    if type(value) is Tensor:
        return None if value.shape is None else Spec(value.shape, value.dtype)
    kind = None if is_guessed(value) else scalar_type(value)
    return None if kind is None else Spec((), dtypes.DEFAULTS.get(kind, dtypes.UNKNOWN), weak=True)


def _on_specs(
    frame: Frame, primitive: Primitive, operands: Sequence[Value], specs: Sequence[Spec], arguments: Mapping[str, Any]
) -> Results:
    path = frame.path
    if primitive.name == "squeeze" and arguments["axis"] is None:
        path.guesses += 1
        if any(map(_may_be_one, specs[0].shape)):
            raise UndecidedError("a size may or may not be 1")

    def run(sizes: SymbolicSolver) -> Any:
        counted = [(id(spec), each) for spec, each in zip(specs, operands, strict=True) if type(each) is Tensor]
        sizes.counts = {key: path.counts[each] for key, each in counted if each in path.counts}
        found = primitive.rule(sizes, *specs, **arguments)
        path.counts.update({each: sizes.counts[key] for key, each in counted if key in sizes.counts})
        return found

    found = solve(frame, primitive.name, operands, run)
    respell = _respelling(primitive, arguments)

    def size_of(size: Any) -> Dim:
        if isinstance(size, Poly):
            return path.facts.readable(size)
        return respell(size) if size == 1 else size

    results = []
    for spec in (found,) if isinstance(found, Spec) else found:
        results.append(Tensor(shape := tuple(map(size_of, spec.shape)), _dtype_of(spec)))
        if specs and specs[0].shape:
            path.seen[shape] = None
    return tuple(results)


def _may_be_one(size: Any) -> bool:
    """A name is not 1, but a model that is passed in may well have been built with one output."""
    return is_vague(size) or {name.kind for name in symbols_of(size)} == {"given"}


def _dtype_of(result: Spec) -> str:
    """A rule hands back a `dtype` argument as it is, even one that is not known."""
    return result.dtype if isinstance(result.dtype, str) else dtypes.UNKNOWN


def _respelling(primitive: Primitive, arguments: Mapping[str, Any]) -> Callable[[int], int]:
    """A 1 in a new tensor's shape is there on purpose, but not the column that a product inherits from a weight."""
    if primitive.name in ("matmul", "einsum", "embedding"):
        return lambda one: 1 if isinstance(one, CreatedOne) else one
    if primitive.name in ("gather", "take_along_axis"):  # The 1 was inserted for the sake of the index.
        return int
    if "shape" in arguments and "dtype" in arguments:
        return lambda one: CREATED_ONE if isinstance(one, InsertedOne) else one
    return lambda one: one


def solve(frame: Frame, op: str, operands: Sequence[Value], rule: Callable[[SymbolicSolver], Any]) -> Any:
    """Return what `rule` does, and keep its requirements. Raise `RaisedError` after an error, or `UndecidedError`."""
    path = frame.path
    path.has_tensors = True
    path.spend(_STEPS_PER_RULE)
    sizes = SymbolicSolver(path.facts, functools.partial(failures.setting, frame, operands))
    refused = False
    try:
        result = rule(sizes)
    except RuleError as error:
        refused = True
        if not sizes.findings or sizes.findings[-1].error is not error:
            sizes.findings.append(Finding(error))
    except hosts.UNDECIDED as error:
        raise UndecidedError(error if isinstance(error, UndecidedError) else "an argument is unknown") from None
    for finding in sizes.findings[-1:] if refused else sizes.findings:
        specs = [spec for spec in map(_spec, operands) if spec is not None]
        failures.report(frame, finding._replace(error=with_operands(finding.error, op, specs)), operands)
    if refused:
        raise RaisedError
    path.facts = sizes.facts
    return result


def _with_either(
    frame: Frame, primitive: Primitive, inputs: Sequence[Value], keywords: Mapping[str, Value], name: str
) -> Results:
    """Apply a rule with an unknown flag set both ways. It is an error only if both are."""
    path, facts = frame.path, frame.path.facts
    outcomes, reported = [], len(path.failures)
    for flag in (True, False):
        try:
            outcomes.append(apply(frame, primitive, inputs, {**keywords, name: flag}))
        except RaisedError:
            continue
        path.facts = facts
    if not outcomes:
        raise RaisedError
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
    items = sequences.items_at(run, opaque())
    once, twice = (
        apply(frame, primitive, [*inputs[:index], *items * turns, *inputs[index + 1 :]], keywords) for turns in (1, 2)
    )
    if not once or not twice:
        return None
    first, second = once[0].shape, twice[0].shape
    if first is None or second is None or len(first) != len(second):
        return None
    shape = [a if a == b else a + (b - a) * (run.count - 1) for a, b in zip(first, second, strict=True)]
    return (Tensor(tuple(shape), twice[0].dtype),)


def _at_any_rank(
    frame: Frame,
    primitive: Primitive,
    operands: Sequence[Value],
    specs: Sequence[Spec | None],
    arguments: Mapping[str, Any],
) -> Results:
    """Return what holds whatever the rank of an unknown input, such as the shape that `reshape` was given."""
    kinds = [each.dtype if type(each) is Tensor else dtypes.UNKNOWN for each in operands]
    if primitive.name == "squeeze":
        return (Tensor(None, kinds[0]),)
    if specs.count(None) > 1:
        return _dtype_alone(frame, primitive, kinds, specs, arguments)
    dtype = kinds[specs.index(None)]
    outcomes: list[Results] = []
    for rank in _TRIED_RANKS:
        frame.path.spend()
        filled = [spec or Spec(tuple([opaque() for _ in range(rank)]), dtype) for spec in specs]
        try:
            found: Any = primitive.rule(SymbolicSolver(frame.path.facts), *filled, **arguments)
        except RuleError:
            continue
        except hosts.UNDECIDED:
            return None
        results: Any = (found,) if isinstance(found, Spec) else found
        outcomes = [_joined(frame, [*outcomes, tuple([Tensor(each.shape, _dtype_of(each)) for each in results])])]
        if not outcomes[0] or outcomes[0][0].shape is None:
            break
    return outcomes[0] if outcomes else None


def _dtype_alone(
    frame: Frame, primitive: Primitive, kinds: Sequence[str], specs: Sequence[Spec | None], arguments: Mapping[str, Any]
) -> Results:
    """Return a result of unknown shape. Its dtype does not depend on the shapes, so any that fit will do."""
    shape = (opaque(), opaque())
    filled = [spec or Spec(shape, kind) for spec, kind in zip(specs, kinds, strict=True)]
    try:
        found = primitive.rule(SymbolicSolver(frame.path.facts), *filled, **arguments)
    except (RuleError, *hosts.UNDECIDED):
        return None
    return (Tensor(None, _dtype_of(found)),) if isinstance(found, Spec) else None
