import random

from benchmarks.checker import complaints, foreign_files


def test_a_sample_of_the_standard_library_and_numpy_gets_no_error_and_no_fault():
    small = [path for path in foreign_files() if path.stat().st_size < 40_000]
    assert list(complaints(random.Random(0).sample(small, 60))) == []
