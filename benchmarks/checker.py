"""What checking costs, and the checker over code that has no tensors. Run: python -m benchmarks.checker [ROW...]"""

import argparse
import os
import re
import resource
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shapegrad.checker import Project, search_path
from shapegrad.checker.frontend.sources import locate

MODELS = Path(__file__).parents[1] / "tests" / "corpus" / "models"
PARTS = ("llama.py", "vit.py", "bert.py", "points.py")
"""Together these make a model of about 500 lines."""

# With JAX installed, mypy would read it for jaxtyping's sake, and the plugin's share would look smaller.
WITHOUT_PEERS = (
    "[mypy-jax.*,torch.*,matplotlib.*,onnx.*,mpi4py.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True\n"
)


def model(copies: int) -> str:
    """Return the parts as one file. Each copy of each part has its own names, so that no work is shared."""
    pieces = []
    for number, part in enumerate(PARTS * copies):
        source = (MODELS / part).read_text().replace("from __future__ import annotations\n", "")
        names = "|".join(re.findall(r"^(?:class|def) (\w+)", source, re.MULTILINE))
        pieces.append(re.sub(rf"(?<![.\w])({names})\b", rf"\g<1>{number}", source))
    return "from __future__ import annotations\n" + "\n".join(pieces)


def least_seconds(folder: Path, commands: list[list[str]], rounds: int) -> list[float]:
    """Return each command's least CPU time over interleaved rounds."""

    def seconds(command: list[str]) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        # Idle BLAS threads spin, which would count as NumPy's time.
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        # An installed package has its bytecode. The first round writes it, wherever the source lies.
        environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
        done = subprocess.run([sys.executable, *command], cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stdout}{done.stderr}")
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

    return [min(times) for times in zip(*([*map(seconds, commands)] for _ in range(rounds)), strict=True)]


def command(folder: Path) -> None:
    ours, peer = least_seconds(
        folder, [["-m", "shapegrad", "check", "--no-cache", "model.py"], ["-c", "import numpy"]], 7
    )
    lines = model(1).count("\n")
    print(f"shapegrad check, {lines} lines: {ours:.3f} s; import numpy: {peer:.3f} s; {ours / peer:.2f}x (at most 2)")


def scaling(folder: Path) -> None:
    (folder / "tenfold.py").write_text(model(10))
    (folder / "empty.py").write_text("")
    checks = [["-m", "shapegrad", "check", "--no-cache", name] for name in ("empty.py", "model.py", "tenfold.py")]
    start, once, tenfold = least_seconds(folder, checks, 3)
    print(f"10x the code: {tenfold:.2f} s for {once:.2f} s; {(tenfold - start) / (once - start):.1f}x without start-up")


def plugin(folder: Path) -> None:
    (folder / "with.ini").write_text(f"[mypy]\nplugins = shapegrad.mypy_plugin\n{WITHOUT_PEERS}")
    (folder / "without.ini").write_text(f"[mypy]\n{WITHOUT_PEERS}")
    runs = [
        ["-m", "mypy", "--no-incremental", "--config-file", name, "model.py"] for name in ("with.ini", "without.ini")
    ]
    ours, bare = least_seconds(folder, runs, 3)
    print(f"cold mypy: {ours:.2f} s with the plugin, {bare:.2f} s without; {ours / bare - 1:+.1%} (at most 10%)")


def foreign_files() -> list[Path]:
    """Return the standard library's and NumPy's source, tests included."""
    library = [path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "site-packages" not in path.parts]
    return sorted([*library, *Path(np.__file__).parent.rglob("*.py")])


def complaints(paths: list[Path]) -> Iterator[str]:
    """Yield each error or fault that the checker has on these files."""
    project = Project(search_path(sys.path), raise_faults=True, read_all=True)
    for path in paths:
        try:
            report = project.check(str(path), locate(str(path))[1])
        except SyntaxError:
            continue  # The library's own tests hold files that are meant not to parse.
        except Exception as fault:
            yield f"{path}: {fault!r}"
        else:
            yield from (f"{path}:{error.location.line}: {error.message}" for error in report.errors)


def foreign(folder: Path) -> None:
    paths, start = foreign_files(), time.process_time()
    found = list(complaints(paths))
    lines = sum(path.read_bytes().count(b"\n") for path in paths)
    print(*found, f"standard library and NumPy: {len(found)} errors or faults", sep="\n", end="")
    print(f" in {len(paths)} files of {lines} lines; {time.process_time() - start:.0f} s")


ROWS = {row.__name__: row for row in (command, scaling, plugin, foreign)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checker", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    rows = parser.parse_args().rows or list(ROWS)
    if unknown := set(rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(model(1))
        for row in rows:
            ROWS[row](Path(folder))


if __name__ == "__main__":
    main()
