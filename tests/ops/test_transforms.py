"""Each op's record under `vmap`, against a loop, and under `jvp`, against finite differences."""

import functools

import numpy as np
import pytest

import shapegrad as sg
from tests.ops import running
from tests.ops.records import Values
from tests.ops.test_records import double_precision, each_record, samples


def keeps_state(record):
    """Optimisers and `backward` write to memory that no op has made."""
    return record.name in ("backward accumulation", *map(str.lower, sg.optim.__all__))


def draws(case, dtype, seed):
    """Return an array for each tensor of the case, and which of them are of the dtype under test."""
    random = np.random.default_rng(seed)
    recipes = running.found_in((Values, np.ndarray), case)
    arrays = [each.draw(dtype, random) if isinstance(each, Values) else each for each in recipes]
    return arrays, tuple(at for at, each in enumerate(recipes) if isinstance(each, Values) and each.dtype is None)


def function_of_tensors(record, case):
    def call(*tensors):
        remaining = iter(tensors)
        given = running.mapped(lambda _: next(remaining), (Values, np.ndarray), case)
        return running.listed(record.op(*given.args, **given.kwargs))

    return call


def with_gradients(function, variables):
    """Return the function that gives the gradients for the arguments at `variables`, and then the results."""

    def total(*tensors):
        results = function(*tensors)
        return sum((sg.sin(each.real).sum() for each in results if each.dtype.kind in "fc"), sg.zeros(())), results

    def both(*tensors):
        sg.manual_seed(0)
        gradients, results = sg.grad(total, variables, has_aux=True)(*tensors)
        return [*gradients, *results]

    return both


def assert_matches_a_loop(sample, function, first, second, variables, in_axes, *, from_outside=True):
    rows = first, [a if axis is None else b for a, b, axis in zip(first, second, in_axes, strict=True)]
    batches = [
        sg.tensor(a if axis is None else np.stack([a, b], axis)) for a, b, axis in zip(*rows, in_axes, strict=True)
    ]
    looped = list(zip(*[with_gradients(function, variables)(*map(sg.tensor, row)) for row in rows], strict=True))
    inside = sg.vmap(with_gradients(function, variables), in_axes, randomness="same")
    if any(a.shape != b.shape for a, b in looped):
        with pytest.raises(sg.ShapeError, match=r"for one sample and .* for another"):
            inside(*batches)
        return
    expected = list(map(np.stack, looped))
    sample.assert_close(inside(*batches), expected, f"with in_axes={in_axes}")
    if variables and from_outside:
        # From outside, the gradient is those of the samples side by side, or their sum where they share an input.
        for place, index in enumerate(variables):
            axis = in_axes[index]
            expected[place] = expected[place].sum(0) if axis is None else np.moveaxis(expected[place], 0, axis)
        outside = with_gradients(sg.vmap(function, in_axes, randomness="same"), variables)
        sample.assert_close(outside(*batches), expected, f"from outside, with in_axes={in_axes}")


def pulled_back(function, variables, count):
    """Return the function from `count` inputs and then the results' cotangents to the gradients at `variables`."""

    def gradients(*tensors):
        return list(
            sg.grad(lambda *inputs: running.projection(function(*inputs), tensors[count:]), variables)(*tensors[:count])
        )

    return gradients


def comparisons(record):
    """Yield a test with all tensors of each case mapped. The first case also maps each alone, and maps backward."""
    for place, (sample, case) in enumerate(zip(samples(record), record.cases, strict=True)):
        (first, variables), (second, _) = (draws(case, sample.dtype, seed) for seed in range(2))
        variables = variables if record.order and np.dtype(sample.dtype).kind in "fc" else ()
        function, count = function_of_tensors(record, case), len(first)
        compare = functools.partial(assert_matches_a_loop, sample, function, first, second, variables)
        if count:
            yield functools.partial(compare, (0,) * count, from_outside=place == 0)
        if place or not count:
            continue
        for mapped in range(min(count, 4) if count > 1 else 0):
            yield functools.partial(compare, tuple(-1 if index == mapped else None for index in range(count)))
        results = function(*map(sg.tensor, first))
        if not variables or any(
            a.shape != b.shape for a, b in zip(results, function(*map(sg.tensor, second)), strict=True)
        ):
            continue
        if weights := [each.numpy() for each in running.weights_for(results)]:
            backward, rows = (
                pulled_back(function, variables, count),
                ([*first, *weights], [*second, *[1 - each for each in weights]]),
            )
            inexact = (*variables, *range(count, count + len(weights))) if record.order > 1 else ()
            for in_axes in ((None,) * count + (0,) * len(weights), (0,) * count + (None,) * len(weights)):
                yield functools.partial(assert_matches_a_loop, sample, backward, *rows, inexact, in_axes)


@each_record(lambda record: not keeps_state(record))
@pytest.mark.filterwarnings("ignore::shapegrad.VmapWarning")
def test_vmap_matches_a_loop(record):
    with sg.use_backend("numpy"):  # Rules know no back end, and C would need a program for each new layout.
        for compare in comparisons(record):
            compare()


@each_record(keeps_state)
def test_vmap_refuses_state_that_all_samples_would_share(record):
    with pytest.raises(RuntimeError, match=r"vmap: .* all share"):
        next(comparisons(record))()


@each_record(lambda record: record.order and double_precision(record))
@sg.use_backend("numpy")
def test_jvp_matches_finite_differences(record):
    for sample in samples(record, double_precision(record)):
        if not sample.variables:
            continue
        points = list(map(sg.tensor, sample.variables))
        directions = running.weights_for(points)
        results, found = sg.jvp(sample.call, points, directions)
        after, before = (
            sample.call(*[x + step * v for x, v in zip(points, directions, strict=True)]) for step in (1e-6, -1e-6)
        )
        for result, change, a, b in zip(results, found, after, before, strict=True):
            if result.dtype.kind in "fc":
                np.testing.assert_allclose(change, (a - b) / 2e-6, 1e-3, 1e-5, err_msg=sample.label)
