"""What a project may set, under `[tool.shapegrad]` in its pyproject.toml."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

BATCH_NAMES = ("b", "B", "bs", "bsz", "batch", "batch_size", "minibatch", "minibatch_size", "n_batch")


class SettingsError(ValueError):
    """A setting that is unknown, or of the wrong type."""


class Settings(NamedTuple):
    batch_names: tuple[str, ...] = BATCH_NAMES
    """The axis names that `shape-batch` takes for a batch."""
    require_proved: bool = False
    """Whether it is an error that a function with a shape string is unchecked."""
    torch: bool = True
    """Whether `import torch` is followed, by reading the PyTorch dialect."""


def find_settings(folder: str) -> Settings:
    """Return the settings in the nearest pyproject.toml at or above `folder`, or raise `SettingsError`."""
    folder = os.path.abspath(folder)
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        if folder == (folder := os.path.dirname(folder)):
            return Settings()
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if "shapegrad" not in text:  # Importing the parser takes as long as checking fifty lines.
            return Settings()
        import tomllib

        return _read(tomllib.loads(text).get("tool", {}).get("shapegrad", {}))
    except (OSError, ValueError, AttributeError) as error:
        raise SettingsError(f"{path}: {error}") from None


def _read(table: object) -> Settings:
    if not isinstance(table, Mapping):
        raise ValueError(f"[tool.shapegrad] is a table of settings, not {table!r}")
    settings = Settings()
    for key, value in table.items():
        name = key.replace("-", "_")
        if name == "batch_names":
            if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
                raise ValueError(f"{key} takes a list of axis names, not {value!r}")
            settings = settings._replace(batch_names=tuple(value))
        elif name in ("require_proved", "torch"):
            if not isinstance(value, bool):
                raise ValueError(f"{key} takes true or false, not {value!r}")
            settings = settings._replace(**{name: value})  # type: ignore[arg-type]
        else:
            raise ValueError(f"[tool.shapegrad] has no setting `{key}`; it has batch-names, require-proved and torch")
    return settings
