"""Runs the manual's code, and compares what it shows with what happens.

- A page's `python` blocks run in order, in one namespace, in a folder of their own.
- A `text` block straight after one is its output, or its uncaught error. `...` matches anything.
- A block that opens with `# name.ext` is saved as that file instead.
- In a `console` block, each `$ mypy`, `$ shapegrad` or `$ python` line is run, and its output compared.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = {"mypy": ["-m", "mypy"], "shapegrad": ["-m", "shapegrad"], "python": []}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


class Block(NamedTuple):
    language: str
    text: str
    line: int
    shown: str | None


def blocks_of(page):
    source = page.read_text(encoding="utf-8")
    pattern = r"^```(\w+)\n(.*?)^```\n(?:\s*^```text\n(.*?)^```$)?"
    for match in re.finditer(pattern, source, re.MULTILINE | re.DOTALL):
        yield Block(match[1], match[2], source.count("\n", 0, match.start()) + 2, match[3])


def matches(shown, actual):
    shown, actual = ("\n".join(line.rstrip() for line in text.strip().splitlines()) for text in (shown, actual))
    return re.fullmatch(".*?".join(map(re.escape, shown.split("..."))), actual, re.DOTALL) is not None


def run_python(block, namespace):
    path = Path(f"line_{block.line}.py").resolve()
    path.write_text(block.text, encoding="utf-8")
    output = io.StringIO()
    try:
        with contextlib.redirect_stdout(output):
            exec(compile(block.text, str(path), "exec"), namespace)
    except Exception as error:
        if block.shown is None or type(error).__name__ not in block.shown:
            raise
        print(f"{type(error).__name__}: {error}", file=output)
    if block.shown is not None:
        assert matches(block.shown, output.getvalue()), f"line {block.line} printed:\n{output.getvalue()}"


def run_console(block, environment):
    for session in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
        command, _, shown = session.partition("\n")
        program, *arguments = shlex.split(command)
        if program in COMMANDS:
            done = subprocess.run(
                [sys.executable, *COMMANDS[program], *arguments], env=environment, capture_output=True, text=True
            )
            assert matches(shown, done.stdout), f"`{command}` printed:\n{done.stdout}{done.stderr}"
            assert "Traceback" not in done.stderr, done.stderr


@each_page
def test_the_code_runs_and_prints_what_the_page_shows(page, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = types.ModuleType("manual")
    monkeypatch.setitem(sys.modules, "manual", module)
    Path("mypy.ini").write_text("[mypy]\nplugins = shapegrad.mypy_plugin\n")
    environment = {**os.environ, "MYPY_CACHE_DIR": str(tmp_path_factory.getbasetemp() / "manual_mypy_cache")}
    for block in blocks_of(page):
        if name := re.match(r"# ([\w/]+\.\w+)\n", block.text):
            Path(name[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(name[1]).write_text(block.text, encoding="utf-8")
            monkeypatch.delitem(sys.modules, Path(name[1]).stem, raising=False)
        elif block.language == "python":
            run_python(block, vars(module))
        elif block.language == "console":
            run_console(block, environment)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize(
    ("shown", "actual", "same"), [("a ... d", "a b\nc d", True), ("a (1,)", "a (2,)", False), ("a", "a b", False)]
)
def test_only_dots_match_other_text(shown, actual, same):
    assert matches(shown, actual) is same
