"""A verdict depends on function bodies, which mypy itself does not track."""

import pytest

from tests.mypy_plugin.sources import IMPORTS, RIGHT, SIGNATURE, WRONG, errors

TOP = f"{IMPORTS}from .middle import apply\n{SIGNATURE}    return apply(x, w)\n"
BROKEN = ["net/top.py:6 [shape]"]


def helper(name, body, imports=""):
    return f"{IMPORTS}{imports}\ndef {name}(x: Tensor, w: Tensor) -> Tensor:\n    return {body}\n"


def middle(module):
    return helper("apply", "product(x, w)", f"from .{module} import product")


EDITS = [
    ("nothing", "", "", []),
    ("a body two imports away breaks", "deep", helper("product", "w @ x"), BROKEN),
    ("nothing", "", "", BROKEN),
    ("that body is mended", "deep", helper("product", "x @ w"), []),
    ("the middle turns to another module", "middle", middle("spare"), []),
    ("the module that is no longer used breaks", "deep", helper("product", "w @ x"), []),
    ("the module that is now used breaks", "spare", helper("product", "w @ x"), BROKEN),
    ("the middle turns to a module that is not there", "middle", middle("late"), []),
    ("that module appears, broken", "late", helper("product", "w @ x"), BROKEN),
    ("only the checked body changes", "top", RIGHT, []),
    ("it changes again", "top", WRONG, ["net/top.py:5 [shape]"]),
    ("its lines move", "top", "\n\n" + WRONG, ["net/top.py:7 [shape]"]),
]


@pytest.mark.parametrize("tool", ["mypy", "dmypy"])
def test_the_verdict_follows_every_edit(folder, request, tool):
    check = folder.mypy if tool == "mypy" else request.getfixturevalue("dmypy")
    start = {"__init__": "", "top": TOP, "middle": middle("deep")}
    for module, source in (start | dict.fromkeys(["deep", "spare"], helper("product", "x @ w"))).items():
        folder.write(f"net/{module}.py", source)
    for what, module, source, expected in EDITS:
        if module:
            folder.write(f"net/{module}.py", source)
        assert errors(check("net")) == expected, what


@pytest.mark.parametrize("tool", ["mypy", "dmypy"])
def test_the_type_of_item_follows_a_helpers_body(folder, request, tool):
    check = folder.mypy if tool == "mypy" else request.getfixturevalue("dmypy")
    folder.write("mypy.ini", (folder.path / "mypy.ini").read_text().replace("= typings", "= item_typings"))
    folder.write("item_typings/jaxtyping.pyi", (folder.path / "typings/jaxtyping.pyi").read_text())
    folder.write("item_typings/shapegrad.pyi", "class Tensor:\n    def item(self) -> float: ...\n")
    picker = "from typing import Any\nfrom shapegrad import Tensor\ndef pick(x: Any) -> Tensor:\n    return x.{}()\n"
    method = 'class A:\n    def f(self, x: Float[Tensor, "n"]) -> int:\n        return pick(x).item()\n'
    folder.write("picking.py", f"{IMPORTS}from picker import pick\n{method}")
    for reduction, expected in [("argmax", []), ("max", ["picking.py:7 [return-value]"]), ("argmin", [])]:
        folder.write("picker.py", picker.format(reduction))
        assert errors(check("picking.py")) == expected, reduction


def test_a_helper_that_mypy_does_not_follow_is_tracked_too(folder):
    folder.write("mypy.ini", (folder.path / "mypy.ini").read_text() + "[mypy-vendored]\nfollow_imports = skip\n")
    folder.write("user.py", f"{IMPORTS}from vendored import product\n{SIGNATURE}    return product(x, w)\n")
    folder.write("vendored.py", helper("product", "x @ w"))
    assert folder.mypy("user.py") == []
    folder.write("vendored.py", helper("product", "w @ x"))
    assert errors(folder.mypy("user.py")) == ["user.py:6 [shape]"]


def test_an_edit_of_the_same_size_within_a_second_is_seen(folder):
    folder.write("quick.py", f"{IMPORTS}{SIGNATURE}    return x @ w\n")
    assert folder.mypy("quick.py") == []
    folder.write("quick.py", f"{IMPORTS}{SIGNATURE}    return w @ x\n", seconds_later=0)
    assert errors(folder.mypy("quick.py")) == ["quick.py:5 [shape]"]
