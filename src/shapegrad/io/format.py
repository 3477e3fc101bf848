"""The checkpoint format, which docs/checkpoints.md specifies. Every version that was ever written must keep opening."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

from shapegrad.backends.reference import Array
from shapegrad.io.archive import dense, read_archive, write_archive
from shapegrad.io.errors import unreadable
from shapegrad.io.trees import decode, encode

VERSION = 1

_VERSION_KEY = "shapegrad.version"
_STATE_KEY = "shapegrad.state"
_CHECKSUM_KEY = "shapegrad.crc32"


def write_checkpoint(path: Path, entries: Mapping[str, object]) -> None:
    found: dict[str, Array] = {}
    state = json.dumps({name: encode(value, name, found) for name, value in entries.items()}, separators=(",", ":"))
    arrays = {name: dense(array) for name, array in found.items()}
    write_archive(path, arrays, metadata_of(state, arrays))


def metadata_of(state: str, arrays: Mapping[str, Array]) -> dict[str, str]:
    checksum = zlib.crc32(state.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view("u1").data, checksum)
    return {_VERSION_KEY: str(VERSION), _STATE_KEY: state, _CHECKSUM_KEY: f"{checksum:08x}"}


def read_checkpoint(path: Path) -> dict[str, object]:
    """Return the entries that `write_checkpoint` was given."""
    arrays, metadata = read_archive(path)
    version = metadata.get(_VERSION_KEY)
    if version is None:
        raise unreadable(path, "it holds tensors, but is no checkpoint; use model.load_state_dict(sg.load(path))")
    if version != str(VERSION):
        raise unreadable(path, f"its format is version {version[:20]}, and this shapegrad reads {VERSION}; upgrade it")
    state = metadata.get(_STATE_KEY, "")
    if metadata.get(_CHECKSUM_KEY) != metadata_of(state, arrays)[_CHECKSUM_KEY]:
        raise unreadable(path, "it is damaged: its contents do not match its checksum")
    try:
        document = json.loads(state)
        if not isinstance(document, dict):
            raise ValueError("its state is not a JSON object")
        return {name: decode(node, arrays) for name, node in document.items()}
    except (ValueError, RecursionError) as error:
        raise unreadable(path, f"it is damaged: {error}") from None
