import subprocess
import sys

import einops
import numpy as np
import pytest

import shapegrad as sg

CALLS = {
    "rearrange": lambda x: einops.rearrange(x, "a (b c) -> c 1 (a b)", b=2),
    "rearrange a list": lambda x: einops.rearrange([x, 2 * x], "n a b -> a (n b)"),
    "repeat": lambda x: einops.repeat(x, "a b -> (a r) b s", r=2, s=3),
    "einsum": lambda x: einops.einsum(x, x, "row one, row other -> one other"),
    "pack": lambda x: einops.unpack(*einops.pack([x, x[:, 0]], "a *"), "a *")[1],
    **{
        name: lambda x, name=name: einops.reduce(x, "a (b c) -> b", name, c=2)
        for name in ("sum", "mean", "max", "min", "prod")
    },
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_einops_gives_what_it_gives_for_numpy_and_has_gradients(call):
    x = sg.randn(3, 4, dtype="float64")
    assert isinstance(call(x), sg.Tensor)
    np.testing.assert_allclose(call(x).numpy(), call(x.numpy()), strict=True)
    assert sg.gradcheck(call, x, fast_mode=True)


@pytest.mark.parametrize("imports", ["import einops; x = sg.ones(2)", "x = sg.ones(2); import einops"])
def test_the_order_of_imports_does_not_matter(imports):
    program = f"import gc, shapegrad as sg; {imports}; gc.collect(); print(einops.repeat(x, 'a -> a 3').shape)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "(2, 3)\n"
