from __future__ import annotations

import functools
import os
import subprocess
import sys
from typing import TYPE_CHECKING

import pytest
from beartype import beartype
from jaxtyping import Float, TypeCheckError, jaxtyped

import shapegrad as sg
from shapegrad import Tensor, nn

if TYPE_CHECKING:
    from decimal import Decimal

    from jaxtyping import Int

Image = Float[Tensor, "h w"]


class Early(nn.Module):
    class Options: ...

    def forward(self, x: Int[Tensor, "n"], later: Late, options: Options, absent: Decimal | None = None) -> Late:
        return later


class Late: ...


class Options: ...


def test_one_of_our_layers_names_itself_both_shapes_and_the_axis():
    with pytest.raises(sg.ShapeError, match=r"Linear.*\(32, 100\), expected \(32, 784\).*axis 1 is 100"):
        nn.Linear(784, 10)(sg.zeros(32, 100))


def test_names_resolve_at_the_first_call_and_missing_ones_admit_everything():
    late = Late()
    assert Early()(sg.arange(3), late, Early.Options(), "anything") is late
    with pytest.raises(TypeCheckError, match="later has type int, expected Late"):
        Early()(sg.arange(3), 1, Early.Options())
    with pytest.raises(sg.DTypeError):
        Early()(sg.zeros(3), late, Early.Options())


def test_locals_hide_globals_of_the_same_name():
    def build():
        Image = Float[Tensor, "c h w"]  # noqa: F841  (the annotation below reads it)

        class Local(nn.Module):
            def forward(self, x: Image, late: Late) -> Local:
                return self

        class Late: ...

        return Local(), Late()

    model, late = build()
    assert model(sg.zeros(1, 2, 3), late) is model
    with pytest.raises(sg.ShapeError):
        model(sg.zeros(2, 3), late)


def test_a_local_alias_may_mention_other_locals():
    width = 3  # noqa: F841  (the shape string reads it)
    Image = Float[Tensor, "{width}"]

    class Local(nn.Module):
        Maybe = Image | None

        def forward(self, x: Image, y: Maybe = None) -> Image:
            return x

    assert Local()(sg.zeros(3), sg.zeros(3)).shape == (3,)
    for arguments in ([sg.zeros(4)], [sg.zeros(3), sg.zeros(4)]):
        with pytest.raises(sg.ShapeError, match="width is 3"):
            Local()(*arguments)


def test_a_forward_without_a_shape_string_is_guarded_only_on_request():
    class Loose(nn.Module):
        def forward(self, x: Tensor, scale: int = 1) -> Tensor:
            return x, scale

    class Shaped(Loose):
        def forward(self, x: Tensor, cache: list[Image] | None = None) -> Tensor:
            return x, x

    assert Loose()("text", 0.5) == ("text", 0.5)
    with pytest.raises(TypeCheckError, match="the result has type tuple"):
        Shaped()(sg.zeros(1))
    with pytest.raises(TypeCheckError, match="the result has type tuple"):
        sg.checked(Loose)()(sg.zeros(1))


def test_an_override_has_only_its_own_annotations():
    class Base(nn.Module):
        def forward(self, x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
            return x

    class Annotated(Base):
        def forward(self, x: Float[Tensor, "n k"]) -> Float[Tensor, "k"]:
            return super().forward(x[0])

    class Bare(Base):
        def forward(self, x, y):
            return x + y

    assert Annotated()(sg.zeros(2, 3)).shape == (3,)
    assert Bare()(1, 2) == 3


def test_a_decorator_that_converts_arguments_is_not_second_guessed():
    def from_list(forward):
        return functools.wraps(forward)(lambda self, x: forward(self, sg.tensor(x)))

    class Converting(nn.Module):
        @from_list
        def forward(self, x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
            return x

    class Frozen(nn.Module):
        @sg.no_grad()
        def forward(self, x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
            return x

    assert Converting()([1.0]).shape == (1,)
    with pytest.raises(sg.ShapeError):
        Frozen()(sg.zeros(2, 2))


def test_plain_jaxtyped_with_beartype_works_on_tensors():
    @jaxtyped(typechecker=beartype)
    def f(x: Float[Tensor, "n"], y: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        return sg.assert_shape(x + y, "n")

    assert f(sg.zeros(3), sg.zeros(3)).shape == (3,)
    with pytest.raises(TypeCheckError):
        f(sg.zeros(3), sg.zeros(1))


HOOKED = """
from jaxtyping import Float
from shapegrad import Tensor, nn

class Same(nn.Module):
    def forward(self, x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
        return first(x)

def first(x: Float[Tensor, "3"]) -> Float[Tensor, "3"]:
    return x
"""
HOOKED_TEST = """
import jaxtyping, pytest, shapegrad as sg
from hooked import Same

def test_hooked():
    Same()(sg.zeros(3))
    with pytest.raises(jaxtyping.TypeCheckError, match="hooked.first"):
        Same()(sg.zeros(4))
"""


def test_jaxtypings_import_hook_works_through_its_pytest_flag(tmp_path):
    (tmp_path / "hooked.py").write_text(HOOKED)
    (tmp_path / "test_hooked.py").write_text(HOOKED_TEST)
    flags = ["-p", "jaxtyping._pytest_plugin", "--jaxtyping-packages=hooked,beartype.beartype"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    run = subprocess.run([sys.executable, "-m", "pytest", *flags], cwd=tmp_path, env=environment, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()


def test_a_training_step_does_not_import_beartype():
    program = """
import sys, shapegrad as sg
sg.nn.Sequential(sg.nn.Linear(2, 3), sg.nn.ReLU())(sg.zeros(1, 2)).sum().backward()
assert "beartype" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
