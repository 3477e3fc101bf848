"""The protocol's methods, and when each file is checked.

An edit only marks files. They are checked once no message waits, the edited one first, so a burst of keys costs one
check. A request about a marked file has it checked at once.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer

import shapegrad
from shapegrad.checker import Location
from shapegrad.checker.frontend.sources import read_text
from shapegrad.lsp.display import SOURCE, Display
from shapegrad.lsp.fixes import fixes
from shapegrad.lsp.text import Drift, Span, Text
from shapegrad.lsp.transport import Transport
from shapegrad.lsp.workspace import Document, Workspace

_IDLE_SECONDS = 0.3
_CHECKS_BETWEEN_COLLECTIONS = 25
_WATCHED = ("**/*.py", "**/pyproject.toml")


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__(SOURCE, shapegrad.__version__)
        self._files = Workspace()
        self._marked: dict[str, None] = {}
        """The URIs that await a check, the most urgent first."""
        self._last_edited = ""
        self._uncollected = 0
        handlers: dict[str, Callable[[Any], object]] = {
            types.INITIALIZED: self._initialized,
            types.TEXT_DOCUMENT_DID_OPEN: self._opened,
            types.TEXT_DOCUMENT_DID_CHANGE: self._changed,
            types.TEXT_DOCUMENT_DID_CLOSE: self._closed,
            types.TEXT_DOCUMENT_DID_SAVE: self._mark_all,
            types.WORKSPACE_DID_CHANGE_WATCHED_FILES: self._mark_all,
            types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: self._mark_all,
            types.TEXT_DOCUMENT_INLAY_HINT: self._inlay_hints,
            types.TEXT_DOCUMENT_HOVER: self._hover,
            types.TEXT_DOCUMENT_CODE_ACTION: self._code_actions,
        }
        for method, handler in handlers.items():
            options = types.CodeActionOptions([types.CodeActionKind.QuickFix]) if "codeAction" in method else None
            self.feature(method, options)(functools.partial(handler))
            if method.startswith("textDocument/did"):  # pygls's own copy of a text ends a line at a form feed.
                self.protocol.fm.builtin_features.pop(method, None)

    def run(self, transport: Transport) -> None:
        """A pass of the garbage collector takes as long as a check, so it waits until nobody does."""
        gc.disable()
        gc.freeze()
        while True:
            is_due = self._marked or self._uncollected >= _CHECKS_BETWEEN_COLLECTIONS
            if transport.handle_next(0 if is_due else _IDLE_SECONDS if self._uncollected else None):
                self._uncollected = self._uncollected or 1
            elif self._marked and self._uncollected < 2 * _CHECKS_BETWEEN_COLLECTIONS:
                self._check(next(iter(self._marked)))
            else:
                gc.collect()
                self._uncollected = 0

    def report_server_error(self, error: Exception, source: Any) -> None:
        self.window_log_message(types.LogMessageParams(types.MessageType.Error, f"{SOURCE}: {error}"))

    def _supports(self, feature: str, flag: str) -> bool:
        return bool(getattr(getattr(self.client_capabilities.workspace, feature, None), flag, False))

    def _initialized(self, params: types.InitializedParams) -> None:
        if self._supports("did_change_watched_files", "dynamic_registration"):
            options = types.DidChangeWatchedFilesRegistrationOptions([*map(types.FileSystemWatcher, _WATCHED)])
            registration = types.Registration(SOURCE, types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self.client_register_capability(types.RegistrationParams([registration]))

    def _text(self, source: str) -> Text:
        return Text(source, types.PositionEncodingKind(self.workspace.position_encoding).value)

    def _opened(self, params: types.DidOpenTextDocumentParams) -> None:
        item = params.text_document
        path = uris.to_fs_path(item.uri)
        if not path or "\0" in path:  # A file that was never saved stands in the first folder.
            path = os.path.join(self.workspace.root_path or "", f"{quote(item.uri, '', errors='replace')}.py")
        path = os.path.abspath(path)
        document = self._files.documents[item.uri] = Document(item.uri, path, self._text(item.text), item.version)
        self._mark([document, *self._files.dependents(document)])

    def _changed(self, params: types.DidChangeTextDocumentParams) -> None:
        if (document := self._files.documents.get(params.text_document.uri)) is None:
            return
        for change in params.content_changes:
            text, edited = document.text, getattr(change, "range", None)
            span = Span(0, len(text.source)) if edited is None else text.between(edited)
            document.text = text.replaced(span, change.text)
        document.version, self._last_edited = params.text_document.version, document.uri
        self._mark([document, *self._files.dependents(document)])

    def _closed(self, params: types.DidCloseTextDocumentParams) -> None:
        if (document := self._files.documents.get(params.text_document.uri)) is not None:
            self._files.close(document.uri)
            self._marked.pop(document.uri, None)
            self._mark(self._files.dependents(document))
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(document.uri, []))

    def _mark(self, documents: Iterable[Document]) -> None:
        self._marked = {**{each.uri: None for each in documents}, **self._marked}

    def _mark_all(self, params: object) -> None:
        self._last_edited = ""
        self._marked |= dict.fromkeys(self._files.documents)

    def _check(self, uri: str) -> None:
        del self._marked[uri]
        self._uncollected += 1
        document, folders = self._files.documents[uri], [*self.workspace.folders, self.workspace.root_uri]
        try:
            self._files.folders = [path for each in folders if each and (path := uris.to_fs_path(each))]
            self._files.analyse(document)
            diagnostics = display.diagnostics() if (display := self._display(document)) else []
        except Exception as fault:
            traceback.print_exc()
            message = f"shapegrad could not check this file, by a fault of its own ({type(fault).__name__}: {fault})"
            start = document.text.range(Span(0, 0))
            diagnostics = [types.Diagnostic(start, message, types.DiagnosticSeverity.Warning, source=SOURCE)]
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, document.version))
        for complaint in [each for each, is_told in self._files.complaints.items() if not is_told]:
            self._files.complaints[complaint] = True
            self.window_show_message(types.ShowMessageParams(types.MessageType.Error, f"{SOURCE}: {complaint}"))
        # An editor asks by itself for the hints of the file that it has changed.
        if uri != self._last_edited and not self._marked and self._supports("inlay_hint", "refresh_support"):
            self.workspace_inlay_hint_refresh(None)

    def _display(self, document: Document | None) -> Display | None:
        if document is None or document.analysis is None:
            return None
        return Display(document.analysis, document.text, document.uri, self._elsewhere)

    def _elsewhere(self, location: Location) -> types.Location:
        if (document := self._files.document_at(location.path)) and document.parsed:
            span = Drift(document.parsed, document.text).span(document.parsed.span(location))
            return types.Location(document.uri, document.text.range(span or document.text.span(location)))
        text = self._text(read_text(location.path))
        return types.Location(uris.from_fs_path(os.path.abspath(location.path)) or "", text.range(text.span(location)))

    def _checked(self, identifier: types.TextDocumentIdentifier) -> Document | None:
        if identifier.uri in self._marked:
            self._check(identifier.uri)
        return self._files.documents.get(identifier.uri)

    def _inlay_hints(self, params: types.InlayHintParams) -> list[types.InlayHint]:
        display = self._display(self._checked(params.text_document))
        return display.inlay_hints(params.range) if display else []

    def _hover(self, params: types.HoverParams) -> types.Hover | None:
        display = self._display(self._checked(params.text_document))
        return display.hover(params.position) if display else None

    def _code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        document, kind = self._checked(params.text_document), types.CodeActionKind.QuickFix
        display, is_wanted = self._display(document), params.context.only is None or kind in params.context.only
        if not (is_wanted and display and document and document.analysis and document.analysis.text is document.text):
            return []
        text, actions = document.text, []
        within = text.between(params.range)
        for title, edits, error in fixes(document.analysis, within, functools.partial(self._files.trial, document)):
            change = types.WorkspaceEdit({document.uri: [types.TextEdit(text.range(span), new) for span, new in edits]})
            cured = error and display.diagnostic(error)
            actions.append(types.CodeAction(title, kind, [cured] if cured else None, edit=change))
        return actions


def serve() -> int:
    """Serve until the editor says to exit, or is gone. Return the exit code for the latter."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    sys.stdout = sys.stderr  # Nothing but messages may reach the editor.
    server = Server()
    with contextlib.suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        server.run(Transport(server.protocol, incoming, outgoing))
    return 1
