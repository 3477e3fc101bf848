"""The objects that a call reaches from outside, each read of them, and each change to them.

An object is from outside if it was read from one that is: the roots are the arguments, and the globals and cells of
the functions that run. Any other object is the call's own. What a place holds is a constant until it is seen to vary.
Then an object is followed through its place, and a number is replaced there by a symbolic one until the call ends.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Hashable
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.callers import user_line
from shapegrad.core.deferred import Deferred
from shapegrad.core.dtypes import NAMES
from shapegrad.core.memory import array_of
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.formulas.environment import Environment
from shapegrad.formulas.numbers import KINDS, is_number, pinned, symbolic, to_terms
from shapegrad.graph.python import _reads
from shapegrad.graph.python.anatomy import (
    ABSENT,
    ATOMS,
    CONTAINERS,
    is_immutable,
    is_numpys,
    is_sealed,
    native_base,
    snapshot,
)

Getter: TypeAlias = Callable[[Any, Any], Any]
Setter: TypeAlias = Callable[[Any, Any, Any], object]

_LONG_TUPLE = 64


@dataclasses.dataclass(eq=False, slots=True, repr=False)
class Found:
    """An object from outside."""

    value: Any
    name: str
    path: int
    """Stands for the way that it was reached, alike in every recording."""
    varies: bool = False
    is_argument: bool = False
    places: dict[tuple[Getter, Any], Any] = dataclasses.field(default_factory=dict)
    """What the call has got from, or put into, each place so far."""
    tensor: Tensor | None = None
    """What stands for an array."""
    before: Any = None
    """What a container held at first, once it has been changed."""
    is_read: bool = False
    """Whether all that a container held has been read."""
    is_rewritten: bool = False
    """Whether a container was changed in a way that only its final contents tell."""
    appended: int = 0
    indices: dict[int, int] = dataclasses.field(default_factory=dict)
    """How each position of a list was spelled: from the front, or from the back."""
    symbolic_keys: list[Any] = dataclasses.field(default_factory=list)
    """Those under which something was stored."""

    def original(self) -> Any:
        return self.value if self.before is None else self.before

    def will_change(self) -> None:
        if self.before is None and native_base(type(self.value)) in CONTAINERS:
            self.before = snapshot(self.value)


class Read(NamedTuple):
    """A guard on `getter(owner, key)`.

    | `outcome` | What it gives must be | `expected` |
    |---|---|---|
    | `"same"` | the same | the value |
    | `"object"` | of the same type, and is known from here on as | a `Found` |
    | `"alias"` | the very object that is already known as | a `Found` |
    | `"number"` | of the same type, and is known from here on as | a symbol |
    | `"layout"` | a tuple of these sizes, of which a new symbol takes any above 1 | polynomials |
    """

    getter: Getter
    owner: Found
    key: object
    outcome: Literal["same", "object", "alias", "number", "layout"]
    expected: Any
    name: str
    line: str = ""
    """Only where the place has been seen to change."""


class Effect(NamedTuple):
    """A change that a replay repeats, as `function(*arguments)`."""

    function: Callable[..., object]
    arguments: tuple[Any, ...]
    owner: Found | None = None


class Altered(NamedTuple):
    """A place that the call wrote to, or that holds a stand-in."""

    getter: Getter
    setter: Setter
    owner: Found
    key: object
    original: object


class History:
    """What the recordings of one function have found in each place."""

    def __init__(self) -> None:
        self.varying: set[Hashable] = set()
        self.opaque: set[str] = set()
        """The custom ops that a graph cannot follow into."""
        self._seen: dict[Hashable, Hashable] = {}

    def has_varied(self, path: Hashable, value: object) -> bool:
        place, mark = (path, id(type(value))), _mark(value)
        if self._seen.setdefault(place, mark) != mark:
            self.varying.add(place)
        return place in self.varying


def place_of(found: Found) -> Hashable:
    """Return how a history knows where an object was found."""
    return found.path, id(type(found.value))


def _mark(value: Any) -> Hashable:
    if type(value) in ATOMS:
        return hash(value) if type(value) in (str, bytes) else value
    return hash(tuple(map(_mark, value))) if type(value) is tuple else id(value)


def can_vary(value: Any) -> bool:
    """Tell whether another object can take this one's place in a replay: all that is used of it is read in turn."""
    kind = type(value)
    if kind is tuple:
        return len(value) <= _LONG_TUPLE or not ATOMS.issuperset(map(type, value))
    if kind is FunctionType:
        return not is_numpys(value)
    return not (issubclass(kind, MethodWrapperType | enum.Enum | np.dtype) or is_sealed(native_base(kind)))


class Client(Protocol):
    """Whoever traces the call's tensors."""

    def reached(self, tensor: Found) -> None:
        """The call has reached a tensor from outside."""

    def share(self, view: Array, array: Found) -> None:
        """A tensor is about to be made on `view`, which is all of an array from outside."""

    def will_read_array(self, array: Array) -> None:
        """Python or NumPy is about to see the values of an array."""

    def made_from(self, tensor: Tensor, numbers: Any) -> None:
        """`tensor` holds these nested numbers, some of them symbolic."""

    def refuse(self, reason: str) -> None:
        """The call does what cannot be repeated without it. `reason` follows "because"."""

    def postpone(self, reason: str) -> None:
        """The same, where the next call may well be different."""


class Heap:
    def __init__(self, environment: Environment, history: History | None, client: Client) -> None:
        """Without a `history`, all that the call finds counts as a constant."""
        self.environment, self.history, self.client = environment, history, client
        self.known: dict[int, Found] = {}
        """By `id`. A stand-in leads to what it stands for."""
        self.effects: dict[Hashable, Effect] = {}
        self.altered: dict[Hashable, Altered] = {}
        self.arrays: dict[Found, tuple[object, str]] = {}
        """Each array whose values were read, with them and the line."""
        self.originals: dict[int, tuple[object, object]] = {}
        """Each stand-in for a tuple or an array, by `id`, with its original."""
        self.generators: dict[int, object] = {}
        """By `id`: the generators of random numbers that the call made from a seed, and so draws alike from."""
        self.reads_live: list[str] | None = None
        """Set inside code that each replay will run again. It collects the names of changed places that this meets."""

    def adopt(self, value: object, name: str) -> Found:
        """Return an object that is the same on every call, such as a class or a module's globals."""
        if (found := self.known.get(id(value))) is None:
            found = self.known[id(value)] = Found(value, name, id(value))
            self._visit(found, can_stand=False)
        return found

    def root(self, value: object, name: str) -> Found:
        """Return an object that each call brings."""
        found = self.known[id(value)] = Found(value, name, hash(name), varies=True, is_argument=True)
        return found

    def read(
        self,
        getter: Getter,
        owner: Found,
        key: Any,
        name: str,
        setter: Setter | None = None,
        *,
        varies: bool = False,
        source: object = ABSENT,
    ) -> Any:
        """Note that the call depends on `getter(owner, key)`, and return that, or what stands in for it.

        A stand-in needs a `setter` to put it in its place, or `varies`, if the caller hands it on. `source` is read
        in place of an owner that has changed.
        """
        place = getter, key
        if self.reads_live is not None and (owner.varies or (id(owner), place) in self.effects):
            self.reads_live.append(name)
        if place in owner.places:
            return owner.places[place]
        value = getter(owner.value if source is ABSENT else source, key)
        if self.reads_live is not None:
            if type(value) not in ATOMS and value is not ABSENT:
                self.adopt(value, name)
            return value
        owner.places[place] = value
        given = self.note(getter, owner, key, value, name, can_stand=varies or setter is not None, varies=varies)
        if given is not value:
            owner.places[place] = given
            if setter is not None:
                self._alter(getter, setter, owner, key, value)
                setter(owner.value, key, given)
        return given

    def require(self, getter: Getter, owner: Found, key: Any, name: str) -> None:
        """Note that `getter(owner, key)` must stay the same, though the call does not get to see it."""
        if self.reads_live is None:
            self.environment.log.append(Read(getter, owner, key, "same", getter(owner.value, key), name))

    def note(
        self, getter: Getter, owner: Found, key: Any, value: Any, name: str, *, can_stand: bool, varies: bool = False
    ) -> Any:
        """Do what `read` does, for a `value` that the caller has read."""
        kind, log = type(value), self.environment.log
        path = hash((owner.path, getter, self._path_of(key)))
        if self.history is None:
            key, varies, has_varied = pinned(key), False, False
        else:
            key, has_varied = to_terms(key), self.history.has_varied(path, value)
        line = user_line() if has_varied else ""
        if kind in KINDS:
            value = pinned(value)
            kind = type(value)
        if kind in ATOMS or value is ABSENT:
            if (varies or has_varied) and can_stand and is_number(value) and self.environment.thread:
                term = self.environment.new(name, value)
                log.append(Read(getter, owner, key, "number", term, name, line))
                return symbolic(self.environment, term)
            if owner.varies or not _is_fixed(getter, owner):
                log.append(Read(getter, owner, key, "same", value, name, line))
            return value

        found = None if issubclass(kind, tuple) else self.known.get(id(value))
        if is_new := found is None:
            is_argument = owner.is_argument and _is_argument_part(value)
            varies = (varies or has_varied or is_argument) and can_vary(value)
            found = self.known[id(value)] = Found(value, name, path, varies=varies, is_argument=is_argument)
        assert found is not None
        if found.varies:
            log.append(Read(getter, owner, key, "object" if is_new else "alias", found, name, line))
        elif owner.varies or not _is_fixed(getter, owner):
            log.append(Read(getter, owner, key, "same", value, name, line))
        if owner.is_argument and can_stand and is_plain_array(value):
            return self.tensor_on(found)
        return self._visit(found, can_stand=can_stand) if is_new else value

    def has_grown(self, container: Found) -> bool:
        """Tell whether a sequence has been seen at several lengths. Its items are then unlikely to stay."""
        place = hash((container.path, _reads.length, None)), id(int)
        return self.history is not None and place in self.history.varying

    def tensor_on(self, array: Found) -> Tensor:
        """Return the tensor that stands for an array from outside."""
        if array.tensor is None:
            array.tensor = wrap(np.asarray(array.value).view())
            self.originals[id(array.tensor)] = array.tensor, array.value
            self.client.share(array_of(array.tensor), array)
        return array.tensor

    def _path_of(self, key: object) -> Hashable:
        if type(key) in ATOMS:
            return key
        if type(key) is tuple:
            return tuple(map(self._path_of, key))
        if (found := self.known.get(id(key))) is not None:
            return found.path
        return id(key) if type(key).__name__.endswith("_descriptor") else None

    def _visit(self, found: Found, *, can_stand: bool) -> Any:
        """Read at once what the call may come to see without a read of its own."""
        value, kind = found.value, type(found.value)
        if not found.varies and not is_immutable(kind) and not issubclass(kind, type | Tensor):
            self.require(_reads.kind, found, None, f"type({found.name})")
        if issubclass(kind, Deferred):
            self.read(_reads.slot, found, vars(Deferred)["_parts"], found.name)
        elif issubclass(kind, Tensor):
            self.client.reached(found)
        elif issubclass(kind, tuple):
            return self.visit_tuple(found, can_stand=can_stand and (kind is tuple or hasattr(kind, "_fields")))
        elif kind is MethodType:
            self.read(_reads.slot, found, vars(MethodType)["__self__"], found.name.rpartition(".")[0] or found.name)
            self.read(_reads.slot, found, vars(MethodType)["__func__"], found.name)
        elif kind in (BuiltinMethodType, MethodWrapperType) and type(value.__self__) is not ModuleType:
            self.read(getattr, found, "__self__", found.name.rpartition(".")[0] or found.name)
        return value

    def visit_tuple(self, found: Found, *, can_stand: bool, names: tuple[str, ...] = ()) -> Any:
        """Return the tuple, or one like it with stand-ins."""
        value = found.value
        items = list(tuple.__iter__(value))
        if not found.varies and not can_vary(value):
            return value
        if found.varies:
            self.read(_reads.length, found, None, f"len({found.name})")
        names = names or getattr(type(value), "_fields", ())
        given = []
        for index, item in enumerate(items):
            name = names[index] if index < len(names) else f"{found.name}[{index}]"
            given.append(self.note(_reads.item, found, index, item, name, can_stand=can_stand))
        if all(new is old for new, old in zip(given, items, strict=True)):
            return value
        twin = tuple.__new__(type(value), given)
        self.originals[id(twin)] = twin, value
        return twin

    def write(self, getter: Getter, setter: Setter, owner: Found, key: Any, value: object) -> None:
        """Note that the call is about to do `setter(owner, key, value)`. A value that is `ABSENT` deletes."""
        place = getter, key
        self._alter(getter, setter, owner, key, getter(owner.value, key))
        owner.places[place] = value
        earlier = self.effects.get((id(owner), place))
        if earlier is not None and (value is ABSENT or earlier.arguments[2] is ABSENT):
            self.keep_effects(owner)  # A dict's order depends on both.
        self.effect(Effect(setter, (owner.value, key, value), owner), (id(owner), place))

    def has_replaced(self, module: ModuleType, name: str) -> bool:
        """Tell whether the call has put another object in the place of a module's variable, for now."""
        altered = self.altered.get((id(self.known.get(id(vars(module)))), _reads.item, name))
        return altered is not None and altered.original is not vars(module).get(name)

    def keep_effects(self, owner: Found) -> None:
        """Let no later change take the place of those that were made to `owner` so far."""
        self.effects = {(object() if effect.owner is owner else at): effect for at, effect in self.effects.items()}

    def effect(self, effect: Effect, place: Hashable = None) -> None:
        """Note a change. It takes the place of an earlier one to the same `place`."""
        if self.reads_live is not None:
            self.reads_live.append("" if effect.owner is None else effect.owner.name)
        self.effects[object() if place is None else place] = effect

    def _alter(self, getter: Getter, setter: Setter, owner: Found, key: Any, original: object) -> None:
        owner.will_change()
        self.altered.setdefault((id(owner), getter, key), Altered(getter, setter, owner, key, original))


def _is_fixed(getter: Getter, owner: Found) -> bool:
    """Tell whether a place can hold nothing else for as long as its owner lives."""
    kind = type(owner.value)
    return kind is MethodType or kind is BuiltinMethodType or (issubclass(kind, tuple) and getter is _reads.item)


def is_plain_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and value.dtype in NAMES


def _is_argument_part(value: object) -> bool:
    """Tell whether this is what people pass anew on each call: a tensor, an array, or something that holds them."""
    kind = type(value)
    if issubclass(kind, Tensor | np.ndarray | tuple | list | dict | SimpleNamespace):
        return True
    return dataclasses.is_dataclass(kind) and _reads.lookup(kind, "forward") is ABSENT
