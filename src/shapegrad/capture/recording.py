"""Calls a function once, eagerly, and writes the function that repeats that call without it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shapegrad.backends.native import _runtime
from shapegrad.capture.backend import Backend, Executable
from shapegrad.capture.errors import Miss
from shapegrad.capture.guards import Guards
from shapegrad.capture.leftovers import CannotRebuild, Nodes, Objects
from shapegrad.capture.native.executable import NativeBackend
from shapegrad.capture.recorder import Recorder, Refusal, set_grad
from shapegrad.capture.reference import NumPyBackend
from shapegrad.capture.replay import Capture
from shapegrad.core import mirrors
from shapegrad.core.clock import mark_written
from shapegrad.core.graph import Node
from shapegrad.core.memory import array_of
from shapegrad.core.mode import MODE, Mode, current_mode, interpreting
from shapegrad.core.storage import borrow, fetch, stale, storage_of
from shapegrad.core.views import edge_of
from shapegrad.formulas.source import Source
from shapegrad.graph.ir import Graph
from shapegrad.graph.python.anatomy import ABSENT, refill
from shapegrad.graph.python.attributes import put_item
from shapegrad.graph.python.containers import read_all, require_unchanged
from shapegrad.graph.python.heap import Effect, Found, History, can_vary, place_of
from shapegrad.graph.python.settling import settle
from shapegrad.graph.signature import Signature
from shapegrad.ops.sparse import stored_part
from shapegrad.shapes.dtypes import DEFAULT_FLOAT

_ON_HOST: dict[str, Backend] = {each.name: each for each in (NativeBackend(), NumPyBackend())}
_ASKS_AGAIN = Miss("checking whether it can be replayed raises an error")
_BAD_VALUES = (LookupError, ValueError, ZeroDivisionError)
"""What an op that `may_raise` raises."""


def record(
    function: Callable[..., Any],
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History,
    device: Backend | None,
    *,
    may_read: bool,
) -> tuple[Any, Capture | None, Refusal | None]:
    """Return the result, the capture unless it would be of no use, and why it cannot replay if it cannot."""
    _runtime.release_arena()  # This call needs the memory of eager code.
    signature, axes = Signature(function), {}
    with contextlib.suppress(Exception):  # Annotations only save a recording.
        axes = {id(each.value): each.axes for each in signature.arguments(args, kwargs) if each.axes}
    mode = current_mode()
    recorder = Recorder(device or _ON_HOST[mode.backend], history, axes, may_read=may_read)
    heap, result, settings = recorder.heap, None, DEFAULT_FLOAT.settings
    roots = {heap.root(args, "args"): "args", heap.root(kwargs, "kwargs"): "kwargs"}
    try:
        positional, named = roots
        given = heap.visit_tuple(positional, can_stand=True, names=signature.names(len(args)))
        read_all(heap, named)
        heap.adopt(function, name)
        with interpreting(recorder):
            result = recorder.observer.run(function, given, kwargs)
            is_mode_kept = current_mode()[:2] == mode[:2]
            final = current_mode()._replace(interpreters=())
        if not is_mode_kept:
            MODE.set(final)
            recorder.refuse("it leaves gradients switched on or off")
        if DEFAULT_FLOAT.settings != settings:
            recorder.refuse("it sets the default dtype")
        _require_nothing_hidden(recorder)
        capture = _write(recorder, roots, mode, result)
    except BaseException as error:
        result = error  # It may hold stand-ins too.
        raise
    finally:
        recorder.environment.close()
        result = settle(heap, result)
        recorder.environment.log = []
        del recorder.heap, recorder.observer  # A cycle would keep the call's tensors until the next collection.
    return result, capture, recorder.refusal


def _require_nothing_hidden(recorder: Recorder) -> None:
    """Refuse the changes that only show when the call is over."""
    for array in recorder.heap.arrays:
        require_unchanged(recorder.heap, array)
    for found, edge, operation in recorder.tensors:
        now = edge_of(found.value)
        if (type(now) is Node or type(edge) is Node or found not in recorder.flagged) and now is not edge:
            reason = f"it writes a value that requires a gradient into `{found.name}`, which it did not make"
            recorder.refuse(reason, is_certain=True)
        elif type(now) is Node and now.operation is not operation:
            recorder.refuse(f"it registers a hook on `{found.name}`, which it did not make", is_certain=True)


def _write(recorder: Recorder, roots: dict[Found, str], mode: Mode, result: object) -> Capture | None:
    if recorder.refusal is None:
        try:
            capture = _write_replay(recorder, roots, mode, result)
        except CannotRebuild as error:
            recorder.refuse(str(error))
        except RecursionError:
            recorder.refuse("it leaves behind objects that are nested too deeply")
    if (refusal := recorder.refusal) is None:
        return capture
    if refusal.guards is None:
        return None
    source, _ = _begin(recorder, roots, mode, recorder.environment.log[: refusal.guards])
    source.lines.append(f"return {source.constant(Miss(refusal.reason, is_final=True))}")
    return _finish(recorder, source, len(source.lines), None)


def _begin(recorder: Recorder, roots: dict[Found, str], mode: Mode, log: Sequence[Any]) -> tuple[Source, Guards]:
    source = Source()
    miss = source.constant(Miss("gradients, the back end or the default dtype keep being switched"))
    other_default = f"{source.constant(DEFAULT_FLOAT)}.name != {source.constant(DEFAULT_FLOAT.name)}"
    source.lines.append(f"if mode != {source.constant(mode)} or {other_default}: return {miss}")
    guards = Guards(source, recorder.heap, roots)
    guards.write(log)
    return source, guards


def _finish(recorder: Recorder, source: Source, checks: int, executable: Executable | None) -> Capture:
    """Whatever the first `checks` lines raise, the function raises too, or handles."""
    handler = f"except Exception: return {source.constant(_ASKS_AGAIN)}"
    source.lines[:checks] = ["try:", *(f"    {line}" for line in source.lines[:checks]), handler]
    founds = (*recorder.heap.known.values(), *recorder.arrays.values())
    constants = frozenset(place_of(found) for found in founds if not found.varies and can_vary(found.value))
    return Capture(source, executable, constants, takes_lock=recorder.reads_grads and executable is not None)


def _write_replay(recorder: Recorder, roots: dict[Found, str], mode: Mode, result: object) -> Capture:
    graph, heap = recorder.graph, recorder.heap
    source, guards = _begin(recorder, roots, mode, recorder.environment.log)
    graph.simplify()
    ours = set(recorder.arrays.values())
    inputs = {
        value: guards.name(found) if found in ours else source.variable(source.call(borrow, guards.name(found)))
        for value, found in recorder.sources.items()
    }
    inputs |= {
        value: source.variable(source.call(np.array, source.formula(numbers), source.constant(np.dtype(value.dtype))))
        for value, numbers in graph.numbers.items()
    }
    checks = len(source.lines)

    objects = Objects(source, recorder, guards, inputs)
    for effect in heap.effects.values():
        if effect.owner is None or not effect.owner.is_rewritten:
            source.lines.append(_statement(objects, effect))
    for owner in heap.known.values():
        if owner.is_rewritten:
            source.lines.append(source.call(refill, guards.name(owner), objects.contents(owner.value)))
    returned = source.variable(objects.of(result))
    Nodes(objects).write()
    source.lines.append(f"return {returned}")

    gradients = [effect.arguments[1] for effect in heap.effects.values() if effect.function is set_grad]
    gradients = [stored_part(each) for each in gradients if each is not None]
    graph.gradients = {value.root for each in gradients if (value := recorder.find(array_of(each)))}
    executable = recorder.backend.compile(graph.without_dead_code())
    arrays = [inputs[value] for value in executable.inputs]
    cleared = [f"{guards.name(found)}._grad" for found in recorder.cleared]
    source.lines[checks:checks] = _running(source, executable, arrays, cleared)
    return _finish(recorder, source, checks, executable)


def _statement(objects: Objects, effect: Effect) -> str:
    """The commonest effects are spelled out, which saves a call each."""
    function, arguments, _ = effect
    names = list(map(objects.of, arguments))
    if function is set_grad:
        return "{}._grad = {}".format(*names)
    if function is put_item and type(arguments[0]) in (dict, list) and arguments[2] is not ABSENT:
        return "{}[{}] = {}".format(*names)
    return objects.source.call(function, *names)


def _raises_before_writing(graph: Graph) -> bool:
    """Tell whether some op may raise, and nothing has changed by then."""
    lasting = {*graph.inputs, *graph.state}
    ops = graph.ops[: max((at + 1 for at, op in enumerate(graph.ops) if op.primitive.may_raise), default=0)]
    return bool(ops) and not any(op.is_opaque or any(op.inputs[at].root in lasting for at in op.writes) for op in ops)


def _running(source: Source, executable: Executable, arrays: list[str], cleared: list[str]) -> list[str]:
    """Return the lines that find the program for these sizes, and run it."""
    graph: Graph = executable.graph
    sizes = source.sequence(tuple, [source.symbol(symbol) for symbol in executable.symbols])
    lines = [
        f"sizes = {sizes}",
        f"program = {source.call(executable.programs.get, 'sizes')} or {source.call(executable.find, 'sizes')}",
        f"if type(program) is {source.constant(Miss)}: return program",
    ]
    if executable.symbols:
        lines.append(f"{source.constant(executable)}.latest = sizes")
    if cleared:  # Dropping the old gradients first lets the new ones take their memory.
        lines.append(" = ".join([*cleared, "None"]))
    written = graph.written()
    state = [array for value, array in graph.state.items() if value in written]
    given = [name for value, name in zip(executable.inputs, arrays, strict=True) if value in written]
    run = [f"outputs = program({', '.join(arrays)})"]
    if _raises_before_writing(graph):  # Eager code then meets the error, and does what the function does about it.
        errors, miss = map(source.constant, (_BAD_VALUES, Miss("", is_final=True)))
        run = [f"try: {run[0]}", f"except {errors}: return {miss}"]
    if executable.uses_host_memory:
        fetching = source.call(fetch, f"*{source.constant(tuple(graph.state.values()))}", *arrays)
        marking = [source.call(mark_written, f"*{source.constant(tuple(map(storage_of, state)))}")] if state else []
        marking += [source.call(mark_written, *given)] if given else []
        lines += [f"if {source.constant(stale)}: {fetching}", *marking, *run, *marking]
    else:
        lines += [*run, f"if type(outputs) is {source.constant(Miss)}: return outputs"]
    if state or given:
        changed = source.sequence(list, [f"*{source.constant(state)}", *given])
        lines.append(f"if {source.constant(mirrors.links)}: {source.call(mirrors.propagate, changed)}")
    return lines
