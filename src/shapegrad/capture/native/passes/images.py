"""Folds ReLU, pooling and frozen batch norms into the calls beside them, so that the image between is never stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shapegrad.backends.native.builder import PRECISIONS, Builder
from shapegrad.backends.native.registry import lower, needs_plain_sizes
from shapegrad.backends.native.view import Buffer, View
from shapegrad.capture.native.schedule import Call, Schedule, copy_call
from shapegrad.formulas.numbers import example
from shapegrad.shapes.spec import Spec

_ACTIVATIONS = ("relu", "relu6")
_NORMS = ("batch_norm", "group_norm")
_CAN_CLAMP = ("conv", "batch_norm_inference", *_NORMS)
_SQUARES = {"kernel": (2, 2), "stride": (2, 2), "padding": (0, 0), "dilation": (1, 1), "ceil_mode": False}


def fuse_images(schedule: Schedule) -> list[Call]:
    if not any(call.name in (*_CAN_CLAMP, "max_pool") for call in schedule.calls):
        return schedule.calls
    rewrites = (
        (_ACTIVATIONS, _clamp_in_pooling),
        (_ACTIVATIONS, _clamp_in_producer),
        (("batch_norm_inference",), _normalize_in_convolution),
        (("max_pool_gradient",), _unpool_in_gradients),
        (("max_pool",), _pool_in_convolution),
    )
    for names, rewrite in rewrites:
        editor = _Editor(schedule)
        for call in schedule.calls:
            if call.name in names and _is_plain(call):
                rewrite(editor, call)
        schedule = replace(
            schedule, calls=[new for call in schedule.calls for new in editor.changes.get(call, (call,))]
        )
    return schedule.calls


class _Editor:
    """Answers questions about a schedule, and collects what is to stand in the place of some of its calls."""

    def __init__(self, schedule: Schedule) -> None:
        self.changes: dict[Call, Sequence[Call]] = {}
        self._schedule = schedule
        self._positions = {call: position for position, call in enumerate(schedule.calls)}
        self._readers = schedule.readers()
        self._producers = {view.buffer: call for call in schedule.calls for view in call.outputs}
        self._written = schedule.written()
        self._returned = {view.buffer for view in schedule.outputs}

    def producer(self, view: View) -> Call | None:
        """Return the call of which `view` is exactly a result, if that is never changed afterwards."""
        call = self._producers.get(view.buffer)
        is_result = call is not None and view in call.outputs and _is_plain(call) and call not in self.changes
        return call if is_result and self.is_steady(view) else None

    def is_steady(self, view: View) -> bool:
        """Tell whether `view` may as well be read later."""
        return view.buffer in self._producers and view.buffer not in self._written

    def may_wait(self, call: Call, later: Call) -> bool:
        """Tell whether `call` would read the same values in the place of `later`."""
        regions = {self._schedule.region(view.buffer) for view in call.inputs}
        between = self._schedule.calls[self._positions[call] : self._positions[later]]
        return all(regions.isdisjoint(self._schedule.changes(each)) for each in between)

    def readers(self, view: View) -> list[Call]:
        """Return the calls that read a result and may be rewritten; or none, if it is changed."""
        calls = self._readers[view.buffer] if self.is_steady(view) else []
        return [call for call in calls if _is_plain(call) and call not in self.changes]

    def users(self, view: View) -> list[Call]:
        """Return the calls that read a result; or none, if it is also returned, changed or read as another view."""
        calls = self._readers[view.buffer]
        is_private = view.buffer not in self._written and view.buffer not in self._returned
        as_it_is = all(each == view for call in calls for each in call.inputs if each.buffer is view.buffer)
        return (
            calls
            if is_private and as_it_is and all(_is_plain(call) and call not in self.changes for call in calls)
            else []
        )

    def is_read_only_by(self, view: View, calls: Sequence[Call]) -> bool:
        return view.buffer not in self._returned and set(self._readers[view.buffer]) == set(calls)

    def apply(self, changes: Mapping[Call, Sequence[Call]]) -> None:
        """Make all of `changes` if the kernels can run the new calls, and otherwise none."""
        if all(_has_kernel(new) for calls in changes.values() for new in calls if new.name != "copy"):
            self.changes.update(changes)


def _is_plain(call: Call) -> bool:
    return call.native and call.pure


def _has_kernel(call: Call) -> bool:
    if needs_plain_sizes(call.name, (*call.inputs, *call.outputs), call.arguments):
        call = _with(call, inputs=list(map(_at_examples, call.inputs)), outputs=list(map(_at_examples, call.outputs)))
        call = replace(call, arguments=dict(example([*call.arguments.items()])))
    specs = [Spec(view.shape, view.dtype) for view in call.outputs]
    return lower(Builder(), call.name, specs, call.inputs, call.arguments) is not None


def _at_examples(view: View) -> View:
    return View(view.buffer, view.dtype, example(view.shape), example(view.strides))


def _with(
    call: Call, name: str | None = None, inputs: Sequence[View] = (), outputs: Sequence[View] = (), **arguments: Any
) -> Call:
    views = tuple(inputs or call.inputs), tuple(outputs or call.outputs)
    return Call(name or call.name, *views, {**call.arguments, **arguments}, flops=call.flops)


def _clamp_in_pooling(editor: _Editor, activation: Call) -> None:
    """Pooling commutes with a clamp, and does the clamp's gradient too by routing nothing to a clamped maximum."""
    (x,), (y,) = activation.inputs, activation.outputs
    users = editor.users(y)
    if not users or users[0].name != "max_pool" or users[0].arguments.get("activation") or not editor.is_steady(x):
        return
    pool, *masks = users
    changes: dict[Call, Sequence[Call]] = {activation: (), pool: [_with(pool, inputs=[x], activation=activation.name)]}
    routes = []
    for mask in masks:
        route = editor.producer(mask.inputs[0]) if mask.name == f"{activation.name}_gradient" else None
        if route is None or route.name != "max_pool_gradient" or editor.users(mask.inputs[0]) != [mask]:
            return
        routes.append(route)
        changes |= {route: [_with(route, outputs=mask.outputs)], mask: ()}
    if editor.is_read_only_by(pool.outputs[1], routes):
        editor.apply(changes)


def _clamp_in_producer(editor: _Editor, activation: Call) -> None:
    """A norm's gradient also takes over the clamp's, since it can tell from its own input what was clamped."""
    (x,), (y,) = activation.inputs, activation.outputs
    source = editor.producer(x)
    if source is None or source.name not in _CAN_CLAMP or source.arguments.get("activation"):
        return
    if x != source.outputs[0] or editor.users(x) != [activation]:
        return
    fused = [_with(source, outputs=(y, *source.outputs[1:]), activation=activation.name)]
    changes: dict[Call, Sequence[Call]] = {activation: (), source: fused}
    for mask in editor.readers(y) if source.name in _NORMS else ():
        if mask.name != f"{activation.name}_gradient" or mask.inputs[1] != y or not editor.is_steady(mask.inputs[0]):
            continue
        match editor.users(mask.outputs[0]):
            case [Call(name="channel_norm_gradient") as gradient] if gradient.inputs[1:] == (
                *source.inputs[:2],
                *source.outputs[1:],
            ):
                # The bias itself may have been updated by then.
                bias = source.inputs[2]
                kept = View(Buffer("temporary", bias.size * bias.itemsize), bias.dtype, bias.shape, (1,))
                fused.append(copy_call(bias, kept))
                inputs = (mask.inputs[0], *gradient.inputs[1:], kept)
                changes |= {mask: (), gradient: [_with(gradient, inputs=inputs, activation=activation.name)]}
    editor.apply(changes)


def _normalize_in_convolution(editor: _Editor, norm: Call) -> None:
    """The kernel scales and shifts its sums as the norm would. Folding that into the weights would round otherwise."""
    x, *parameters = norm.inputs
    conv = editor.producer(x)
    if conv is None or conv.name != "conv" or conv.arguments.get("activation") or "eps" in conv.arguments:
        return
    # A narrow float is rounded between the two.
    if x.dtype in PRECISIONS and editor.users(x) == [norm] and editor.may_wait(conv, norm):
        fused = _with(conv, inputs=(*conv.inputs, *parameters), outputs=norm.outputs, **norm.arguments)
        editor.apply({conv: (), norm: [fused]})


def _is_by_squares(pool: Call) -> bool:
    return all(pool.arguments[name] == value for name, value in _SQUARES.items())


def _unpool_in_gradients(editor: _Editor, route: Call) -> None:
    (dy, positions), (unpooled,) = route.inputs, route.outputs
    pool = editor.producer(positions)
    if pool is None or pool.name != "max_pool" or not _is_by_squares(pool) or not editor.is_steady(dy):
        return
    changes: dict[Call, Sequence[Call]] = {route: ()}
    for user in editor.users(unpooled):
        match user.name, [view == unpooled for view in user.inputs]:
            case "conv_weight_gradient", [False, True]:
                inputs = (user.inputs[0], dy, positions)
            case "conv_transpose", [True, False]:
                inputs = (dy, positions, user.inputs[1])
            case _:
                return
        changes[user] = [_with(user, f"pooled_{user.name}", inputs, unpooled=unpooled.shape[2:])]
    if len(changes) > 1:
        editor.apply(changes)


def _pool_in_convolution(editor: _Editor, pool: Call) -> None:
    (x,) = pool.inputs
    conv = editor.producer(x)
    if (
        conv is not None
        and conv.name == "conv"
        and not conv.arguments.get("activation")
        and _is_by_squares(pool)
        and editor.users(x) == [pool]
    ):
        fused = _with(
            conv,
            "conv_max_pool",
            outputs=pool.outputs,
            unpooled=x.shape[2:],
            activation=pool.arguments.get("activation"),
        )
        editor.apply({conv: [fused], pool: ()})
