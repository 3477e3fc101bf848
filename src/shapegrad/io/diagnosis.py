"""What a file is, when it is not the safetensors file that it was taken for."""

import json
import re
from pathlib import Path

MAX_HEADER_BYTES = 100_000_000
"""The safetensors library's own limit."""

_CONTAINERS = {
    rb"PK(\x03\x04|\x05\x06)": "zip",
    # The number that `torch.save` writes first, in binary and as text.
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19|L119547037146038801333356": "pickles",
    rb".{257}ustar": "tar",
}
_SIGNATURES = {
    rb"version https://(git-lfs|hawser)": "it is a Git LFS pointer, not the weights; fetch them with `git lfs pull`",
    rb"/annex/objects/": "it is a git-annex pointer, not the weights; fetch them with `git annex get`",
    rb"\x80[\x02-\x05]|\(dp\d+\n|\}q.\(?X|ccollections\n": "it is a pickle, but not one that torch.save wrote",
    rb"\x93NUMPY": "it is a NumPy array; open it with np.load",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"\x89HDF": "it is an HDF5 file, not a safetensors file",
    rb"GGUF": "it is a GGUF file, not a safetensors file",
    rb"(?i)\s*<(!doctype|html|\?xml)": "it is a web page, probably from a download that failed",
}


def starts_as_safetensors(head: bytes) -> bool:
    """Tell whether `head` is a header's length, followed by the start of a JSON object."""
    return int.from_bytes(head[:8], "little") <= MAX_HEADER_BYTES and head[8:].lstrip(b" \t\r\n")[:1] == b"{"


def container_of(head: bytes) -> str | None:
    """Return "zip", "pickles" or "tar" for a file that starts as those of PyTorch or NumPy do."""
    if starts_as_safetensors(head):
        return None
    return next((kind for pattern, kind in _CONTAINERS.items() if re.match(pattern, head, re.DOTALL)), None)


def foreign_kind(head: bytes) -> str | None:
    """Return what a file that starts with `head` is and what to do about it, if it is of a kind that we know."""
    if not head:
        return "it is empty"
    if container_of(head):
        return "it is an archive, as torch.save and np.savez write; open it with sg.load"
    head = head.removeprefix(b"\xef\xbb\xbf")
    return next((cause for pattern, cause in _SIGNATURES.items() if re.match(pattern, head)), None)


def diagnose(path: Path, complaint: str) -> str:
    """Return why the safetensors library refused `path`. `complaint` is what the library said."""
    head, size = read_head(path), path.stat().st_size
    if not starts_as_safetensors(head):
        fallback = f"it is truncated after {size} bytes" if size <= 8 else "it is not a safetensors file"
        return foreign_kind(head) or fallback
    expected = _expected_size(path, 8 + int.from_bytes(head[:8], "little"))
    if size < expected:
        return f"it is truncated: it has {size:,} bytes of at least {expected:,}"
    return f"it is damaged ({complaint})"


def read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def _expected_size(path: Path, data_start: int) -> int:
    with path.open("rb") as file:
        header = file.read(data_start)[8:]
    try:
        entries = [entry for name, entry in json.loads(header).items() if name != "__metadata__"]
        return data_start + max(min(int(entry["data_offsets"][1]), 2**64) for entry in entries)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
        return data_start
