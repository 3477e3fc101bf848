"""The open files, and what the checker last said of each."""

from __future__ import annotations

import ast
import functools
import os
import sys
from collections.abc import Iterator

from shapegrad.checker import Project, Report, Settings, SettingsError, find_settings
from shapegrad.checker.frontend.sources import configured_folders, is_installed, listed_search_path, locate, read_bytes
from shapegrad.checker.ignores import unsilenced
from shapegrad.checker.report import Expression
from shapegrad.lsp.text import Span, Text


class Analysis:
    """The findings on one version of a file that could be parsed."""

    def __init__(self, text: Text, report: Report, settings: Settings) -> None:
        assert text.tree is not None
        self.text, self.tree, self.report = text, text.tree, report
        self.errors, self.verdicts = unsilenced(report, lambda: text.code, requires_proof=settings.require_proved)
        self.trials: dict[str, Analysis | None] = {}
        """What became of this version with each fix that was tried."""

    @functools.cached_property
    def values(self) -> dict[Span, Expression]:
        return {self.text.span(each.location): each for each in self.report.expressions}

    def value_of(self, node: ast.expr) -> Expression | None:
        return self.values.get(self.text.span(node))


class Document:
    def __init__(self, uri: str, path: str, text: Text, version: int) -> None:
        self.uri, self.path, self.text, self.version = uri, path, text, version
        self.analysis: Analysis | None = None
        self._parsed: Text | None = None

    @property
    def parsed(self) -> Text | None:
        """The latest version that is Python. The checker sees no other, so half-typed code upsets nothing."""
        if self.text.tree is not None:
            self._parsed = self.text
        return self._parsed


class _Home:
    """The files under one pyproject.toml, which share their settings and what is inferred."""

    def __init__(self, workspace: Workspace, folder: str | None, settings: Settings) -> None:
        self._workspace, self._folder, self.settings = workspace, folder, settings
        self._supposed: dict[str, str] = {}
        self._find_module = listed_search_path(())
        self._project, self._scratch = (
            Project(
                lambda name: self._find_module(name), self._read, read_all=True, settings=settings, looks_beside=True
            )
            for _ in range(2)
        )

    def analyse(self, path: str, text: Text, *, is_trial: bool) -> Analysis:
        """A trial has a project of its own, since an update outdates the reports that came before it."""
        roots = [*self._workspace.folders, *filter(None, [self._folder])]
        sources = [os.path.join(root, "src") for root in roots]
        self._find_module = listed_search_path([*roots, *configured_folders(), *sources, *sys.path])
        self._supposed = {path: text.code}
        project = self._scratch if is_trial else self._project
        try:
            project.update()
            return Analysis(text, project.check(path, locate(path)[1]), self.settings)
        except Exception:
            project.refresh()  # It may have been left halfway.
            raise

    def _read(self, path: str) -> bytes | str:
        if path in self._supposed:
            return self._supposed[path]
        document = self._workspace.document_at(path)
        return document.parsed.code if document and document.parsed else read_bytes(path)


class Workspace:
    def __init__(self) -> None:
        self.folders: list[str] = []
        self.documents: dict[str, Document] = {}
        """By URI."""
        self.complaints: dict[str, bool] = {}
        """What is wrong with the settings, each with whether the user was told."""
        self._homes: dict[str | None, _Home] = {}
        self._real_path = functools.lru_cache(maxsize=4096)(os.path.realpath)

    def document_at(self, path: str) -> Document | None:
        real = self._real_path(path)
        return next((each for each in self.documents.values() if self._real_path(each.path) == real), None)

    def dependents(self, document: Document) -> Iterator[Document]:
        """Yield the other open files whose findings may change with this one."""
        real = self._real_path(document.path)
        for other in self.documents.values():
            read = other.analysis.report.modules_read.values() if other.analysis else ()
            if other is not document and real in map(self._real_path, read):
                yield other

    def analyse(self, document: Document) -> None:
        """An installed package's file, which the user only visits, is left alone."""
        document.analysis = None
        if not is_installed(document.path) and (text := document.parsed) is not None:
            document.analysis = self._home(document.path).analyse(document.path, text, is_trial=False)

    def trial(self, document: Document, text: Text) -> Analysis | None:
        """Return what would be found if a file that has been analysed had this text."""
        assert document.analysis is not None
        trials = document.analysis.trials
        if text.source not in trials:
            home = self._home(document.path)
            trials[text.source] = home.analyse(document.path, text, is_trial=True) if text.tree else None
        return trials[text.source]

    def close(self, uri: str) -> None:
        self.documents.pop(uri, None)
        homes = {_project_folder(each.path) for each in self.documents.values()}
        self._homes = {folder: home for folder, home in self._homes.items() if folder in homes}

    def _home(self, path: str) -> _Home:
        folder, settings = _project_folder(path), Settings()
        try:
            settings = settings if folder is None else find_settings(folder)
        except SettingsError as error:
            self.complaints.setdefault(str(error), False)
        if folder not in self._homes or self._homes[folder].settings != settings:
            self._homes[folder] = _Home(self, folder, settings)
        return self._homes[folder]


def _project_folder(path: str) -> str | None:
    while path != (path := os.path.dirname(path)):
        if os.path.isfile(os.path.join(path, "pyproject.toml")):
            return path
    return None
