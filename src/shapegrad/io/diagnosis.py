"""What a file is, when it is not the safetensors file that it was taken for."""

import json
import re
from pathlib import Path

MAX_HEADER_BYTES = 100_000_000
"""The safetensors library's own limit."""

_PICKLED = (
    "and pickles are never opened, because they can run code; if you trust it, convert it in PyTorch with "
    "safetensors.torch.save_file(torch.load(path, weights_only=True), new_path)"
)
_SIGNATURES = {
    rb"version https://(git-lfs|hawser)": "it is a Git LFS pointer, not the weights; fetch them with `git lfs pull`",
    rb"/annex/objects/": "it is a git-annex pointer, not the weights; fetch them with `git annex get`",
    rb"PK\x03\x04(?s:.*?)\.npy": "it is a NumPy archive; open it with np.load",
    rb"PK\x03\x04(?s:.*?)\.pkl": f"it is a zipped pickle, as torch.save writes, {_PICKLED}",
    rb"PK\x03\x04": "it is a zip archive; unpack it first",
    rb"\x80[\x02-\x05]|\(dp\d+\n|\}q.\(?X|ccollections\n": f"it is a pickle, {_PICKLED}",
    rb"\x93NUMPY": "it is a NumPy array; open it with np.load",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it first",
    rb"\x89HDF": "it is an HDF5 file, not a safetensors file",
    rb"GGUF": "it is a GGUF file, not a safetensors file",
    rb"(?i)\s*<(!doctype|html|\?xml)": "it is a web page, probably from a download that failed",
}


def starts_as_safetensors(head: bytes) -> bool:
    """Tell whether `head` is a header's length, followed by the start of a JSON object."""
    return int.from_bytes(head[:8], "little") <= MAX_HEADER_BYTES and head[8:].lstrip(b" \t\r\n")[:1] == b"{"


def foreign_kind(head: bytes) -> str | None:
    """Return what a file that starts with `head` is and what to do about it, if it is of a kind that we know."""
    if not head:
        return "it is empty"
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
        return file.read(256)


def _expected_size(path: Path, data_start: int) -> int:
    with path.open("rb") as file:
        header = file.read(data_start)[8:]
    try:
        entries = [entry for name, entry in json.loads(header).items() if name != "__metadata__"]
        return data_start + max(min(int(entry["data_offsets"][1]), 2**64) for entry in entries)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
        return data_start
