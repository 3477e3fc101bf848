"""Whether what was inferred before an edit still holds.

An exploration rests on the bodies that it read and on the contracts that it applied. If one of those contracts is
inferred again and comes out the same, the edit goes no further.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from shapegrad.checker.contracts.roots import Root
from shapegrad.checker.contracts.summary import Summary
from shapegrad.checker.frontend.revision import Revision
from shapegrad.checker.interp.losses import Loss
from shapegrad.checker.interp.path import Condition, Decision, Path
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import Choice, Coin, DType, Flag, Maybe, Ratio, Run, Tensor, Value
from shapegrad.checker.values.objects import Class, External, Instance, Partial
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.provenance import factors_of
from shapegrad.shapes.symbolic.sizes import Poly

if TYPE_CHECKING:
    from shapegrad.checker.contracts.exploration import Exploration

_RECORDS = frozenset({Tensor, Instance, Maybe, Choice, Run, Flag, Coin, Ratio, DType, External, Partial, Decision})


def may_hold(exploration: Exploration, revision: Revision) -> bool:
    """Tell whether edits have left alone all but the contracts that it applied. An error has its lines as numbers."""
    root, basis = exploration.root, exploration.basis
    roots = [root, *[each.root for each in basis.contracts.values() if each is not None]]
    return (
        not any(_is_gone(each, revision) for each in roots)
        and basis.bodies.isdisjoint(revision.bodies)
        and not (exploration.failures and root.module in revision.moved)
    )


def may_stand(cls: Class, building: Path, revision: Revision) -> bool:
    """The same for an instance that was built from symbols. The bodies that it read are pinned."""
    has_lines = building.failures and building.module in revision.moved
    return not (has_lines or _is_gone(Root(building.module, None, cls), revision))


def _is_gone(root: Root, revision: Revision) -> bool:
    homes = {root.module, getattr(root.cls and root.cls.members, "module", None)}
    return bool(homes & revision.forgotten or {root.node, root.cls and root.cls.node} & revision.retired)


def has_same_contract(old: Exploration, new: Exploration | None) -> bool:
    """Tell whether no caller could tell two explorations of one root apart. In doubt, one could."""
    return old is new or (
        new is not None
        and _cause(old.loss) == _cause(new.loss)
        and (old.spent is None) == (new.spent is None)
        and len(old.cases) == len(new.cases)
        and all(_Comparison(*pair).is_same() for pair in zip(old.cases, new.cases, strict=True))
    )


def _cause(loss: Loss | None) -> object:
    return loss and (loss.node, loss.reason, loss.place)


class _Comparison:
    """Two summaries are the same if their objects can be paired off."""

    def __init__(self, old: Summary, new: Summary) -> None:
        self._old, self._new = old, new
        self._partners: dict[int, int] = {}
        self._taken: set[int] = set()

    def is_same(self) -> bool:
        old, new = self._old, self._new
        if not self._same(old.parameters, new.parameters):
            return False
        reads = {(self._partners[owner], name) for owner, name in old.reads if owner in self._partners}
        return reads == {read for read in new.reads if read[0] in self._taken} and all(
            self._same(getattr(old, field), getattr(new, field))
            for field in Summary._fields
            if field not in ("reads", "since")
        )

    def _same(self, old: Value, new: Value) -> bool:
        kind = type(old)
        if kind is not type(new):
            return False
        if isinstance(old, (Poly, int)):
            return old == new and self._same(factors_of(old), factors_of(new))
        if isinstance(old, (str, float, complex, bytes, set, frozenset)):
            return bool(old == new)
        if kind is Loss:
            return _cause(old) == _cause(new)
        if kind is Condition:
            return old.role == new.role and self._same(old.step, new.step)
        if kind is Facts:
            return bool(old.extends(new) and new.extends(old))
        if kind in _RECORDS or kind is List or kind is Table:
            if id(old) in self._partners or id(new) in self._taken:
                return self._partners.get(id(old)) == id(new)
            self._partners[id(old)] = id(new)
            self._taken.add(id(new))
        if kind in _RECORDS:
            slots = [name for each in kind.__mro__ for name in getattr(each, "__slots__", ()) if name != "spell"]
            return all(self._same(getattr(old, name), getattr(new, name)) for name in slots)
        if (kind is List or kind is Table) and (old.born < self._old.since) != (new.born < self._new.since):
            return False
        if isinstance(old, dict):
            return self._same([*old.items()], [*new.items()])
        if isinstance(old, (tuple, list)):
            return len(old) == len(new) and all(map(self._same, old, new))
        return old is new
