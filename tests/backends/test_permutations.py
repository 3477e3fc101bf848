"""A saved loader repeats its order from a seed, so the kernel must shuffle as NumPy does."""

import numpy as np
import pytest

from tests.backends.lowered import native, reference


@pytest.mark.parametrize("n", [1, 2, 3, 16, 17, 1000, 70_000])
def test_a_permutation_is_numpys(instruction_set, n):
    key = np.array([n, 5], np.uint64)
    np.testing.assert_array_equal(native("randperm", key, n=n), reference("randperm", key, n=n))
