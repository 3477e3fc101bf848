"""Runs a graph's ops on JAX's tracers, which makes a pure function of it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from shapegrad.backends.native.view import dense_strides
from shapegrad.capture.device.backend import Operands
from shapegrad.capture.errors import no_lowering
from shapegrad.capture.xla.checks import Checks
from shapegrad.capture.xla.definitions import definition
from shapegrad.capture.xla.lowerings import LOWERINGS
from shapegrad.capture.xla.lowerings.indexing import positions_of, with_slice
from shapegrad.capture.xla.lowerings.layout import RESHAPES
from shapegrad.capture.xla.lowerings.table import Array, Call, Unsupported, widened
from shapegrad.formulas.environment import with_terms
from shapegrad.graph.functional import Functional
from shapegrad.graph.ir import Op, Value
from shapegrad.shapes.symbolic.sizes import Dim


class Translation(Functional[Array]):
    def __init__(
        self,
        device: str,
        roots: Mapping[Value, Array],
        operands: Operands,
        number: Callable[[Dim], Any],
        checks: Checks,
    ) -> None:
        """`roots` are the values that no op gives. `number` gives a polynomial's value, which may be a tracer."""
        super().__init__()
        self._device, self._roots, self._number, self._checks = device, roots, number, checks
        self._aliases, self._donated = operands.aliases, set(operands.written)
        self._heeded: dict[Value, int] = {}
        """How many checks came before the first write to each donated value."""

    def run(self, ops: Sequence[Op]) -> None:
        for op in (turn for whole in ops for turn in _turns(whole)):
            if not op.is_view:
                results = self._apply(op, [self.read(each) for each in op.inputs])
                for position, new in zip(op.writes, results[len(op.outputs) :], strict=True):
                    self._write(op.inputs[position], new)
                for value, result in zip(op.outputs, results, strict=False):
                    self.define(value, result)

    def committed(self, donated: Value) -> Array:
        """Return the value that a call leaves behind, which after a failed check is the one that it found."""
        if self._heeded.get(donated) == len(self._checks.errors):
            return self.read(donated)
        return self._checks.unless_failed(self.read(donated), self._roots[donated])

    def fetched(self, value: Value, /) -> Array:
        if (alias := self._aliases.get(value)) is None:
            return jnp.asarray(self._roots[value])
        block, places = self.read(alias.block), self._places(value)
        return block[places].reshape(self._shape(value))

    def _places(self, value: Value) -> slice | Array:
        """Return where in its block the elements of an alias are, in order."""
        (_, offset, strides), shape = self._aliases[value], self._shape(value)
        if all(size == 1 or a == b for size, a, b in zip(shape, strides, dense_strides(shape), strict=True)):
            return slice(offset, offset + math.prod(shape))
        steps = (index * stride for index, stride in zip(jnp.indices(shape, sparse=True), strides, strict=True))
        return jnp.ravel(sum(steps, offset))

    def viewed(self, op: Op) -> Array:
        return self._apply(op, [self.read(each) for each in op.inputs])[0]

    def _shape(self, value: Value) -> tuple[int, ...]:
        return with_terms(self._number, value.shape)  # type: ignore[no-any-return]

    def _apply(self, op: Op, inputs: Sequence[Array], dtype: str = "") -> list[Array]:
        """Return an op's results, and then the new value of each input that it writes."""
        arguments = {name: with_terms(self._number, each) for name, each in op.arguments.items()}
        given = [*op.outputs, *(op.inputs[position] for position in op.writes)]
        first = (self._shape(op.outputs[0]), op.outputs[0].dtype) if op.outputs else ((), "")
        try:
            if (lowering := LOWERINGS.get(op.name)) is None:
                found = self._unfused(op, inputs, arguments)
            else:
                is_exact = lowering.takes_narrow or op.primitive.exact or op.primitive.view
                operands = inputs if is_exact else map(widened, inputs)
                found = lowering.function(Call(op.name, *first, self._checks), *operands, **arguments)
        except (Unsupported, NotImplementedError) as detail:
            raise no_lowering(op.name, op.line, self._device, str(detail)) from detail
        results = found if isinstance(found, tuple) else (found,)
        shapes, expected = [each.shape for each in results], [self._shape(each) for each in given]
        if shapes != expected:
            raise RuntimeError(f"{op.name}: the lowering gave {shapes}, but the rule says {expected}")
        return [_cast(result, dtype or value.dtype) for result, value in zip(results, given, strict=True)]

    def _write(self, value: Value, new: Array) -> None:
        root, alias = value.root, self._aliases.get(value.root)
        if (memory := root if alias is None else alias.block) in self._donated:
            # Choosing here, and not at the end, lets XLA write a part of a large tensor in place.
            self._heeded.setdefault(memory, len(self._checks.errors))
            new = self._checks.unless_failed(new, self.read(value))
        for step in reversed(value.views()):
            source = self.read(step.inputs[0])
            if step.name in RESHAPES:
                new = new.reshape(source.shape)
            elif step.name == "permute_dims":
                new = new.transpose(np.argsort([axis % new.ndim for axis in step.arguments["axes"]]))
            elif step.name == "slice":
                new = with_slice(source, with_terms(self._number, step.arguments["key"]), new)
            else:
                positions = positions_of(source)
                (positions,) = self._apply(step, [positions], positions.dtype)
                new = source.ravel().at[positions].set(new).reshape(source.shape)
        if alias is not None:
            self.define(alias.block, self.read(alias.block).at[self._places(root)].set(new.ravel()))
            self.forget(other for other, each in self._aliases.items() if each.block is alias.block)
        self.define(root, new)

    def _unfused(self, op: Op, inputs: Sequence[Array], arguments: dict[str, Any]) -> tuple[Array, ...]:
        """Translate an op that has no lowering by its definition in other ops."""
        graph = definition(op, inputs, arguments)
        roots = {**dict(zip(graph.inputs, inputs, strict=True)), **graph.constants}
        inner = Translation(self._device, roots, Operands([], [], [], {}), self._number, self._checks)
        inner.run(graph.ops)
        return tuple(map(inner.read, graph.outputs))


def _turns(op: Op) -> Iterator[Op]:
    if op.name not in LOWERINGS or not LOWERINGS[op.name].in_turn:
        yield op
        return
    width, written = op.arguments.get("width", 1), set(op.writes)
    for start in range(1, len(op.inputs), width):
        writes = tuple(1 + at for at in range(width) if start + at in written)
        yield dataclasses.replace(op, inputs=(op.inputs[0], *op.inputs[start : start + width]), writes=writes)


def _cast(x: Array, dtype: str) -> Array:
    """A weak type would give way to whatever it meets next."""
    return x if x.dtype == dtype and not x.weak_type else jnp.asarray(x, dtype)
