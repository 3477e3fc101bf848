"""The main job, end to end: mypy rejects digits.py with one wrong size, passes the real one, and that one trains."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODEL = ROOT / "examples" / "digits.py"
RIGHT, WRONG = "nn.Linear(64, hidden)", "nn.Linear(46, hidden)"


def run(title: str, *arguments: str, status: int = 0, folder: Path) -> None:
    print(f"\n{title}\n$ {' '.join(arguments)}", flush=True)
    command = arguments[1:] if arguments[0] == "python" else ("-m", *arguments)
    found = subprocess.run([sys.executable, *command], cwd=folder, check=False).returncode
    if found != status:
        sys.exit(f"expected exit status {status}, not {found}")


def main() -> None:
    source = MODEL.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = f"[mypy]\nplugins = shapegrad.mypy_plugin\nmypy_path = {ROOT / 'typings'}\n"
        (folder / "mypy.ini").write_text(settings, encoding="utf-8")
        (folder / "digits.py").write_text(source.replace(RIGHT, WRONG), encoding="utf-8")
        run(f"1. With {WRONG}, mypy finds the bug. Nothing runs.", "mypy", "digits.py", status=1, folder=folder)
        (folder / "digits.py").write_text(source, encoding="utf-8")
        run(f"2. With {RIGHT}, it passes.", "mypy", "digits.py", folder=folder)
        run("3. It trains on the C core.", "shapegrad", "info", folder=folder)
        run("", "python", "digits.py", folder=folder)


if __name__ == "__main__":
    main()
