from pathlib import Path

import pytest

from shapegrad.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Write files, run the command among them, and return its exit code and lines."""
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "NO_COLOR", "SHAPEGRAD_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)

    def run(command, files=None):
        for name, source in (files or {}).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(source.encode() if isinstance(source, str) else source)
        code = main(command.split() if isinstance(command, str) else command)
        printed = capsys.readouterr()
        return code, (printed.out + printed.err).splitlines()

    return run
