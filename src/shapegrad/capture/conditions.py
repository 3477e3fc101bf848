"""The Python state that a capture depends on, and the changes to it that a replay must repeat."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from shapegrad.backends.native.view import View
from shapegrad.backends.reference import Array
from shapegrad.capture import _loops
from shapegrad.capture.bindings import ABSENT, Binding, same
from shapegrad.capture.reach import Reach
from shapegrad.capture.recorder import Recorder
from shapegrad.capture.state import Watched, changes
from shapegrad.core.clock import leaf_changes
from shapegrad.core.graph import LEAF
from shapegrad.core.tensor import Tensor

Attribute = tuple[Watched, str]


@dataclass(frozen=True, slots=True)
class Action:
    """Python to run on each replay. If it `gives_input`, its result is an array for the program."""

    run: Callable[[], Any]
    gives_input: bool


def attributes(owner: object) -> dict[str, Any]:
    return object.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return]


class _Use:
    """What one object's attributes were when the function first read them, and which it assigned."""

    def __init__(self, owner: Watched) -> None:
        self.owner = weakref.ref(owner)
        self.found: dict[str, Any] = {}
        self.names: set[str] | None = None
        """All that there were, if the function went through them all, as `parameters()` does."""
        self.listed: dict[str, Any] = {}
        self.assigned: dict[str, None] = {}


class Notes:
    """Listens to a function as it is recorded."""

    def __init__(self, recorder: Recorder, reach: Reach) -> None:
        self.guards: list[tuple[Callable[[], object], object]] = []
        self.actions: list[Action] = []
        self.live_inputs: list[View] = []
        self._recorder = recorder
        self._reach = reach
        self._uses: dict[int, _Use] = {}

    def _use(self, owner: Watched) -> _Use:
        use = self._uses.get(id(owner))
        if use is None or use.owner() is not owner:
            use = self._uses[id(owner)] = _Use(owner)
        return use

    def attribute_read(self, owner: Watched, name: str) -> None:
        use = self._use(owner)
        if name == "__dict__":
            if use.names is None:
                use.names = set(attributes(owner))
                # Whoever lists a module looks for its parts. A counter or a last result beside them may change.
                use.listed = {key: value for key, value in attributes(owner).items() if _is_part(value)}
        elif name not in use.assigned and name not in use.found:
            use.found[name] = value = attributes(owner).get(name, ABSENT)
            if isinstance(value, Tensor):
                self._recorder.sight(value)
            elif not name.startswith("__"):
                inherited = [vars(kind)[name] for kind in type(owner).__mro__ if name in vars(kind)]
                for each in inherited if value is ABSENT else [value]:
                    self._reach.add(each, f"{type(owner).__name__}.{name}", strict=True)

    def attribute_written(self, owner: Watched, name: str) -> None:
        self._use(owner).assigned[name] = None

    def guard(self, read: Callable[[], object], value: object) -> None:
        self.guards.append((read, value))

    def live(self, read: Callable[[], Array], array: Array) -> None:
        self.actions.append(Action(read, gives_input=True))
        self.live_inputs.append(self._recorder.add_input(array))

    def repeat(self, action: Callable[[], object]) -> None:
        self.actions.append(Action(action, gives_input=False))

    def initialised(self, container: dict[Any, Any]) -> None:
        self._reach.renew(container)

    def bindings(self) -> list[Binding]:
        """Return those through which the function reached a tensor or a module, and all of its arguments' own."""
        for tensor in filter(self._recorder.used, self._reach.tensors()):
            self._recorder.sight(tensor)
        return self._reach.bindings(lambda value: id(value) in self._uses or self._recorder.used(value))

    def _living(self) -> Iterator[tuple[Watched, _Use]]:
        """Forget the objects that the function made and dropped, with all that they held."""
        while dead := [key for key, use in self._uses.items() if use.owner() is None]:
            for key in dead:
                del self._uses[key]
        for use in self._uses.values():
            if (owner := use.owner()) is not None:
                yield owner, use

    def assignments(self) -> list[Attribute]:
        """Return the attributes that the function assigned, but for those that it read and left the same."""
        return [
            (owner, name)
            for owner, use in self._living()
            for name in use.assigned
            if attributes(owner).get(name, ABSENT) is not use.found.get(name, use)
        ]

    def rebound(self) -> list[Attribute]:
        """Return the attributes whose tensor the function read and then replaced, as with a running mean."""
        return [
            (owner, name) for owner, name in self.assignments() if type(self._uses[id(owner)].found.get(name)) is Tensor
        ]

    def conditions(self) -> Conditions:
        conditions = Conditions(self.guards)
        for owner, use in self._living():
            listed = {name: value for name, value in use.listed.items() if name not in use.assigned}
            names = None if use.names is None else {*use.names, *use.assigned}
            conditions.attributes.append((owner, listed | use.found, names))
        self._uses.clear()
        return conditions


def _is_part(value: object) -> bool:
    return value is None or isinstance(value, Tensor | Watched | tuple | dict)


class Conditions:
    """All but the arguments that must be as it was, for a replay to equal a call."""

    def __init__(self, guards: list[tuple[Callable[[], object], object]]) -> None:
        self.guards = guards
        self.attributes: list[tuple[Watched, dict[str, Any], set[str] | None]] = []
        """Each object, the values that it must have, and where it was listed, the only names that it may have."""
        self.tensors: list[tuple[Tensor, Array, bool]] = []
        """Each tensor, its memory, and whether it is a leaf that requires a gradient."""
        self.bindings: tuple[Binding, ...] = ()
        self._held_at = -1

    def broken(self) -> str | None:
        """Say what has changed since the recording, if anything."""
        now = changes[0] + leaf_changes[0]
        if now != self._held_at:
            if (change := self._changed_attribute() or self._changed_tensor()) is not None:
                return change
            self._held_at = now
        if not _loops.all_hold(self.bindings):
            if (changed := next((each for each in self.bindings if not each.holds()), None)) is not None:
                return f"`{changed.name}` has changed"
            self.bindings = tuple([each.renewed() for each in self.bindings])  # equal numbers, in other objects
        for read, value in self.guards:
            if (found := read()) is not value and found != value:
                return "an optimiser or another object that it uses has changed"
        return None

    def _changed_attribute(self) -> str | None:
        for owner, expected, names in self.attributes:
            now = attributes(owner)
            for name, value in expected.items():
                found = now.get(name, ABSENT)
                if found is not value and not same(value, found):
                    return f"{type(owner).__name__}.{name} was assigned"
            if names is not None and any(_is_part(now[name]) for name in now.keys() - names):
                return f"{type(owner).__name__} got a new attribute"
        return None

    def _changed_tensor(self) -> str | None:
        for tensor, array, is_leaf in self.tensors:
            if tensor._data is not array or (tensor._node is LEAF) != is_leaf:
                return "a tensor's `data` or `requires_grad` was assigned"
        return None
