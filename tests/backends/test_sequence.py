"""The sequence kernels against their NumPy forms in double precision, on awkward sizes and layouts."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.backends.dtypes import named
from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import lower
from tests.backends.lowered import broadcastable, native, normal, primitives, reference, scrambled

# On both sides of each vector width, register tile and block.
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 64, 65, 70)
KEY = np.array([2**40 + 3, 2**63 + 5], np.uint64)
LABELS = {"ignore_index": -100, "reduction": "mean", "label_smoothing": 0.0}
PLAIN = {"masked": False, "causal": False, "scale": None, "dropout": 0.0, "grouped": False}


def build(name, *arrays, **arguments):
    specs, _ = primitives()[name].infer([sg.from_numpy(array) for array in arrays], arguments)
    program = Builder()
    views = lower(program, name, specs, [program.input(array) for array in arrays], arguments)
    assert views is not None, f"{name} was not lowered"
    return program.finish(views)


def run(name, *arrays, **arguments):
    return build(name, *arrays, **arguments)(*arrays)


def check(rng, name, *arrays, tolerance=1e-5, **arguments):
    """Return the kernel's results, having compared each with NumPy's."""
    results = run(name, *(scrambled(rng, array) for array in arrays), **arguments)
    with np.errstate(all="ignore"):
        widened = [array.astype(np.float64) if array.dtype.kind == "f" else array for array in arrays]
        expected = primitives()[name].forward(*widened, **arguments)
    label = f"{name}{[array.shape for array in arrays]} {arguments}"
    for result, wanted in zip(results, expected if isinstance(expected, tuple) else (expected,), strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(result, wanted, tolerance, tolerance * scale, err_msg=label)
    return results


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def sizes(rng, count):
    return tuple(pick(rng, *SIZES) for _ in range(count))


def few(rng, most=2):
    return tuple(int(size) for size in rng.integers(1, 4, rng.integers(most + 1)))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_on_any_axis(name, instruction_set, rng):
    for _ in range(20):
        shape = (*few(rng), *sizes(rng, 2))
        axis = int(rng.integers(-len(shape), len(shape)))
        (y,) = check(rng, name, normal(rng, *shape) * 10, axis=axis)
        check(rng, f"{name}_gradient", normal(rng, *shape), y, axis=axis)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("width", [4, 37])
def test_softmax_treats_infinities_and_nan_as_numpy_does(name, width, instruction_set, rng):
    x = normal(rng, 6, width)
    x[0, 1], x[1, -1], x[2, 2], x[3], x[4], x[5] = -np.inf, np.nan, np.inf, -np.inf, -3e38, x[5] - 1000
    check(rng, name, x, axis=1)


def test_sums_along_a_very_long_row_stay_accurate(instruction_set, rng):
    x = np.full((1, 2_000_003), 0.1, np.float32)
    x[0, 0] = 1
    (y,) = run("softmax", x, axis=1)
    assert y.sum(dtype=np.float64) == pytest.approx(1, rel=2e-6)
    (y,) = run("rms_norm", x, shape=x.shape[1:], eps=0.0)
    assert np.square(y, dtype=np.float64).mean() == pytest.approx(1, rel=4e-6)


def test_cross_entropy_with_any_options(instruction_set, rng):
    for _ in range(40):
        (classes, samples), more = sizes(rng, 2), few(rng)
        logits = normal(rng, samples, classes, *more) * 5
        labels, probabilities = rng.integers(classes, size=(samples, *more)), abs(normal(rng, *logits.shape))
        inputs = (logits, pick(rng, labels, labels, probabilities), *pick(rng, (), (abs(normal(rng, classes)),)))
        options = {
            "ignore_index": pick(rng, -100, 0),
            "reduction": pick(rng, "mean", "sum", "none"),
            "label_smoothing": pick(rng, 0.0, 0.0, 0.3),
        }
        (loss,) = check(rng, "cross_entropy", *inputs, **options)
        check(rng, "cross_entropy_gradient", normal(rng, *loss.shape), *inputs, **options)


def test_a_class_with_no_share_may_be_impossible(instruction_set, rng):
    logits = np.array([[0, -np.inf, 0], [np.nan, 1, 2]], np.float32)
    (loss,) = run("cross_entropy", logits, np.array([0, -100]), **LABELS)
    (gradient,) = run("cross_entropy_gradient", np.ones((), np.float32), logits, np.array([0, -100]), **LABELS)
    assert loss == pytest.approx(np.log(2))
    np.testing.assert_array_equal(gradient, [[-0.5, 0, 0.5], [0, 0, 0]])


@pytest.mark.parametrize("stray", [-1, 7, 2**32 + 1, -(2**63)])
def test_a_built_program_still_checks_every_index(stray, instruction_set, rng):
    table, one = normal(rng, 7, 7), np.ones((), np.float32)
    indices = np.array([0, 1, 2, 3, 4, 5, stray])
    for name, arrays, arguments in [
        ("embedding", (indices, table), {"padding_idx": None}),
        ("embedding_gradient", (table, indices), {"rows": 7, "padding_idx": None}),
        ("cross_entropy", (table, indices), LABELS),
        ("cross_entropy_gradient", (one, table, indices), LABELS | {"reduction": "sum"}),
    ]:
        with pytest.raises(IndexError, match=f" {stray} is out of range for 7"):
            run(name, *arrays, **arguments)


@pytest.mark.parametrize(("name", "most"), [("layer_norm", 2), ("rms_norm", 1)])
def test_norms_over_any_last_axes(name, most, instruction_set, rng):
    for _ in range(20):
        shape = (*few(rng, 1), pick(rng, *SIZES[2:]))
        x = normal(rng, *few(rng), pick(rng, *SIZES, 300), *shape) + 2
        parameters = [normal(rng, *shape) for _ in range(rng.integers(most + 1))]
        check(rng, name, x, *parameters, shape=shape, eps=1e-2)
        check(rng, f"{name}_gradient", normal(rng, *x.shape), x, *parameters[:1], shape=shape, eps=1e-2)


def test_layer_norm_keeps_a_small_variance_beside_a_large_mean(instruction_set, rng):
    check(rng, "layer_norm", normal(rng, 9, 100) + 1000, shape=(100,), eps=1e-5, tolerance=1e-4)


def test_embedding_sums_repeated_rows(instruction_set, rng):
    for _ in range(15):
        rows, width, count = sizes(rng, 3)
        ids, padding = rng.integers(rows, size=(*few(rng), count + rows)), pick(rng, None, 0, -1)
        (found,) = check(rng, "embedding", ids, normal(rng, rows, width), padding_idx=padding)
        check(rng, "embedding_gradient", normal(rng, *found.shape), ids, rows=rows, padding_idx=padding)


def test_dropout_draws_the_same_mask_as_numpy(instruction_set, rng):
    for p in (0.1, 0.5, 0.999, 1.0):
        check(rng, "dropout", normal(rng, 3, *sizes(rng, 1), 131), KEY, p=p)


def random_mask(rng, shape):
    shape = broadcastable(rng, shape)
    allowed = np.asarray(rng.random(shape) < pick(rng, 0.1, 0.9))
    if shape and rng.random() < 0.5:
        allowed[..., rng.integers(shape[-1]) :] = False
    return pick(rng, allowed, np.where(allowed, normal(rng, *shape), np.float32(-np.inf)))


def test_attention_with_any_options(instruction_set, rng):
    for _ in range(60):
        targets, sources, size, value_size = sizes(rng, 4)
        targets, sources = pick(rng, targets, targets, 1), pick(rng, sources, sources, targets, 133)
        batch, heads, group = few(rng, 1), pick(rng, 1, 2), pick(rng, 1, 1, 3)
        q = normal(rng, *batch, heads * group, targets, size)
        k, v = (normal(rng, *pick(rng, batch, ()), heads, sources, width) for width in (size, value_size))
        options = {
            "masked": pick(rng, False, True),
            "causal": pick(rng, False, True),
            "scale": pick(rng, None, -0.3),
            "dropout": pick(rng, 0.0, 0.0, 0.4),
            "grouped": group > 1 or pick(rng, False, True),
        }
        inputs = [q, k, v, *[random_mask(rng, (*q.shape[:-1], sources))] * options["masked"]]
        inputs += [KEY] * (options["dropout"] > 0)
        (y,) = check(rng, "attention", *inputs, **options)
        check(rng, "attention_gradient", normal(rng, *y.shape), *inputs, of_scores=pick(rng, False, True), **options)


@pytest.mark.parametrize("targets", [1, 40])
def test_a_query_that_sees_nothing_gets_zeros(targets, instruction_set, rng):
    q, k, v = normal(rng, targets, 8), normal(rng, 21, 8), normal(rng, 21, 5)
    allowed = np.ones((targets, 21), bool)
    allowed[-1], options = False, PLAIN | {"masked": True}
    (y,) = run("attention", q, k, v, allowed, **options)
    gradients = run("attention_gradient", normal(rng, targets, 5), q, k, v, allowed, of_scores=True, **options)
    assert not y[-1].any() and not gradients[0][-1].any()
    assert all(np.isfinite(each).all() for each in (y, *gradients))


@pytest.mark.parametrize("targets", [2, 40])
def test_nan_in_one_query_stays_in_its_row(targets, instruction_set, rng):
    q, k = normal(rng, targets, 8), normal(rng, 21, 8)
    q[1, 3] = np.nan
    (y,) = run("attention", q, k, k, **PLAIN | {"causal": True})
    np.testing.assert_array_equal(np.isnan(y).all(axis=1), np.arange(targets) == 1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_decoding_reads_a_slice_of_a_cache(dtype, instruction_set, threads, rng):
    for thread_count, group, sources, size in [(1, 3, 37, 64), (3, 4, 133, 136), (2, 1, 16, 7), (1, 2, 1, 33)]:
        threads(thread_count)
        q, cache = normal(rng, 2 * group, 2, size), normal(rng, 2, 140, 2, size)
        q, cache = (x.astype(named(dtype)) for x in (q, cache))
        k, v = cache[:, :sources].transpose(0, 2, 1, 3)
        mask, options = rng.random((2, sources)) < 0.8, PLAIN | {"masked": True, "grouped": True}
        for queries in (slice(1), slice(2)):
            found = native("attention", q[:, queries], k, v, mask[queries], **options).astype(float)
            expected = reference(
                "attention", *(x.astype(float) for x in (q[:, queries], k, v)), mask[queries], **options
            )
            np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0 if dtype == "float32" else 2**-8)


def test_attention_reads_split_heads_in_place_and_keeps_no_scores(rng):
    q, k, v = normal(rng, 2, 512, 3, 4, 8).transpose(2, 0, 3, 1, 4)
    forward = build("attention", q, k, v, **PLAIN)
    (y,) = forward(q, k, v)
    assert y.transpose(0, 2, 1, 3).flags.c_contiguous
    assert forward.arena_bytes == build("attention_gradient", y, q, k, v, of_scores=False, **PLAIN).arena_bytes == 0


@pytest.mark.parametrize(("cell", "blocks"), [("tanh", 1), ("relu", 1), ("gru", 3), ("lstm", 4)])
def test_recurrences_in_both_directions(cell, blocks, instruction_set, rng):
    for _ in range(6):
        (batch, hidden), steps, parts = sizes(rng, 2), pick(rng, 1, 2, 5), 2 if cell == "lstm" else 1
        drive, initial = normal(rng, steps, batch, blocks * hidden), normal(rng, parts, batch, hidden)
        weight, bias = (
            normal(rng, blocks * hidden, hidden) / hidden**0.5,
            pick(rng, (), (normal(rng, blocks * hidden),)),
        )
        options = {"cell": cell, "reverse": pick(rng, False, True)}
        states, feedback = check(rng, "recurrence", drive, initial, weight, *bias, **options)
        check(rng, "recurrence_gradient", normal(rng, *states.shape), drive, feedback, states, weight, **options)


def test_the_number_of_threads_changes_no_bit(threads, rng):
    x, dy, weight = normal(rng, 700, 130), normal(rng, 700, 130), normal(rng, 130)
    labels, heads = rng.integers(130, size=700), normal(rng, 3, 150, 24)

    def results():
        return [
            *run("softmax", x, axis=1),
            *run("cross_entropy", x, labels, **LABELS),
            *run("layer_norm_gradient", dy, x, weight, shape=(130,), eps=1e-5),
            *run("embedding_gradient", dy, labels, rows=130, padding_idx=None),
            *run("attention", heads, heads, heads, KEY, **PLAIN | {"causal": True, "dropout": 0.1}),
            *run("attention_gradient", heads, heads, heads, heads, of_scores=False, **PLAIN),
        ]

    threads(1)
    expected = results()
    threads(3)
    for result, wanted in zip(results(), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
