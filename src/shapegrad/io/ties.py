"""Tied weights, which publishers' tools store once. They note each dropped name in the metadata, with the kept one.

Nothing marks such a note, so it is told by its name from free text that happens to spell a tensor's name.
"""

import re
from collections.abc import Collection, Mapping

_PATH = re.compile(r"\w+(\.[\w-]+)*")
_DESCRIPTIVE = re.compile(
    r"(ss|shapegrad|modelspec)[._].*|(.*[._])?(arch|architecture|author|comment|description|format|info|kind|label"
    r"|license|method|mode|model|name|notes?|objective|source|tags?|task|title|type|version)"
)


def find_ties(stored: Collection[str], metadata: Mapping[str, str]) -> dict[str, str]:
    """Return the stored name for each dropped one."""
    endings = {"weight", "bias", *map(_ending, stored)}
    modules = {name.rpartition(".")[0] for name in stored} - {""}

    def is_tie(name: str, kept: str) -> bool:
        if kept not in stored or name in stored:
            return False
        if _ending(name) in endings or name.rpartition(".")[0] in modules:
            return True
        # Of a tensor's names, safetensors keeps the one that sorts first.
        return bool(name > kept and _PATH.fullmatch(name) and not _DESCRIPTIVE.fullmatch(name))

    return {name: kept for name, kept in metadata.items() if is_tie(name, kept)}


def _ending(name: str) -> str:
    return name.rpartition(".")[2]
