"""IPython's side: the events before and after a cell, and what is printed."""

from __future__ import annotations

import os
import sys
from typing import Any

from shapegrad.checker import Diagnostic, Note, Project, SettingsError, find_settings, search_path
from shapegrad.checker.frontend.notebooks import Notebook
from shapegrad.checker.frontend.sources import read_bytes
from shapegrad.checker.ignores import unsilenced
from shapegrad.cli.terminal import inert
from shapegrad.notebook.history import History, parse_cell
from shapegrad.notebook.live import Prelude

_PATH = "<notebook>.py"


class _CellChecker:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._history = History(shell.user_ns)
        self._project: Project | None = None
        self._source = ""
        self._shown: set[str] = set()
        """The errors in earlier cells' definitions are worth saying once."""
        self._number = len(typed := shell.history_manager.input_hist_raw) - 1
        for number, text in enumerate(typed):
            self._history.record(number, text)

    def before(self, info: Any) -> None:
        self._number = len(self._shell.history_manager.input_hist_raw)
        self._history.mark()
        try:
            lines = self._check(info.raw_cell)
        except SettingsError as error:
            lines = [f"shapegrad: error: {error}"]
        except Exception as fault:  # The cell must run all the same.
            self._project = None
            lines = [f"shapegrad could not check this cell, by a fault of its own ({type(fault).__name__}: {fault})"]
        for line in lines:
            print(inert(line))

    def after(self, result: Any) -> None:
        if result is not None:
            self._history.record(self._number, result.info.raw_cell)

    def _check(self, text: str) -> list[str]:
        body, _ = parse_cell(text)
        if not body:
            return []
        earlier = Prelude(self._history, body).cells()
        notebook = Notebook(_PATH, [*earlier, (self._number, text)], "In[{}]")
        start, self._source = len(Notebook(_PATH, earlier).lines), notebook.source
        project = self._updated_project()
        report = project.check(_PATH, "__main__")
        errors, _ = unsilenced(report, lambda: notebook.source, requires_proof=project.settings.require_proved)
        lines = []
        findings: list[Diagnostic | Note] = [*errors, *report.notes]
        for finding in sorted(findings, key=lambda each: each.location):
            said = _spell(notebook, finding)
            is_news = isinstance(finding, Diagnostic) and not self._shown.issuperset(said[:1])
            if finding.location.line > start or is_news:
                lines += said
                self._shown.update(said[:1])
        return lines

    def _updated_project(self) -> Project:
        settings = find_settings(os.getcwd())
        if self._project is None or self._project.settings != settings:
            self._project = Project(
                lambda name: search_path([os.getcwd(), *sys.path])(name), self._read, read_all=True, settings=settings
            )
        self._project.update()
        return self._project

    def _read(self, path: str) -> bytes | str:
        return self._source if os.path.basename(path) == _PATH else read_bytes(path)


def _spell(notebook: Notebook, finding: Diagnostic | Note) -> list[str]:
    path, line = finding.location[:2]
    if path == _PATH and not notebook.place(line)[0]:
        return []  # It points at a description of a live variable, which nobody typed.
    place = notebook.spell(line) if path == _PATH else f"{path}:{line}"
    if isinstance(finding, Note):
        return [f"{place}: note: {notebook.reword(finding.message)}"]
    notes = [text for note in finding.notes for text in _spell(notebook, note)]
    return [f"{place}: error: {notebook.reword(finding.message)}  [{finding.code}]", *notes]


_checkers: dict[Any, _CellChecker] = {}


def load_ipython_extension(shell: Any) -> None:
    unload_ipython_extension(shell)
    checker = _checkers[shell] = _CellChecker(shell)
    shell.events.register("pre_run_cell", checker.before)
    shell.events.register("post_run_cell", checker.after)


def unload_ipython_extension(shell: Any) -> None:
    if (checker := _checkers.pop(shell, None)) is not None:
        shell.events.unregister("pre_run_cell", checker.before)
        shell.events.unregister("post_run_cell", checker.after)
