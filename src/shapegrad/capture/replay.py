"""One capture: when it applies, and how it is replayed."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from shapegrad.backends.reference import Array
from shapegrad.capture import _loops
from shapegrad.capture.bindings import ABSENT, same
from shapegrad.capture.blueprint import Blueprint
from shapegrad.capture.conditions import Action, Attribute, Conditions, attributes
from shapegrad.capture.graph import Graph
from shapegrad.capture.state import Watched
from shapegrad.core import mirrors
from shapegrad.core.clock import mark_written, write_marker
from shapegrad.core.tensor import Tensor

if TYPE_CHECKING:
    from shapegrad.capture.lowering import Lowered

Subject = Tensor | int
"""A tensor that is the same on every call, or the slot of one that is not."""


@dataclass(slots=True)
class Effects:
    """What a call leaves behind, in terms of a blueprint's slots."""

    blueprint: Blueprint
    result: Callable[[list[Tensor]], Any]
    grads: tuple[tuple[Subject, int | None], ...]
    flags: list[tuple[Subject, bool]]
    assignments: list[tuple[Watched, str, Callable[[list[Tensor]], Any]]]
    data: list[tuple[Subject, int]]

    def apply(self, tensors: list[Tensor], arrays: list[Array]) -> Any:
        """Make the call's tensors, put them where they belong, and return its result."""
        for subject, requires_grad in self.flags:
            (tensors[subject] if isinstance(subject, int) else subject).requires_grad_(requires_grad)
        self.blueprint.build(tensors, arrays, self.data)
        _loops.set_grads(tensors, self.grads)
        for owner, name, fill in self.assignments:
            value = fill(tensors)
            if same(attributes(owner).get(name, ABSENT), value):
                continue
            if value is ABSENT:
                Watched.__delattr__(owner, name)
            else:
                Watched.__setattr__(owner, name, value)
        return self.result(tensors)


class Carried(NamedTuple):
    """A tensor that is an input without being an argument: the attribute `name` of `owner`, such as a `.grad`."""

    owner: Any
    """An object, or the slot of an argument."""
    name: str
    layout: object
    """None where the attribute must be None."""


def layout_of(tensor: object) -> object:
    if not isinstance(tensor, Tensor):
        return None if tensor is None else type(tensor)
    array = tensor._data
    return array.shape, array.strides, array.dtype, array.flags.behaved, type(tensor), tensor._node is None


@dataclass(slots=True)
class _Ready:
    """Made at the first replay, so that a recording that is never replayed costs no more."""

    lowered: Lowered
    program: Callable[..., Any]
    mark_state: Callable[[], None] | None
    written_state: list[Array]
    written_inputs: list[int]


@dataclass(eq=False, slots=True)
class Capture:
    """A recording. Without `effects` it cannot be replayed, and `refusal` says why."""

    conditions: Conditions
    refusal: str | None = None
    pins: list[tuple[int, weakref.ref[Tensor]]] = field(default_factory=list)
    """Tracked arguments that the function may also reach in another way, for as long as they live."""
    carried: list[Carried] = field(default_factory=list)
    rebound: list[Attribute] = field(default_factory=list)
    """Attributes that get a new tensor on every call. The next recording carries them, and so can be replayed."""
    moving: list[Tensor] = field(default_factory=list)
    """Tensors from outside that are inputs, because they have been seen to get other `data`."""
    reads_grads: bool = False
    cleared: tuple[tuple[Subject, None], ...] = ()
    """Tensors whose `.grad` the function drops unread. Dropping it first lets the new one take its memory."""
    actions_before: list[Action] = field(default_factory=list)
    actions_after: list[Action] = field(default_factory=list)
    graph: Graph = field(default_factory=lambda: Graph([], [], []))
    effects: Effects | None = None
    uses: int = 0
    last_use: int = 0
    _ready: _Ready | None = None

    def mismatch(self, given: list[Tensor]) -> str | None:
        """Say why this capture does not serve a call whose key is its own, or return None if it does."""
        for position, pin in self.pins:
            if (pinned := pin()) is not None and pinned is not given[position]:
                return "an argument that requires a gradient is another tensor"
        for owner, name, layout in self.carried:
            if layout_of(getattr(given[owner] if isinstance(owner, int) else owner, name, ABSENT)) != layout:
                return f"`{name.lstrip('_')}` was set or cleared, or has another layout"
        return self.conditions.broken()

    def moved(self) -> list[Tensor]:
        """Return the tensors that the next recording should take as inputs."""
        changed = [(tensor, array) for tensor, array, _ in self.conditions.tensors if tensor._data is not array]
        return [*self.moving, *(each for each, old in changed if (each.shape, each.dtype) == (old.shape, old.dtype))]

    @property
    def lowered(self) -> Lowered:
        return (self._ready or self._prepare()).lowered

    def _prepare(self) -> _Ready:
        from shapegrad.capture.lowering import lower_graph
        from shapegrad.capture.passes import optimise

        lowered, written = lower_graph(optimise(self.graph)), self.graph.written()
        state = [array for buffer, array in self.graph.state.items() if buffer in written]
        inputs = [position for position, view in enumerate(self.graph.inputs) if view.buffer in written]
        self._ready = ready = _Ready(lowered, lowered.program, write_marker(state) if state else None, state, inputs)
        return ready

    def replay(self, tensors: list[Tensor], run: Callable[..., Any] | None = None) -> Any:
        """Return what the function would for these arguments' tensors, which `run` computes if it is given."""
        assert self.effects is not None
        ready = self._ready or self._prepare()
        for owner, name, layout in self.carried:
            if layout is not None:
                tensors.append(getattr(tensors[owner] if isinstance(owner, int) else owner, name))
        arrays = _loops.arrays_of(tensors)
        for action in self.actions_before:
            array = action.run()
            if action.gives_input:
                arrays.append(array)
        _loops.set_grads(tensors, self.cleared)
        if ready.mark_state is not None:
            ready.mark_state()
        for position in ready.written_inputs:
            mark_written(arrays[position])
        arrays += (run or ready.program)(*arrays)
        if mirrors.links:
            mirrors.propagate([*ready.written_state, *(arrays[position] for position in ready.written_inputs)])
        for action in self.actions_after:
            action.run()
        return self.effects.apply(tensors, arrays)
