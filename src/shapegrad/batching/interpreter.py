"""The interpreter behind `vmap`: checks each op for one sample, and has a rule run it for all."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.batching import history
from shapegrad.batching.operands import Mapped
from shapegrad.batching.rules import rule_for
from shapegrad.batching.rules.random import separate_keys
from shapegrad.batching.scratch import Scratch, View
from shapegrad.core import _dispatch
from shapegrad.core.callers import user_line
from shapegrad.core.graph import Lifted, Node, Operation, announce
from shapegrad.core.hollow import unsaved
from shapegrad.core.mirrors import shares_writes
from shapegrad.core.mode import Interpreter, Scope, current_mode, interpreting
from shapegrad.core.primitive import Conversions, Detour, Primitive, Saves
from shapegrad.core.samples import sample_of, samples
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.core.views import edge_of
from shapegrad.ops.creation import full
from shapegrad.ops.manipulation import stack
from shapegrad.ops.random import _NEXT_KEY
from shapegrad.shapes.dtypes import default_of
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.solver import DATA_DEPENDENT
from shapegrad.shapes.spec import Spec

Randomness: TypeAlias = Literal["error", "different", "same"]

_MOST_CHECKED = 4096


class VmapWarning(UserWarning):
    """An op under `sg.vmap` runs once for each sample, and so is slow."""

    __module__ = "shapegrad"


class _Checked(NamedTuple):
    """What the shape rule says of a call for one sample."""

    results: tuple[Spec, ...]
    conversions: Conversions | Detour | None
    writes: Sequence[int]
    is_data_dependent: bool
    operation: list[Operation] | None
    """Filled in by the first call that records. `None` if there is no gradient."""


_checked: dict[object, _Checked] = {}


class Batching(Interpreter):
    def __init__(self, size: int, randomness: Randomness, level: object = None) -> None:
        self.size = size
        self.level = level or object()
        """Marks this call's tensors. They must not hold the interpreter, which would keep them all alive."""
        self._randomness = randomness
        self._scratch = Scratch(self.level)
        self._may_be_traced = not all(isinstance(each, Batching) for each in current_mode().interpreters)

    def outside(self) -> Scope:
        """Return the context in which ops see whole batches."""
        return Scope(lambda mode: mode._replace(interpreters=mode.interpreters[: mode.interpreters.index(self)]))

    def mapped(self, x: Tensor) -> Mapped:
        if history.is_batched(x, self.level):
            return Mapped(history.as_batch(x, self.level), True, self.size)
        return Mapped(x, False, self.size)

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        level = self.level
        for x in inputs:
            if isinstance(x, Tensor) and (sample := samples.get(id(x._data))) is not None and sample.level is level:
                return self._for_each_sample(primitive, inputs, arguments)
        if primitive is _NEXT_KEY:
            return (self._draw(inputs[0]),)
        results = primitive.proceed(inputs, arguments)
        if not (primitive.view or primitive.mirrored):
            for result in results:
                self._scratch.add(result._data)
        elif isinstance(source := inputs[0], Tensor):
            self._note_view(View(source._data, primitive, inputs[1:], arguments), results[0]._data)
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
        checked = self._check(primitive, inputs, arguments)
        if checked.conversions is not None:
            with interpreting(self):
                if callable(checked.conversions):
                    return (checked.conversions(*inputs, **arguments),)
                inputs = tuple(map(_converted, inputs, checked.conversions))
            checked = self._check(primitive, inputs, arguments)
        for index in checked.writes:
            self._prepare_write(primitive, inputs[index])
        parents = self._edges(inputs)
        operands = [self.mapped(x) for x in inputs]
        found = self._run(primitive, operands, arguments, checked)
        if found is None:
            with interpreting(self):
                return (primitive.unfused(*inputs, **arguments),)  # type: ignore[misc]
        for index in checked.writes:
            self._scratch.note_write(operands[index].value._data)
        if primitive.mirrored and not operands[0].is_batched:
            found[0].value._data.flags.writeable = False  # All samples would write to one source.
        results = tuple([self._result(x) for x in found])
        if (primitive.view or primitive.mirrored) and inputs[0]._data in self._scratch:
            self._note_view(View(inputs[0]._data, primitive, inputs[1:], arguments), results[0]._data)
        if checked.operation is not None and current_mode().recording and any(edge is not None for edge in parents):
            results[0]._node = announce(
                self._record(primitive, inputs, arguments, results, checked, parents), results[0]
            )
            self._tie(results[0]._node, found[0].value)
        return results

    def _result(self, x: Mapped) -> Tensor:
        return _dispatch.wrap_like(sample_of(x.value._data, self.level), x.value) if x.is_batched else x.value

    def _edges(self, inputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
        for x in inputs:
            if x._window is not None and x._window.root._node is not x._window.root_node:
                with interpreting(self):  # A view whose root was written is taken again, which is a batched op.
                    return tuple(map(edge_of, inputs))
        return tuple(map(edge_of, inputs))

    def _check(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> _Checked:
        key = None
        if not self._may_be_traced:  # Sizes may be symbols in a trace.
            layouts = [(x._data.shape, x._data.dtype) for x in inputs if isinstance(x, Tensor)]
            key = (
                primitive,
                default_of("float"),
                *layouts,
                *arguments.items(),
                *map(type, (*inputs, *arguments.values())),
            )
            try:
                return _checked[key]
            except KeyError:
                pass
            except TypeError:  # The op itself words the error about an argument without a hash.
                key = None
        results, dtypes = primitive.infer(inputs, arguments)
        has_gradient = primitive.gradient and not primitive.writes and results[0].dtype.startswith(("float", "complex"))
        checked = _Checked(
            results,
            primitive.conversions(inputs, results, dtypes),
            primitive.written(len(inputs), arguments),
            any(size is DATA_DEPENDENT for result in results for size in result.shape),
            [] if has_gradient else None,
        )
        if key is not None and not checked.is_data_dependent:
            if len(_checked) >= _MOST_CHECKED:
                _checked.clear()
            _checked[key] = checked
        return checked

    def _prepare_write(self, primitive: Primitive, target: Tensor) -> None:
        root = self._scratch.root_of(target._data)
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
                f"of shape {target._data.shape} that they all share; {cure}"
            )

    def _take(self, view: View) -> Array:
        (result,) = self._for_each_sample(view.primitive, (wrap(view.source), *view.operands), view.arguments)
        return samples[id(result._data)].batch

    def _run(
        self, primitive: Primitive, operands: list[Mapped], arguments: dict[str, Any], checked: _Checked
    ) -> list[Mapped] | None:
        """Return the results, or `None` where the op's definition in other ops is the way to get them."""
        if self.size == 0 and not checked.is_data_dependent:
            return [Mapped(full((0, *spec.shape), 0, dtype=spec.dtype), True, 0) for spec in checked.results]  # type: ignore[arg-type]
        rule = rule_for(primitive)
        found = rule and rule(primitive, *operands, **arguments)
        if found is None:
            if primitive.unfused is not None and (rule is not None or len(checked.results) == 1):
                return None
            found = _loop(primitive, operands, arguments)
        listed = (found,) if isinstance(found, Tensor) else found
        return [each if type(each) is Mapped else Mapped(each, True, self.size) for each in listed]  # type: ignore[arg-type]

    def _record(
        self,
        primitive: Primitive,
        inputs: tuple[Tensor, ...],
        arguments: dict[str, Any],
        results: tuple[Tensor, ...],
        checked: _Checked,
        parents: tuple[Any, ...],
    ) -> Node:
        """Return the node that the call would have for one sample."""
        assert primitive.gradient is not None and checked.operation is not None
        if not checked.operation:
            *hollows, output = [
                unsaved(primitive.name, self.shape_of(x, x.shape), x.dtype) for x in (*inputs, results[0])
            ]
            checked.operation.append(
                Operation(primitive.name, primitive.gradient, arguments, tuple(hollows), output, primitive.unfused)
            )
        output_array = results[0]._data if Saves.OUTPUT in primitive.saves else None
        if Saves.INPUTS not in primitive.saves:
            return Node(checked.operation[0], parents, None, output_array, results[1:])
        return Node(checked.operation[0], parents, inputs, output_array, results[1:], tuple([x._data for x in inputs]))

    def _tie(self, node: Node, batch: Tensor) -> None:
        if self.size == 0:  # No rule ran.
            self._lift(node, batch)
        else:
            node.lifted = Lifted(self.level, edge_of(batch))

    def _lift(self, node: Node, batch: Tensor) -> None:
        outer = history.lift(node, batch, self.level, functools.partial(_resumed, self._randomness, self.level))
        node.lifted = Lifted(self.level, outer and announce(outer, batch))

    def recorded(self, node: Node, output: Tensor) -> None:
        if history.is_batched(output, self.level):
            with self.outside():
                self._lift(node, wrap(samples[id(output._data)].batch))

    def shape_of(self, tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
        if self._may_be_traced and history.is_batched(tensor, self.level):
            return wrap(samples[id(tensor._data)].batch).shape[1:]
        return shape

    def created(self, tensor: Tensor) -> None:
        self._scratch.add(tensor._data)

    def will_rebind(self, tensor: Tensor, value: Tensor) -> None:
        if history.is_batched(value, self.level) != history.is_batched(tensor, self.level):
            raise RuntimeError("vmap: `data` cannot turn a tensor that all samples share into a batched one, or back")

    def will_set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        if grad is not None and history.is_batched(grad, self.level) and not history.is_batched(tensor, self.level):
            raise RuntimeError(
                "vmap: each sample has its own gradient, but they all share one `.grad`; "
                "use sg.grad or sg.gradients in the place of backward(), and return the result"
            )


def _resumed(randomness: Randomness, level: object, size: int) -> Scope:
    return interpreting(Batching(size, randomness, level))


def _converted(value: Any, conversion: Any) -> Tensor:
    if isinstance(conversion, np.dtype):
        return full((), value, dtype=conversion)
    return value if conversion is None else conversion(value)  # type: ignore[no-any-return]


def warn_of_loop(name: str, cause: str) -> None:
    warnings.warn(
        f"vmap: `{name}` at {user_line()} runs once for each sample, since {cause}", VmapWarning, stacklevel=1
    )


def stacked(name: str, parts: Sequence[Tensor]) -> Tensor:
    """Return one result of a loop over the samples."""
    for each in parts:
        if each.shape != parts[0].shape:
            raise ShapeError(
                f"vmap: `{name}` at {user_line()} gives shape {parts[0].shape} for one sample and {each.shape} "
                "for another",
                hint="keep the shape fixed with sg.where or masked_fill",
            )
    return stack(parts)


def _loop(primitive: Primitive, operands: list[Mapped], arguments: dict[str, Any]) -> list[Tensor]:
    if operands[0].size == 0:
        raise ShapeError(f"vmap: the shape of `{primitive.name}` depends on a sample's values, and there is no sample")
    runs = [primitive.all(*[x.sample(index) for x in operands], **arguments) for index in range(operands[0].size)]
    results = [stacked(primitive.name, parts) for parts in zip(*runs, strict=True)]
    warn_of_loop(primitive.name, "it has no batching rule for these inputs")
    if primitive.view or primitive.mirrored:
        results[0]._data.flags.writeable = False  # It is a copy, from which no write would reach the source.
    return results
