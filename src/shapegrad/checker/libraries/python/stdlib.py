"""What models use of `dataclasses`, `functools`, `itertools`, `operator`, `copy` and `typing`."""

from __future__ import annotations

import ast
import functools
import itertools

from shapegrad.checker.interp import attributes, calls, classes, hints, items, loops, matching, operators, stubs
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import VALUES, stub
from shapegrad.checker.libraries.python import builtins
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    SOME_BOOL,
    UNKNOWN,
    Run,
    Value,
    is_size,
)
from shapegrad.checker.values.objects import Class, Function, Instance, Native, Partial, TypeVariable
from shapegrad.checker.values.walking import deep_copy, reachable
from shapegrad.shapes.symbolic.sizes import opaque

_MAX_PRODUCT = 128

VALUES["typing.TYPE_CHECKING"] = False
VALUES["builtins.NotImplemented"] = UNKNOWN
VALUES["builtins.__debug__"] = SOME_BOOL
stub("typing.cast")(lambda frame, hint, value: matching.cast(frame, hint, value))
stub("typing.reveal_type", "tqdm.tqdm", "tqdm.auto.tqdm")(lambda frame, value, **options: value)
stub("tqdm.trange")(lambda frame, *bounds, **options: calls.call(frame, stubs.external("builtins.range"), bounds, {}))

for _name, _kind in {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "truediv": ast.Div,
    "matmul": ast.MatMult,
}.items():
    stub(f"operator.{_name}")(lambda frame, left, right, kind=_kind: operators.binary(frame, kind, left, right))


@stub("jaxtyping.jaxtyped", "beartype.beartype", "typeguard.typechecked", "abc.abstractmethod", "functools.cache")
@stub("typing.overload", "typing.override", "typing.final", "typing.no_type_check", "typing.runtime_checkable")
def unchanged(frame: Frame, function: Value = MISSING, /, **options: Value) -> Value:
    """A decorator, with or without options, that leaves shapes as they are."""
    return Native(unchanged) if function is MISSING else function


@stub("typing.TypeVar")
def _type_variable(frame: Frame, name: Value, *constraints: Value, bound: Value = MISSING, **options: Value) -> Value:
    bounds = constraints if bound is MISSING else (bound,)
    return TypeVariable(tuple([hints.resolved(frame, each) for each in bounds]))


@stub("dataclasses.dataclass", "attrs.define", "attrs.frozen", "pydantic.dataclasses.dataclass")
def _dataclass(frame: Frame, cls: Value = MISSING, /, **options: Value) -> Value:
    if cls is MISSING:
        return Native(_dataclass)
    if isinstance(cls, Class):
        cls.record = "dataclass"
    return cls


@stub("dataclasses.field", "attrs.field")
def _field(frame: Frame, **options: Value) -> Value:
    factory = options.get("default_factory", options.get("factory", MISSING))
    return classes.FieldSpecification(options.get("default", MISSING), factory, options.get("init", True))


@stub("dataclasses.replace")
def replace(frame: Frame, record: Value, /, **changes: Value) -> Value:
    if not isinstance(record, Instance):
        return UNKNOWN
    kept = {
        name: value for name, value in attributes.read_all(frame, record).items() if name in classes.fields(record.cls)
    }
    return classes.instantiate(frame, record.cls, (), {**kept, **changes})


@stub("functools.partial", takes_runs=True)
def _partial(frame: Frame, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return Partial(function, arguments, keywords)


@stub("functools.lru_cache")
def _lru_cache(frame: Frame, function: Value = None, /, **options: Value) -> Value:
    return function if isinstance(function, Function) else Native(unchanged)


@stub("functools.reduce")
def _reduce(frame: Frame, function: Value, values: Value, start: Value = MISSING) -> Value:
    entries = items.entries(frame, values)
    if start is MISSING:
        start = items.read(frame, tuple(entries), 0)
        entries = sequences.sliced(frame.path.facts, entries, slice(1, None))
    return loops.folded(frame, entries, start, lambda total, item: calls.call(frame, function, [total, item], {}))


@stub("collections.deque")
def _deque(frame: Frame, values: Value = ()) -> Value:
    """One with a `maxlen` drops items by itself, and is not followed."""
    return List(items.entries(frame, values))


@stub("itertools.chain")
def _chain(frame: Frame, *parts: Value) -> Value:
    return List([entry for part in parts for entry in items.entries(frame, part)])


@stub("itertools.chain.from_iterable")
def _chain_all(frame: Frame, parts: Value) -> Value:
    entries = items.entries(frame, parts)
    return UNKNOWN if sequences.has_runs(entries) else _chain(frame, *entries)


@stub("itertools.pairwise")
def _pairwise(frame: Frame, values: Value) -> Value:
    facts, entries = frame.path.facts, items.entries(frame, values)
    columns = [sequences.sliced(facts, entries, part) for part in (slice(None, -1), slice(1, None))]
    return List(sequences.zipped(facts, columns))


@stub("itertools.repeat")
def _repeat(frame: Frame, value: Value, times: Value = None) -> Value:
    return List(sequences.repeated([value], times if is_size(times) else opaque()))


@stub("itertools.product")
def _product(frame: Frame, *factors: Value) -> Value:
    columns = [items.entries(frame, factor) for factor in factors]
    count = functools.reduce(lambda total, column: total * sequences.length(column), columns, 1)  # type: ignore[arg-type,return-value]
    if not any(map(sequences.has_runs, columns)) and count <= _MAX_PRODUCT:
        return List(itertools.product(*columns))
    return List([Run((tuple(sequences.any_item(frame.path.facts, column) for column in columns),), count)])


@stub("itertools.accumulate")
def _accumulate(frame: Frame, values: Value) -> Value:
    entries = items.entries(frame, values)
    return List(itertools.accumulate(entries)) if all(map(is_size, entries)) else UNKNOWN


@stub("random.shuffle")
def _shuffle(frame: Frame, values: Value) -> None:
    if isinstance(values, List):
        frame.path.heap.replace(values, builtins.in_some_order(frame, values, key=UNKNOWN))


@stub("copy.copy")
def _copy(frame: Frame, value: Value) -> Value:
    if isinstance(value, Instance) and value.cls.choices is None:
        copy = Instance(value.cls, value.origin)
        copy.attributes.update(attributes.read_all(frame, value))
        copy.arguments = value.arguments
        return copy
    return type(value)(value) if isinstance(value, (List, Table)) else value


@stub("copy.deepcopy")
def _deep_copy(frame: Frame, value: Value) -> Value:
    for each in reachable([value]):
        if type(each) is Instance:
            frame.path.reads.update((id(each), name) for name in each.attributes)
    return deep_copy(value)
