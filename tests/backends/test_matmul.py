import numpy as np
import pytest

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import Term
from shapegrad.backends.native.matmul import multiply
from shapegrad.shapes.rules.matmul import ACTIVATIONS
from tests.backends.lowered import broadcastable, native, normal, reference, scrambled

pytestmark = pytest.mark.usefixtures("instruction_set")

PLAIN = {"transpose_a": False, "transpose_b": False, "activation": None}
SIZES = [0, 1, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 33, 49, 55, 64, 65, 130]


def check(*arrays, **arguments):
    arguments = PLAIN | arguments
    expected = reference("matmul", *arrays, **arguments)
    np.testing.assert_allclose(native("matmul", *arrays, **arguments), expected, rtol=1e-5, atol=2e-4)


def test_any_sizes_batches_layouts_bias_and_activation():
    rng = np.random.default_rng(0)
    for _ in range(200):
        m, n, k = rng.choice(SIZES, 3)
        batch = tuple(rng.choice([1, 2, 3], rng.integers(3)))
        transpose_a, transpose_b = (bool(flag) for flag in rng.integers(2, size=2))
        a = normal(rng, *broadcastable(rng, batch), *((k, m) if transpose_a else (m, k)))
        b = normal(rng, *broadcastable(rng, batch), *((n, k) if transpose_b else (k, n)))
        a, b = (normal(rng, k) if rng.random() < 0.1 else each for each in (a, b))
        arguments = {"transpose_a": transpose_a, "transpose_b": transpose_b, "activation": None}
        shape = reference("matmul", a, b, **arguments).shape
        bias = [[], [normal(rng, *shape[-1:])], [normal(rng, *broadcastable(rng, shape))]][rng.integers(3)]
        arguments["activation"] = [None, "relu", str(rng.choice(ACTIVATIONS))][rng.integers(3) if k * m < 999 else 1]
        check(*(scrambled(rng, each) for each in (a, b, *bias)), **arguments)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(101, 203, 1100), (55, 1300, 270), (700, 70, 90), (3, 1100, 530), (11, 1001, 77), (900, 2, 600), (20, 17, 9000)],
)
def test_products_of_several_blocks(m, n, k, thread_count, threads):
    threads(thread_count)
    rng = np.random.default_rng(1)
    a, b = normal(rng, m, k) / np.float32(np.sqrt(k)), normal(rng, k, n)
    for left in (a, np.asfortranarray(a)):
        check(left, b, normal(rng, n), activation="relu")
        check(left, np.asfortranarray(b), normal(rng, m, 1), activation="tanh")


@pytest.mark.parametrize(("m", "n", "k"), [(13, 49, 70), (32, 203, 1700), (127, 301, 770), (256, 500, 600)])
def test_a_linear_layer_on_a_modest_batch(m, n, k, threads):
    threads(1)
    rng = np.random.default_rng(2)
    x, weight = normal(rng, m, k) / np.float32(np.sqrt(k)), normal(rng, n, k)
    check(x, weight, normal(rng, n), transpose_b=True, activation="relu")
    check(x[::-1], weight[::-1], normal(rng, m, n), transpose_b=True, activation="tanh")


def test_a_transposed_batch_with_one_right_side_is_one_product():
    rng = np.random.default_rng(4)
    a, b = normal(rng, 5, 30, 20).swapaxes(0, 1), normal(rng, 20, 70)
    program = Builder()
    multiply(program, program.input(a), program.input(b))
    assert program.steps[-1].operands[0].shape == (150, 70)
    check(a, b)


@pytest.mark.parametrize(("m", "n", "k"), [(130, 200, 90), (2, 700, 300)])
def test_the_same_number_of_threads_gives_the_same_bits(m, n, k, threads):
    threads(3)
    rng = np.random.default_rng(5)
    a, b = normal(rng, m, k), normal(rng, k, n)
    assert len({native("matmul", a.copy(), b.copy(), **PLAIN).tobytes() for _ in range(6)}) == 1


def test_a_long_dot_product_stays_accurate():
    x = np.full(3_000_001, 0.1, np.float32)
    assert native("matmul", x, x, **PLAIN) == pytest.approx(x.size * float(x[0]) ** 2, rel=5e-6)


@pytest.mark.parametrize("activation", [None, "relu"])
def test_nan_and_infinity_reach_only_their_own_results(activation):
    rng = np.random.default_rng(2)
    a, b = normal(rng, 20, 37), normal(rng, 37, 70)
    a[3, 36], b[0, 69] = np.nan, np.inf
    for rows in (a, a[2:4]):
        check(rows, b, activation=activation)
        check(rows, np.asfortranarray(b), activation=activation)


def test_an_epilogue_may_have_several_outputs_and_read_other_tensors():
    rng = np.random.default_rng(3)
    arrays = normal(rng, 2, 50, 20), normal(rng, 20, 70), normal(rng, 70), normal(rng, 2, 50, 140)[..., ::2]
    p, other = arrays[0].astype(float) @ arrays[1] + arrays[2], arrays[3]
    cases = [
        (lambda p, y: [p, Term("tanh", (p,))], [p, np.tanh(p)]),
        (lambda p, y: [Term("relu_gradient", (p, y))], [p * (other > 0)]),
        (lambda p, y: [Term("relu", (p,)), Term("add", (y, p))], [np.maximum(p, 0), p + other]),
        (lambda p, y: [Term("less", (p, 100.0), "bool")], [p < 100]),
    ]
    for epilogue, expected in cases:
        program = Builder()
        a, b, bias, y = map(program.input, arrays)
        outputs = multiply(program, a, b, bias, epilogue=lambda p, y=y, epilogue=epilogue: epilogue(p, y))
        assert len(program.steps) == 1
        np.testing.assert_allclose(program.finish(outputs)(*arrays), expected, atol=2e-5)
