"""Putting a call's own sizes and objects in the place of a contract's."""

from __future__ import annotations

from shapegrad.checker.interp.bindings import DECLARED
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import Choice, DType, Maybe, OneOf, Ratio, Run, Site, Tensor, Unknown, Value
from shapegrad.checker.values.objects import Class, Descriptor, External, Function, Instance, Native, Partial, Stub
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.provenance import InsertedOne, MergedInt, NewAxis, factors_of, merged
from shapegrad.shapes.symbolic.sizes import (
    Dim,
    Poly,
    Symbol,
    UndecidedError,
    as_atom,
    of_atom,
    substitute,
    symbol,
    symbols_of,
)

_UNCHANGED = frozenset(
    {int, float, bool, str, complex, bytes, frozenset, type(None), type(Ellipsis), InsertedOne, NewAxis}
    | {DType, External, Native, Class, Descriptor}
)


class MismatchError(Exception):
    """This case of a contract does not serve this call."""


class Substitution:
    def __init__(self, facts: Facts, since: int, origin: Site | None = None) -> None:
        self.facts = facts
        self.since = since
        self.origin = origin
        """Where the objects that the call makes are said to be made, if not where they were at first."""
        self.sizes: dict[Symbol, Dim] = {}
        self.objects: dict[int, Value] = {}
        """By the `id` of each value of the contract's: the call's value for it."""
        self.fallback: list[tuple[Value, Value]] = []
        """Pairs of constructor arguments, which bind the symbols that no attribute does."""

    def size(self, size: Dim) -> Dim:
        if type(size) is not Poly:
            return merged(size, [self.size(each) for each in size.factors]) if type(size) is MergedInt else size
        found = self.objects.get(id(size))
        if found is None:
            atom = as_atom(size)
            if type(atom) is Symbol:
                found = self._symbol(atom)
            else:
                try:
                    found = self.facts.readable(
                        substitute(size, {each: self._symbol(each) for each in symbols_of(size)})
                    )
                except UndecidedError:
                    raise MismatchError from None
            if factors := factors_of(size):
                found = merged(found, [factor for each in factors for factor in _parts(self.size(each))])
        return found

    def _symbol(self, name: Symbol) -> Dim:
        found = self.sizes.get(name)
        while found is None and self.fallback:
            self._bind_loosely(*self.fallback.pop())
            found = self.sizes.get(name)
        if found is not None:
            return found
        if name.definition is not None:
            found = self.size(name.definition)
        elif name.owner.startswith(DECLARED):
            found = of_atom(name)
        elif name.kind in ("opaque", "index", "data"):
            total: dict[str, Value] = (
                {"total": self.size(name.total)} if name.total is not None and name.most is None else {}
            )
            found = symbol(name.name, name.kind, least=name.least, **total)
        else:
            raise MismatchError
        self.sizes[name] = found
        return found

    def _bind_loosely(self, formal: Value, actual: Value) -> None:
        if type(formal) is Poly and type(atom := as_atom(formal)) is Symbol and type(actual) in (int, Poly):
            self.sizes.setdefault(atom, actual)
        elif isinstance(formal, Instance) and isinstance(actual, Instance):
            self.fallback.append((formal.attributes, actual.attributes))
        elif isinstance(formal, dict) and isinstance(actual, dict):
            self.fallback += [(each, actual.get(name)) for name, each in formal.items()]
        elif isinstance(formal, (tuple, list)) and isinstance(actual, (tuple, list)) and len(formal) == len(actual):
            self.fallback += zip(formal, actual, strict=True)

    def owner(self, formal: Instance) -> Instance:
        """Return the call's object that an effect changes."""
        actual = self.objects.get(id(formal))
        if not isinstance(actual, Instance):
            raise MismatchError
        return actual

    def value(self, value: Value) -> Value:
        kind = type(value)
        if kind in _UNCHANGED:
            return value
        if kind is Poly or kind is MergedInt:
            return self.size(value)
        found = self.objects.get(id(value), self)
        if found is not self:
            return found
        if kind is Tensor:
            shape = value.shape and tuple([self.size(size) for size in value.shape])
            found = Tensor(shape, value.dtype, value.origin and (self.origin or value.origin), value.library)
        elif kind is tuple:
            return tuple(self._entries(value))
        elif kind in (Instance, List, Table):
            return self._container(value)
        else:
            found = self._other(value)
        self.objects[id(value)] = found
        return found

    def _container(self, value: Instance | List | Table) -> Value:
        if isinstance(value, Instance) and value.cls.choices is not None:
            return value
        if (value.attributes if isinstance(value, Instance) else value).born < self.since:
            raise MismatchError
        copy: Value
        if isinstance(value, Instance):
            copy = self.objects[id(value)] = Instance(value.cls, self.origin or value.origin)
            copy.attributes.update({name: self.value(each) for name, each in value.attributes.items()})
            if value.arguments is not None:
                copy.arguments = {name: self._or_nothing(each) for name, each in value.arguments.items()}
        elif isinstance(value, List):
            copy = self.objects[id(value)] = List()
            copy += self._entries(value)
        else:
            copy = self.objects[id(value)] = Table()
            copy.update({key: self.value(each) for key, each in value.items()})
        return copy

    def _or_nothing(self, value: Value) -> Value:
        try:
            return self.value(value)
        except MismatchError:
            return None

    def _entries(self, entries: Value) -> list[Value]:
        found: list[Value] = []
        for entry in entries:
            if type(entry) is not Run:
                found.append(self.value(entry))
                continue
            count = self.facts.normal(self.size(entry.count))
            if isinstance(count, int) and count <= sequences.MAX_SPELLED:
                for turn in range(count):  # Each turn made objects of its own.
                    outer = dict(self.objects)
                    found += [self.value(item) for item in sequences.items_at(entry, turn)]
                    self.objects = outer
                continue
            counter = entry.counter and sequences.new_counter(count)
            if entry.counter is not None and counter is not None:
                self.sizes[entry.counter] = of_atom(counter)
            found.append(Run(tuple([self.value(item) for item in entry.items]), self.size(entry.count), counter))
        return found

    def _other(self, value: Value) -> Value:
        kind = type(value)
        if kind is Unknown or isinstance(value, Stub) or (kind is Function and value.closure is None):
            return value
        if kind is Maybe:
            inner = self.value(value.value)
            return inner if inner is None or type(inner) is Maybe else Maybe(inner)
        if kind is OneOf:
            return OneOf(self.value(value.options))
        if kind is Partial:
            keywords = {name: self.value(each) for name, each in value.keywords.items()}
            return Partial(self.value(value.callee), self.value(value.arguments), keywords)
        if kind is Ratio:
            return Ratio(self.size(value.numerator), self.size(value.denominator))
        if kind is slice:
            return slice(*self.value((value.start, value.stop, value.step)))
        if kind is Choice:
            return Choice(value.name, self.value(value.options), value.spell, selects=value.selects)
        raise MismatchError


def _parts(size: Dim) -> tuple[Dim, ...]:
    return factors_of(size) or (size,) * (size != 1)
