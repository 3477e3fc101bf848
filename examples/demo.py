"""The main job, end to end: mypy rejects digits.py with one wrong size, passes the real one, and that one trains."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODEL = ROOT / "examples" / "digits.py"
RIGHT, WRONG = "nn.Linear(64, hidden)", "nn.Linear(46, hidden)"


def run(title: str, *arguments: str, expect: str, folder: Path) -> None:
    print(f"\n{title}\n$ {' '.join(arguments)}", flush=True)
    command = arguments[1:] if arguments[0] == "python" else ("-m", *arguments)
    output = subprocess.run([sys.executable, *command], cwd=folder, stdout=subprocess.PIPE, text=True).stdout
    print(output, end="", flush=True)
    if expect not in output:
        sys.exit(f"expected to see {expect!r}")


def main() -> None:
    source = MODEL.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = f"[mypy]\nplugins = shapegrad.mypy_plugin\nmypy_path = {ROOT / 'typings'}\n"
        (folder / "mypy.ini").write_text(settings, encoding="utf-8")
        (folder / "digits.py").write_text(source.replace(RIGHT, WRONG), encoding="utf-8")
        run(f"1. With {WRONG}, mypy finds the bug.", "mypy", "digits.py", expect="[shape]", folder=folder)
        (folder / "digits.py").write_text(source, encoding="utf-8")
        run(f"2. With {RIGHT}, it passes.", "mypy", "digits.py", expect="Success", folder=folder)
        run("3. The C core is ready.", "shapegrad", "info", expect="native", folder=folder)
        run("4. The model trains on it.", "python", "digits.py", expect="held-out accuracy", folder=folder)


if __name__ == "__main__":
    main()
