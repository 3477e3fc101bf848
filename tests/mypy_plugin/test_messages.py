from tests.mypy_plugin.sources import COLUMN, IMPORTS, RIGHT, SAVED_AS, SIGNATURE, WRONG, errors

OTHER_PLUGIN = """\
from mypy.plugin import Plugin

class Other(Plugin):
    def get_function_hook(self, fullname):
        def complain(ctx):
            ctx.api.fail("seen by the other plugin", ctx.context)
            return ctx.default_return_type
        return complain if fullname == "builtins.ascii" else None

def plugin(version):
    return Other
"""


def test_mypy_and_the_command_print_the_same_messages(folder):
    folder.write("right.py", RIGHT)
    folder.write("wrong.py", WRONG)
    folder.write("column.py", COLUMN)
    folder.write("revealed.py", RIGHT.replace("x @ w", "sg.reveal_shape(x @ w)"))
    folder.write("untyped.py", "import shapegrad as sg\nsg.ones(2, 3) @ sg.ones(2, 3)\n")
    lines = folder.mypy("--show-column-numbers", ".")
    assert errors(lines) == ["column.py:5 [shape-broadcast]", "untyped.py:2 [shape]", "wrong.py:5 [shape]"]
    assert any(line.startswith("wrong.py:5:12: error: matmul") for line in lines)
    assert any(line.startswith("revealed.py:5:") and "(b, o)" in line for line in lines)
    assert sorted(lines) == sorted(folder.run("shapegrad", "check", "--show-column-numbers", "."))


def test_comments_silence_the_same_errors_as_in_the_command(folder):
    silenced = {
        "by_code": WRONG.replace("w @ x", "w @ x  # type: ignore[shape]"),
        "bare": WRONG.replace("w @ x", "w @ x  # type: ignore"),
        "by_parent_code": COLUMN.replace("- y", "- y  # type: ignore[shape]"),
        "by_own_code": COLUMN.replace("- y", "- y  # type: ignore[shape-broadcast]"),
        "on_a_later_line": WRONG.replace("w @ x", "sg.matmul(\n        w, x\n    )  # type: ignore[shape]"),
        "whole_file": "# mypy: ignore-errors\n" + WRONG,
        "top_comment": "# type: ignore\n" + WRONG,
        "disabled": '# mypy: disable-error-code="shape"\n' + WRONG,
    }
    for name, source in silenced.items():
        folder.write(f"{name}.py", source)
    folder.write("other_code.py", WRONG.replace("w @ x", "w @ x  # type: ignore[shape-dtype]"))
    folder.write("unused.py", RIGHT.replace("x @ w", "x @ w  # type: ignore[shape]"))
    lines = folder.mypy("--warn-unused-ignores", ".")
    unused = [error for error in errors(lines) if "unused-ignore" in error and "by_parent_code" not in error]
    assert unused == ["other_code.py:5 [unused-ignore]", "unused.py:5 [unused-ignore]"]
    assert {line.partition(".")[0] for line in lines} - {"by_parent_code"} == {"other_code", "unused"}
    shape_errors = [error for error in errors(lines) if "[shape" in error]
    assert shape_errors == errors(folder.run("shapegrad", "check", ".")) == ["other_code.py:5 [shape]"]


def test_source_is_read_as_python_reads_it(folder):
    for name, source in SAVED_AS.items():
        folder.write(f"{name}.py", source)
    lines = [line for line in folder.mypy("--show-column-numbers", ".") if ": error: " in line]
    columns = {name: (1 if name == "tabs" else 4) + len('return ("é", ') + 1 for name in SAVED_AS}  # In characters.
    assert {line.partition(": ")[0] for line in lines} == {f"{name}.py:6:{at}" for name, at in columns.items()}
    assert all("(é, o) @ (b, é)" in line for line in lines)


def test_a_shadow_file_is_read_in_place_of_the_saved_one(folder):
    folder.write("helper.py", f"{IMPORTS}def product(x: Tensor, w: Tensor) -> Tensor:\n    return x @ w\n")
    folder.write("edited.py", f"{IMPORTS}from helper import product\n{SIGNATURE}    return product(x, w)\n")
    folder.write("buffers/edited.txt", WRONG)
    folder.write("buffers/helper.txt", f"{IMPORTS}def product(x: Tensor, w: Tensor) -> Tensor:\n    return w @ x\n")
    assert errors(folder.mypy("--shadow-file", "edited.py", "buffers/edited.txt", "edited.py")) == [
        "edited.py:5 [shape]"
    ]
    assert folder.mypy("edited.py") == []
    assert errors(folder.mypy("--shadow-file", "helper.py", "buffers/helper.txt", "edited.py")) == [
        "edited.py:6 [shape]"
    ]


def test_pyproject_configures_it_beside_another_plugin(folder):
    (folder.path / "mypy.ini").unlink()
    folder.write("other.py", OTHER_PLUGIN)
    folder.write("model.py", WRONG + "ascii(1)\n")
    folder.write("legacy.py", WRONG)
    folder.write(
        "pyproject.toml",
        """
        [tool.mypy]
        no_site_packages = true
        ignore_missing_imports = true
        mypy_path = "typings"
        plugins = ["other.py", "shapegrad.mypy_plugin"]
        [[tool.mypy.overrides]]
        module = "legacy"
        disable_error_code = ["shape"]
        """,
    )
    lines = folder.mypy("--cache-dir", "cache", "model.py", "legacy.py")
    assert errors(lines) == ["model.py:5 [shape]", "model.py:6 [misc]"]


def test_the_command_line_disables_a_code(folder):
    folder.write("column.py", COLUMN)
    folder.write("wrong.py", WRONG)
    lines = folder.mypy("--cache-dir", "cache", "--disable-error-code", "shape-broadcast", ".")
    assert errors(lines) == ["wrong.py:5 [shape]"]


def test_an_unchecked_function_is_an_error_where_proofs_are_asked_for(folder):
    folder.write("a.py", f"{IMPORTS}import mystery\n{SIGNATURE}    return mystery.product(x, w)\n")
    assert folder.mypy("a.py") == []
    assert errors(folder.mypy("--enable-error-code", "shape-unchecked", "a.py")) == ["a.py:5 [shape-unchecked]"]
    folder.write("pyproject.toml", "[tool.shapegrad]\nrequire-proved = true\n")
    assert errors(folder.mypy("a.py")) == ["a.py:5 [shape-unchecked]"]


def test_pytorch_code_is_checked_unless_that_is_switched_off(folder):
    folder.write("model.py", "import torch\n\ntorch.ones(2, 3).max(dim=1)[0] @ torch.ones(3)\n")
    assert errors(folder.mypy("--ignore-missing-imports", "model.py")) == ["model.py:3 [shape]"]
    folder.write("pyproject.toml", "[tool.shapegrad]\ntorch = false\n")
    assert errors(folder.mypy("--ignore-missing-imports", "model.py")) == []
