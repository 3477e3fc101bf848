"""Follows a pickle's instructions for plain data. All that a pickle names goes through a `Library`.

Python's own unpickler is not used even with an allow-list: a few bytes can make it allocate gigabytes, overflow the C
stack, or set the attributes of whatever was allowed.
"""

from __future__ import annotations

import pickletools
import sys
from collections.abc import Iterable
from typing import IO, Any, Protocol

from shapegrad.io.budget import Budget

_LITERALS = frozenset(
    """INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT STRING BINSTRING SHORT_BINSTRING UNICODE BINUNICODE
    SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8 NONE""".split()
)
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_OPERANDS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2, "POP": 1}
"""How many values these take from the stack. Their kin take all since the last mark."""
_BYTES_PER_ITEM = 32
_MAX_KEY_PARTS = 64
_CHUNK = 2**20


class Library(Protocol):
    def find(self, module: str, name: str) -> object: ...
    def call(self, function: object, arguments: tuple[Any, ...]) -> object: ...
    def build(self, target: object, state: object) -> None: ...
    def persistent(self, key: Any) -> object: ...


class _Bounded:
    """Python allocates as much as a read asks for, and a pickle says how much that is."""

    def __init__(self, file: IO[bytes], budget: Budget) -> None:
        self._file, self._budget = file, budget

    def read(self, count: int) -> bytes:
        if count <= _CHUNK:
            self._budget.spend(count)
            return self._file.read(count)
        chunks = []
        while count > 0 and (chunk := self.read(min(count, _CHUNK))):
            chunks.append(chunk)
            count -= len(chunk)
        return b"".join(chunks)

    def readline(self) -> bytes:
        line = self._file.readline(_CHUNK)
        self._budget.spend(len(line))
        return line


def unpickle(file: IO[bytes], library: Library, budget: Budget) -> Any:
    """Return the next pickle's value, and leave `file` just after it."""
    machine = _Machine(library, budget)
    instructions = pickletools.genops(_Bounded(file, budget))  # type: ignore[arg-type]
    while True:
        try:
            instruction, argument, _ = next(instructions)
        except ValueError as error:
            budget.spend(0)
            raise ValueError(f"it is truncated or damaged ({error})") from None
        if instruction.name == "STOP":
            return machine.stack.pop()
        budget.spend(_BYTES_PER_ITEM)
        machine.run(instruction.name, argument)


class _Machine:
    def __init__(self, library: Library, budget: Budget) -> None:
        self._library, self._budget = library, budget
        self.stack: list[Any] = []
        self._marked: list[list[Any]] = []
        self._memo: dict[int, Any] = {}

    def run(self, name: str, argument: Any) -> None:
        if name in _LITERALS:
            self.stack.append(argument)
        elif name.endswith("PUT") or name == "MEMOIZE":
            self._memo[len(self._memo) if argument is None else argument % 2**32] = self.stack[-1]
        elif name.endswith("GET"):
            self.stack.append(self._memo[argument])
        elif name in _CONSTANTS:
            self.stack.append(_CONSTANTS[name])
        elif name == "MARK":
            self._marked.append(self.stack)
            self.stack = []
        elif name.startswith(("APPEND", "SETITEM", "ADDITEMS")):
            self._extend(name, self._take(name))
        elif name == "BUILD":
            self._library.build(self.stack[-2], self.stack.pop())
        elif name in ("POP", "POP_MARK"):
            self._take(name if self.stack else "POP_MARK")
        elif name not in ("PROTO", "FRAME"):
            made = self._make(name, argument)
            self._budget.spend(sys.getsizeof(made))
            self.stack.append(made)

    def _take(self, name: str) -> list[Any]:
        if name in _OPERANDS:
            return [self.stack.pop() for _ in range(_OPERANDS[name])][::-1]
        items, self.stack = self.stack, self._marked.pop()
        return items

    def _extend(self, name: str, items: list[Any]) -> None:
        target = self.stack[-1]
        if name.startswith("APPEND") and type(target) is list:
            target += items
        elif name.startswith("SETITEM") and isinstance(target, dict):
            for key, value in _pairs(items):
                target[key] = value
        elif name == "ADDITEMS" and type(target) is set:
            target.update(keys(items))
        else:
            raise ValueError(f"it is damaged: it adds items to a {type(target).__name__}")

    def _make(self, name: str, argument: Any) -> object:
        if name in _EMPTY:
            return _EMPTY[name]()
        if name.startswith("TUPLE"):
            return tuple(self._take(name))
        if name == "LIST":
            return self._take(name)
        if name == "DICT":
            return dict(_pairs(self._take(name)))
        if name == "FROZENSET":
            return frozenset(keys(self._take(name)))
        if name in ("BINPERSID", "PERSID"):
            return self._library.persistent(self.stack.pop() if argument is None else argument)
        if name in ("GLOBAL", "STACK_GLOBAL", "INST"):
            module, _, member = (argument or " ".join(self._take("TUPLE2"))).partition(" ")
            found = self._library.find(module, member)
            return self._library.call(found, tuple(self._take(name))) if name == "INST" else found
        if name in ("REDUCE", "NEWOBJ"):
            function, arguments = self._take("TUPLE2")
            if type(arguments) is not tuple:
                raise ValueError("it is damaged: a call's arguments are no tuple")
            return self._library.call(function, arguments)
        raise ValueError(f"it uses the pickle instruction {name}, which plain data does not need")


def _pairs(items: list[Any]) -> Iterable[tuple[Any, Any]]:
    return zip(keys(items[::2]), items[1::2], strict=True)


def keys(candidates: Iterable[Any]) -> list[Any]:
    """Return the keys of a dict or a set, unless hashing them could overflow the stack or take for ever."""
    listed = list(candidates)
    for key in listed:
        parts = [key]
        for part in parts:
            parts += part if isinstance(part, tuple | frozenset) else ()
            if len(parts) > _MAX_KEY_PARTS or (type(part) is int and abs(part) >= 2**64):
                raise ValueError("it is damaged: a key of a dict or a set is too large")
    return listed
