"""Telling whether a call's arguments are of the form that one case of a contract was inferred for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set

from shapegrad.checker.contracts.substitution import MismatchError, Substitution
from shapegrad.checker.interp import attributes, branches
from shapegrad.checker.interp.path import Decision, Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.annotations import axes_in
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    OTHER_KEYS,
    UNKNOWN,
    Choice,
    DType,
    Flag,
    Maybe,
    OneOf,
    OpenOption,
    Option,
    Ratio,
    Run,
    Tensor,
    Unknown,
    Value,
    is_constant,
    scalar_type,
)
from shapegrad.checker.values.objects import External, Instance, Partial
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.provenance import InsertedOne, factors_of
from shapegrad.shapes.symbolic.sizes import Dim, Poly, Symbol, as_atom, is_vague, of_atom, opaque, symbols_of

TRAINING = "self.training"
_PLAIN = frozenset({int, bool, float, str, type(None)})


class Unification:
    """Binds a contract's symbols and objects to a call's, or raises `MismatchError`."""

    def __init__(
        self, frame: Frame, sigma: Substitution, reads: Set[tuple[int, str]], decisions: Mapping[str, Decision]
    ) -> None:
        self.frame = frame
        self.facts = frame.path.facts
        self.sigma = sigma
        self.reads = reads
        self.decisions = decisions
        self.has_numbers = False
        """Whether the call has a number where the contract has a symbol."""
        self.knows_more = False
        """Whether the call has a known tensor, object or function where the contract has an unknown value."""
        self.has_unknown = False
        self._formulas: list[tuple[Dim, Dim]] = []
        self._flags: list[tuple[Value, object]] = []
        self.merged: set[Symbol] = set()
        """The symbols that stand for merged axes. If the callee splits one, only reading it shows in which order."""

    def arguments(self, formals: Mapping[str, Value], actuals: Mapping[str, Value], hints: Mapping[str, Value]) -> None:
        unknown: list[Poly] = []
        axes: list[Poly] = []
        for name, formal in formals.items():
            actual = actuals[name]
            is_unknown = actual is UNKNOWN or (type(actual) is Tensor and actual.shape is None)
            if is_unknown and type(formal) is Poly:
                unknown.append(formal)
            elif is_unknown and type(formal) is Tensor and formal.shape is not None:
                self._require(not any(axis.variadic for axis in axes_in(hints.get(name))))  # Its rank is unknown too.
                self.has_unknown = True
                axes += [of_atom(name) for size in formal.shape for name in symbols_of(size)]
            else:
                self.value(formal, actual)
        for formal in (*axes, *unknown):
            self.has_unknown = True
            if as_atom(formal) not in self.sigma.sizes:
                self._size(formal, opaque(str(formal)) if formal in axes else opaque(least=None))
        self.finish()

    def finish(self) -> None:
        for formal, actual in self._formulas:
            wanted = self.sigma.size(formal)
            if not self.facts.is_equal(wanted, actual):
                self._require(is_vague(wanted) or is_vague(actual))
                self.has_unknown = True
        if TRAINING in self.decisions:
            is_free = self.frame.path.mode_is_free
            self._flags.append(
                (Flag(TRAINING, default=True, selects=False) if is_free else None, self.decisions[TRAINING].taken)
            )
        # These come last, since settling a flag makes a path.
        for flag, taken in self._flags:
            if flag is None or branches.truth(self.frame, flag) is not taken:
                raise MismatchError

    def value(self, formal: Value, actual: Value) -> None:
        kind = type(formal)
        if (formal is actual and kind in _PLAIN) or (
            kind is Poly and self.sigma.objects.get(id(formal), self) is actual
        ):
            return
        if kind is Poly:
            self._size(formal, actual)
        elif kind is Tensor:
            self._tensor(formal, actual)
        elif kind is Instance:
            self._instance(formal, actual)
        elif kind is tuple or kind is List:
            self._require(type(actual) is kind)
            self.sigma.objects[id(formal)] = actual
            self._entries(formal, actual)
        elif isinstance(formal, int) and kind is not bool:
            is_same = type(actual) in (int, Poly) and self.facts.is_equal(formal, actual)
            self._require(is_same or (formal == actual and isinstance(formal, InsertedOne) and type(actual) is kind))
        elif kind is Unknown:
            self._require(formal is actual or formal.type is None or formal.type == _type_of(actual))
            self.knows_more |= formal.type is None and not isinstance(actual, (Unknown, External, str, DType))
            self.has_numbers |= formal is not actual
        elif formal is not actual or kind in (Flag, Option, OpenOption, Choice, Ratio, Maybe, Table, OneOf):
            self._other(formal, actual)

    def _require(self, holds: bool) -> None:
        if not holds:
            raise MismatchError

    def _size(self, formal: Poly, actual: Value) -> None:
        self._require(isinstance(actual, (int, Poly)) and type(actual) is not bool)
        atom = as_atom(formal)
        if factors_of(actual):
            self._require(not factors_of(formal))
            self.merged.update(symbols_of(formal))
        if type(atom) is not Symbol or atom.definition is not None or atom in self.sigma.sizes:
            if type(atom) is not Symbol or self.sigma.sizes.get(atom) != actual:
                self._formulas.append((formal, actual))
        else:
            normal = self.facts.normal(actual)
            if isinstance(normal, int):
                self._require(atom.least is None or normal >= atom.least)
                self.has_numbers = True
            elif type(as_atom(normal)) is not Symbol:
                self._require(atom.least is None or not self.facts.is_nonnegative(atom.least - 1 - normal))
            self.sigma.sizes[atom] = actual
        self.sigma.objects.setdefault(id(formal), actual)

    def _tensor(self, formal: Tensor, actual: Value) -> None:
        self._require(type(actual) is Tensor and actual.library == formal.library)
        if formal.dtype != actual.dtype and actual.dtype != dtypes.UNKNOWN:
            self._require(
                formal.dtype == dtypes.kind(actual.dtype) or (formal.shape is None and formal.dtype == dtypes.UNKNOWN)
            )
        self.sigma.objects[id(formal)] = actual
        if formal.shape is None:
            self.knows_more |= actual.shape is not None
            return
        self._require(actual.shape is not None and len(actual.shape) == len(formal.shape))
        for ours, theirs in zip(formal.shape, actual.shape, strict=True):
            if type(ours) is Poly:
                self.value(ours, theirs)
            else:
                is_alike = isinstance(ours, InsertedOne) or not isinstance(theirs, InsertedOne)
                self._require(is_alike)
                if ours != theirs:
                    self._formulas.append((ours, theirs))

    def _instance(self, formal: Instance, actual: Value) -> None:
        self._require(type(actual) is Instance and actual.cls is formal.cls)
        if formal.cls.choices is not None or id(formal) in self.sigma.objects:
            return self._require(self.sigma.objects.get(id(formal), formal) is actual)
        self.sigma.objects[id(formal)] = actual
        ours, theirs, noted = formal.attributes, actual.attributes, self.frame.path.reads
        self._require((OTHER_KEYS in ours) == (OTHER_KEYS in theirs))
        if formal.cls.is_library:
            self._require(ours.keys() == theirs.keys())
            for name, each in ours.items():
                self.value(each, theirs[name])
            return None
        for name in {**ours, **theirs}:
            if (id(formal), name) in self.reads or (name.startswith("<") and name not in ours):
                noted.add((id(actual), name))
                self._require(name in ours and name in theirs)
                self.value(ours[name], theirs[name])
        self.sigma.fallback.append((formal.arguments, actual.arguments))
        return None

    def _entries(self, formals: Sequence[Value], actuals: Sequence[Value]) -> None:
        runs = [at for at, entry in enumerate(formals) if type(entry) is Run]
        if len(runs) == 1 and not sequences.has_runs(actuals):
            start, run = runs[0], formals[runs[0]]
            turns, rest = divmod(len(actuals) - len(formals) + 1, len(run.items))
            self._require(turns >= 0 and not rest)
            self.value(run.count, turns)
            end = start + turns * len(run.items)
            self._entries([*formals[:start], *formals[start + 1 :]], [*actuals[:start], *actuals[end:]])
            for turn in range(turns):
                at = start + turn * len(run.items)
                self._turn(
                    sequences.items_at(run, turn) if run.counter else run.items, actuals[at : at + len(run.items)]
                )
            return
        self._require(len(formals) == len(actuals))
        for formal, actual in zip(formals, actuals, strict=True):
            self._require((type(formal) is Run) == (type(actual) is Run))
            if type(formal) is not Run:
                self.value(formal, actual)
                continue
            self._require(
                len(formal.items) == len(actual.items) and (formal.counter is None) == (actual.counter is None)
            )
            self.value(formal.count, actual.count)
            if formal.counter is not None:
                self.sigma.sizes[formal.counter] = of_atom(actual.counter)
            self._turn(formal.items, actual.items)

    def _turn(self, formals: Sequence[Value], actuals: Sequence[Value]) -> None:
        """The objects of a run stand for no object in particular, so no result or effect may refer to them."""
        outer = dict(self.sigma.objects)
        for formal, actual in zip(formals, actuals, strict=True):
            self.value(formal, actual)
        self.sigma.objects = outer

    def _other(self, formal: Value, actual: Value) -> None:
        kind, decision = type(formal), self.decisions.get(getattr(formal, "name", None))  # type: ignore[arg-type]
        if kind is Flag:
            self._require(scalar_type(actual) == "bool")
            if decision is not None:
                self._flags.append((actual, decision.taken))
        elif kind is Option or kind is OpenOption:
            self._require(_type_of(actual) == "str")
            if decision is not None and decision.is_tested:
                self._require(
                    kind is Option and formal == actual and (type(actual) is str or len(decision.options) == 1)
                )
            self.knows_more |= kind is OpenOption and isinstance(actual, str)
        elif kind is Choice:
            if decision is not None:
                self.value(formal.options[decision.taken], attributes.chosen(self.frame, actual))
        elif kind is Ratio and type(as_atom(formal.numerator)) is Symbol and formal.has_fraction():
            self._require(scalar_type(actual) in ("int", "float"))
            self.has_numbers |= is_constant(actual)
        elif kind is Ratio:
            self._require(type(actual) is Ratio)
            self._formulas += [(formal.numerator, actual.numerator), (formal.denominator, actual.denominator)]
        elif kind is Maybe:
            if actual is not None:
                self.value(formal.value, actual.value if type(actual) is Maybe else actual)
            self.knows_more |= type(actual) is not Maybe and type(formal.value) is not Tensor
        elif kind is Table:
            self._require(type(actual) is Table and (list(formal) == list(actual) or list(formal) == [OTHER_KEYS]))
            for key, each in actual.items():
                self.value(formal.get(key, formal.get(OTHER_KEYS)), each)
            self.knows_more |= list(formal) != list(actual)
        elif kind is OneOf:
            self._require(type(actual) is OneOf)
            self._entries(formal.options, actual.options)
        elif kind is Partial:
            self._require(type(actual) is Partial and formal.keywords.keys() == actual.keywords.keys())
            self._entries(*[(each.callee, *each.arguments, *each.keywords.values()) for each in (formal, actual)])
        elif kind is DType or kind is External:
            self._require(type(actual) is kind and (formal.name == actual.name or formal.name == dtypes.UNKNOWN))
            self.has_numbers |= formal.name != actual.name
        else:
            return self._require(
                formal is not MISSING and type(actual) is kind and is_constant(formal) and formal == actual
            )
        self.sigma.objects[id(formal)] = actual
        return None


def _type_of(value: Value) -> str | None:
    return "str" if isinstance(value, str) else value.type if isinstance(value, Unknown) else scalar_type(value)
