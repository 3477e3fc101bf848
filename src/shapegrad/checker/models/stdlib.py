"""What models use of `dataclasses`, `functools`, `itertools`, `operator`, `copy` and `typing`."""

from __future__ import annotations

import ast
import functools
import itertools

from shapegrad.checker.models import builtins, registry, transforms
from shapegrad.checker.models.registry import MODELS, models
from shapegrad.checker.path import Frame
from shapegrad.checker.python import calls, classes, items, loops, operators
from shapegrad.checker.typed import matching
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
from shapegrad.checker.values.objects import Class, Function, Instance, Native, Partial
from shapegrad.shapes.symbolic.sizes import opaque

_MAX_PRODUCT = 128

MODELS["typing.TYPE_CHECKING"] = False
MODELS["builtins.NotImplemented"] = UNKNOWN
MODELS["builtins.__debug__"] = SOME_BOOL
models("typing.cast")(lambda frame, hint, value: matching.cast(frame, hint, value))
models("typing.reveal_type", "tqdm.tqdm", "tqdm.auto.tqdm")(lambda frame, value, **options: value)
models("tqdm.trange")(
    lambda frame, *bounds, **options: calls.call(frame, registry.external("builtins.range"), bounds, {})
)

for _name, _kind in {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "truediv": ast.Div,
    "matmul": ast.MatMult,
}.items():
    models(f"operator.{_name}")(lambda frame, left, right, kind=_kind: operators.binary(frame, kind, left, right))


@models("dataclasses.dataclass", "attrs.define", "attrs.frozen", "pydantic.dataclasses.dataclass")
def _dataclass(frame: Frame, cls: Value = MISSING, /, **options: Value) -> Value:
    if cls is MISSING:
        return Native(_dataclass)
    if isinstance(cls, Class):
        cls.record = "dataclass"
    return cls


@models("dataclasses.field", "attrs.field")
def _field(frame: Frame, **options: Value) -> Value:
    factory = options.get("default_factory", options.get("factory", MISSING))
    return classes.FieldSpecification(options.get("default", MISSING), factory, options.get("init", True))


@models("dataclasses.replace")
def replace(frame: Frame, record: Value, /, **changes: Value) -> Value:
    if not isinstance(record, Instance):
        return UNKNOWN
    kept = {name: value for name, value in record.attributes.items() if name in classes.fields(record.cls)}
    return classes.instantiate(frame, record.cls, (), {**kept, **changes})


@models("functools.partial", takes_runs=True)
def _partial(frame: Frame, function: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return Partial(function, arguments, keywords)


@models("functools.lru_cache")
def _lru_cache(frame: Frame, function: Value = None, /, **options: Value) -> Value:
    return function if isinstance(function, Function) else Native(transforms.unchanged)


@models("functools.reduce")
def _reduce(frame: Frame, function: Value, values: Value, start: Value = MISSING) -> Value:
    entries = items.entries(frame, values)
    if start is MISSING:
        start = items.read(frame, tuple(entries), 0)
        entries = sequences.sliced(frame.path.facts, entries, slice(1, None))
    return loops.folded(frame, entries, start, lambda total, item: calls.call(frame, function, [total, item], {}))


@models("itertools.chain")
def _chain(frame: Frame, *parts: Value) -> Value:
    return List([entry for part in parts for entry in items.entries(frame, part)])


@models("itertools.chain.from_iterable")
def _chain_all(frame: Frame, parts: Value) -> Value:
    entries = items.entries(frame, parts)
    return UNKNOWN if sequences.has_runs(entries) else _chain(frame, *entries)


@models("itertools.pairwise")
def _pairwise(frame: Frame, values: Value) -> Value:
    facts, entries = frame.path.facts, items.entries(frame, values)
    columns = [sequences.sliced(facts, entries, part) for part in (slice(None, -1), slice(1, None))]
    return List(sequences.zipped(facts, columns))


@models("itertools.repeat")
def _repeat(frame: Frame, value: Value, times: Value = None) -> Value:
    return List(sequences.repeated([value], times if is_size(times) else opaque()))


@models("itertools.product")
def _product(frame: Frame, *factors: Value) -> Value:
    columns = [items.entries(frame, factor) for factor in factors]
    count = functools.reduce(lambda total, column: total * sequences.length(column), columns, 1)  # type: ignore[arg-type,return-value]
    if not any(map(sequences.has_runs, columns)) and count <= _MAX_PRODUCT:
        return List(itertools.product(*columns))
    return List([Run((tuple(sequences.any_item(frame.path.facts, column) for column in columns),), count)])


@models("itertools.accumulate")
def _accumulate(frame: Frame, values: Value) -> Value:
    entries = items.entries(frame, values)
    return List(itertools.accumulate(entries)) if all(map(is_size, entries)) else UNKNOWN


@models("random.shuffle")
def _shuffle(frame: Frame, values: Value) -> None:
    if isinstance(values, List):
        frame.path.heap.replace(values, builtins.in_some_order(frame, values, key=UNKNOWN))


@models("copy.copy")
def _copy(frame: Frame, value: Value) -> Value:
    if isinstance(value, Instance) and value.cls.choices is None:
        copy = Instance(value.cls, value.origin)
        copy.attributes.update(value.attributes)
        return copy
    return type(value)(value) if isinstance(value, (List, Table)) else value


@models("copy.deepcopy")
def _deep_copy(frame: Frame, value: Value) -> Value:
    copies: dict[int, Value] = {}

    def copied(value: Value) -> Value:
        if id(value) in copies:
            return copies[id(value)]
        frame.path.spend()
        if type(value) is tuple:
            return tuple(map(copied, value))
        if isinstance(value, Run):
            return Run(copied(value.items), value.count, value.counter)
        copy = copies[id(value)] = _copy(frame, value)
        if isinstance(copy, List):
            copy[:] = map(copied, value)
        elif isinstance(copy, (Table, Instance)):
            table = copy if isinstance(copy, Table) else copy.attributes
            table.update({key: copied(each) for key, each in table.items()})
        return copy

    return copied(value)
