"""Compares a batch with its samples run alone, and finds the op at which they mix."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shapegrad.autograd.checkpoint import Run, restore
from shapegrad.autograd.structures import map_values, values_of
from shapegrad.autograd.vmap import MappedTensor, mapped_tensors, with_tensors
from shapegrad.backends.reference import Array
from shapegrad.core.callers import user_line
from shapegrad.core.dtypes import kind_of
from shapegrad.core.memory import host_values, memory_of
from shapegrad.core.mode import interpreting
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.ops.inspection import finfo
from shapegrad.ops.manipulation import narrow
from shapegrad.ops.random import _NEXT_KEY


class BatchcheckError(RuntimeError):
    """A batch does not give what its samples give alone."""

    __module__ = "shapegrad"


def batchcheck(
    f: Callable[..., Any],
    inputs: Tensor | Sequence[object],
    *,
    in_axes: Any = None,
    out_axes: Any = 0,
    rtol: float | None = None,
    atol: float = 0.0,
) -> bool:
    """Return True if `f(*inputs)` gives what each sample gives as a batch of one, or raise `sg.BatchcheckError`.

    A result must be those of the samples joined on axis 0, or for a scalar their mean or their sum. The error names
    the first op at which samples mix, and its line. By default the batch is axis 0 of each tensor that is as long as
    the first; `in_axes` and `out_axes` say otherwise, as in `sg.vmap`. `rtol` counts against the size of a result's
    typical element, and defaults to the square root of the precision. What `f` writes to tensors is undone.
    """
    args = [inputs] if isinstance(inputs, Tensor | dict | np.ndarray) else list(inputs)
    in_axes = _leading_axes(args) if in_axes is None else in_axes
    mapped = mapped_tensors("batchcheck", args, {}, in_axes)
    if mapped[0].size < 2:
        raise ValueError(f"batchcheck: a batch of {mapped[0].size} has no samples that could mix; give it 2 or more")

    def run(index: int | None, *, keeps_values: bool = False) -> _Trace:
        parts = [x.tensor if index is None else narrow(x.tensor, x.axis, index, 1) for x in mapped]
        trace = _Trace(mapped, keeps_values)
        trace.run(f, with_tensors(args, {}, in_axes, parts)[0], out_axes, index)
        return trace

    batch, *alone = [run(index) for index in (None, *range(mapped[0].size))]
    tolerance = _Tolerance(batch.epsilon**0.5 if rtol is None else rtol, atol)
    if (difference := _first_difference(batch, alone, tolerance) or _mean_of_pairs(batch, alone)) is None:
        return True
    if batch.draw is not None:
        raise ValueError(
            f"batchcheck: the function draws random numbers at {batch.draw}, so a batch cannot be compared with its "
            "samples; call eval(), or pass the noise as an input"
        )
    first = batch
    batch, *alone = [run(index, keeps_values=True) for index in (None, *range(mapped[0].size))]
    if not all(map(tolerance.repeats, first.results, batch.results)):
        raise ValueError(
            "batchcheck: the function gives another result when it is called again, so a batch cannot be compared "
            "with its samples; reset in it whatever it keeps between calls, or pass NumPy's noise as an input"
        )
    step = _first_mixing(batch, alone, batch.leading_to(batch.results[difference[0]].step), tolerance)
    cause = f"samples first mix in `{step.name}`, at {step.line}" if step else "no single op mixes the samples"
    raise BatchcheckError(f"batchcheck: {cause}; {difference[1]}")


def _leading_axes(args: list[Any]) -> Any:
    arrays = [value for _, value, _ in values_of(args) if isinstance(value, Tensor | np.ndarray) and value.ndim]
    if not arrays:
        raise ValueError("batchcheck: no input is a tensor with a batch axis")

    def axis(path: str, value: Any, _: None) -> int | None:
        return 0 if any(value is each for each in arrays) and len(value) == len(arrays[0]) else None

    return map_values(axis, args, None, "")


class _Step(NamedTuple):
    """One op that depends on the batch."""

    name: str
    line: str
    values: Array
    """Zeros of their shape, unless the trace keeps values."""
    sources: list[int]
    """The steps that gave its inputs."""


class _Result(NamedTuple):
    path: str
    values: Array
    axis: int | None
    step: int | None
    """The step that gave it, if it is a tensor that one did."""


class _Trace(Run):
    def __init__(self, mapped: Sequence[MappedTensor], keeps_values: bool) -> None:
        super().__init__()
        self.results: list[_Result] = []
        self.steps: list[_Step] = []
        self.draw: str | None = None
        self.epsilon = float(np.finfo(np.float64).eps)
        self._keeps_values = keeps_values
        self._failed = ""
        self._derived: dict[int, tuple[Array, int | None]] = {}
        """By `id`, the memory whose values depend on the batch, with the step that last made them."""
        for x in mapped:
            self._derive(x.tensor, None)

    def run(self, f: Callable[..., Any], args: list[Any], out_axes: Any, sample: int | None) -> None:
        try:
            with interpreting(self):
                result = f(*args)
            for path, x, axis in values_of(result, out_axes, "the result"):
                self.results.append(_Result(path, np.array(x), axis, self._step_of(x)))
        except Exception as error:
            if sample is None:
                raise
            message = f"batchcheck: the batch runs, but sample {sample} alone fails{self._failed}: {error}"
            raise BatchcheckError(f"{message}; if an input has no batch on axis 0, say so with in_axes") from error
        finally:
            restore(self.overwritten)
            self.nodes.clear()
            self.read.clear()
            self._derived.clear()
        if not self.results or any(kind_of(each.values.dtype) not in "biufc" for each in self.results):
            raise TypeError(f"batchcheck: the function must return tensors or numbers, not {type(result).__name__}")

    def _derive(self, x: Tensor, step: int | None) -> None:
        self._derived[id(memory_of(x))] = memory_of(x), step

    def _step_of(self, x: object) -> int | None:
        return self._derived.get(id(memory_of(x)), (None, None))[1] if isinstance(x, Tensor) else None

    def leading_to(self, last: int | None) -> Container[int]:
        """Return the steps that one depends on, or all where it is not known."""
        if last is None:
            return range(len(self.steps))
        found = {last}
        for index in range(last, -1, -1):
            found.update(self.steps[index].sources if index in found else ())
        return found

    def averaged_sizes(self, last: int | None) -> dict[str, int]:
        """Return, by line, the most elements that a mean has taken on the way to a step."""
        sizes, leading = dict[str, int](), () if last is None else self.leading_to(last)
        for index, step in enumerate(self.steps):
            for source in step.sources if step.name == "mean" and index in leading else ():
                sizes[step.line] = max(sizes.get(step.line, 0), self.steps[source].values.size)
        return sizes

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        try:
            results = super().process(primitive, inputs, arguments)
        except Exception:
            self._failed = f" in `{primitive.name}`, at {user_line(with_source=True)}"
            raise
        if primitive is _NEXT_KEY:
            self.draw = self.draw or user_line()
        changed = [*results[:1], *[inputs[index] for index in primitive.written(len(inputs), arguments)]]
        for x in changed:
            if kind_of(x.dtype) in "fc":
                self.epsilon = max(self.epsilon, finfo(x.dtype).eps)
        if changed:
            keys = [id(memory_of(x)) for x in inputs if isinstance(x, Tensor)]
            if sources := [self._derived[key][1] for key in keys if key in self._derived]:
                known = [step for step in sources if step is not None]
                values = host_values(changed[0]).copy() if self._keeps_values else np.broadcast_to(0, changed[0].shape)
                self.steps.append(_Step(primitive.name, user_line(with_source=True), values, known))
                for x in (*results, *changed):
                    self._derive(x, len(self.steps) - 1)
        return results

    def by_place(self) -> dict[tuple[str, str], list[_Step]]:
        found: dict[tuple[str, str], list[_Step]] = {}
        for step in self.steps:
            found.setdefault((step.name, step.line), []).append(step)
        return found


class _Tolerance(NamedTuple):
    relative: float
    absolute: float

    def misses(self, found: Array, expected: Array, parts: Array) -> Array:
        """Return where two arrays of one shape differ. `parts` are the values that make up `expected`."""
        if kind_of(found.dtype) not in "fc" and kind_of(expected.dtype) not in "fc":
            return np.asarray(found != expected)
        sizes = np.abs(parts[np.isfinite(parts)].astype(np.complex128))
        floor = self.absolute + self.relative * (float(sizes.mean()) if sizes.size else 0)
        return np.asarray(~np.isclose(found, expected, self.relative, floor, equal_nan=True))

    def agree(self, found: Array, expected: Array, parts: Array) -> bool:
        return found.shape == expected.shape and not self.misses(found, expected, parts).any()

    def repeats(self, first: _Result, second: _Result) -> bool:
        return self.agree(second.values, first.values, first.values)

    def is_shared(self, found: Array, parts: Array) -> bool:
        return all(self.agree(found, part, part) for part in parts)

    def is_pooled(self, found: Array, parts: Array) -> bool:
        return any(self.agree(found, pooled, parts) for pooled in _pooled(parts))


def _pooled(parts: Array) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        total = np.asarray(parts.sum(0, np.promote_types(parts.dtype, np.float64)))
        return np.asarray(total / len(parts)), total


def _first_difference(batch: _Trace, alone: Sequence[_Trace], tolerance: _Tolerance) -> tuple[int, str] | None:
    """Return which result is the first not to be what the samples give alone, and how it differs."""
    if any(len(each.results) != len(batch.results) for each in alone):
        return 0, f"the batch gives {len(batch.results)} results, and a sample alone another number"
    for place, result in enumerate(batch.results):
        if difference := _difference(result, [each.results[place].values for each in alone], tolerance):
            return place, f"{result.path} {difference}"
    return None


def _mean_of_pairs(batch: _Trace, alone: Sequence[_Trace]) -> tuple[int, str] | None:
    """Return the first result that averages a value for each pair of samples.

    That is a column broadcast against a vector. The tolerance hides it while a model's outputs are still near 0.
    """
    for place, result in enumerate(batch.results):
        whole, *parts = [each.averaged_sizes(each.results[place].step) for each in (batch, *alone)]
        for line, size in whole.items():
            if size and all(size == len(alone) ** 2 * part.get(line, 0) for part in parts):
                return place, f"{result.path} is a mean over all pairs of samples"
    return None


def _difference(result: _Result, parts: Sequence[Array], tolerance: _Tolerance) -> str | None:
    found, are_alike = result.values, all(part.shape == parts[0].shape for part in parts)
    if are_alike and found.size == parts[0].size == 1:
        scalars = np.stack(parts).reshape(-1)
        if tolerance.is_pooled(found.reshape(()), scalars):
            return None
        mean, total = _pooled(scalars)
        return f"is {found.item():.6g}, but the samples have the mean {mean:.6g} and the sum {total:.6g}"
    if are_alike and tolerance.is_shared(found, np.stack(parts)):
        return None
    expected = _joined(parts, found.ndim, result.axis)
    if expected is None or expected.shape != found.shape:
        return f"has shape {found.shape}, which is not the samples' {parts[0].shape} joined on axis {result.axis}"
    if not (misses := tolerance.misses(found, expected, expected)).any():
        return None
    at = tuple(map(int, np.argwhere(misses)[0]))
    return f"is {found[at]:.6g} at {at} in the batch, but {expected[at]:.6g} for that sample alone"


def _joined(parts: Sequence[Array], ndim: int, axis: int | None) -> Array | None:
    """A batch of one may have lost its axis to `squeeze()`."""
    try:
        return None if axis is None else (np.concatenate if parts[0].ndim == ndim else np.stack)(parts, axis)
    except ValueError:
        return None


def _first_mixing(
    batch: _Trace, alone: Sequence[_Trace], suspects: Container[int], tolerance: _Tolerance
) -> _Step | None:
    """Return the first of the `suspects` whose values are not those of the samples side by side.

    A sum or mean over the batch may be a loss's, so it is to blame only if something goes wrong with its result.
    """
    places, others = batch.by_place(), [each.by_place() for each in alone]
    seen = Counter[tuple[str, str]]()
    poolings: dict[int, _Step] = {}
    """For each step that comes from a sum or mean over the batch, the step that took it."""
    for index, step in enumerate(batch.steps):
        place = step.name, step.line
        count = seen[place]
        seen[place] += 1
        if index not in suspects:
            continue
        if origin := next((poolings[source] for source in step.sources if source in poolings), None):
            poolings[index] = origin
        # Where Python loops over the batch, the runs do not line up.
        if any(len(other.get(place, ())) != len(places[place]) for other in others):
            continue
        values = [other[place][count].values for other in others]
        if any(each.shape != values[0].shape for each in values):
            continue
        parts = np.stack(values)
        if any(tolerance.agree(step.values, each, parts) for each in _side_by_side(parts, step.values.shape)):
            continue
        if tolerance.is_pooled(step.values, parts):
            poolings.setdefault(index, step)
        else:
            return origin or step
    return next(reversed(poolings.values()), None)


def _side_by_side(parts: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield each way in which samples can fill `shape` if one axis holds the batch, perhaps merged with others."""
    count, sample = len(parts), [size for size in parts.shape[1:] if size != 1]
    for axis, size in enumerate(shape):
        one = (*shape[:axis], size // count, *shape[axis + 1 :])
        if size % count == 0 and [each for each in one if each != 1] == sample:
            for outer in (each for each in range(1, one[axis] + 1) if one[axis] % each == 0):
                split = parts.reshape(count, *one[:axis], outer, one[axis] // outer, *one[axis + 1 :])
                yield np.moveaxis(split, 0, axis + 1).reshape(shape)
