"""Replaces attention that is written out by hand, and its backward pass, by the fused kernels.

The pattern is `softmax(q @ k.mT) @ v`. The scores may be scaled by constants and masked once, by `where` or by a sum,
and the weights may pass through dropout. Nothing else may read any of them. The kernels sum in another order, so this
is done only where the scores are large enough to matter.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shapegrad.backends.native.view import Buffer, View, dense_strides
from shapegrad.capture.native.schedule import Call, Schedule, copy_call

_T = TypeVar("_T")

_STEPS = ("multiply", "divide", "add", "where")
_LEAST_POSITIONS = 128
_MOST_AXES = 6
"""With more, a kernel might refuse the call, and a rewritten one has no NumPy form."""


class _Mismatch(Exception):
    """These calls are not the pattern."""


def _require(value: _T | None) -> _T:
    if value is None or value is False:
        raise _Mismatch
    return value


class _Product(NamedTuple):
    """`result = left @ right`, on stacks of matrices with the same leading axes."""

    left: View
    right: View
    result: View

    def transposed(self) -> _Product:
        return _Product(self.right.mT, self.left.mT, self.result.mT)


class _Step(NamedTuple):
    """An elementwise call on the scores: `where(mask == keeps, scores, fill)`, `scores + mask` or `scores * scale`."""

    call: Call
    scores: View
    scale: float = 1.0
    mask: View | None = None
    keeps: bool = True
    fill: float | None = None


def fuse_attention(schedule: Schedule) -> list[Call]:
    softmaxes = [call for call in schedule.calls if call.name == "softmax" and call.outputs[0].ndim >= 2]
    flow = _Flow(schedule) if softmaxes else None
    replaced: dict[Call, list[Call]] = {}
    for softmax in softmaxes:
        with contextlib.suppress(_Mismatch):
            found = _Match(_require(flow), softmax).rewritten()
            _require(replaced.keys().isdisjoint(found))
            replaced |= found
    return [new for call in schedule.calls for new in replaced.get(call, [call])]


class _Flow:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.readers = schedule, schedule.readers()
        self.makers = {view.buffer: call for call in schedule.calls for view in call.outputs}
        self.positions = {call: position for position, call in enumerate(schedule.calls)}
        self.exposed = {view.buffer for view in schedule.outputs}

    def maker(self, view: View) -> Call:
        return _require(self.makers.get(view.buffer))

    def step(self, call: Call) -> _Step:
        _require(call.name in _STEPS)
        *mask, first, second = call.inputs
        numbers = [self.schedule.scalar(view) for view in (first, second)]
        if call.name == "add" and 0 in numbers:  # The backward pass of a write in place has such a sum.
            return _Step(call, second if numbers[0] == 0 else first)
        if call.name == "add":
            is_first = first.buffer in self.makers and first.size >= second.size
            return _Step(call, first, mask=second) if is_first else _Step(call, second, mask=first)
        is_first = numbers[0] is None
        scores, number = (first, _require(numbers[1])) if is_first else (second, numbers[0])
        if call.name == "where":
            return _Step(call, scores, mask=mask[0], keeps=is_first, fill=number)
        _require(0 < number < math.inf and (is_first or call.name == "multiply"))
        return _Step(call, scores, scale=number if call.name == "multiply" else 1 / number)


def _as_product(call: Call) -> _Product:
    _require(call.name in ("matmul", "einsum") and len(call.inputs) == 2)
    (left, right), (result,) = call.inputs, call.outputs
    _require(min(left.ndim, right.ndim) >= 2)
    if call.name == "matmul":
        _require(call.arguments["activation"] is None)
        left = left.mT if call.arguments["transpose_a"] else left
        right = right.mT if call.arguments["transpose_b"] else right
    else:
        terms = call.arguments["equation"].replace("->", ",").split(",")
        _require(len(terms) == 3 and all(term.isalpha() and len(set(term)) == len(term) for term in terms))
        a, b, c = map(set, terms)
        batch, (rows, inner, columns) = sorted(a & b & c, key=terms[2].index), (a - b, a - c, b - a)
        _require(len(rows) == len(inner) == len(columns) == 1 and c == {*batch, *rows, *columns} and inner <= b)
        orders = [(*batch, *rows, *inner), (*batch, *inner, *columns), (*batch, *rows, *columns)]
        left, right, result = (
            view.permute(map(term.index, order))
            for view, term, order in zip((left, right, result), terms, orders, strict=True)
        )
        _require(left.shape[-1] == right.shape[-2] and (left.shape[-2], right.shape[-1]) == result.shape[-2:])
    left, right = (view.broadcast((*result.shape[:-2], *view.shape[-2:])) for view in (left, right))
    return _Product(left, right, result)


class _Match:
    """The calls around one softmax. All views are reshaped to one `batch`, since `bmm` and a mask may differ in it."""

    def __init__(self, flow: _Flow, softmax: Call) -> None:
        self.flow, self.softmax = flow, softmax
        self.members: list[Call] = [softmax]
        (scores,) = softmax.inputs
        _require(scores.dtype in ("float32", "float64") and softmax.arguments["axis"] in (-1, scores.ndim - 1))
        self.steps: list[_Step] = []
        """From the softmax back to the first product."""
        while (maker := flow.maker(scores)).name not in ("matmul", "einsum"):
            self.steps.append(flow.step(maker))
            scores = self.steps[-1].scores
        self.scoring = maker
        masking = [step for step in self.steps if step.mask is not None]
        _require(len(masking) <= 1 and min(softmax.inputs[0].shape[-2:]) >= _LEAST_POSITIONS)
        self.masking = masking[0] if masking else None
        self.batch = (self.masking.call if self.masking else softmax).outputs[0].shape[:-2]
        _require(len(self.batch) + 2 <= _MOST_AXES)

    def at(self, view: View) -> View:
        _require(view.ndim >= 2 and math.prod(view.shape[:-2]) == math.prod(self.batch))
        return _require(view.reshape((*self.batch, *view.shape[-2:])))

    def product(self, call: Call) -> _Product:
        self.members.append(call)
        return _Product(*map(self.at, _as_product(call)))

    def product_of(self, left: View, calls: Sequence[Call]) -> tuple[Call, _Product] | None:
        """Return the one among `calls` that is `left @ ...`, or its transpose, in that form."""
        for call in calls:
            if call.name in ("matmul", "einsum"):
                product = _Product(*map(self.at, _as_product(call)))
                for form in (product, product.transposed()):
                    if form.left == left:
                        self.members.append(call)
                        return call, form
        return None

    def through(self, call: Call, given: View, scores: View) -> View:
        """Return what `call` makes of `scores`, which it must read whole as `given`."""
        _require(self.at(given) == scores and given.shape == call.outputs[0].shape)
        self.members.append(call)
        return self.at(call.outputs[0])

    def reader(self, view: View, *names: str) -> Call | None:
        return next((call for call in self.flow.readers[view.buffer] if call.name in names), None)

    def rewritten(self) -> dict[Call, list[Call]]:
        """Return what takes the place of each call of the pattern."""
        scoring = self.product(self.scoring)
        if scoring.result != self.at(self.steps[-1].scores if self.steps else self.softmax.inputs[0]):
            scoring = scoring.transposed()
        scores = scoring.result
        for step in reversed(self.steps):
            scores = self.through(step.call, step.scores, scores)
        weights = kept = self.through(self.softmax, self.softmax.inputs[0], scores)
        if dropout := self.reader(weights, "dropout"):
            kept = self.through(dropout, dropout.inputs[0], weights)
        last, mixing = _require(self.product_of(kept, self.flow.readers[kept.buffer]))
        query, key, value = scoring.left, scoring.right.mT, mixing.right
        _require(all(view.size for view in (query, key, value)))

        options, masks, snapshot = self.options(dropout)
        inputs = (query, key, value, *masks, *(dropout.inputs[1:] if dropout else ()))
        forward, results = self.members[:], [mixing.result]
        rewritten = self.fused("attention", forward, last, inputs, results, options)
        if differentiation := self.reader(weights, "softmax_gradient"):
            gradient, found = self.backward(differentiation, dropout, weights, kept, (query, key, value))
            results += [view for view in found if view is not None]
            outputs = [view or _temporary(like.shape, like.dtype) for view, like in zip(found, inputs, strict=False)]
            backward = self.members[len(forward) :]
            first = min(backward, key=self.flow.positions.__getitem__)
            _require(self.flow.positions[first] > self.flow.positions[last])
            options = {**options, "of_scores": False}
            rewritten |= self.fused("attention_gradient", backward, first, (gradient, *inputs), outputs, options)
            self.require_unchanged([gradient], backward)
            _require(self.flow.makers.get(gradient.buffer) not in self.members)
        self.require_unchanged(inputs, self.members)
        self.require_private({view.buffer for view in results}, [*inputs, *snapshot.inputs] if snapshot else inputs)
        if self.masking and snapshot:
            rewritten[self.masking.call] = [snapshot]
        return rewritten

    def options(self, dropout: Call | None) -> tuple[dict[str, Any], list[View], Call | None]:
        """Return the kernels' arguments, their mask, and the call that makes it: the user's may change meanwhile."""
        options: dict[str, Any] = {"masked": self.masking is not None, "causal": False, "grouped": False}
        options |= {"scale": _scale(self.steps), "dropout": dropout.arguments["p"] if dropout else 0.0, "literal": True}
        if self.masking is None:
            return options, [], None
        mask, later = _require(self.masking.mask), _scale(self.steps[: self.steps.index(self.masking)])
        if self.masking.fill is None:
            _require(later == 1)
        else:
            options["fill"] = self.masking.fill * later
            _require(mask.dtype == "bool" and options["fill"] < math.inf)
        mask = mask.unbroadcast()
        own = _temporary(mask.shape, mask.dtype)
        inverse = Call("logical_not", (mask,), (own,), forward=np.logical_not)
        return options, [own], copy_call(mask, own) if self.masking.keeps else inverse

    def backward(
        self, softmax: Call, dropout: Call | None, weights: View, kept: View, inputs: Sequence[View]
    ) -> tuple[View, list[View | None]]:
        """Return the result's gradient, and those of the query, key and value where they are computed."""
        query, key, value = inputs
        _require(
            self.at(softmax.inputs[1]) == weights and softmax.arguments["axis"] in (-1, softmax.inputs[1].ndim - 1)
        )
        first = self.flow.maker(softmax.inputs[0])
        redrawn = first if dropout else None
        spreading = self.product(self.flow.maker(first.inputs[0]) if redrawn else first)
        if spreading.right != value.mT:
            spreading = spreading.transposed()
        _require(spreading.right == value.mT)
        gradient, d_scores = spreading.left, spreading.result
        if dropout and redrawn:
            _require(redrawn.name == "dropout" and redrawn.arguments == dropout.arguments)
            _require(redrawn.inputs[1] in (dropout.inputs[1], dropout.outputs[1]))
            d_scores = self.through(redrawn, redrawn.inputs[0], d_scores)
        d_scores = self.through(softmax, softmax.inputs[0], d_scores)

        steps: list[_Step] = []
        while call := self.reader(d_scores, *_STEPS):
            steps.append(self.flow.step(call))
            d_scores = self.through(call, steps[-1].scores, d_scores)
        gates = [(step.mask, step.keeps, step.fill) for step in steps if step.mask is not None]
        _require(gates == [(step.mask, step.keeps, 0) for step in self.steps if step.fill is not None])
        _require(math.isclose(_scale(steps), _scale(self.steps)))

        found: list[View | None] = []
        for left, right in ((d_scores, key), (d_scores.mT, query), (kept.mT, gradient)):
            match = self.product_of(left, self.flow.readers[left.buffer])
            _require(match is None or match[1].right == right)
            found.append(match and match[1].result)
        return gradient, found

    def fused(
        self,
        name: str,
        members: list[Call],
        place: Call,
        inputs: tuple[View, ...],
        outputs: Sequence[View],
        options: dict[str, Any],
    ) -> dict[Call, list[Call]]:
        """Return one call in the `place` of one member. A result that is only copied goes where the copy would."""
        rewritten: dict[Call, list[Call]] = {member: [] for member in members}
        results = list(outputs)
        for index, view in enumerate(outputs):
            readers = self.flow.readers[view.buffer]
            if [call.name for call in readers] == ["copy"] and view.buffer not in self.flow.exposed:
                (source,), (target,) = readers[0].inputs, readers[0].outputs
                if source.permute(source.order) == view.permute(view.order) and source.shape == target.shape:
                    results[index] = target.permute(source.order).permute(np.argsort(view.order).tolist())
                    rewritten[readers[0]] = []
        flops = lambda: sum(member.flops() for member in set(members))  # noqa: E731
        return rewritten | {place: [Call(name, inputs, tuple(results), options, flops=flops)]}

    def require_unchanged(self, views: Sequence[View], calls: Sequence[Call]) -> None:
        """The kernels read at other times than the calls did."""
        schedule, positions = self.flow.schedule, [self.flow.positions[call] for call in calls]
        regions = {schedule.region(view.buffer) for view in views}
        _require(
            all(regions.isdisjoint(schedule.changes(call)) for call in schedule.calls[min(positions) : max(positions)])
        )

    def require_private(self, results: set[Buffer], inputs: Sequence[View]) -> None:
        members = set(self.members)
        _require(members.isdisjoint(self.flow.makers.get(view.buffer) for view in inputs))
        for call in members:
            _require(call.native and call.pure and not call.writes)
            for buffer in {view.buffer for view in call.outputs} - results:
                _require(buffer not in self.flow.exposed and members.issuperset(self.flow.readers[buffer]))


def _scale(steps: Sequence[_Step]) -> float:
    return math.prod(step.scale for step in steps)


def _temporary(shape: Sequence[int], dtype: str) -> View:
    buffer = Buffer("temporary", math.prod(shape) * np.dtype(dtype).itemsize)
    return View(buffer, dtype, tuple(shape), dense_strides(shape))
