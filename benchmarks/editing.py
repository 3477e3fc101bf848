"""How long an edit waits for its verdict in `shapegrad lsp`, and the server's memory. Run: python -m benchmarks.editing

Each model is a file of about 300 lines, in a project of over 5,000 that it imports. An edit is timed from sending
it until the diagnostics of its version are back.
"""

import argparse
import ast
import itertools
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.checker import MODELS

EXAMPLES = Path(__file__).parents[1] / "examples"
SUBJECTS = {
    "gpt": (EXAMPLES / "char_gpt.py", MODELS / "mini_gpt.py"),
    "vision": (MODELS / "vit.py", MODELS / "unet.py", MODELS / "swin.py"),
    "llama": (MODELS / "llama.py", MODELS / "seq2seq.py"),
}
KINDS = ("statement", "statement", "error", "comment", "signature")
"""An edit adds a line of one of these kinds, and the next takes it out."""
LINES = {
    "statement": "probe = sg.zeros({}, 3).sum(1)",
    "error": "sg.ones({}, 2) @ sg.ones(3)",
    "comment": "# note {}",
    "signature": "@sg.no_grad()",
}


class Client:
    def __init__(self, folder: Path) -> None:
        command = [sys.executable, "-m", "shapegrad", "lsp"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.uri, self.version = (folder / "model.py").as_uri(), 0
        self.send("initialize", {"capabilities": {}, "rootUri": folder.as_uri()}, id=0)
        self.receive()

    def send(self, method: str, params: object, **more: object) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def receive(self) -> Any:
        headers = b"".join(iter(self.process.stdout.readline, b"\r\n"))
        return json.loads(self.process.stdout.read(int(re.search(rb"Length: (\d+)", headers)[1])))

    def check(self, text: str) -> tuple[float, int]:
        """Return the seconds until the verdict on a text, and its number of errors."""
        self.version += 1
        document, start = {"uri": self.uri, "version": self.version}, time.perf_counter()
        if self.version == 1:
            self.send("textDocument/didOpen", {"textDocument": {**document, "languageId": "python", "text": text}})
        else:
            self.send("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
        while (verdict := self.receive().get("params", {})).get("version") != self.version:
            pass
        seconds = time.perf_counter() - start
        whole = {"start": {"line": 0, "character": 0}, "end": {"line": 10**6, "character": 0}}
        self.send("textDocument/inlayHint", {"textDocument": {"uri": self.uri}, "range": whole}, id=self.version)
        if not self.receive()["result"]:
            sys.exit(f"the server gave no hints: {verdict}")
        return seconds, sum(each["severity"] == 1 for each in verdict["diagnostics"])

    def megabytes(self) -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])) / 1024

    def close(self) -> None:
        self.process.stdin.close()
        self.process.wait()


def write_project(folder: Path, parts: tuple[Path, ...]) -> tuple[str, int]:
    """Return the model's source, and how many lines the project has."""
    (folder / "zoo").mkdir()
    others = {f"{path.stem}_{copy}": path.read_text() for path in sorted(MODELS.glob("*.py")) for copy in range(3)}
    for name, source in others.items():
        (folder / "zoo" / f"{name}.py").write_text(source)
    (folder / "zoo" / "__init__.py").write_text(f"from . import {', '.join(others)}\n")
    pieces = ["from __future__ import annotations\nimport zoo\n"]
    for number, part in enumerate(parts):
        source = part.read_text().replace("from __future__ import annotations\n", "")
        names = "|".join(re.findall(r"^(?:class|def) (\w+)", source, re.MULTILINE))
        pieces.append(re.sub(rf"(?<![.\w])({names})\b", rf"\g<1>{number}", source))
    (folder / "model.py").write_text(model := "".join(pieces))
    return model, sum(source.count("\n") for source in (model, *others.values()))


def edits(model: str) -> Iterator[tuple[str, str]]:
    """Yield the kind of each edit, and the text after it. Functions, methods and constructors get them alike."""
    rng, lines = random.Random(0), model.splitlines(keepends=True)
    members = [node.body if isinstance(node, ast.ClassDef) else [node] for node in ast.parse(model).body]
    functions = [node for nodes in members for node in nodes if isinstance(node, ast.FunctionDef)]
    for number in itertools.count(4):
        function, kind = rng.choice(functions), rng.choice(KINDS)
        place = function if kind == "signature" else rng.choice(function.body)
        added = " " * place.col_offset + LINES[kind].format(number)
        yield kind, "".join([*lines[: place.lineno - 1], added, "\n", *lines[place.lineno - 1 :]])
        yield "repair" if kind == "error" else kind, model


def numpy_seconds() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import numpy"], check=True, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
    return time.perf_counter() - start


def latency(client: Client, model: str) -> None:
    times: dict[str, list[float]] = {}
    peer = []
    for _, (kind, text) in zip(range(100), edits(model), strict=False):
        seconds, errors = client.check(text)
        if bool(errors) != (kind == "error"):
            sys.exit(f"an edit of the kind {kind!r} gave {errors} errors")
        times.setdefault(kind, []).append(seconds)
        peer.append(numpy_seconds())  # It stands for the pause between keys, too.
    every, unit = [each for kind in times.values() for each in kind], statistics.median(peer)
    median, slowest = statistics.median(every), max(every)
    print(f"  import numpy: {unit * 1e3:.0f} ms")
    print(f"  median of 100 edits: {median * 1e3:.0f} ms, {median / unit:.2f}x (at most 1)")
    print(f"  slowest: {slowest * 1e3:.0f} ms, {slowest / unit:.2f}x (at most 3)")
    print(
        "  median by kind:",
        ", ".join(f"{kind} {statistics.median(times[kind]) * 1e3:.0f} ms" for kind in sorted(times)),
    )


def memory(client: Client, model: str) -> None:
    sizes = []
    for number, (_, text) in zip(range(1, 1001), edits(model), strict=False):
        client.check(text)
        if number % 100 == 0:
            sizes.append(client.megabytes())
    print("  resident MB after each 100 of 1,000 edits:", *[f"{each:.0f}" for each in sizes])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.editing", description=__doc__)
    parser.add_argument("-r", "--rows", nargs="+", choices=["latency", "memory"], default=["latency", "memory"])
    parser.add_argument("-m", "--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    options = parser.parse_args()
    for name in options.models:
        for row in options.rows:
            with tempfile.TemporaryDirectory() as folder:
                model, total = write_project(Path(folder), SUBJECTS[name])
                start, client = time.perf_counter(), Client(Path(folder))
                client.check(model)
                first = f"first verdict {time.perf_counter() - start:.1f} s after the server was started"
                print(f"{name}: {len(model.splitlines())} of {total} lines; {first}")
                {"latency": latency, "memory": memory}[row](client, model)
                client.close()


if __name__ == "__main__":
    main()
