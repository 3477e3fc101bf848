"""Data sets and loaders. A batch is any one item of the data set, with a first axis for the rows."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from shapegrad.checker.frontend.survey import has_branches, may_stop_early
from shapegrad.checker.interp import arrays, attributes, branches, calls, declarations, hints, items, losses
from shapegrad.checker.interp.bindings import Bindings
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import VALUES, external, stub
from shapegrad.checker.libraries.shapegrad import tensors
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import blurred
from shapegrad.checker.values.kinds import (
    FOREIGN,
    MISSING,
    OTHER_KEYS,
    OURS,
    SOME_INT,
    SOME_STR,
    UNKNOWN,
    Maybe,
    Run,
    Tensor,
    Value,
    is_sequence,
    is_size,
    is_unknown,
    present,
    scalar_type,
)
from shapegrad.checker.values.objects import Class, External, Instance, Native, TypeVariable
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.sizes import Dim, is_vague, opaque, spend, tick
from shapegrad.shapes.symbolic.solver import SymbolicSolver

_MAX_NESTING = 6
_LOADER_OPTIONS = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "num_workers", "collate_fn")
_LOADER_DEFAULTS = {"batch_size": 1, "sampler": None, "batch_sampler": None, "collate_fn": None, "drop_last": False}
_ITEM = TypeVariable(())
CLASSES: dict[str, Class] = {}


def _define(name: str, base: Class | None, **methods: Value) -> Class:
    cls = VALUES[f"shapegrad.{name}"] = CLASSES[name] = Class(
        name, {key: Native(method) for key, method in methods.items()}
    )
    cls.lineage += base.lineage if base else []
    cls.parameters = (_ITEM,)
    return cls


def _keep(frame: Frame, owner: Instance, **values: Value) -> None:
    for name, value in values.items():
        frame.path.heap.store(owner.attributes, name, value)


def _length(frame: Frame, value: Value) -> Dim:
    is_sized = not isinstance(value, Instance) or attributes.find(frame, value, "__len__") is not MISSING
    return calls.call(frame, external("builtins.len"), [value], {}) if is_sized else opaque()


def _any_of(frame: Frame, owner: Value, name: str) -> Value:
    """Return any one of the things that an attribute yields."""
    return sequences.any_item(frame.path.facts, items.entries(frame, attributes.read(frame, owner, name)))


def _nothing(frame: Frame, /, *arguments: Value, **options: Value) -> Value:
    return FOREIGN


def _item(frame: Frame, dataset: Value, index: Value) -> Value:
    """Where the source does not tell, `class Digits(Dataset[Item])` does."""
    if not isinstance(dataset := present(dataset), Instance):
        return items.read(frame, dataset, index)
    if _STREAM in dataset.cls.lineage:
        item = sequences.any_item(frame.path.facts, items.entries(frame, dataset))
    elif (fetch_all := attributes.find(frame, dataset, "__getitems__")) is not MISSING:
        batch = calls.call(frame, fetch_all, [List(sequences.any_number_of(index))], {})
        item = sequences.any_item(frame.path.facts, batch) if isinstance(batch, List) else UNKNOWN
    else:
        item = items.read(frame, dataset, index)
    if is_unknown(item):
        return declarations.promised(hints.specialised(_ITEM, dataset.cls), Bindings(frame))
    return item


def _any_of_the_parts(frame: Frame, joined: Instance, index: Value) -> Value:
    parts = items.entries(frame, attributes.read(frame, joined, "datasets"))
    return sequences.any_item(frame.path.facts, sequences.mapped(parts, lambda part: _item(frame, part, opaque())))


def _add(frame: Frame, first: Instance, second: Value) -> Value:
    return calls.call(frame, _CHAIN if _STREAM in first.cls.lineage else _CONCAT, [(first, second)], {})


def _common_length(frame: Frame, owner: str, parts: Sequence[Tensor]) -> Value:
    lengths = [x.shape[0] for x in parts if x.shape]

    def rule(sizes: SymbolicSolver) -> Dim:
        for length in lengths[1:]:
            sizes.require_equal(lengths[0], length, "numbers of rows")
        return lengths[0] if lengths else opaque()

    return arrays.recovering(arrays.solve)(frame, owner, parts, rule)


def _hold_tensors(frame: Frame, dataset: Instance, *sources: Value) -> None:
    parts = tuple(
        [
            each if type(each) is Tensor and each.library != "numpy" else tensors.from_data(frame, each)
            for each in sources
        ]
    )
    _common_length(frame, "TensorDataset", parts)
    _keep(frame, dataset, tensors=parts)


def _from_each(frame: Frame, parts: Value, index: Value) -> Value:
    if isinstance(parts, Table):
        return Table({key: items.read(frame, part, index) for key, part in parts.items()})
    return tuple(sequences.mapped(items.entries(frame, parts), lambda part: items.read(frame, part, index)))


def _length_of_first(frame: Frame, parts: Value) -> Value:
    return _length(frame, next(iter(parts.values())) if isinstance(parts, Table) else items.read(frame, parts, 0))


def _joined_length(frame: Frame, joined: Instance) -> Value:
    parts = items.entries(frame, attributes.read(frame, joined, "datasets"))
    return opaque() if sequences.has_runs(parts) else sum(_length(frame, part) for part in parts)


def _of_subset(frame: Frame, subset: Instance, index: Value) -> Value:
    return _item(frame, attributes.read(frame, subset, "dataset"), opaque() if is_size(index) else UNKNOWN)


def _hold_parts(frame: Frame, joined: Instance, datasets: Value) -> None:
    _keep(frame, joined, datasets=datasets)


_DATASET = _define("Dataset", None, __init__=_nothing, __add__=_add)
_STREAM = _define("IterableDataset", _DATASET)
_CONCAT = _define(
    "ConcatDataset", _DATASET, __init__=_hold_parts, __getitem__=_any_of_the_parts, __len__=_joined_length
)
_CHAIN = _define(
    "ChainDataset",
    _STREAM,
    __init__=_hold_parts,
    __iter__=lambda frame, self: List(sequences.any_number_of(_any_of_the_parts(frame, self, None))),
)
_SUBSET = _define(
    "Subset",
    _DATASET,
    __init__=lambda frame, self, dataset, indices: _keep(frame, self, dataset=dataset, indices=indices),
    __getitem__=_of_subset,
    __len__=lambda frame, self: _length(frame, attributes.read(frame, self, "indices")),
)
_define(
    "TensorDataset",
    _DATASET,
    __init__=_hold_tensors,
    __getitem__=lambda frame, self, index: _from_each(frame, attributes.read(frame, self, "tensors"), index),
    __len__=lambda frame, self: _length_of_first(frame, attributes.read(frame, self, "tensors")),
)
_define(
    "StackDataset",
    _DATASET,
    __init__=lambda frame, self, /, *parts, **named: _keep(frame, self, datasets=Table(named) if named else parts),
    __getitem__=lambda frame, self, index: _from_each(frame, attributes.read(frame, self, "datasets"), index),
    __len__=lambda frame, self: _length_of_first(frame, attributes.read(frame, self, "datasets")),
)
_SAMPLER = _define("Sampler", None, __init__=_nothing, set_epoch=_nothing)
for _name in ("Sequential", "Random", "SubsetRandom", "WeightedRandom", "Distributed"):
    _define(f"{_name}Sampler", _SAMPLER, __iter__=lambda frame, self: List(sequences.any_number_of(SOME_INT)))
_define(
    "BatchSampler",
    _SAMPLER,
    __init__=lambda frame, self, sampler, batch_size, drop_last: _keep(frame, self, sampler=sampler),
    __iter__=lambda frame, self: List(
        sequences.any_number_of(List(sequences.any_number_of(_any_of(frame, self, "sampler"))))
    ),
)
stub("shapegrad.get_worker_info")(lambda frame: Maybe(FOREIGN))


@stub("shapegrad.random_split")
def _random_split(frame: Frame, dataset: Value, lengths: Value, generator: Value = None) -> Value:
    def part(length: Value) -> Value:
        is_count = is_size(length) and length not in (0, 1)  # These two may be fractions.
        return calls.call(frame, _SUBSET, [dataset, List([Run((SOME_INT,), length if is_count else opaque())])], {})

    return List(sequences.mapped(items.entries(frame, lengths), part))


def _batched(item: Value, rows: Dim | None, library: str, depth: int = 0) -> Value:
    """Return what `default_collate` makes of so many items; or without `rows`, `default_convert` of one."""
    spend(1)
    item = present(item)
    if depth > _MAX_NESTING:
        return UNKNOWN
    if isinstance(item, Tensor):
        shape = item.shape if rows is None or item.shape is None else (rows, *item.shape)
        return Tensor(shape, item.dtype, None, library)
    if is_sequence(item):
        return List(sequences.mapped(item, lambda part: _batched(part, rows, library, depth + 1)))
    if isinstance(item, Table):
        return Table({key: _batched(part, rows, library, depth + 1) for key, part in item.items()})
    if isinstance(item, Instance) and item.cls.record:
        record = Instance(item.cls, item.origin)
        record.attributes.update(_batched(item.attributes, rows, library, depth + 1))
        return record
    if rows is None:
        return item
    if isinstance(item, str) or item is SOME_STR:
        return List([Run((SOME_STR,), rows)])
    kind = scalar_type(item)
    # A number that passes for Python's may be one of NumPy's, of any width.
    return UNKNOWN if kind is None else Tensor((rows,), kind if kind in dtypes.KINDS else dtypes.UNKNOWN, None, library)


def _build_loader(frame: Frame, loader: Instance, /, *arguments: Value, **options: Value) -> None:
    given = dict(zip((*_LOADER_OPTIONS, "pin_memory", "drop_last"), arguments, strict=False))
    # Options that come from `**settings` say nothing of the number of rows.
    is_open = OTHER_KEYS in options or sequences.has_runs(arguments)
    defaults = dict.fromkeys(_LOADER_DEFAULTS, UNKNOWN) if is_open else _LOADER_DEFAULTS
    kept = {name: each for name, each in (defaults | given | options).items() if name is not OTHER_KEYS}
    _keep(frame, loader, **({} if sequences.has_runs(arguments) else kept))


def _rows(frame: Frame, loader: Instance) -> Dim | None:
    """Return the length of any one batch, or None if the items come singly."""
    dataset, size, sampler, batches, drops = (
        branches.settled(frame, attributes.read(frame, loader, name))
        for name in ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last")
    )
    if size is None and batches is None:
        return None
    if batches is not None or not is_size(size):
        return opaque(least=1)
    if size == 1 or drops is True:
        return size  # type: ignore[no-any-return]
    is_stream = isinstance(dataset, Instance) and _STREAM in dataset.cls.lineage
    total = _length(frame, dataset) if sampler is None and drops is False and not is_stream else opaque()
    rows = opaque(least=1) if is_vague(total) else SymbolicSolver(frame.path.facts).batch(total, size)
    return rows if not is_vague(rows) or _reaches_every_batch(frame) else opaque(least=1)


def _reaches_every_batch(frame: Frame) -> bool:
    """Tell whether the loader is in the head of a loop whose every line runs for the last batch too."""
    for loop in frame.module.statements:
        if isinstance(loop, ast.For) and (frame.node is loop or frame.node in ast.walk(loop.iter)):
            callees = {ast.unparse(node.func) for node in ast.walk(loop.iter) if isinstance(node, ast.Call)}
            return not (may_stop_early(loop) or has_branches(loop) or any(name.endswith("zip") for name in callees))
    return False


def _each_batch(frame: Frame, loader: Instance) -> Value:
    rows, since, collate = _rows(frame, loader), tick(), attributes.read(frame, loader, "collate_fn")
    if attributes.read(frame, loader, "batch_sampler") is not None:
        index = sequences.any_item(frame.path.facts, items.entries(frame, _any_of(frame, loader, "batch_sampler")))
    else:
        index = opaque() if attributes.read(frame, loader, "sampler") is None else _any_of(frame, loader, "sampler")
    item = _item(frame, attributes.read(frame, loader, "dataset"), opaque() if is_size(index) else index)
    if collate is None:
        collate = attributes.read(frame, loader, "_convert" if rows is None else "_collate")
    elif rows is not None:
        item = blurred(item, since)  # A collate_fn is there for items that differ.
    if is_unknown(collate):
        losses.lose(frame, "the collate_fn of {} is unknown", is_new=False)
    batch = calls.call(frame, collate, [item if rows is None else List([Run((item,), rows)])], {})
    return (Run((batch,), opaque(least=1)),)


def define_loader(namespace: str, library: str) -> Class:
    """Return the class of loaders whose batches are the arrays of `library`."""

    @stub(f"{namespace}.default_collate")
    def collate(frame: Frame, batch: Value) -> Value:
        entries = items.entries(frame, batch)
        return _batched(sequences.any_item(frame.path.facts, entries), sequences.length(entries), library)

    stub(f"{namespace}.default_convert")(lambda frame, data: _batched(data, None, library))
    members = {
        "__init__": Native(_build_loader, takes_runs=True),
        "__iter__": Native(_each_batch),
        "__len__": Native(lambda frame, loader: opaque(least=1)),
        "_collate": External(f"{namespace}.default_collate"),
        "_convert": External(f"{namespace}.default_convert"),
        **dict.fromkeys(("set_epoch", "state_dict", "load_state_dict"), Native(_nothing)),
    }
    loader = Class("DataLoader", members)
    loader.is_open = True
    return loader


VALUES["shapegrad.DataLoader"] = define_loader("shapegrad", OURS)


_BATCHES = Class(
    "Batches",
    {
        "__iter__": Native(lambda frame, batches: attributes.read(frame, batches, "<items>")),
        "set_epoch": Native(_nothing),
        "__len__": Native(lambda frame, batches: opaque(least=1)),
    },
)
_BATCHES.is_open = True


@stub("shapegrad.Batches")
def _batches(frame: Frame, *sources: Value, batch_size: Value, drop_last: Value = False, **options: Value) -> Value:
    parts, batches = [tensors.from_data(frame, each) for each in sources], Instance(_BATCHES, None)
    total = _common_length(frame, "Batches", parts)
    if not (is_size(batch_size) and is_size(total)) or options.get("world_size", 1) != 1:
        rows: Dim = opaque(least=1)
    else:
        rows = (
            batch_size
            if branches.settled(frame, drop_last) is True
            else SymbolicSolver(frame.path.facts).batch(total, batch_size)
        )
    batch = tuple([Tensor(x.shape and (rows, *x.shape[1:]) if is_size(total) else None, x.dtype) for x in parts])
    batches.attributes["<items>"] = (Run((batch,), opaque(least=1)),)
    return batches
