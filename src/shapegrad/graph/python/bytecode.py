"""Finds, for each instruction of a code object, how high the stack stands before it."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

_ENDS = frozenset({"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"})
_GOTOS = frozenset({"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"})
_JUMPS = frozenset(dis.hasjrel)


class Instruction(NamedTuple):
    position: int
    """In words. It is that of the first `EXTENDED_ARG`, if there is one."""
    name: str
    argument: int
    height: int
    """How many of the frame's slots are in use: its variables, and its stack."""


def instructions(code: CodeType) -> Iterator[Instruction]:
    """Yield each instruction that can be reached. `dis.get_instructions` would take ten times as long."""
    words = code.co_code
    variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    handlers = dis.Bytecode(code).exception_entries if code.co_exceptiontable else ()  # type: ignore[attr-defined]
    pending = [(0, variables), *((each.target // 2, variables + each.depth + each.lasti + 1) for each in handlers)]
    seen = set()
    while pending:
        position, height = pending.pop()
        while position not in seen and 2 * position < len(words):
            seen.add(position)
            opcode, argument, following = _decode(words, position)
            name = dis.opname[opcode]
            yield Instruction(position, name, argument, height)
            if opcode in _JUMPS:
                target = following - argument if "BACKWARD" in name else following + argument
                if name != "END_ASYNC_FOR":
                    pending.append((target, height + _effect(opcode, argument, jump=True)))
            if name in _ENDS or name in _GOTOS:
                break
            position, height = following, height + _effect(opcode, argument, jump=False)


def following(frame: FrameType) -> str:
    """Return the name of the instruction after the one that a frame is at."""
    words = frame.f_code.co_code
    return dis.opname[_decode(words, _decode(words, frame.f_lasti // 2)[2])[0]]


def _decode(words: bytes, position: int) -> tuple[int, int, int]:
    """Return the opcode, its whole argument, and the position of the next instruction."""
    at, argument = 2 * position, 0
    while words[at] == dis.EXTENDED_ARG:
        argument, at = (argument | words[at + 1]) << 8, at + 2
    following = at + 2
    while following < len(words) and not words[following]:  # an inline cache
        following += 2
    return words[at], argument | words[at + 1], following // 2


def _effect(opcode: int, argument: int, *, jump: bool) -> int:
    name = dis.opname[opcode]
    if name == "RETURN_GENERATOR":
        return 1  # what the generator is first sent
    if sys.version_info < (3, 12) and name in ("PRECALL", "CALL"):
        return -argument - 1 if name == "CALL" else 0
    takes_argument = sys.version_info >= (3, 13) or opcode >= dis.HAVE_ARGUMENT
    return dis.stack_effect(opcode, argument if takes_argument else None, jump=jump)
