"""The symbols that the names in one signature's shape strings stand for."""

from __future__ import annotations

from collections.abc import Mapping

from shapegrad.checker.interp import losses
from shapegrad.checker.interp import names as lookup
from shapegrad.checker.interp.bindings import Bindings, factors_in, names_in
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.annotations import Shaped, axes_in, is_shaped
from shapegrad.checker.values.kinds import UNKNOWN, Value, is_size
from shapegrad.shapes.annotation import Axis
from shapegrad.shapes.symbolic.provenance import merged
from shapegrad.shapes.symbolic.sizes import Dim, Kind, Poly, opaque, symbol, symbols_of


class SymbolicAxes:
    def __init__(self, frame: Frame, owner: str, kind: Kind, *, is_free: bool) -> None:
        self.frame = frame
        self.path = frame.path
        self.owner = owner
        self.kind = kind
        self.is_free = is_free
        self.bindings = Bindings(frame)
        self.prefix = ""
        self.of_records: dict[str, Dim | None] = {}
        """The axes of the records among the arguments. A name that two records have stands for neither."""
        self._holder: SymbolicAxes | None = None
        self._plain: set[str] = set()
        self._loose: set[str] = set()
        """The names that mean something else on this path, because the argument that they are about is absent."""
        self._ragged: set[str] = set()
        """The names that only the items of collections have, and that may differ from one item to the next."""

    def survey(self, annotations: Mapping[str, Value], result: Value) -> None:
        everywhere = {axis.text for hint in annotations.values() for axis in axes_in(hint)}
        outside = {axis.text for hint in annotations.values() for axis in axes_in(hint, in_items=False)}
        self._ragged = everywhere - outside - {axis.text for axis in axes_in(result)}
        self._plain = {axis.text for hint in annotations.values() for axis in axes_in(hint) if axis.kind == "named"}

    def join_scope(self, holder: SymbolicAxes, prefix: str) -> None:
        """Make these the axes of a record that is an argument in `holder`'s signature, and say so in their names."""
        self._holder, self.prefix = holder._holder or holder, prefix

    def note_options(self, annotations: Mapping[str, Value], chosen: Mapping[str, Value]) -> None:
        """Without `past`, a mask's `s` is `t` and not `p + t`. So some names get scopes of their own."""
        optional = {name for name, hint in annotations.items() if chosen[name] is not hint}
        present = {name: {axis.text for axis in axes_in(hint)} for name, hint in chosen.items()}
        firm = {axis for name in chosen.keys() - optional for axis in present[name]}
        absent = {axis.text for name in optional if not present[name] for axis in axes_in(annotations[name])} - firm
        if absent:
            self._loose = absent | ({axis for name in optional for axis in present[name]} - firm)
            # The same goes for a mask that is not optional: its `s` is a name that no other argument has.
            shaped = [{axis.text for axis in axes_in(hint)} for hint in annotations.values() if is_shaped(hint)]
            lone = {name for names in shaped[1:] for name in names if sum(name in each for each in shaped) == 1}
            self._loose |= lone if lone & absent else set()

    def tensor(self, hint: Shaped, parameter: str) -> Value:
        shape: list[Dim] = []
        for axis in hint.axes:
            group = self._group(axis, parameter, len(hint.axes) - 1) if axis.variadic else [self._axis(axis, parameter)]
            if group is None:
                return hint.array(None)
            shape += [1] * len(group) if axis.broadcastable and self.path.trial.stretched == parameter else group
        if (x := hint.array(tuple(shape))) is UNKNOWN:
            losses.lose(self.frame, f"`{parameter}` is of a type of array that is not followed")
        else:
            self.path.shapes.append(tuple(shape))
        return x

    def _axis(self, axis: Axis, parameter: str) -> Dim:
        sizes = self.bindings.sizes
        if axis.kind == "anonymous":
            count = sum(name.startswith(f"{parameter}.") for name in sizes)
            name = f"{parameter}._{count or ''}"
            if "[...]" in parameter:  # Each item of a collection has its own.
                return sizes.setdefault(name, symbol(name, "opaque", is_ragged=True))
            return sizes.setdefault(name, symbol(name, "given" if self.kind != "opaque" else self.kind, self.owner))
        for name in [axis.text] if axis.kind == "named" else names_in(axis) if axis.kind == "symbolic" else []:
            is_argument = name not in self._plain and is_size(self.frame.variables.get(name))
            if name in self._ragged and axis.kind == "named":
                sizes.setdefault(name, symbol(name, "opaque", is_ragged=True))
            elif name not in sizes and not is_argument:
                sizes[name] = self.size(name)
        size = self.bindings.size_of(axis)
        return opaque() if size is None else merged(size, [sizes[name] for name in factors_in(axis) if name in sizes])

    def size(self, name: str) -> Poly:
        # An axis that is named after one of the module's constants may well be that constant.
        namespace = self.frame.module.namespace
        constant = lookup.member(self.path, namespace, name) if namespace.bindings(name) else None
        owner = f"{self.owner}:{name}" if name in self._loose else self.owner
        size = symbol(self.prefix + name, self.kind, owner, default=constant if type(constant) is int else None)
        if self._holder is not None:
            known = self._holder.of_records.setdefault(name, size)
            self._holder.of_records[name] = size if known == size else None
        return size

    def _group(self, axis: Axis, parameter: str, others: int) -> tuple[Dim, ...] | None:
        if not self.is_free:
            return None
        path, label = self.path, f"*{axis.text}" if axis.text else f"...{parameter}"
        rank = path.consult("rank") + path.consult("skew") * bool(
            path.variadics.keys() - {label} and label != next(iter(path.variadics))
        )
        rank = path.variadics.setdefault(label, (parameter, others, rank))[2]
        names = (
            [f"*{axis.text}" if axis.text else "..."]
            if rank == 1
            else [f"{axis.text or '...'}[{at}]" for at in range(rank)]
        )
        if not axis.text:  # The annotation has no names for these, and says nothing of them.
            return tuple([symbol(name, "given", f"{self.owner}:{parameter}") for name in names])
        group = tuple([self.size(name) for name in names])
        path.stretchy.update(*map(symbols_of, group))
        return self.bindings.groups.setdefault(axis.text, group)
