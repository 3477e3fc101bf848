"""Python's built-in functions, but for those on numbers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence

from shapegrad.checker.interp import attributes, branches, calls, classes, hints, items, loops, losses
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import stub
from shapegrad.checker.values import sequences
from shapegrad.checker.values.annotations import Hint
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import flattened
from shapegrad.checker.values.kinds import (
    MISSING,
    OTHER_KEYS,
    OURS,
    SOME_BOOL,
    SOME_INT,
    SOME_STR,
    TORCH,
    UNKNOWN,
    DType,
    Maybe,
    Run,
    Tensor,
    Value,
    is_constant,
    is_guessed,
    is_sequence,
    is_size,
    is_unknown,
    present,
    scalar_type,
)
from shapegrad.checker.values.objects import Class, Descriptor, External, Function, Instance, Native, Partial, Super
from shapegrad.shapes.symbolic.provenance import merged
from shapegrad.shapes.symbolic.sizes import Poly, of_atom, opaque

_NUMBER = ("Number", "Real", "SupportsFloat")
_SEQUENCE = ("Sequence", "Iterable", "Collection", "Sized")
_TYPES = {
    "bool": ("bool", "int", "Integral", "SupportsIndex", *_NUMBER),
    "int": ("int", "Integral", "SupportsIndex", *_NUMBER),
    "float": ("float", *_NUMBER),
    "complex": ("complex", "Number"),
    "str": ("str", *_SEQUENCE),
    "tuple": ("tuple", "Tuple", *_SEQUENCE),
    "list": ("list", "List", "MutableSequence", *_SEQUENCE),
    "dict": ("dict", "Dict", "OrderedDict", "Mapping", "MutableMapping", *_SEQUENCE[1:]),
    "slice": ("slice",),
    "ellipsis": ("EllipsisType",),
    "Tensor": ("Tensor", "Iterable", "Sized"),
    "ndarray": ("ndarray", "Iterable", "Sized"),
    "None": ("NoneType",),
    "dtype": ("dtype", "DType"),
    "function": ("Callable",),
}
"""For each type, the last words of the names of the classes that its values are instances of."""
_EXACT_TYPES = {Tensor: "Tensor", tuple: "tuple", List: "list", Table: "dict", slice: "slice", DType: "dtype"}
_EXACT_TYPES |= {int: "int", Poly: "int", float: "float", str: "str", type(Ellipsis): "ellipsis"}
_CONCRETE = frozenset(
    {
        *_TYPES,
        "Dict",
        "List",
        "Tuple",
        "range",
        "set",
        "frozenset",
        "bytes",
        "ndarray",
        "Parameter",
        "Buffer",
        "Mapping",
    }
)


def _type_name(value: Value) -> str | None:
    if value is None:
        return "None"
    if isinstance(value, str) or getattr(value, "type", None) == "str":
        return "str"
    if type(value) is Tensor and value.library not in (OURS, TORCH):
        return "ndarray"
    if isinstance(value, Instance):
        return "tuple" if value.cls.record == "tuple" else None
    found = (
        "function" if isinstance(value, (Function, Partial)) else _EXACT_TYPES.get(type(value)) or scalar_type(value)
    )
    return found if found in _TYPES else None


@stub("builtins.isinstance")
def is_instance(frame: Frame, value: Value, cls: Value) -> Value:
    if isinstance(cls, Hint) and cls.origin == "union":
        cls = cls.arguments
    if frame.is_library and (kind := _EXACT_TYPES.get(type(value))):  # Most calls are of this sort.
        listed = cls if type(cls) is tuple else (cls,)
        if all(type(each) is External and each.name.startswith(("builtins.", "numpy.")) for each in listed):
            return any(each.name.rpartition(".")[2] in _TYPES[kind] for each in listed)
    if type(cls) is tuple:
        outcomes = [is_instance(frame, value, each) for each in cls]
        return any(each is True for each in outcomes) or (SOME_BOOL if SOME_BOOL in outcomes else False)
    if isinstance(value, Maybe):
        return SOME_BOOL if cls is None or is_instance(frame, value.value, cls) is not False else False
    if is_guessed(value) and not frame.is_library:
        return SOME_BOOL
    if cls is None:
        return SOME_BOOL if is_unknown(value) else value is None
    kind = _type_name(value)
    if isinstance(cls, Class):
        if isinstance(value, Instance):
            return cls in value.cls.lineage or (SOME_BOOL if value.cls.is_open else False)
        return False if kind and not cls.is_open else SOME_BOOL
    if isinstance(cls, DType):
        return False if kind else SOME_BOOL  # one of NumPy's scalar types
    if not isinstance(cls, External):
        return SOME_BOOL
    name = cls.name.rpartition(".")[2]
    if name == "object":
        return True
    if kind is None:
        return False if isinstance(value, Instance) and not value.cls.is_open and name in _CONCRETE else SOME_BOOL
    if kind == "Tensor" and name != kind and hints.is_tensor(cls) and name != "ndarray":  # such as a Parameter
        return SOME_BOOL
    return name in _TYPES[kind]


@stub("builtins.type")
def _type(frame: Frame, value: Value) -> Value:
    if isinstance(value, Instance):
        return value.cls
    if isinstance(value, Class):
        return External("builtins.type")
    kind = None if is_guessed(value) else _type_name(value)
    plain = kind in ("bool", "int", "float", "complex", "str", "tuple", "list", "dict")
    return External(f"builtins.{kind}") if plain else UNKNOWN


@stub("builtins.callable")
def _callable(frame: Frame, value: Value) -> Value:
    if isinstance(value, (Function, Partial, Native, Class)):
        return True
    if isinstance(value, Instance) and value.cls.is_network:
        return True
    return False if _type_name(value) and not is_guessed(value) else SOME_BOOL


@stub("builtins.super")
def _super(frame: Frame, cls: Value = MISSING, instance: Value = MISSING) -> Value:
    if cls is MISSING and frame.function is not None:
        parameters = [*frame.function.node.args.posonlyargs, *frame.function.node.args.args]
        cls, instance = frame.function.owner, frame.variables.get(parameters[0].arg) if parameters else None
    return Super(cls, instance) if isinstance(cls, Class) and isinstance(instance, (Instance, Class)) else UNKNOWN


@stub("builtins.property", "functools.cached_property")
def _property(frame: Frame, getter: Value, *rest: Value) -> Value:
    return Descriptor("property", getter)


stub("builtins.staticmethod")(lambda frame, function: Descriptor("staticmethod", function))
stub("builtins.classmethod")(lambda frame, function: Descriptor("classmethod", function))
stub("builtins.print", takes_runs=True)(lambda *arguments, **keywords: None)
stub("builtins.repr", "builtins.format")(lambda *arguments: SOME_STR)
stub("builtins.bool")(lambda frame, value=False: branches.as_condition(frame, value))


@stub("builtins.getattr")
def _getattr(frame: Frame, owner: Value, name: Value, default: Value = UNKNOWN) -> Value:
    if not isinstance(name, str):
        return UNKNOWN
    found = attributes.find(frame, owner, name)
    if found is not MISSING:
        return found
    return default if _has_attribute(frame, owner, name) is False else UNKNOWN


@stub("builtins.hasattr")
def _has_attribute(frame: Frame, owner: Value, name: Value) -> Value:
    if not isinstance(name, str) or is_guessed(owner):
        return SOME_BOOL
    if is_constant(owner) or is_size(owner):
        return hasattr(0 if is_size(owner) else owner, name)
    if not isinstance(owner, (Instance, Tensor)):
        return SOME_BOOL
    found = attributes.find(frame, owner, name)
    if found is MISSING and frame.is_library:
        return False
    return SOME_BOOL if found is MISSING or found is UNKNOWN else True


@stub("builtins.setattr", "builtins.object.__setattr__")
def _setattr(frame: Frame, owner: Value, name: Value, value: Value) -> None:
    attributes.write(frame, owner, name if isinstance(name, str) else OTHER_KEYS, value)


@stub("builtins.str")
def _str(frame: Frame, value: Value = "") -> Value:
    return str(value) if is_constant(value) or frame.is_library else SOME_STR


@stub("builtins.len")
def _len(frame: Frame, value: Value) -> Value:
    value = present(value)
    if isinstance(value, Tensor):
        if not value.shape:
            losses.lose_operand(frame)
        return merged(value.shape[0], ()) if value.shape else opaque()
    if isinstance(value, (str, frozenset)):
        return len(value)
    if isinstance(value, Instance) and value.cls.record != "tuple":
        length = calls.call(frame, attributes.read(frame, value, "__len__"), [], {})
        return length if is_size(length) else opaque()
    return sequences.length(items.entries(frame, value))


@stub("builtins.range")
def _range(frame: Frame, start: Value, stop: Value = None, step: Value = 1) -> Value:
    facts = frame.path.facts
    if stop is None:
        start, stop = 0, start
    start, stop, step = (bound if is_size(bound) else opaque(least=None) for bound in (start, stop, step))
    if facts.is_nonnegative(step - 1):
        count = (stop - start + step - 1) // step
    elif facts.is_nonnegative(-step - 1):
        count = (start - stop - step - 1) // -step
    else:
        return tuple(sequences.any_number_of(SOME_INT))
    count = 0 if facts.is_nonnegative(-count) else facts.readable(count)
    return tuple(sequences.counted(start, step, count))


stub("builtins.tuple")(lambda frame, values=(): tuple(items.entries(frame, values)))
stub("builtins.list", "builtins.iter")(lambda frame, values=(): List(items.entries(frame, values)))
stub("builtins.reversed")(lambda frame, values: List(sequences.backwards(items.entries(frame, values))))


@stub("builtins.slice")
def _slice(frame: Frame, *bounds: Value) -> Value:
    return slice(*bounds) if 1 <= len(bounds) <= 3 else UNKNOWN


@stub("builtins.next")
def _next(frame: Frame, iterator: Value, default: Value = MISSING) -> Value:
    """An iterator is taken for a list, which does not know how far it was read, unless it was made on the spot."""
    entries = items.entries(frame, iterator)
    node = frame.node
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], (ast.Call, ast.GeneratorExp)):
        if entries and type(entries[0]) is not Run:
            return entries[0]
    elif isinstance(iterator, List):
        rest = sequences.any_number_of(sequences.any_item(frame.path.facts, entries))
        frame.path.heap.replace(iterator, rest)
    return sequences.any_item(frame.path.facts, [*entries, *([] if default is MISSING else [default])])


@stub("builtins.zip", takes_runs=True)
def _zip(frame: Frame, *columns: Value, **options: Value) -> Value:
    facts = frame.path.facts
    if not sequences.has_runs(columns):
        return List(sequences.zipped(facts, [items.entries(frame, column) for column in columns]))
    rows = flattened(columns)  # `zip(*rows)`
    if not all(is_sequence(row) and not sequences.has_runs(row) and len(row) == len(rows[0]) for row in rows):
        return List(sequences.any_number_of(UNKNOWN))
    return List([tuple(sequences.mapped(columns, lambda row, at=at: row[at])) for at in range(len(rows[0]))])  # type: ignore[misc]


@stub("builtins.enumerate")
def _enumerate(frame: Frame, iterable: Value, start: Value = 0) -> Value:
    position = start if is_size(start) else opaque(least=None)
    pairs: list[Value] = []
    for entry in sequences.spelled_out(frame.path.facts, items.entries(frame, iterable)):
        if type(entry) is Run:
            counter = entry.counter or sequences.new_counter(entry.count)
            first = position + len(entry.items) * of_atom(counter)
            pairs.append(Run(tuple((first + at, item) for at, item in enumerate(entry.items)), entry.count, counter))
        else:
            pairs.append((position, entry))
        position = position + sequences.length([entry])
    return List(pairs)


@stub("builtins.map")
def _map(frame: Frame, function: Value, *columns: Value) -> Value:
    rows = sequences.zipped(frame.path.facts, [items.entries(frame, column) for column in columns])
    return loops.mapped(frame, rows, lambda row: calls.call(frame, function, row, {}))


@stub("builtins.filter", "random.sample")
def _some_of(frame: Frame, first: Value, second: Value) -> Value:
    values = first if is_sequence(first) else second
    return List(sequences.any_number_of(sequences.any_item(frame.path.facts, items.entries(frame, values))))


@stub("builtins.sorted")
def in_some_order(frame: Frame, values: Value, *, key: Value = None, reverse: Value = False) -> List:
    entries = tuple(items.entries(frame, values))
    if key is None and is_constant((entries, reverse)):
        try:
            return List(sorted(entries, reverse=bool(reverse)))
        except TypeError:
            pass
    item = sequences.any_item(frame.path.facts, entries)
    return List([Run((SOME_INT if is_size(item) else item,), sequences.length(entries))] if entries else [])


@stub("builtins.set", "builtins.frozenset")
def _set(frame: Frame, values: Value = ()) -> Value:
    members = tuple(items.entries(frame, values))
    return frozenset(members) if members and is_constant(members) else UNKNOWN


def _quantifier(decisive: bool) -> Callable[[Frame, Value], Value]:
    def decide(frame: Frame, values: Value) -> Value:
        entries: Sequence[Value] = items.entries(frame, values)
        conditions = [branches.as_condition(frame, each) for each in flattened(entries)]
        if frame.is_library:  # Our own tests of sizes make requirements, and no paths.
            conditions = [branches.settled(frame, each) for each in conditions]
        if not sequences.has_runs(entries) and any(each is decisive for each in conditions):
            return decisive
        return not decisive if all(each is (not decisive) for each in conditions) else SOME_BOOL

    return decide


stub("builtins.any")(_quantifier(True))
stub("builtins.all")(_quantifier(False))


@stub("builtins.dict", "collections.OrderedDict", takes_runs=True)
def make_dict(frame: Frame, source: Value = (), /, **keywords: Value) -> Table:
    source = present(source)
    if isinstance(source, Table):
        return Table({**source, **keywords})
    table = Table()
    for entry in items.entries(frame, source):
        for pair in flattened([entry]):
            key, value = pair if is_sequence(pair) and len(pair) == 2 else (UNKNOWN, UNKNOWN)
            items.write(frame, table, UNKNOWN if type(entry) is Run else key, value)
    table.update(keywords)
    return table


@stub("builtins.vars", "dataclasses.asdict")
def _fields(frame: Frame, instance: Value) -> Value:
    if isinstance(instance, Instance) and instance.cls.record and classes.fields(instance.cls):
        return Table(attributes.read_all(frame, instance))
    return attributes.exposed(frame, instance)
