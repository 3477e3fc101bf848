import numpy as np
import pytest

from shapegrad.backends.native.builder import Builder, Unsupported
from shapegrad.backends.native.chain import PRIMITIVES, Term, evaluate
from tests.backends.lowered import broadcastable, native, normal, reference, scrambled

pytestmark = pytest.mark.usefixtures("instruction_set")

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, 3, 6, 7, 1e-20, 30, -30, 1e9, -1e9, np.inf, -np.inf, np.nan]
SETTINGS = {"leaky_relu": [{"negative_slope": 0.2}], "elu": [{"alpha": 1.5}]}
SETTINGS["polygamma"] = [{"order": 0}, {"order": 1}]
SETTINGS["gelu"] = [{"approximate": "none"}, {"approximate": "tanh"}]
BINARY = {"add", "subtract", "multiply", "divide", "pow", "maximum", "minimum", "clip_below", "clip_above", "copysign"}
BINARY |= {"atan2", "hypot", "fmod", "remainder", "floor_divide", "xlogy", "xlog1py"}
BINARY |= {"logaddexp", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


@pytest.mark.parametrize("name", sorted(PRIMITIVES - {"astype", "where"}))
@pytest.mark.parametrize(("dtype", "rtol", "atol"), [(np.float32, 1e-5, 1e-30), (np.float64, 1e-12, 1e-300)])
def test_each_primitive_agrees_with_numpy_on_special_values(name, dtype, rtol, atol):
    logical = name.startswith(("logical", "bitwise"))
    values = np.array([False, True]) if logical else np.array(SPECIAL, dtype)
    binary = name in BINARY or (name.endswith(("_gradient", "_and", "or")) and name != "floor")
    inputs = (values[:, None], values) if binary else (values,)
    inputs = (values[:, None], values, np.array(0.3, dtype)) if name == "tanh_curvature" else inputs
    for arguments in SETTINGS.get(name.removesuffix("_gradient"), [{}]):
        actual = native(name, *inputs, **arguments)
        with np.errstate(over="ignore"):
            expected = reference(name, *inputs, **arguments).astype(actual.dtype)
        if name in ("gelu_gradient", "silu_gradient"):  # A slope that underflows, times a huge gradient.
            actual, expected = (each[np.abs(values) < 100] for each in (actual, expected))
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.5, -1.5, 1.7])
def test_powers_with_one_exponent(exponent):
    for x in np.array([*SPECIAL, *SPECIAL], np.float32), np.linspace(0.1, 9, 40, dtype=np.float32):
        with np.errstate(all="ignore"):
            expected = np.power(x.astype(float), np.full(x.shape, exponent, np.float32)).astype(np.float32)
        np.testing.assert_allclose(native("pow", x, np.array(exponent, np.float32)), expected, rtol=3e-7, atol=2e-38)


def test_any_layout_and_broadcasting(threads):
    threads(3)
    rng = np.random.default_rng(0)
    shapes = [tuple(rng.choice([0, 1, 2, 3, 5, 17, 20], rng.integers(4))) for _ in range(120)]
    for shape in [*shapes, *[(70_001,), (301, 259), (3, 40, 1100), (900, 7, 9), (2, 3, 2, 3, 2, 3, 2)] * 4]:
        x, y, z = (scrambled(rng, normal(rng, *each)) for each in (shape, *(broadcastable(rng, shape),) * 2))
        mask = scrambled(rng, np.asarray(normal(rng, *broadcastable(rng, shape)) > 0))
        np.testing.assert_array_equal(native("where", mask, x, y), np.where(mask, x, y), strict=True)
        np.testing.assert_array_equal(native("less", z, x), z < x, strict=True)


def test_a_result_keeps_its_inputs_order_in_memory():
    image = np.zeros((2, 5, 6, 3), np.float32).transpose(0, 3, 1, 2)
    assert native("add", np.zeros((3, 1, 1), np.float32), image).strides == image.strides


def test_any_nonzero_byte_is_true():
    mask = np.arange(70, dtype=np.uint8).view(bool)
    assert native("astype", mask, dtype="float32").tolist() == [0] + [1] * 69


def test_random_expressions_with_shared_terms_and_outputs_in_place():
    rng = np.random.default_rng(1)
    functions = {"add": np.add, "subtract": np.subtract, "maximum": np.maximum, "negative": np.negative}
    for _ in range(60):
        arrays = [normal(rng, 9, 150), scrambled(rng, normal(rng, 9, 150)), normal(rng, 150)]
        program = Builder()
        known = [*((program.input(each), each.copy()) for each in arrays), (0.25, np.float32(0.25))]
        for _ in range(rng.integers(1, 25)):
            name = str(rng.choice(list(functions)))
            terms, values = zip(*(known[i] for i in rng.integers(len(known), size=functions[name].nin)), strict=True)
            known.append((Term(name, terms), functions[name](*values)))
        terms, expected = zip(*(known[i] for i in rng.integers(len(known), size=3)), strict=True)
        outputs = evaluate(program, (9, 150), terms, into=[known[0][0], known[1][0], None])
        assert len(program.steps) == 1
        last = program.finish(outputs[2])(*arrays)
        for actual, wanted in zip([*arrays[:2], last], expected, strict=True):
            np.testing.assert_array_equal(actual, np.broadcast_to(wanted, (9, 150)))


def test_a_chain_that_is_too_wide_is_refused():
    program = Builder()
    x = program.input(np.zeros(3, np.float32))
    with pytest.raises(Unsupported, match="at most 59 values"):
        evaluate(program, (3,), [Term("add", (x, float(i))) for i in range(40)])
