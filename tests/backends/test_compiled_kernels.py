"""Kernels that no single op reaches, since only the passes of `sg.compile` call for them."""

import numpy as np
import pytest

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.registry import lower
from shapegrad.shapes.spec import Spec

pytestmark = [pytest.mark.usefixtures("instruction_set"), pytest.mark.parametrize("dtype", ["float32", "float64"])]


def test_dot_products_of_gathered_rows(dtype):
    rng, program = np.random.default_rng(0), Builder()
    first, second = (rng.standard_normal((rows, 3, 21)).astype(dtype) for rows in (5, 9))
    these, those = rng.integers(5, size=40), rng.integers(9, size=40)
    arrays = first.reshape(5, -1), these, second.reshape(9, -1), those
    views = [*map(program.input, arrays)]
    results = lower(program, "dot_rows", [Spec((40, 3), dtype)], views, {"width": 21, "axes": (0, 0)})
    (found,) = program.finish(results)(*arrays)
    np.testing.assert_allclose(found, (first[these] * second[those]).sum(-1), atol=1e-4)


def test_a_product_with_packed_weights(dtype):
    rng, program = np.random.default_rng(0), Builder()
    x, weight = rng.standard_normal((19, 70)).astype(dtype), rng.standard_normal((100, 70)).astype(dtype)
    left, right = program.input(x), program.input(weight).mT
    packed, result = program.allocate((70 * 128,), dtype), program.allocate((19, 100), dtype)
    program.emit("matmul_pack", (packed, right))
    program.emit("matmul", [result, left, right, packed, None], [False])
    np.testing.assert_allclose(program.finish(result)(x, weight), x @ weight.T, atol=1e-4)
