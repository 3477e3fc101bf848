// Finds the Python that has shapegrad, and keeps one server running on it.
"use strict";

const fs = require("fs");
const path = require("path");
const vscode = require("vscode");
const { Session } = require("./session");

async function serverCommand(environments) {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const configured = vscode.workspace.getConfiguration("shapegrad").get("python");
  const selected = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath(folder));
  const local = folder && path.join(folder.fsPath, ".venv", "bin", "python");
  const python =
    configured.replace("${workspaceFolder}", folder?.fsPath ?? ".") ||
    selected?.executable.uri?.fsPath ||
    (local && fs.existsSync(local) && local);
  // -P keeps the workspace off Python's path, so that none of its files is imported.
  return python ? [python, "-P", "-m", "shapegrad", "lsp"] : ["shapegrad", "lsp"];
}

async function activate(context) {
  const log = vscode.window.createOutputChannel("shapegrad");
  const environments = (await vscode.extensions.getExtension("ms-python.python")?.activate())?.environments;
  let session;

  async function restart() {
    const command = await serverCommand(environments);
    session?.dispose();
    log.appendLine(command.join(" "));
    session = new Session(command, log, async (reason) => {
      session.dispose();
      const advice = "Is shapegrad installed there? The setting shapegrad.python picks another Python.";
      const choice = await vscode.window.showErrorMessage(`shapegrad: ${reason}. ${advice}`, "Restart", "Show log");
      if (choice === "Restart") restart();
      if (choice === "Show log") log.show();
    });
  }

  context.subscriptions.push(
    log,
    { dispose: () => session?.dispose() },
    vscode.commands.registerCommand("shapegrad.restart", restart),
    vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("shapegrad") && restart()),
    ...(environments ? [environments.onDidChangeActiveEnvironmentPath(restart)] : []),
  );
  await restart();
}

module.exports = { activate };
