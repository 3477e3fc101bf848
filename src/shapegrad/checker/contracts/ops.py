"""The contracts of our own ops and layers. Each is inferred from the source once for each form of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shapegrad.checker.contracts.substitution import MismatchError, Substitution
from shapegrad.checker.interp import losses
from shapegrad.checker.interp.branches import UNSETTLED
from shapegrad.checker.interp.hooks import Application
from shapegrad.checker.interp.path import Frame, Path, RaisedError, Reader
from shapegrad.checker.values.heap import List
from shapegrad.checker.values.kinds import (
    DType,
    Flag,
    Maybe,
    Ratio,
    Site,
    Tensor,
    Unknown,
    Value,
    is_guessed,
    is_unknown,
)
from shapegrad.checker.values.objects import Class, External, Instance
from shapegrad.checker.values.walking import reachable
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.provenance import InsertedOne, MergedInt, NewAxis
from shapegrad.shapes.symbolic.sizes import (
    BudgetError,
    Dim,
    Poly,
    Symbol,
    allowance,
    is_vague,
    of_atom,
    spend,
    symbol,
    symbols_of,
    tick,
)

_BUDGET = 5000
_TERMS = 50_000
_KEPT_CASES = 2048
_THEMSELVES = frozenset({str, type(None), type(Ellipsis), Class})
_NUMBERS = frozenset({int, float, bool, complex, InsertedOne, NewAxis})
_ORIGIN = Site("", None)  # type: ignore[arg-type]


class _NotPlainError(Exception):
    """A value is the user's own object, or a sequence of unknown length."""


class _Case(NamedTuple):
    slots: list[Value]
    """The sizes, tensors and other things among the arguments that a call has its own of, as `_Form` lists them."""
    result: Value
    watched: list[Application]
    is_lossy: bool
    consulted: set[str]
    axis_ops: int
    since: int


class _Form:
    """The form of some arguments: all about them but which sizes their symbols are."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.slots: list[Value] = []
        self.sizes: dict[Dim, tuple[int, int | None, bool]] = {}
        self.tensors: dict[Tensor, int] = {}
        """The slot of each."""
        self.has_unknown = False

    def key(self, value: Value) -> object:
        kind = type(value)
        if kind is Tensor:
            if value in self.tensors:
                return Tensor, self.tensors[value]
            self.tensors[value] = len(self.slots)
            self.slots.append(value)
            if value.shape is None:
                self.has_unknown = True
                return Tensor, value.dtype, None
            return Tensor, value.dtype, tuple([self._size(size, True) for size in value.shape])
        if kind in _THEMSELVES:
            return value
        if kind is Poly or kind is MergedInt or kind is int:
            return self._size(value, False)
        if kind in _NUMBERS:
            return kind, value
        if kind is tuple or kind is List:
            spend(len(value))
            return kind, *[self.key(each) for each in value]
        if kind is Instance and value.cls.is_library:
            self.slots.append(value)
            return value.cls, *value.attributes, *[self.key(each) for each in value.attributes.values()]
        if kind is slice:
            return kind, self.key(value.start), self.key(value.stop), self.key(value.step)
        if kind is DType or kind is External:
            return kind, value.name
        if kind is Unknown:
            self.has_unknown |= is_unknown(value)
            return value
        if kind is Maybe:
            return kind, self.key(value.value)
        if kind is Flag or (kind is Ratio and value.has_fraction()):
            self.slots.append(value)
            return kind
        raise _NotPlainError

    def _size(self, size: Dim, is_axis: bool) -> object:
        if type(size) is int:
            return size
        if not isinstance(size, Poly) and type(size) is not MergedInt:
            return type(size), size
        self.slots.append(size)
        normal, proved, guessed = _traits(self.facts, size)
        if isinstance(normal, int):
            return MergedInt, int(normal)
        found = self.sizes.get(normal)
        if found is None:
            found = self.sizes[normal] = len(self.sizes), 0 if proved is None and is_axis else proved, guessed
        return found

    def formal(self, value: Value, formals: list[Value]) -> Value:
        """Return a value of the same form in symbols of the contract's own, and list its slots."""
        kind = type(value)
        if kind is Tensor:
            if self.tensors[value] < len(formals):
                return formals[self.tensors[value]]
            formals.append(x := Tensor(None, value.dtype, value.origin and _ORIGIN))
            x.shape = value.shape and tuple([self.formal(size, formals) for size in value.shape])
            return x
        if kind is Poly or kind is MergedInt:
            normal = self.facts.normal(value)
            formals.append(MergedInt(normal) if isinstance(normal, int) else of_atom(_formal(*self.sizes[normal])))
            formals[-1].factors = ()
            return formals[-1]
        if kind is tuple or kind is List:
            return kind([self.formal(each, formals) for each in value])
        if kind is Instance:
            formals.append(instance := Instance(value.cls, None))
            instance.attributes.update({name: self.formal(each, formals) for name, each in value.attributes.items()})
            return instance
        if kind is slice:
            return slice(*self.formal((value.start, value.stop, value.step), formals))
        if kind is Maybe:
            return Maybe(self.formal(value.value, formals))
        if kind is Flag or kind is Ratio:
            is_flag = kind is Flag
            fraction = symbol(f"f{len(formals)}", "given", least=None, is_fraction=True)
            formals.append(Flag(UNSETTLED, default=True, selects=False) if is_flag else Ratio(fraction, 1))
            return formals[-1]
        return value


@functools.lru_cache(maxsize=1 << 14)
def _traits(facts: Facts, size: Dim) -> tuple[Dim, int | None, bool]:
    """Return a size's normal form, whether it is at least 1 or 0, and whether it is only presumed to be a size."""
    normal = facts.normal(size)
    least = 1 if facts.is_nonnegative(normal - 1) else 0 if facts.is_nonnegative(normal) else None
    return normal, least, is_guessed(size)


@functools.cache
def _formal(index: int, least: int | None, is_guessed: bool) -> Symbol:
    (name,) = symbols_of(symbol(f"s{index}", "given", "<op>", least=least, is_guessed=is_guessed))
    return name


_cases: dict[object, _Case | None] = {}
"""None where no one case serves all sizes. Our own source never changes, so every project shares these."""


def trim() -> None:
    """Bound what is kept from edit to edit. Each number that is typed gives new cases."""
    _traits.cache_clear()
    for key in [*_cases][:-_KEPT_CASES]:
        del _cases[key]


def call(frame: Frame, op: Value, arguments: Sequence[Value], keywords: Mapping[str, Value], read: Reader) -> Value:
    path = frame.path
    path.ops += 1
    form = _Form(path.facts)
    try:
        key: object = op, *[form.key(each) for each in arguments], *keywords, *map(form.key, keywords.values())
    except _NotPlainError:
        return read(frame, op, arguments, keywords)
    key = key, dtypes.default_of("float"), path.trial.unknown_rank if form.has_unknown else None
    if key not in _cases:
        _cases[key] = None  # The op may call itself.
        _cases[key] = _infer(frame, form, op, arguments, keywords, read)
    case = _cases[key]
    if case is not None:
        try:
            return _apply(frame, case, form)
        except MismatchError:
            pass
    return read(frame, op, arguments, keywords)


def _infer(
    frame: Frame, form: _Form, op: Value, arguments: Sequence[Value], keywords: Mapping[str, Value], read: Reader
) -> _Case | None:
    """Read an op on symbols of which nothing is known. What it gives without asking more, it gives for any sizes."""
    slots: list[Value] = []
    formals = [form.formal(each, slots) for each in arguments]
    named = {name: form.formal(each, slots) for name, each in keywords.items()}
    path = Path(frame.path.contracts, frame.path.module, {}, frame.path.trial, _BUDGET)
    path.ops, path.watched = 1, []
    caller = Frame(path, frame.module)
    caller.is_library = True
    before, since, left, allowance[0] = path.heap.snapshot(), tick(), allowance[0], _TERMS
    try:
        result = read(caller, op, formals, named)
    except (RaisedError, BudgetError):
        return None
    finally:
        allowance[0] = left
    is_vague_result = any(is_vague(each) or _is_lost(each) for each in reachable([result]) if each is not None)
    if path.conditions or path.guesses or path.depths or before.saved:
        return None
    if (path.losses or is_vague_result) and not form.has_unknown:
        return None
    return _Case(slots, result, path.watched, bool(path.losses), path.consulted, path.axis_ops, since)


def _is_lost(value: Value) -> bool:
    return is_unknown(value) or (type(value) is Tensor and value.shape is None)


def _apply(frame: Frame, case: _Case, form: _Form) -> Value:
    path = frame.path
    sigma = Substitution(path.facts, case.since, frame.site() if type(case.result) is Instance else None)
    sigma.objects = dict(zip(map(id, case.slots), form.slots, strict=True))
    for formal, actual in zip(case.slots, form.slots, strict=True):
        if type(formal) is Poly:
            for (name,) in formal.terms:
                sigma.sizes.setdefault(name, actual)  # type: ignore[arg-type]
    result = sigma.value(case.result)
    if path.watched is not None:
        path.watched += [
            Application(rule, sigma.value(inputs), arguments, sigma.value(shape))
            for rule, inputs, arguments, shape in case.watched
        ]
    path.spend()
    path.consulted |= case.consulted
    path.axis_ops += case.axis_ops
    if case.is_lossy:
        losses.lose_operand(frame)
    if type(result) is Tensor and result.shape and result.origin is None:
        path.seen[result.shape] = None
    return result
