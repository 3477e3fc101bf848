// One run of `shapegrad lsp`, and the translation between its messages and VS Code's objects.
"use strict";

const vscode = require("vscode");
const { Connection } = require("./connection");

const SELECTOR = ["file", "untitled"].map((scheme) => ({ language: "python", scheme }));

const isServed = (document) => vscode.languages.match(SELECTOR, document) > 0;
const identifier = (document) => ({ uri: document.uri.toString() });
const position = ({ line, character }) => ({ line, character });
const range = ({ start, end }) => ({ start: position(start), end: position(end) });
const folder = ({ uri, name }) => ({ uri: uri.toString(), name });
const asRange = ({ start, end }) => new vscode.Range(start.line, start.character, end.line, end.character);

function asDiagnostic({ range, message, severity, code, source, relatedInformation = [] }) {
  const related = relatedInformation.map(({ location, message }) => {
    const place = new vscode.Location(vscode.Uri.parse(location.uri), asRange(location.range));
    return new vscode.DiagnosticRelatedInformation(place, message);
  });
  const diagnostic = new vscode.Diagnostic(asRange(range), message, severity - 1);
  return Object.assign(diagnostic, { code, source, relatedInformation: related });
}

function asInlayHint({ position, label, paddingLeft }) {
  const at = new vscode.Position(position.line, position.character);
  return Object.assign(new vscode.InlayHint(at, label, vscode.InlayHintKind.Type), { paddingLeft });
}

function asHover({ contents, range }) {
  return new vscode.Hover(new vscode.MarkdownString().appendCodeblock(contents.value, "text"), range && asRange(range));
}

function asCodeAction({ title, edit, diagnostics = [] }) {
  const action = new vscode.CodeAction(title, vscode.CodeActionKind.QuickFix);
  action.diagnostics = diagnostics.map(asDiagnostic);
  action.edit = new vscode.WorkspaceEdit();
  for (const [uri, edits] of Object.entries(edit.changes)) {
    for (const { range, newText } of edits) action.edit.replace(vscode.Uri.parse(uri), asRange(range), newText);
  }
  return action;
}

class Session {
  /** `onEnd` is told why the server ended, unless the session was disposed of. */
  constructor(command, log, onEnd) {
    const diagnostics = vscode.languages.createDiagnosticCollection("shapegrad");
    this.hintsChanged = new vscode.EventEmitter();
    this.disposables = [diagnostics, this.hintsChanged];
    this.isDisposed = false;
    const folders = vscode.workspace.workspaceFolders ?? [];
    this.connection = new Connection(command, folders[0]?.uri.fsPath, {
      handlers: {
        "textDocument/publishDiagnostics": (params) =>
          this.isDisposed ? null : diagnostics.set(vscode.Uri.parse(params.uri), params.diagnostics.map(asDiagnostic)),
        "workspace/inlayHint/refresh": () => this.hintsChanged.fire(),
        "window/showMessage": ({ message }) => void vscode.window.showErrorMessage(message),
        "window/logMessage": ({ message }) => log.appendLine(message),
      },
      onLog: (text) => log.append(text),
      onEnd: (reason) => this.isDisposed || onEnd(reason),
    });
    const capabilities = { workspace: { inlayHint: { refreshSupport: true }, workspaceFolders: true } };
    this.connection
      .request("initialize", { processId: process.pid, rootUri: null, workspaceFolders: folders.map(folder), capabilities })
      .then(() => this.isDisposed || this.start())
      .catch((error) => log.appendLine(error.message));
  }

  start() {
    this.connection.notify("initialized", {});
    this.disposables.push(...this.followFiles(), ...this.provide());
  }

  followFiles() {
    const { workspace } = vscode;
    const tell = (event, document, params = { textDocument: identifier(document) }) =>
      isServed(document) && this.connection.notify(`textDocument/${event}`, params);
    const opened = (document) => {
      const { languageId, version } = document;
      tell("didOpen", document, { textDocument: { ...identifier(document), languageId, version, text: document.getText() } });
    };
    const changedOnDisk = (type) => (uri) =>
      this.connection.notify("workspace/didChangeWatchedFiles", { changes: [{ uri: uri.toString(), type }] });
    const watcher = workspace.createFileSystemWatcher("**/{*.py,pyproject.toml}");
    workspace.textDocuments.filter(isServed).forEach(opened);
    return [
      workspace.onDidOpenTextDocument(opened),
      workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
        if (contentChanges.length === 0) return;
        tell("didChange", document, {
          textDocument: { ...identifier(document), version: document.version },
          contentChanges: contentChanges.map((change) => ({ range: range(change.range), text: change.text })),
        });
      }),
      workspace.onDidSaveTextDocument((document) => tell("didSave", document)),
      // A document that is given another language is closed too, and no longer matches.
      workspace.onDidCloseTextDocument((document) =>
        this.connection.notify("textDocument/didClose", { textDocument: identifier(document) }),
      ),
      workspace.onDidChangeWorkspaceFolders(({ added, removed }) =>
        this.connection.notify("workspace/didChangeWorkspaceFolders", {
          event: { added: added.map(folder), removed: removed.map(folder) },
        }),
      ),
      watcher,
      watcher.onDidCreate(changedOnDisk(1)),
      watcher.onDidChange(changedOnDisk(2)),
      watcher.onDidDelete(changedOnDisk(3)),
    ];
  }

  provide() {
    const { languages } = vscode;
    const ask = (feature, document, params) =>
      this.connection.request(`textDocument/${feature}`, { textDocument: identifier(document), ...params });
    return [
      languages.registerInlayHintsProvider(SELECTOR, {
        onDidChangeInlayHints: this.hintsChanged.event,
        provideInlayHints: async (document, within) =>
          (await ask("inlayHint", document, { range: range(within) })).map(asInlayHint),
      }),
      languages.registerHoverProvider(SELECTOR, {
        provideHover: async (document, at) => {
          const hover = await ask("hover", document, { position: position(at) });
          return hover && asHover(hover);
        },
      }),
      languages.registerCodeActionsProvider(
        SELECTOR,
        {
          provideCodeActions: async (document, within) =>
            (await ask("codeAction", document, { range: range(within), context: { diagnostics: [] } })).map(asCodeAction),
        },
        { providedCodeActionKinds: [vscode.CodeActionKind.QuickFix] },
      ),
    ];
  }

  dispose() {
    this.isDisposed = true;
    this.connection.close();
    this.disposables.splice(0).forEach((each) => each.dispose());
  }
}

module.exports = { Session };
