"""Weights that are published as several files, with a JSON index of which file holds which tensor."""

import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from shapegrad.io.archive import Archive
from shapegrad.io.diagnosis import MAX_HEADER_BYTES, foreign_kind, starts_as_safetensors
from shapegrad.io.errors import unreadable

_PUBLISHED = (
    *("model.safetensors", "*.safetensors.index.json", "*.safetensors"),
    *("pytorch_model.bin", "*.bin.index.json", "*pytorch_model*.bin", "*.pth", "*.pt"),
)
"""The names of a model's weights in its folder, with those that are preferred first."""


def weights_at(path: Path) -> Path:
    """Return the file or the index of shards that `path` means."""
    if not path.is_dir():
        return path
    for pattern in _PUBLISHED:
        # macOS leaves a hidden twin beside each file that it copies to another system.
        found = sorted(each for each in path.glob(pattern) if not each.name.startswith("."))
        if len(found) > 1:
            raise unreadable(path, f"it holds {', '.join(each.name for each in found)}; name one of them")
        if found:
            return found[0]
    raise unreadable(path, "it is a folder with no .safetensors file, and none of PyTorch's")


def is_index(path: Path, head: bytes) -> bool:
    if starts_as_safetensors(head) or foreign_kind(head):
        return False
    text = head.decode(json.detect_encoding(head), "ignore")
    return path.suffix.lower() == ".json" or text.lstrip().startswith('{"') or '"weight_map"' in text


def read_sharded(index: Path, read_shard: Callable[[Path], Archive]) -> Archive:
    weight_map, notes = _read_index(index)
    whole = Archive({}, notes)
    for shard, names in _names_by_shard(index, weight_map).items():
        try:
            arrays, metadata = read_shard(index.parent / shard)
        except OSError as error:
            raise unreadable(index, f"its shard {shard} cannot be opened: {error.strerror}") from None
        if absent := [name for name in names if name not in arrays]:
            raise unreadable(index, f"its shard {shard} does not hold {', '.join(absent)}")
        whole.arrays.update((name, arrays[name]) for name in names)
        whole.metadata.update(metadata)
    return whole


def _read_index(index: Path) -> tuple[dict[str, object], dict[str, str]]:
    """Return which shard holds each tensor, and the text among the metadata."""
    if index.stat().st_size > MAX_HEADER_BYTES:
        raise unreadable(index, f"an index has at most {MAX_HEADER_BYTES:,} bytes")
    try:
        document = json.loads(index.read_bytes(), object_pairs_hook=_without_repeats)
    except UnicodeDecodeError as error:
        raise unreadable(index, f"it is not Unicode text (at byte {error.start}); save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise unreadable(index, f"it is not valid JSON: {error}") from None
    weight_map = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(weight_map, dict):
        raise unreadable(index, 'it is JSON, but no index of shards: it has no "weight_map"')
    metadata = document.get("metadata")
    notes = metadata.items() if isinstance(metadata, dict) else ()
    return weight_map, {name: text for name, text in notes if isinstance(text, str)}


def _names_by_shard(index: Path, weight_map: dict[str, object]) -> dict[PurePosixPath, list[str]]:
    shards: dict[PurePosixPath, list[str]] = {}
    for name, place in weight_map.items():
        if not isinstance(place, str) or not place.isprintable():
            raise unreadable(index, f"the shard of {name!r} is {place!r}, which is not a file name")
        shard = PurePosixPath(place.replace("\\", "/"))
        if shard.is_absolute() or ".." in shard.parts:
            raise unreadable(index, f"the shard of {name!r} is {place!r}, which is outside the index's folder")
        shards.setdefault(shard, []).append(name)
    return shards


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    entries: dict[str, object] = {}
    for key, value in pairs:
        if key in entries and entries[key] != value:
            raise ValueError(f"{key!r} is given twice, with different values")
        entries[key] = value
    return entries
