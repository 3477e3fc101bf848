"""The interpreter behind `vmap`: checks each op for one sample, and has a rule run it for all."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeAlias

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.batching import history
from shapegrad.batching.loops import loop
from shapegrad.batching.operands import Mapped
from shapegrad.batching.rules import rule_for
from shapegrad.batching.rules.random import separate_keys
from shapegrad.batching.scratch import Scratch, View
from shapegrad.batching.signatures import Signature, cached_signature_of, signature_of
from shapegrad.core import _dispatch
from shapegrad.core.callers import user_line
from shapegrad.core.graph import Lifted, Node, Operation, announce
from shapegrad.core.hollow import unsaved
from shapegrad.core.memory import array_of, make_read_only
from shapegrad.core.mirrors import shares_writes
from shapegrad.core.mode import Interpreter, Scope, current_mode, interpreting
from shapegrad.core.primitive import Primitive, Saves
from shapegrad.core.samples import sample_of, samples
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import edge_of
from shapegrad.ops.creation import full
from shapegrad.ops.random import _NEXT_KEY

Randomness: TypeAlias = Literal["error", "different", "same"]


class Batching(Interpreter):
    def __init__(self, size: int, randomness: Randomness, level: object = None) -> None:
        self.size = size
        self.level = level or object()
        """Marks this call's tensors. They must not hold the interpreter, which would keep them all alive."""
        self._randomness = randomness
        self._scratch = Scratch(self.level)
        self._may_be_traced = not all(isinstance(each, Batching) for each in current_mode().interpreters)
        self._signature_of = signature_of if self._may_be_traced else cached_signature_of

    def outside(self) -> Scope:
        """Return the context in which ops see whole batches."""
        return Scope(lambda mode: mode._replace(interpreters=mode.interpreters[: mode.interpreters.index(self)]))

    def resumption(self) -> Callable[[], AbstractContextManager[None]]:
        """Return a function that gives the context of this call again, in case that has ended."""
        return functools.partial(_resumed, self._randomness, self.level, self.size)

    def mapped(self, x: Tensor) -> Mapped:
        if history.is_batched(x, self.level):
            return Mapped(history.as_batch(x, self.level), True, self.size)
        return Mapped(x, False, self.size)

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        level = self.level
        for x in inputs:
            if isinstance(x, Tensor) and (sample := samples.get(id(array_of(x)))) is not None and sample.level is level:
                return self._for_each_sample(primitive, inputs, arguments)
        if primitive is _NEXT_KEY:
            return (self._draw(inputs[0]),)
        results = primitive.proceed(inputs, arguments)
        if not (primitive.view or primitive.mirrored):
            for result in results:
                self._scratch.add(array_of(result))
        elif isinstance(source := inputs[0], Tensor):
            self._note_view(View(array_of(source), primitive, inputs[1:], arguments), array_of(results[0]))
        return results

    def _note_view(self, view: View, result: Array) -> None:
        mirrored = view.primitive.mirrored
        if not shares_writes(result, view.source) and not (mirrored and mirrored.applies(view.source, result)):
            self._scratch.add(result)
        elif view.source in self._scratch:
            self._scratch.add(result, view)

    def _draw(self, state: Tensor) -> Tensor:
        if self._randomness == "error":
            raise RuntimeError(
                f"vmap: the function draws random numbers at {user_line()}; pass randomness='different' for each "
                "sample to get its own, or 'same' for all to share them. For dropout, eval() also turns it off"
            )
        (key,) = _NEXT_KEY.proceed((state,), {})
        return key if self._randomness == "same" else history.as_sample(separate_keys(key, self.size), self.level)

    def _for_each_sample(
        self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]
    ) -> tuple[Tensor, ...]:
        signature = self._signature_of(primitive, inputs, arguments)
        if signature.conversions is not None:
            with interpreting(self):
                if callable(signature.conversions):
                    return (signature.conversions(*inputs, **arguments),)
                inputs = tuple(map(_converted, inputs, signature.conversions))
            signature = self._signature_of(primitive, inputs, arguments)
        for index in signature.writes:
            self._prepare_write(primitive, inputs[index])
        parents = self._edges(inputs)
        operands = [self.mapped(x) for x in inputs]
        found = self._run(primitive, operands, arguments, signature)
        if found is None:
            with interpreting(self):
                return (primitive.unfused(*inputs, **arguments),)  # type: ignore[misc]
        for index in signature.writes:
            self._scratch.note_write(array_of(operands[index].value))
        if primitive.mirrored and not operands[0].is_batched:
            make_read_only(found[0].value)  # All samples would write to one source.
        results = tuple([self._result(x) for x in found])
        if (primitive.view or primitive.mirrored) and array_of(inputs[0]) in self._scratch:
            self._note_view(View(array_of(inputs[0]), primitive, inputs[1:], arguments), array_of(results[0]))
        if signature.operation is not None and current_mode().recording and any(edge is not None for edge in parents):
            node = self._record(primitive, inputs, arguments, results, signature, parents)
            results[0]._node = announce(node, results[0])
            if self.size == 0:  # No rule ran.
                self._lift(node, found[0].value)
            else:
                node.lifted = Lifted(self.level, edge_of(found[0].value))
        return results

    def _result(self, x: Mapped) -> Tensor:
        return _dispatch.wrap_like(sample_of(array_of(x.value), self.level), x.value) if x.is_batched else x.value

    def _edges(self, inputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
        for x in inputs:
            if x._window is not None and x._window.root._node is not x._window.root_node:
                with interpreting(self):  # A view whose root was written is taken again, which is a batched op.
                    return tuple(map(edge_of, inputs))
        return tuple(map(edge_of, inputs))

    def _prepare_write(self, primitive: Primitive, target: Tensor) -> None:
        root = self._scratch.root_of(array_of(target))
        if root is not None and not history.is_batched(wrap(root), self.level):
            self._scratch.separate(root, self.size, self._take)
        elif not history.is_batched(target, self.level):
            cure = (
                "call eval(), use track_running_stats=False, or map the buffers too with nn.functional_call"
                if primitive.name == "update_statistics"
                else "write to a clone() of it, or map it too"
            )
            raise RuntimeError(
                f"vmap: {primitive.name} at {user_line()} would write each sample's values to one tensor "
                f"of shape {array_of(target).shape} that they all share; {cure}"
            )

    def _take(self, view: View) -> Array:
        (result,) = self._for_each_sample(view.primitive, (wrap(view.source), *view.operands), view.arguments)
        return samples[id(array_of(result))].batch

    def _run(
        self, primitive: Primitive, operands: list[Mapped], arguments: dict[str, Any], signature: Signature
    ) -> list[Mapped] | None:
        """Return the results, or `None` where the op's definition in other ops is the way to get them."""
        if self.size == 0 and not signature.is_data_dependent:
            empty = [full((0, *spec.shape), 0, dtype=spec.dtype) for spec in signature.results]  # type: ignore[arg-type]
            return [Mapped(each, True, 0) for each in empty]
        rule = rule_for(primitive)
        found = rule and rule(primitive, *operands, **arguments)
        if found is None:
            if primitive.unfused is not None and (rule is not None or len(signature.results) == 1):
                return None
            found = loop(primitive, operands, arguments)
        listed = (found,) if isinstance(found, Tensor) else found
        return [each if type(each) is Mapped else Mapped(each, True, self.size) for each in listed]  # type: ignore[arg-type]

    def _record(
        self,
        primitive: Primitive,
        inputs: tuple[Tensor, ...],
        arguments: dict[str, Any],
        results: tuple[Tensor, ...],
        signature: Signature,
        parents: tuple[Any, ...],
    ) -> Node:
        """Return the node that the call would have for one sample."""
        assert primitive.gradient is not None and signature.operation is not None
        if not signature.operation:
            *hollows, output = [
                unsaved(primitive.name, self.shape_of(x, x.shape), x.dtype) for x in (*inputs, results[0])
            ]
            signature.operation.append(
                Operation(primitive.name, primitive.gradient, arguments, tuple(hollows), output, primitive.unfused)
            )
        output_array = array_of(results[0]) if Saves.OUTPUT in primitive.saves else None
        if Saves.INPUTS not in primitive.saves:
            return Node(signature.operation[0], parents, None, output_array, results[1:])
        return Node(
            signature.operation[0], parents, inputs, output_array, results[1:], tuple([array_of(x) for x in inputs])
        )

    def _lift(self, node: Node, batch: Tensor) -> None:
        outer = history.lift(node, batch, self.level, functools.partial(_resumed, self._randomness, self.level))
        node.lifted = Lifted(self.level, outer and announce(outer, batch))

    def recorded(self, node: Node, output: Tensor) -> None:
        if history.is_batched(output, self.level):
            with self.outside():
                self._lift(node, wrap(samples[id(array_of(output))].batch))

    def shape_of(self, tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self._may_be_traced and history.is_batched(tensor, self.level):
            return wrap(samples[id(array_of(tensor))].batch).shape[1:]
        return shape

    def created(self, tensor: Tensor) -> None:
        self._scratch.add(array_of(tensor))

    def will_rebind(self, tensor: Tensor, value: Tensor) -> None:
        if history.is_batched(value, self.level) != history.is_batched(tensor, self.level):
            raise RuntimeError("vmap: `data` cannot turn a tensor that all samples share into a batched one, or back")

    def will_set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        if grad is not None and history.is_batched(grad, self.level) and not history.is_batched(tensor, self.level):
            raise RuntimeError("vmap: a batched gradient cannot be the `.grad` of a tensor that the samples all share")


def _resumed(randomness: Randomness, level: object, size: int) -> AbstractContextManager[None]:
    if any(isinstance(each, Batching) and each.level is level for each in current_mode().interpreters):
        return nullcontext()
    return interpreting(Batching(size, randomness, level))


def _converted(value: Any, conversion: Any) -> Tensor:
    if isinstance(conversion, np.dtype):
        return full((), value, dtype=conversion)
    return value if conversion is None else conversion(value)  # type: ignore[no-any-return]
