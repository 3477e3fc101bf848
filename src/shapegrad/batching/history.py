"""Ties the graph inside `vmap` to the one outside.

A batched op is recorded twice: once as it looks to one sample, for a backward pass inside `vmap`, and once as the ops
that its rule ran, for a backward pass outside. `Node.lifted` leads from the first to the second.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager

from shapegrad.core import _dispatch
from shapegrad.core.context import GradContext
from shapegrad.core.graph import Edge, Lifted, Node, Operation
from shapegrad.core.hollow import Hollow, identity, unsaved
from shapegrad.core.memory import array_of
from shapegrad.core.samples import sample_of, samples
from shapegrad.core.tensor import Tensor
from shapegrad.core.views import edge_of
from shapegrad.ops.indexing import Placed
from shapegrad.ops.manipulation import broadcast_to
from shapegrad.ops.reduction import sum as total
from shapegrad.shapes.errors import ShapeError


def is_batched(x: Tensor, level: object) -> bool:
    sample = samples.get(id(array_of(x)))
    return sample is not None and sample.level is level


def as_sample(batch: Tensor, level: object) -> Tensor:
    """Return the tensor that stands for each sample of `batch`. A backward pass inside `vmap` ends at it."""
    x = _dispatch.wrap_like(sample_of(array_of(batch), level), batch)
    if (edge := edge_of(batch)) is not None:
        x._node = identity(batch.shape[1:], x.dtype)
        x._node.lifted = Lifted(level, edge)
    return x


def as_batch(x: Tensor, level: object) -> Tensor:
    """Return all samples of the batched `x`, with their history outside `vmap`."""
    batch = _dispatch.wrap_like(samples[id(array_of(x))].batch, x)
    if (edge := edge_of(x)) is None:
        return batch
    outer, is_shared = _lifted(edge, level)
    if is_shared:  # All samples had one value, until a write without history set them apart.
        whole, one = (unsaved("input", shape, x.dtype) for shape in (batch.shape, batch.shape[1:]))
        batch._node = Node(Operation("input", lambda ctx: total(ctx.backward_input, 0), {}, (one,), whole), (outer,))
    elif isinstance(outer, Tensor):
        batch._node = identity(batch.shape, x.dtype, outer)
    else:
        batch._node = outer
    return batch


def _lifted(edge: Edge, level: object) -> tuple[Edge, bool]:
    """Return where a gradient goes outside `vmap`, and whether the samples share that place."""
    if isinstance(edge, Tensor):
        return (None, False) if is_batched(edge, level) else (edge, True)
    if edge is not None and edge.lifted is not None and edge.lifted.level is level:
        return edge.lifted.edge, False
    return edge, True


def lift(
    node: Node, batch: Tensor, level: object, resume: Callable[[int], AbstractContextManager[None]]
) -> Node | None:
    """Return the node outside `vmap` for one that no rule made, such as a write's or a custom op's.

    Its gradient rule runs that of `node` under `vmap` again, which `resume(size)` enters.
    """
    assert node.parents is not None
    parents, shared = zip(*[_lifted(edge, level) for edge in node.parents], strict=True)
    if all(edge is None for edge in parents):
        return None
    inner, size = node.operation, batch.shape[0]
    saved = None
    if node.inputs is not None:
        shared = tuple([not is_batched(x, level) for x in node.inputs])
        saved = tuple([x if alone else as_batch(x, level) for x, alone in zip(node.inputs, shared, strict=True)])
        parents = tuple(map(edge_of, saved))
    hollows = tuple(
        [
            x if alone else unsaved(inner.name, (size, *x.shape), x.dtype)
            for x, alone in zip(inner.inputs, shared, strict=True)
        ]
    )
    rule = _batched_rule(inner.name, inner.gradient, shared, level, resume)
    operation = Operation(inner.name, rule, inner.arguments, hollows, unsaved(inner.name, batch.shape, batch.dtype))
    arrays = None if saved is None else tuple([array_of(x) for x in saved])
    return Node(operation, parents, saved, None if node.output is None else array_of(batch), (), arrays)


def _batched_rule(
    name: str,
    rule: Callable[[GradContext], Tensor],
    shared: tuple[bool, ...],
    level: object,
    resume: Callable[[int], AbstractContextManager[None]],
) -> Callable[[GradContext], Tensor]:
    def one_of(x: Tensor) -> Tensor:
        return Hollow(x.shape[1:], x.dtype, x._reason) if isinstance(x, Hollow) else as_sample(x, level)

    def for_one_sample(ctx: GradContext) -> GradContext:
        inputs = tuple([x if alone else one_of(x) for x, alone in zip(ctx.forward_inputs, shared, strict=True)])
        output = one_of(ctx.forward_output)
        array = None if isinstance(output, Hollow) else array_of(output)
        node = Node(Operation(name, rule, ctx.arguments, inputs, output), (), inputs, array)
        node.lifted = Lifted(level, ctx._node)
        return GradContext(node, one_of(ctx.backward_input), ctx.needs_gradient)

    def gradient(ctx: GradContext) -> Tensor:
        inner, size = ctx.once(for_one_sample), ctx.backward_input.shape[0]
        index = inner.backward_output_index = ctx.backward_output_index
        with resume(size):
            found: object = rule(inner)
            found = found.written_out() if isinstance(found, Placed) else found
            if not isinstance(found, Tensor):
                return found  # type: ignore[return-value]  # The engine words the error.
            if found.shape != (shape := inner.forward_inputs[index].shape):
                raise ShapeError(f"{name}: the gradient for input {index} has shape {found.shape}, and not {shape}")
            edge_of(found)
        each = as_batch(found, level) if is_batched(found, level) else broadcast_to(found, (size, *shape))
        return total(each, 0) if shared[index] else each

    return gradient
