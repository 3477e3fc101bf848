import itertools

import numpy as np

from shapegrad.shapes import dtypes


def test_promotion_is_numpys_except_that_a_float_keeps_its_width_beside_an_integer():
    for left, right in itertools.product(dtypes.BITS.keys() - {"bfloat16"}, repeat=2):
        inexact = [name for name in (left, right) if np.dtype(name).kind in "fc"]
        expected = inexact[0] if len(inexact) == 1 else np.promote_types(left, right).name
        assert dtypes.promote(left, right) == expected, (left, right)


def test_bfloat16_promotes_as_float16_does_and_with_it_gives_float32():
    for other in dtypes.BITS.keys() - dtypes.NARROW:
        expected = dtypes.promote("float16", other).replace("float16", "bfloat16")
        assert dtypes.promote("bfloat16", other) == dtypes.promote(other, "bfloat16") == expected, other
    assert dtypes.promote("bfloat16", "float16") == dtypes.promote("float16", "bfloat16") == "float32"


def test_a_python_scalar_matters_only_if_it_is_of_a_higher_kind():
    assert dtypes.promote_weak("float16", "float32") == "float16"
    assert dtypes.promote_weak("uint8", "int64") == "uint8"
    assert dtypes.promote_weak("int64", "float32") == "float32"
    assert dtypes.promote_weak("float64", "complex64") == "complex128"


def test_a_kind_alone_stays_a_kind():
    assert dtypes.promote("float", "float32") == "float"
    assert dtypes.promote("int", "float16") == "float16"
    assert dtypes.promote(dtypes.UNKNOWN, "bool") == dtypes.UNKNOWN
