import subprocess
import sys
from pathlib import Path

import pytest

from tests.mypy_plugin.sources import IMPORTS, RIGHT, SAVED_AS, SIGNATURE, WRONG, errors

ROOT = Path(__file__).parents[2]


def test_correct_code_exits_with_0_and_counts_the_verdicts(run):
    code, lines = run("check a.py", {"a.py": RIGHT})
    assert code == 0
    assert lines == ["Success: no issues found in 1 source file", "1 function: 1 proved, 0 unchecked, 0 in error"]


def test_an_error_exits_with_1_in_mypys_format(run):
    code, lines = run("check .", {"a.py": RIGHT, "b.py": WRONG})
    assert (code, errors(lines)) == (1, ["b.py:5 [shape]"])
    assert lines[-2] == "Found 1 error in 1 file (checked 2 source files)"


def test_strict_lists_where_a_shape_was_lost_and_still_succeeds(run):
    source = f"{IMPORTS}import json\n{SIGNATURE}    return sg.tensor(json.loads('[]')) @ w\n"
    assert not any(": note: " in line for line in run("check a.py", {"a.py": source})[1])
    code, lines = run("check --strict a.py")
    assert code == 0 and lines[0].startswith("a.py:6: note: ")
    assert lines[-1].startswith("1 function: 0 proved, 1 unchecked")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(:\n", "a.py:1: error: invalid syntax  [syntax]"),
        (b"x = '\xe9'\n", "utf-8"),
        (b"# coding: klingon\n", "klingon"),
        ("x = 1\n".encode("utf-16"), "a.py:1: error: "),
        (b"x = 1\0\n", "null bytes"),
        ("x = " + "(" * 500 + ")" * 500, "nested"),
        ("x = " + "-" * 100_000 + "1", "a.py:1: error: "),
    ],
    ids=["syntax", "not UTF-8", "unknown coding", "UTF-16", "null", "brackets", "deep"],
)
def test_a_file_that_python_cannot_read_exits_with_2_and_the_others_are_still_checked(run, source, cause):
    code, lines = run("check .", {"a.py": source, "b.py": WRONG})
    assert code == 2 and cause in lines[0].lower()
    assert "b.py:5 [shape]" in errors(lines)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("check absent.py", "No such file"),
        ("shapes absent.py", "No such file"),
        ("shapes .", "directory"),
        ("check .", "no .py files"),
        ("check . --exclude (", "regular expression"),
    ],
)
def test_a_bad_argument_exits_with_2_and_names_the_cause(run, command, cause):
    code, lines = run(command)
    assert code == 2 and cause in lines[0]


def test_a_table_is_refused_though_it_parses_as_python(run):
    code, lines = run("check model.json", {"model.json": '{"cells": [], "nbformat": 4}'})
    assert code == 2 and "not .json files" in lines[0]


def test_each_files_top_level_is_checked(run):
    script = "import shapegrad as sg\nsg.ones(2) + sg.ones(3)\n"
    assert errors(run("check .", {"a.py": script, "b.py": script})[1]) == ["a.py:2 [shape]", "b.py:2 [shape]"]


def test_a_folders_search_skips_environments_hidden_folders_and_exclusions(run):
    skipped = dict.fromkeys(["env/lib/a.py", ".git/a.py", "old/a.py"], WRONG)
    code, lines = run("check . --exclude ^old/", {**skipped, "env/pyvenv.cfg": "", "new/a.py": WRONG})
    assert (code, errors(lines)) == (1, ["new/a.py:5 [shape]"])


def test_each_folder_of_scripts_imports_its_own_neighbours(run):
    user = f"{IMPORTS}from helper import product\n{SIGNATURE}    return product(x, w)\n"
    files = {"one/main.py": user, "one/helper.py": "def product(x, w):\n    return x @ w\n"}
    files |= {"two/main.py": user, "two/helper.py": "def product(x, w):\n    return w @ x\n"}
    assert errors(run("check one two", files)[1]) == ["two/main.py:6 [shape]"]


def test_source_is_read_as_python_reads_it(run):
    files = {f"{name}.py": source for name, source in SAVED_AS.items()}
    files["old_mac.py"] = SAVED_AS["plain"].replace(b"\n", b"\r")
    assert errors(run("check .", files)[1]) == sorted(f"{name}:6 [shape]" for name in files)
    for name in files:
        code, lines = run(["shapes", name])
        assert code == 1 and len(lines) == 6 and "(é, o) @ (b, é)" in lines[5], name


def test_checking_runs_none_of_the_users_code(run):
    run("check a.py", {"a.py": "import trap\n" + RIGHT, "trap.py": "open('ran', 'w')\n"})
    assert not Path("ran").exists()


def test_shapes_stand_beside_their_lines(run):
    code, lines = run("shapes a.py", {"a.py": f"{IMPORTS}{SIGNATURE}    y = (x @ w).T\n    return y.T\n"})
    assert code == 0 and len(lines) == 6
    assert lines[4].split() == ["5", "y", "=", "(x", "@", "w).T", "#", "y:", "(o,", "b)"]
    assert lines[4].index("#") == lines[5].index("#")


def test_colour_is_for_terminals_and_the_users_text_cannot_drive_one(run, monkeypatch):
    source = RIGHT + "# \x1b[2J\n"
    assert not any("\x1b" in line for line in run("shapes a.py", {"a.py": source})[1])
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = "\n".join(run("shapes a.py")[1])
    assert "\x1b[36m(b, o)\x1b[0m" in text and "\x1b[2J" not in text


def test_info_names_the_back_end_the_instruction_set_and_the_threads():
    # Listing the devices starts XLA, after which this process could not fork safely.
    done = subprocess.run([sys.executable, "-m", "shapegrad", "info"], capture_output=True, text=True)
    facts = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert done.returncode == 0 and facts["backend"] == "native"
    assert facts["instruction set"] and int(facts["threads"]) >= 1


def test_check_loads_neither_numpy_nor_mypy(tmp_path):
    (tmp_path / "a.py").write_text(WRONG)
    script = "import sys; from shapegrad.cli import main; main(['check', 'a.py']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "[shape]" in output
    assert not {"numpy", "mypy", "jaxtyping"} & set(output.split())


def test_our_own_examples_pass(run):
    code, lines = run(["check", str(ROOT / "examples")])
    assert code == 0, lines
