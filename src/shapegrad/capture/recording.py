"""Calls a function once, eagerly, and works out whether and how that call can be repeated without it.

Every tensor that the call leaves where a replay can put one (its result, a `.grad`, a module's attribute) is described
and dropped, and then made again from the description. Computed memory that is still alive in between has escaped into
Python state that no replay would update.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

from shapegrad.backends.native.view import Buffer, View
from shapegrad.backends.reference import Array
from shapegrad.capture import memory, trees
from shapegrad.capture.arguments import StandIns
from shapegrad.capture.bindings import ABSENT
from shapegrad.capture.blueprint import Blueprint, Draft
from shapegrad.capture.conditions import Attribute, Notes, attributes
from shapegrad.capture.graph import Graph, copy_call
from shapegrad.capture.reach import Reach
from shapegrad.capture.recorder import Recorder
from shapegrad.capture.replay import Capture, Carried, Effects, Subject, layout_of
from shapegrad.capture.state import listening
from shapegrad.core import mirrors
from shapegrad.core.graph import LEAF
from shapegrad.core.mode import interpreting
from shapegrad.core.tensor import Tensor, wrap


class Recorded(NamedTuple):
    result: Any
    capture: Capture
    may_pass: bool
    """Whether the cause of a refusal may have been a one-off, such as state that is made at first use."""


def record(
    function: Callable[..., Any],
    stand_ins: StandIns,
    earlier_pins: Collection[Tensor] | None,
    rebound: Collection[Attribute],
    moving: Collection[Tensor],
) -> Recorded:
    """Call `function`. `earlier_pins` are the tracked arguments of an earlier capture, if they are other tensors.

    The tensors in the `rebound` attributes are taken as inputs, and so are those whose `data` keeps `moving`.
    """
    carried = []
    for owner, name in rebound:
        if type(tensor := attributes(owner).get(name)) is Tensor and not tensor.requires_grad:
            attributes(owner)[name] = stand_ins.add(tensor)
            carried.append(Carried(owner, name, layout_of(tensor)))
    with ExitStack() as held:
        recording = _Recording(function, stand_ins, carried, moving, Recorder(held))
        try:
            with interpreting(recording.recorder), listening(recording.notes):
                recording.result = function(*stand_ins.args, **stand_ins.kwargs)
        finally:
            recording.find_flags()
            recording.moved = recording.recorder.moved()
            if not stand_ins.restore():
                recording.recorder.refuse("it changes a list, dict or dataclass among its arguments")
        return recording.finish(earlier_pins)


class _Recording:
    def __init__(
        self,
        function: object,
        stand_ins: StandIns,
        carried: list[Carried],
        moving: Collection[Tensor],
        recorder: Recorder,
    ) -> None:
        self.carried = carried
        self.stand_ins = stand_ins
        self.recorder = recorder
        self.reach = reach = Reach(function)
        reach.add(function, "self", strict=True)
        for leaf in trees.leaves((stand_ins.args, stand_ins.kwargs)):
            if not isinstance(leaf, Tensor):
                reach.add(leaf, type(leaf).__name__, strict=True)
        self.notes = Notes(self.recorder, reach)
        for owner, name, _ in carried:
            self.notes.attribute_written(owner, name)
        self.result: Any = None
        self.positions = {id(tensor): position for position, tensor in enumerate(stand_ins.tensors)}
        self.tracked = [position for position, tensor in enumerate(stand_ins.given) if tensor.requires_grad]
        arguments = set(stand_ins.given)
        self.moving = {tensor: layout_of(tensor) for tensor in moving if tensor not in arguments}
        for tensor in self.moving:
            stand_ins.add_itself(tensor)
        self.inputs = [self.recorder.add_input(tensor._data) for tensor in stand_ins.tensors]
        self.moved: list[Tensor] = []
        self.flags: list[tuple[Subject, bool]] = []
        for tensor in stand_ins.tensors:
            self.recorder.sight(tensor)
            if tensor._window is not None:
                self.recorder.sight(tensor._window.root)

    def _subject(self, tensor: Tensor) -> Subject:
        return self.positions.get(id(tensor), tensor)

    def _is_computed(self, tensor: Tensor) -> bool:
        recorder = self.recorder
        return not recorder.was_rebound(tensor) and recorder.view_of(tensor._data).buffer in recorder.made

    def find_flags(self) -> None:
        """Note the tensors from outside that were frozen or thawed, and refuse any other change of history."""
        for reference, node in list(self.recorder.sightings.values()):
            tensor = reference()
            if tensor is None or tensor._node is node or self._is_computed(tensor):
                continue
            if {node, tensor._node} == {None, LEAF}:
                self.flags.append((self._subject(tensor), node is None))
            else:
                self.recorder.refuse("it writes a value that requires a gradient into a tensor that it did not make")

    def finish(self, earlier_pins: Collection[Tensor] | None) -> Recorded:
        recorder, given = self.recorder, list(self.stand_ins.given)
        assignments, bindings = self.notes.assignments(), self.notes.bindings()
        rebound = [*self.notes.rebound(), *((owner, name) for owner, name, _ in self.carried)]
        if any(isinstance(leaf, Iterator) for leaf in trees.leaves(self.result)):
            recorder.refuse("it returns an iterator")
        if (name := self.reach.iterator()) is not None:
            recorder.refuse(f"it takes items from the iterator `{name}`; pass them as arguments")
        if recorder.refusal is None:
            carried, found = self._carried()
            draft = Draft(recorder, [*self.stand_ins.tensors, *found])
            result = draft.template(self.result)
            values = [draft.template(attributes(owner).get(name, ABSENT)) for owner, name in assignments]
            data = self._data(draft)
            grads = self._grads(draft)
        if recorder.refusal is not None:
            capture = Capture(self.notes.conditions(), recorder.refusal)
            return Recorded(self.stand_ins.without_twins(self.result), capture, may_pass=False)

        self.inputs += [*(recorder.view_of(tensor._data) for tensor in found), *self.notes.live_inputs]
        capture = Capture(self.notes.conditions(), carried=carried, rebound=rebound, moving=list(self.moving))
        capture.reads_grads = any(name == "_grad" for _, name, _ in carried)
        capture.cleared = tuple(
            (self._subject(tensor), None)
            for use in recorder.grads.values()
            if use.clears and (tensor := use.tensor()) is not None and not self._is_computed(tensor)
        )
        reads = [index + 1 for index, action in enumerate(self.notes.actions) if action.gives_input]
        capture.actions_before = self.notes.actions[: max(reads, default=0)]
        capture.actions_after = self.notes.actions[max(reads, default=0) :]

        stored = [(owner, name, trees.filler(value)) for (owner, name), value in zip(assignments, values, strict=True)]
        holding = [any(isinstance(leaf, trees.Slot) for leaf in trees.leaves(value)) for value in values]
        for (owner, name), holds_tensors in zip(assignments, holding, strict=True):
            if holds_tensors:
                attributes(owner)[name] = None
        tensor = None
        escaped = self._drop(draft, grads)

        capture.graph, arrays, unknown = self._graph(draft)
        blueprint = Blueprint(draft, [*self.inputs, *capture.graph.outputs], capture.graph.state)
        effects = Effects(blueprint, trees.filler(result), tuple(grads), self.flags, stored, data)
        self._note_tensors(capture, earlier_pins)
        changed = next((each.name for each in bindings if not each.holds()), None)
        drew = self.reach.drew_random_numbers()
        if escaped:
            capture.refusal = "it keeps a tensor in Python state, such as a list or a global, that no replay updates"
        elif changed is not None:
            capture.refusal = f"it changes `{changed}`, which no replay would"
        elif drew:
            capture.refusal = "it draws from Python's or NumPy's random numbers, and not from shapegrad's"
        elif unknown:
            capture.refusal = "it writes to a large NumPy array that it made"
        else:
            capture.effects, capture.conditions.bindings = effects, tuple(bindings)
        given += found
        padding = [None] * len(self.notes.live_inputs)
        first = replace(effects, assignments=[entry for entry, holds in zip(stored, holding, strict=True) if holds])
        result = first.apply(given, [*(tensor._data for tensor in given), *padding, *arrays])  # type: ignore[list-item]
        return Recorded(result, capture, may_pass=escaped or drew or changed is not None)

    def _carried(self) -> tuple[list[Carried], list[Tensor]]:
        """Return what each `.grad` that the function read must be like, and those that were not None."""
        carried, found = [*self.carried], []
        carried += [Carried(SimpleNamespace(data=tensor), "data", layout) for tensor, layout in self.moving.items()]
        for use in self.recorder.grads.values():
            tensor = use.tensor()
            if tensor is not None and use.reads and not self._is_computed(tensor):
                carried.append(Carried(self._subject(tensor), "_grad", layout_of(use.found)))
                found += [] if use.found is None else [use.found]
        return carried, found

    def _data(self, draft: Draft) -> list[tuple[Subject, int]]:
        """Describe the `data` that tensors from outside were given."""
        return [(self._subject(tensor), draft.slot(wrap(tensor._data)).position) for tensor in self.moved]

    def _grads(self, draft: Draft) -> list[tuple[Subject, int | None]]:
        """Describe each `.grad` that the caller can reach, and with that, all the history."""
        owners = [tensor for use in self.recorder.grads.values() if (tensor := use.tensor()) is not None]
        grads: list[tuple[Subject, int | None]] = []
        for tensor in owners:
            subject = draft.slot(tensor).position if self._is_computed(tensor) else self._subject(tensor)
            grads.append((subject, None if tensor._grad is None else draft.slot(tensor._grad).position))
        draft.note_aliases()
        draft.follow_history()
        return grads

    def _drop(self, draft: Draft, grads: list[tuple[Subject, int | None]]) -> bool:
        """Let go of all that `draft` describes. Return whether any tensor of this call lives on regardless."""
        given, twins = self.stand_ins.given, self.stand_ins.tensors
        for subject, _ in grads:
            if isinstance(subject, Tensor):
                subject._grad = None
            elif subject < len(given):
                given[subject]._grad = twins[subject]._grad = None
        self.recorder.undo_rebinding()
        mirrors.release(draft.held.values())
        stand_ins = [weakref.ref(twin._data) for twin, tensor in zip(twins, given, strict=True) if twin is not tensor]
        self.result = twins = None  # type: ignore[assignment]
        self.moved = []
        self.stand_ins.release()
        draft.release()

        def escaped() -> bool:
            return bool(
                self.recorder.survivors() - draft.held.keys()
                or memory.held_elsewhere(draft.held)
                or any(array() is not None for array in stand_ins)
            )

        return escaped() and (gc.collect() == 0 or escaped())

    def _graph(self, draft: Draft) -> tuple[Graph, list[Array], bool]:
        """Return the graph, this call's values of its outputs, and whether some memory's first values are unknown."""
        recorder = self.recorder
        reachable = memory.held_elsewhere(recorder.outside)
        graph = Graph(self.inputs, recorder.calls, [recorder.made[buffer] for buffer in draft.held])
        arrays = [memory.window(base, recorder.made[buffer]) for buffer, base in draft.held.items()]
        written, exposed = graph.written(), {tensor.view.buffer for tensor in draft.tensors}
        unknown = False
        for buffer, array in recorder.outside.items():
            if buffer in reachable or not array.flags.owndata:
                graph.state[buffer] = array
            elif buffer not in written and buffer not in exposed:
                graph.constants[buffer] = array
            else:
                # The function made this memory without an op. Each replay needs its own.
                unknown |= buffer in written and buffer not in recorder.initial
                whole = _own_copy(graph, buffer, recorder.initial.get(buffer, array).copy("K"))
                if buffer in exposed:
                    graph.outputs.append(whole)
                    arrays.append(array)
        return graph, arrays, unknown

    def _note_tensors(self, capture: Capture, earlier_pins: Collection[Tensor] | None) -> None:
        """Add the conditions on tensors from outside, and on tracked arguments."""
        given = self.stand_ins.given
        arguments = set(given)
        sighted = {tensor: node for found, node in self.recorder.sightings.values() if (tensor := found()) is not None}
        for tensor, node in sighted.items():
            if tensor not in arguments and not self._is_computed(tensor):
                capture.conditions.tensors.append((tensor, tensor._data, node is LEAF))
        # Once other tensors have been given and the earlier ones went unused, the arguments are only arguments.
        if earlier_pins is None or any(tensor in sighted and tensor not in arguments for tensor in earlier_pins):
            capture.pins = [(position, weakref.ref(given[position])) for position in self.tracked]
        else:
            capture.pins = [(at, weakref.ref(given[at])) for at in self.tracked if given[at] in earlier_pins]


def _own_copy(graph: Graph, buffer: Buffer, values: Array) -> View:
    source = graph.constant(values)
    buffer.kind = "temporary"
    whole = replace(source, buffer=buffer)
    graph.calls.insert(0, copy_call(source, whole))
    return whole
