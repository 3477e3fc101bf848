"""The server as a process, on bytes that no well-behaved client would send."""

import json
import subprocess
import sys

import pytest
from lsprotocol import types

from shapegrad.lsp.text import Span, Text

SOURCE = "import numpy as np\nimport helper\n'é😀'; a = np.ones((2, 3))\n"
FAULTY = """
import sys
from shapegrad.checker import Project
from shapegrad.cli import main
check = Project.check
def faulty(project, path, name):
    print("noise")
    return 1 / 0 if "faulty" in path else check(project, path, name)
Project.check = faulty
main(["lsp", "--stdio"])
"""


def framed(body):
    body = body if isinstance(body, bytes) else json.dumps({"jsonrpc": "2.0", **body}).encode()
    return b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def opened(uri, text=SOURCE):
    document = {"uri": uri, "languageId": "python", "version": 1, "text": text}
    return framed({"method": "textDocument/didOpen", "params": {"textDocument": document}})


def hints(identity, uri):
    everywhere = {"start": {"line": 0, "character": 0}, "end": {"line": 99, "character": 99}}
    params = {"textDocument": {"uri": uri}, "range": everywhere}
    return framed({"id": identity, "method": "textDocument/inlayHint", "params": params})


def test_neither_malformed_messages_nor_faults_end_the_server_and_no_code_of_the_users_runs(tmp_path):
    for name in ("helper", "cattrs", "queue"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w')")
    good, faulty = (tmp_path / "good.py").as_uri(), (tmp_path / "faulty.py").as_uri()
    capabilities = {"general": {"positionEncodings": ["utf-8"]}}
    messages = [
        hints("early", good),
        framed({"id": 0, "method": "initialize", "params": {"capabilities": capabilities, "processId": None}}),
        *map(framed, [b"{", b"\xff\xfe", b"[]", b"", b"[" * 100_000, b'{"id": 1}', {}, {"id": 77, "result": 1}]),
        b"no header\r\n\r\nContent-Length: many\r\n\r\nContent-Length: 2\r\n\r\n{} and more",
        framed({"id": 2, "method": "textDocument/hover", "params": {"position": -1}}),
        framed({"id": 3, "method": "no/such"}),
        framed({"method": "textDocument/didChange", "params": 5}),
        framed({"method": "$/cancelRequest"}),
        opened("file:///%00", "\0\ud800"),
        opened(faulty),
        hints(4, faulty),
        hints(5, "file:///never/opened.py"),
        opened(good),
        hints(6, good),
        opened("untitled:Untitled-1"),
        hints(7, "untitled:Untitled-1"),
        framed({"id": 8, "method": "shutdown"}),
        framed({"method": "exit"}),
    ]
    done = subprocess.run(
        [sys.executable, "-c", FAULTY], input=b"".join(messages), cwd=tmp_path, capture_output=True, timeout=120
    )
    first, *pieces = done.stdout.split(b"Content-Length: ")
    replies = [json.loads(piece.partition(b"\r\n\r\n")[2]) for piece in pieces]
    answers = {each["id"]: each.get("error", {}).get("code") or each["result"] for each in replies if "id" in each}
    assert (done.returncode, first) == (0, b""), done.stderr
    assert [answers[identity] for identity in (1, 2, 3, 4, 5)] == [-32600, -32602, -32601, [], []]
    assert [each["error"]["code"] for each in replies if each.get("id", 0) is None].count(-32700) == 4
    assert [(each["position"], each["label"]) for each in answers[6]] == [({"line": 2, "character": 11}, ": (2, 3)")]
    assert answers[7] == answers[6]
    (fault,) = next(each["params"]["diagnostics"] for each in replies if each.get("params", {}).get("uri") == faulty)
    assert "a fault of its own (ZeroDivisionError" in fault["message"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("encoding", "column"), [("utf-8", 6), ("utf-16", 3), ("utf-32", 2)])
def test_columns_count_in_the_units_that_were_agreed(encoding, column):
    text = Text("a\ré😀x\r\n", encoding)
    assert text.range(Span(4, 7)) == types.Range(types.Position(1, column), types.Position(2, 0))
    assert [text.offset(types.Position(*each)) for each in ((1, column), (1, 99), (9, 0))] == [4, 5, 7]
