import pytest

import shapegrad as sg
from shapegrad.nn import functional as F
from tests.capture.twins import assert_same, lowered


def heads(x):
    return x.reshape(2, 5, -1, 4).transpose(1, 2)


def attend(q, k, v, **options):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, **options)


# Each with whether its gradient merges.
FORMS = {
    "split": (True, lambda x: attend(*map(heads, x.split(8, -1)))),
    "split in another order": (True, lambda x: attend(*map(heads, x.split(8, -1)[::-1]))),
    "split by head": (True, lambda x: attend(*x.reshape(2, 5, 2, 12).transpose(1, 2).chunk(3, -1))),
    "unbound": (True, lambda x: attend(*x.reshape(2, 5, 3, 2, 4).permute(2, 0, 3, 1, 4))),
    "grouped": (True, lambda x: attend(*map(heads, x.split([16, 4, 4], -1)), enable_gqa=True)),
    "interleaved": (False, lambda x: attend(*(heads(x[..., start::3]) for start in range(3)))),
    "overlapping": (False, lambda x: attend(*(heads(x[..., start : start + 16]) for start in (0, 4, 8)))),
    "with a gap": (False, lambda x: attend(*map(heads, x.split(4, -1)[:3]))),
    "residual": (True, lambda x: x + F.layer_norm(x, 24, sg.arange(24.0)).sin()),
    "residual without a weight": (True, lambda x: x + F.rms_norm(x, 24).sin()),
    "two norms": (True, lambda x: F.layer_norm(x, 24) * F.rms_norm(x, 24)),
    "an addend that comes later": (False, lambda x: x.sin() * F.rms_norm(x, 24)),
}


@pytest.mark.parametrize("form", FORMS)
def test_merged_gradients_have_eagers_bits(form):
    merges, function = FORMS[form]
    compiled = []

    def scenario(compile):
        compiled.append(compile(sg.grad(lambda x: function(x * 2).sin().sum())))
        for _ in range(3):
            yield compiled[-1](sg.randn(2, 5, 24))

    assert_same(scenario, captures=1)
    calls = lowered(compiled[-1]).schedule.calls
    assert any({"joined", "added"} & call.arguments.keys() for call in calls) == merges
