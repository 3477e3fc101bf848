"""One full `mypy --strict` run, as a user's: on the corpus, and on what editors should know of a module's call."""

import shutil

from tests.corpus.programs import MODELS
from tests.mypy_plugin.sources import errors

CONFIG = """\
[mypy]
plugins = shapegrad.mypy_plugin
[mypy-jax.*,torch.*,matplotlib.*,onnx.*,mpi4py.*]
follow_imports = skip
follow_imports_for_stubs = True
"""

CALLS = """\
from typing import assert_type

from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn


class Pair(nn.Module):
    def forward(self, x: Float[Tensor, "b"], *, scale: float = 1.0) -> tuple[Float[Tensor, "b"], int]:
        return x * scale, 1


@sg.checked
def double(x: Float[Tensor, "b"], times: int) -> Float[Tensor, "b"]:
    return x * times


def calls(pair: Pair, x: Tensor) -> None:
    assert_type(pair(x, scale=2.0), tuple[Tensor, int])
    assert_type(nn.Linear(2, 3)(x), Tensor)
    assert_type(double(sg.assert_shape(x, "b"), 2), Tensor)
    pair(x, scale="twice")
    double(x, "twice")
"""

ITEMS = """\
from typing import assert_type

from jaxtyping import Float, Int

from shapegrad import Tensor, nn


def count(model: nn.Module, x: Tensor, y: Tensor, names: list[str]) -> tuple[int, str]:
    correct = 0
    correct += (model(x).argmax(1) == y).sum().item()
    best = 0.0
    best = y.argmax().item()
    share = (x == y).sum().item()
    assert_type(share, int)
    return correct, f"{best} {share} {names[x.argmax().item()]}"


def collect(token: Int[Tensor, ""], loss: Float[Tensor, ""], ids: list[int]) -> bool:
    ids.append(token.item())
    ids.append(len("é") + token.item())
    assert_type(loss.item(), float)
    ids.append(loss.item())
    "text".startswith(token.item())
    return (loss > 0).item()
"""


def test_the_corpus_passes_strict_mypy_and_a_call_has_the_signature_of_forward(folder):
    shutil.copytree(MODELS, folder.path, dirs_exist_ok=True)
    folder.write("mypy.ini", CONFIG)
    folder.write("calls.py", CALLS)
    folder.write("items.py", ITEMS)
    lines = folder.mypy("--strict", "--cache-dir", "cache", ".")
    assert [line for line in lines if not line.startswith(("calls.py", "items.py"))] == []
    assert [error.split()[0] for error in errors(lines)] == ["calls.py:23", "calls.py:24", "items.py:22", "items.py:23"]
