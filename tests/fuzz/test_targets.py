import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_on_seeded_bytes(name):
    generator = random.Random(0)
    for _ in range(15 if name == "mutated_source" else 150):
        TARGETS[name](generator.randbytes(generator.randint(0, 8)))
