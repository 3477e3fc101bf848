"""Lowerings of scaled dot-product attention. csrc/sequence/attention.h describes the operands."""

from collections.abc import Sequence
from math import inf, prod, sqrt
from typing import Any

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import convert
from shapegrad.backends.native.registry import Results, all_real, lowering
from shapegrad.backends.native.sequence.layout import flat, inner, order_with_last
from shapegrad.backends.native.view import Sizes, View
from shapegrad.formulas.numbers import apply
from shapegrad.shapes.dtypes import NARROW, widened

_MAX_DECODED_TARGETS = 2
"""Up to here, taking queries one by one beats filling a vector with them."""


class _Call:
    """One call's operands, as stacks of matrices under the axes `(*batch, key heads, group)`."""

    def __init__(
        self,
        program: Builder,
        batch: Sizes,
        inputs: Sequence[View],
        *,
        masked: bool,
        causal: bool,
        scale: float | None,
        dropout: float,
        grouped: bool,
        literal: bool = False,
        fill: float | None = None,
    ) -> None:
        """Attention that was written by hand is `literal`: a hidden score is `fill`, and no row is spared a NaN."""
        self.program, self.batch = program, batch
        self.query, self.key, self.value, *extras = inputs
        self.group = batch[-1] // self.key.shape[-3] if grouped else 1
        self.mask = extras[0] if masked else None
        self.seed = program.dense(extras[-1]) if dropout else None
        scale = 1 / apply(sqrt, self.query.shape[-1]) if scale is None else scale
        self.numbers: tuple[list[int], list[float]] = [causal], [scale, dropout]
        self.masking = [literal + (fill is not None)], [-inf if fill is None else fill]

    def allocate_like(self, example: View, shape: Sizes) -> View:
        """Heads that were split off a wider axis can then be joined again without a copy."""
        stretched = example.restride(shape, (0,) * (len(shape) - example.ndim) + example.strides)
        return self.program.allocate(shape, order=order_with_last(stretched, -1))

    def per_query_head(self, view: View) -> View:
        view = view.broadcast((*self.batch, *view.shape[-2:]))
        if self.group == 1:
            return view.unsqueeze(-3)
        return self.program.reshape(view, (*self.batch[:-1], -1, self.group, *view.shape[-2:]))

    def per_key_head(self, view: View) -> View:
        heads = self.batch if self.group == 1 else (*self.batch[:-1], view.shape[-3])
        return view.unsqueeze(-3).broadcast((*heads, self.group, *view.shape[-2:]))

    def emit(self, kernel: str, rest: Sequence[View | None]) -> None:
        query, key, value = (inner(self.program, view) for view in (self.query, self.key, self.value))
        bias = self.mask and self.per_query_head(self._bias(self.mask))
        spans, (integers, reals) = None, self.numbers
        if kernel != "attention_decode":
            spans = self.mask and self.per_query_head(self._spans(self.mask))
            integers, reals = [*integers, *self.masking[0]], [*reals, *self.masking[1]]
        heads = [self.per_query_head(query), self.per_key_head(key), self.per_key_head(value)]
        self.program.emit(kernel, [*heads, bias, spans, self.seed, *rest], integers, reals)

    def _spans(self, mask: View) -> View:
        """For each target, how many sources the mask leaves alone at the start, and where it hides all the rest."""
        *rows, _ = (mask := _distinct(mask)).shape
        mask = self.program.reshape(mask, (prod(rows), -1)).broadcast((prod(rows), self.key.shape[-2]))
        spans = self.program.allocate((*rows, 2), "int64")
        self.program.emit("attention_spans", [self.program.reshape(spans, (-1, 2)), mask], precision=self.query.dtype)
        return spans.broadcast((*rows[:-1], self.query.shape[-2], 2))

    def _bias(self, mask: View) -> View:
        """The mask as floats to add, adjacent along the targets. What it repeats is converted once."""
        distinct = _distinct(mask).mT
        if mask.dtype == "bool":
            bias = self.program.allocate(distinct.shape)
            self.program.emit("attention_bias", [flat(self.program, bias), flat(self.program, distinct)])
        else:
            bias = inner(self.program, distinct)
        return bias.mT.broadcast((*bias.shape[:-2], self.query.shape[-2], self.key.shape[-2]))


def _distinct(mask: View) -> View:
    """The mask with at least two axes, and of size 1 along those on which it repeats."""
    return mask.broadcast((1,) * (2 - mask.ndim) + mask.shape).unbroadcast()


def _is_served(inputs: Sequence[View]) -> bool:
    return all_real(*inputs[:3]) and all(view.size for view in inputs)


@lowering("attention")
def _attention(program: Builder, results: Results, *inputs: View, **options: Any) -> View | None:
    shape, dtype = results[0]
    decoding = shape[-2] <= _MAX_DECODED_TARGETS and not options["dropout"] and "literal" not in options
    if decoding and dtype in NARROW and all(view.size for view in inputs):  # That kernel reads a cache as it is.
        query, *mask = (convert(program, view, widened(view.dtype)) for view in (inputs[0], *inputs[3:]))
        inputs = (query, *inputs[1:3], *mask)
    elif not _is_served(inputs):
        return None
    call = _Call(program, shape[:-2], inputs, **options)
    output = call.allocate_like(call.query, shape)
    call.emit("attention_decode" if decoding else "attention", [call.per_query_head(output)])
    return convert(program, output, dtype)


@lowering("attention_gradient")
def _attention_gradient(
    program: Builder,
    results: Results,
    gradient: View,
    *inputs: View,
    of_scores: bool,
    joined: tuple[Sizes, Sequence[tuple[Sizes, Sizes, int]]] | None = None,
    **options: Any,
) -> tuple[View, ...] | None:
    """A compiled graph may want one `joined` result: its strides, and the window on it for each of the three."""
    if not _is_served(inputs):
        return None
    call = _Call(program, gradient.shape[:-2], inputs, **options)
    if joined is None:
        returned = parts = [call.allocate_like(inputs[index], results[index].shape) for index in range(3)]
    else:
        whole = program.allocate(results[0].shape).restride(results[0].shape, joined[0])
        returned, parts = [whole], [whole.restride(*window) for window in joined[1]]
    d_query, d_key, d_value = parts
    d_scores = program.allocate(results[3].shape) if of_scores else None
    rest = [
        call.per_query_head(inner(program, gradient)),
        call.per_query_head(d_query),
        call.per_key_head(d_key),
        call.per_key_head(d_value),
        d_scores and call.per_query_head(d_scores),
    ]
    call.emit("attention_gradient", rest)
    return (*returned, d_scores) if d_scores else tuple(returned)
