"""The VS Code extension, as far as it runs without VS Code."""

import json
import shutil
import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pytest

from tools.pack_extension import SOURCE, pack

SCRIPT = """
const [folder, python, text] = process.argv.slice(1);
const { Connection } = require(folder + "/connection.js");
const publish = ({ diagnostics }) => { console.log(JSON.stringify(diagnostics)); server.close(); };
const server = new Connection([python, "-m", "shapegrad", "lsp"], undefined, {
  handlers: { "textDocument/publishDiagnostics": publish }, onLog: console.error, onEnd: console.error });
const receive = server.receive.bind(server);
server.receive = (chunk) => chunk.forEach((byte) => receive(Buffer.of(byte)));
server.request("initialize", { capabilities: {} }).then(() =>
  server.notify("textDocument/didOpen", { textDocument: { uri: "new:a", languageId: "python", version: 1, text } }));
"""


def test_the_package_holds_its_manifests_and_every_script(tmp_path):
    pack(tmp_path / "dist" / "a.vsix")
    with zipfile.ZipFile(tmp_path / "dist" / "a.vsix") as archive:
        package = json.loads(archive.read("extension/package.json"))
        identity = ElementTree.fromstring(archive.read("extension.vsixmanifest")).find(".//{*}Identity")
        assert {f"extension/{name}" for name in (package["main"], "session.js", "connection.js")} < {
            *archive.namelist()
        }
    assert (identity.get("Id"), identity.get("Version")) == (package["name"], package["version"])
    assert not package.keys() & {"dependencies", "devDependencies"}


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_its_connection_talks_to_the_server_though_bytes_come_one_at_a_time():
    for script in SOURCE.glob("*.js"):
        subprocess.run(["node", "--check", script], check=True)
    text = "import numpy as np\n'é😀'; np.ones(2) + np.ones(3)"
    done = subprocess.run(["node", "-e", SCRIPT, SOURCE, sys.executable, text], capture_output=True, timeout=120)
    (error,) = json.loads(done.stdout)
    assert (error["code"], error["range"]["start"]) == ("shape", {"line": 1, "character": 7})
