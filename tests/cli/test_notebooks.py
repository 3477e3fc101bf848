import json

import pytest

from shapegrad.checker.frontend.notebooks import without_magics

IMPORTS = "%matplotlib inline\nimport shapegrad as sg\nfrom jaxtyping import Float\n!echo it's"


def notebook(*cells, language="python"):
    """A cell that starts with `#` is Markdown."""
    rows = [{"cell_type": "markdown" if each[:1] == "#" else "code", "source": each.splitlines(True)} for each in cells]
    return json.dumps({"cells": rows, "metadata": {"kernelspec": {"language": language}}, "nbformat": 4})


def test_cells_run_in_order_and_errors_stand_by_cell_and_line(run):
    cells = (
        IMPORTS,
        "# x @ (",
        "x = sg.zeros(3, 3)\ndef square(x):\n    return x @ x",
        "",
        "square(x)\nx = x[1:]",
        "\nsquare(x)",
    )
    code, lines = run("check .", {"nb.ipynb": notebook(*cells), "other.ipynb": notebook("x <- 1", language="R")})
    assert code == 1
    assert lines[0].startswith("nb.ipynb:cell 6:2: error: matmul: inner sizes differ: (2, 3) @ (2, 3)")
    assert lines[1] == "nb.ipynb:cell 3:3: note: in `square`"
    assert "checked 1 source file" in lines[-2]
    assert run("check .")[1] == lines
    (error,) = json.loads(run("check --json nb.ipynb")[1][0])["errors"]
    assert (error["cell"], error["line"], error["notes"][0]["cell"]) == (6, 2, 3)


def test_shapes_shows_the_cells_as_they_were_typed(run):
    lost = 'def lost(x: Float[sg.Tensor, "n"]) -> sg.Tensor:\n    return x + eval("x")'
    code, lines = run("shapes nb.ipynb", {"nb.ipynb": notebook(IMPORTS, "%%time\ny = sg.ones(2)", lost)})
    assert (code, lines[0], lines[1], lines[5]) == (0, "cell 1", "1  %matplotlib inline", "cell 2")
    assert lines[7].startswith("2  y = sg.ones(2)") and lines[7].endswith("# y: (2,)")
    assert "# unchecked (cell 3, line 2: " in lines[9]


def test_a_cell_that_is_not_python_is_reported_and_the_rest_checked(run):
    code, lines = run(
        "check nb.ipynb", {"nb.ipynb": notebook("import numpy as np", "\nx = (", "np.ones(2) + np.ones(3)")}
    )
    assert code == 2
    assert lines[0] == "nb.ipynb:cell 2:2: error: '(' was never closed  [syntax]"
    assert lines[1].startswith("nb.ipynb:cell 3:1: error: add")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "a notebook is JSON"),
        ("[]", "no notebook of format"),
        ('{"worksheets": [{}]}', "no notebook of format"),
        ('{"cells": [{"cell_type": "code", "source": 1}]}', "no notebook of format"),
        (notebook("1", language="julia"), "language is julia"),
    ],
)
def test_what_is_no_python_notebook_is_refused(run, text, cause):
    for command in ("check", "shapes"):
        code, lines = run(f"{command} nb.ipynb", {"nb.ipynb": text})
        assert code == 2 and cause in lines[0]


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("x = (7\n% 2)\ns = '''\n!a\n'''", None),
        ("for i in x:\n    !echo (\n    %cd a", "for i in x:\n    __magic__\n    __magic__"),
        ("x = !ls\ny, z = %who_ls\nx?\n?x\npip install a", "x =__magic__\ny, z =__magic__" + "\n__magic__" * 3),
        ("!a \\\n  b c\nx", "__magic__\n\nx"),
        ("%time x = f()\n%timeit x = g()", "0;    x = f()\n__magic__"),
        ("\n%%capture\nx = 1", "\n\nx = 1"),
        ("%%bash\nx = 1", "\n"),
        ("#@title A\n%%bash\nls /", "\n\n"),
        ("%time for i in x: f(i)", "for i in x: f(i)"),
        (">>> if x:\n...     y", "if x:\n    y"),
        ("  x = 1\n  await y", "x = 1\nawait y"),
    ],
)
def test_magics_are_skipped_and_lines_keep_their_numbers(cell, python):
    assert "\n".join(without_magics(cell.split("\n"))) == (python or cell)


def test_an_unfinished_notebook_does_not_fail_its_folder(run):
    files = {"a.py": "", "empty.ipynb": "", "exercise.ipynb": notebook("x = 1", "y = # your code")}
    code, lines = run("check .", files)
    assert code == 0
    assert lines[0].startswith("empty.ipynb: note: not checked: ")
    assert lines[1] == "exercise.ipynb:cell 2:1: note: not checked: invalid syntax"
    assert run("check . exercise.ipynb")[0] == 2


@pytest.mark.parametrize(
    ("cell", "is_known"),
    [("%run other.py", False), ("%store -r x", False), ("x = np.ones(4); print x", False), ("%ls", True), ("(", True)],
)
def test_a_variable_is_unknown_after_what_may_have_assigned_to_it(run, cell, is_known):
    cells = "import numpy as np\nx = np.ones(3)", cell, "x + np.ones(4)", "np.ones(2) + np.ones(3)"
    assert run("check .", {"nb.ipynb": notebook(*cells)})[1][-2].startswith(f"Found {1 + is_known} error")


def test_format_3_is_read(run):
    cells = [
        {"cell_type": "heading"},
        {"cell_type": "code", "input": ["import numpy\n", "numpy.eye(2) @ numpy.eye(3)"]},
    ]
    old = json.dumps({"nbformat": 3, "metadata": {"kernelspec": None}, "worksheets": [{"cells": cells}]})
    assert run("check nb.ipynb", {"nb.ipynb": old})[1][0].startswith("nb.ipynb:cell 2:2: error: matmul")


def test_columns_count_characters(run):
    source = "import shapegrad as sg\n'é😀'; sg.ones(2) + sg.ones(3)"
    _, lines = run("check --show-column-numbers .", {"a.py": source, "b.ipynb": notebook(source)})
    assert [line.partition(": ")[0] for line in lines[:2]] == ["a.py:2:7", "b.ipynb:cell 1:2:7"]
