import einops
import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.checker import Project, search_path

MIXES = [
    ("b t c -> b u c", "t u", "u", {"t": 6, "u": 3}),
    ("b (h t) c -> b t (h d)", "h c d", "h d", {"h": 2, "c": 4, "d": 5}),
    ("... c -> ... d", "c d", "d", {"c": 4, "d": 5}),
    ("b t c -> c () b t", "c", None, {"c": 4}),
]


def test_rearrange_and_reduce_give_what_einops_gives_for_numpy():
    x = sg.randn(2, 6, 4)
    layers = nn.Sequential(nn.Rearrange("b (h t) c -> b h (t c)", h=2), nn.Reduce("b h (n k) -> n b", "max", k=3))
    expected = einops.reduce(einops.rearrange(x.numpy(), "b (h t) c -> b h (t c)", h=2), "b h (n k) -> n b", "max", k=3)
    np.testing.assert_array_equal(layers(x), expected, strict=True)
    np.testing.assert_array_equal(sg.compile(layers)(x), expected, strict=True)
    assert repr(layers[1]) == "Reduce('b h (n k) -> n b', 'max', k=3)"


@pytest.mark.torch
@pytest.mark.parametrize(("pattern", "weight", "bias", "sizes"), MIXES)
def test_einmix_is_the_layer_that_einops_has_for_pytorch(pattern, weight, bias, sizes):
    torch, layers = pytest.importorskip("torch"), pytest.importorskip("einops.layers.torch")
    ours, theirs = nn.EinMix(pattern, weight, bias, **sizes), layers.EinMix(pattern, weight, bias, **sizes)
    ours.load_state_dict(theirs.state_dict())
    x = sg.randn(2, 6, 4)
    np.testing.assert_allclose(ours(x).detach(), theirs(torch.tensor(x.numpy())).detach(), atol=1e-5, strict=True)


def test_einmix_keeps_the_variance():
    layer = nn.EinMix("b t c -> b u c", "t u", t=200, u=100)
    assert layer(sg.randn(20, 200, 5)).var().item() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Rearrange("a b -> a"), "only on one side"),
        (lambda: nn.Reduce("a b -> a", "median"), "Unknown reduction"),
        (lambda: nn.EinMix("a b -> a c", "b c", b=2), "`c` needs its size"),
        (lambda: nn.EinMix("a b -> a c", "b", b=2), "`c` of the result is in neither"),
        (lambda: nn.EinMix("a b -> a c", "b c", "b", b=2, c=3), "`b` of the bias"),
        (lambda: nn.EinMix("a (b e) -> a c", "c", c=3), "Could not infer"),
    ],
)
def test_a_bad_pattern_is_refused_when_the_layer_is_built(build, message):
    with pytest.raises((einops.EinopsError, sg.ShapeError), match=message):
        build()


def test_the_checker_follows_einmix_in_pytorch_code(tmp_path):
    (path := tmp_path / "mixer.py").write_text(
        "import torch\nfrom einops.layers.torch import EinMix\n"
        "y = EinMix('b t c -> b u c', 't u', t=6, u=3)(torch.ones(2, 6, 4)).sum(dim=0)\n"
    )
    report = Project(search_path([]), raise_faults=True).check(str(path), "mixer")
    assert [each.shape for each in report.shapes] == ["(3, 4)"]
