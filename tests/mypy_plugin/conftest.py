import os
import subprocess
import sys

import pytest

# The plugin reads shapegrad's source itself, so most tests hide installed packages from mypy, to save time.
CONFIG = """\
[mypy]
plugins = shapegrad.mypy_plugin
no_site_packages = True
ignore_missing_imports = True
mypy_path = typings
"""


class Folder:
    """A user's project."""

    def __init__(self, path, cache):
        self.path = path
        self.environment = {**os.environ, "MYPY_CACHE_DIR": str(cache), "PYTHONIOENCODING": "utf-8"}
        self._clock = 1_700_000_000
        self.write("mypy.ini", CONFIG)
        self.write("typings/jaxtyping.pyi", "from typing import Annotated as Float\n__all__ = ['Float']\n")

    def write(self, name, source, seconds_later=10):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        # dmypy trusts a file whose size and second are unchanged.
        self._clock += seconds_later
        os.utime(path, (self._clock, self._clock))

    def run(self, module, *arguments):
        """Return the lines that a tool prints, without its summary."""
        command = [sys.executable, "-m", module, *arguments]
        done = subprocess.run(
            command, cwd=self.path, env=self.environment, capture_output=True, encoding="utf-8", timeout=300
        )
        assert done.returncode in (0, 1) and "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
        return [line for line in done.stdout.splitlines() if ": error: " in line or ": note: " in line]

    def mypy(self, *arguments):
        return self.run("mypy", "--exclude", "^typings/", *arguments)


@pytest.fixture
def folder(tmp_path, tmp_path_factory):
    return Folder(tmp_path, tmp_path_factory.getbasetemp() / "plugin_cache")


@pytest.fixture
def dmypy(folder):
    yield lambda *arguments: folder.run("mypy.dmypy", "run", "--timeout", "120", "--", *arguments)
    subprocess.run([sys.executable, "-m", "mypy.dmypy", "stop"], cwd=folder.path, capture_output=True)
