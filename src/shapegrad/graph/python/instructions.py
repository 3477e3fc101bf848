"""What each bytecode instruction reads or changes. One that is not listed here ends the hope of a replay.

A handler runs before its instruction. It gets the operands, and may return others to put in their places.
"""

from __future__ import annotations

import dis
import functools
import importlib.util
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shapegrad.core.callers import user_line
from shapegrad.core.tensor import Tensor
from shapegrad.formulas.numbers import KINDS, pinned
from shapegrad.graph.python import _frames, _reads, attributes, calls, containers, operations
from shapegrad.graph.python.anatomy import ABSENT, ATOMS
from shapegrad.graph.python.attributes import put_cell, put_item
from shapegrad.graph.python.bytecode import Instruction, instructions
from shapegrad.graph.python.control import intercepted

if TYPE_CHECKING:
    from shapegrad.graph.python.observer import Observer

Handler = Callable[..., tuple[Any, ...] | None]

_INERT = frozenset(
    """
    BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_STRING BUILD_TUPLE CHECK_EG_MATCH
    CHECK_EXC_MATCH CLEANUP_THROW COPY COPY_FREE_VARS DELETE_FAST DELETE_NAME END_FOR END_SEND FOR_ITER
    JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD KW_NAMES LIST_APPEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR
    LOAD_BUILD_CLASS LOAD_CLOSURE LOAD_COMMON_CONSTANT LOAD_CONST LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW
    LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST LOAD_LOCALS LOAD_SMALL_INT MAKE_CELL
    MAKE_FUNCTION MAP_ADD MATCH_MAPPING MATCH_SEQUENCE NOP NOT_TAKEN POP_EXCEPT POP_ITER POP_JUMP_BACKWARD_IF_NONE
    POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_IF_NONE
    POP_JUMP_IF_NOT_NONE POP_TOP PRECALL PREP_RERAISE_STAR PUSH_EXC_INFO PUSH_NULL RAISE_VARARGS RERAISE RESUME
    RETURN_CONST RETURN_GENERATOR RETURN_VALUE SEND SETUP_ANNOTATIONS SET_ADD SET_FUNCTION_ATTRIBUTE STORE_FAST
    STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST SWAP WITH_EXCEPT_START YIELD_VALUE CALL_INTRINSIC_1
    CALL_INTRINSIC_2
    """.split()
)
_ALWAYS, _IF_KNOWN, _IF_NOT_PLAIN = range(3)
"""When frames.c calls a handler."""
_OPERATORS = [symbol for _, symbol in dis._nb_ops]  # type: ignore[attr-defined]


def _load_global(observer: Observer, frame: FrameType, name: str) -> None:
    heap = observer.heap
    if heap.read(_reads.item, heap.adopt(frame.f_globals, "globals()"), name, name, put_item) is ABSENT:
        heap.read(_reads.item, heap.adopt(frame.f_builtins, "builtins"), name, name)


def _store_global(observer: Observer, frame: FrameType, name: str, value: object = ABSENT) -> None:
    containers.write_item(observer.heap, observer.heap.adopt(frame.f_globals, "globals()"), name, value)


def _store_in_class_body(observer: Observer, frame: FrameType, _: int, value: Any) -> tuple[Any]:
    """Every replay has the class that the recording made."""
    if isinstance(value, Tensor):
        observer.heap.client.refuse(f"it makes a class that holds a tensor at {user_line()}")
    return (pinned(value),)


def _load_cell(observer: Observer, frame: FrameType, name: str, cell: object) -> None:
    observer.heap.read(_reads.cell, observer.heap.known[id(cell)], None, name, put_cell)


def _store_cell(observer: Observer, frame: FrameType, index: int, value: object = ABSENT) -> None:
    cell = (observer.functions[id(frame)].__closure__ or ())[index]
    if (found := observer.heap.known.get(id(cell))) is not None:
        observer.heap.write(_reads.cell, put_cell, found, None, value)


def _load_attribute(observer: Observer, frame: FrameType, name: str, owner: Any) -> tuple[Any] | None:
    if type(owner) in KINDS or (observer.is_library(frame) and issubclass(type(owner), Tensor | np.ndarray)):
        return None
    value = operations.attribute(observer.heap, owner, name)
    return None if value is ABSENT else (SimpleNamespace(**{name: value}),)


def _load_inherited(observer: Observer, frame: FrameType, name: str, _: object, start: Any, instance: Any) -> None:
    kind = instance if issubclass(type(instance), type) and start in instance.__mro__ else type(instance)
    attributes.read_after(observer.heap, kind, start, name)


def _store_attribute(observer: Observer, frame: FrameType, name: str, value: object, owner: object) -> None:
    if not (observer.is_library(frame) and isinstance(owner, Tensor)):
        operations.set_attribute(observer.heap, owner, name, value)


def _delete_attribute(observer: Observer, frame: FrameType, name: str, owner: object) -> None:
    operations.set_attribute(observer.heap, owner, name, ABSENT)


def _import(observer: Observer, frame: FrameType, name: str, level: int, names: object) -> None:
    name = importlib.util.resolve_name("." * level + name, frame.f_globals.get("__package__")) if level else name
    if name in sys.modules:
        observer.heap.read(_reads.item, observer.heap.adopt(sys.modules, "sys.modules"), name, name)


def _subscript(observer: Observer, frame: FrameType, _: int, container: Any, key: Any) -> tuple[Any, Any] | None:
    value = operations.subscript(observer.heap, container, key)
    return None if value is ABSENT else (_Answer(value), key)


def _slice(observer: Observer, frame: FrameType, _: int, container: Any, start: Any, stop: Any) -> Any:
    value = operations.subscript(observer.heap, container, slice(start, stop))
    return None if value is ABSENT else (_Answer(value), start, stop)


class _Answer:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __getitem__(self, key: object) -> object:
        return self._value.compute() if type(self._value) is operations.Later else self._value


def _store_item(observer: Observer, frame: FrameType, _: int, value: Any, container: Any, key: Any) -> Any:
    key = operations.store(observer.heap, container, key, value)
    return pinned(value) if issubclass(type(container), np.ndarray) else value, container, key


def _store_slice(observer: Observer, frame: FrameType, _: int, value: Any, container: Any, *bounds: Any) -> None:
    operations.store(observer.heap, container, slice(*bounds), value)


def _delete_item(observer: Observer, frame: FrameType, _: int, container: Any, key: Any) -> None:
    operations.store(observer.heap, container, key, ABSENT)


def _contains(observer: Observer, frame: FrameType, _: int, item: Any, container: Any) -> Any:
    return operations.contains(observer.heap, container, item), container


def _is(observer: Observer, frame: FrameType, _: int, *pair: Any) -> Any:
    """Python has one object for each small integer."""
    are_numbers = all(type(each) is int or type(each) in KINDS for each in pair)
    return pinned(pair) if are_numbers and pair[0] is not pair[1] else None


def _binary(observer: Observer, frame: FrameType, operator: int, left: Any, right: Any) -> Any:
    symbol = _OPERATORS[operator]
    if symbol == "[]":
        return _subscript(observer, frame, operator, left, right)
    if not (type(left) in ATOMS and type(right) in ATOMS):
        operations.combine(observer.heap, symbol, left, right)
    return None


def _compare(observer: Observer, frame: FrameType, _: int, left: Any, right: Any) -> None:
    operations.compare(observer.heap, left, right)


def _consume(observer: Observer, frame: FrameType, _: int, *values: Any) -> None:
    for value in values:
        containers.consume(observer.heap, value)


def _format(observer: Observer, frame: FrameType, _: int, value: Any, *spec: object) -> None:
    containers.consume(observer.heap, value)


def _iterate(observer: Observer, frame: FrameType, _: int, value: Any, *others: object) -> None:
    containers.consume(observer.heap, value, deep=False)


def _test(observer: Observer, frame: FrameType, _: int, value: Any) -> None:
    if type(value) is not bool:
        operations.truth(observer.heap, value)


def _match_class(observer: Observer, frame: FrameType, count: int, subject: Any, kind: Any, names: Any) -> None:
    positional = attributes.read_class_attribute(observer.heap, kind, "__match_args__")
    if isinstance(subject, kind):
        for name in (*(positional[:count] if type(positional) is tuple else ()), *names):
            attributes.read_attribute(observer.heap, subject, name)


def _call(observer: Observer, frame: FrameType, _: int, first: Any, second: Any) -> tuple[Any, Any] | None:
    function = second if first is _frames.EMPTY else first
    is_python = type(function) is FunctionType and not calls.is_special(function)
    if is_python or (observer.is_library(frame) and calls.is_inert(function)):
        if not (is_python and function.__closure__):  # Holding on to a closure would keep its tensors alive.
            observer.shortcuts[id(function)] = function
        return None
    if observer.is_library(frame) and calls.is_private(observer.heap, first, second):
        return None
    substitute = functools.partial(intercepted, function)
    return (first, substitute) if first is _frames.EMPTY else (substitute, second)


def _call_unpacking(observer: Observer, frame: FrameType, _: int, first: Any, second: Any, arguments: Any) -> Any:
    containers.consume(observer.heap, arguments, deep=False)
    others = _call(observer, frame, _, first, second)
    return others and (*others, arguments)


def _return_plainly(observer: Observer, frame: FrameType, _: int, value: Any) -> Any:
    return (pinned(value),)


def _refuse(observer: Observer, frame: FrameType, name: str) -> None:
    observer.heap.client.refuse(f"the instruction {name} at {user_line()} is not followed")


class _Use(NamedTuple):
    handler: Handler
    operands: int
    """How many it gets, from the top of the stack."""
    in_library: bool = True


def _all(names: str, use: _Use) -> dict[str, _Use]:
    return dict.fromkeys(names.split(), use)


_TESTS = "TO_BOOL UNARY_NOT JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP " + " ".join(
    f"POP_JUMP{way}_IF_{truth}" for way in ("", "_FORWARD", "_BACKWARD") for truth in ("TRUE", "FALSE")
)
_ITERATIONS = "GET_ITER GET_YIELD_FROM_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND SET_UPDATE DICT_UPDATE DICT_MERGE"
_USES = {
    **_all("LOAD_GLOBAL LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS", _Use(_load_global, 0, in_library=False)),
    "STORE_GLOBAL": _Use(_store_global, 1, in_library=False),
    "STORE_NAME": _Use(_store_in_class_body, 1, in_library=False),
    "DELETE_GLOBAL": _Use(_store_global, 0, in_library=False),
    **_all("LOAD_DEREF LOAD_CLASSDEREF LOAD_FROM_DICT_OR_DEREF", _Use(_load_cell, 1)),
    "STORE_DEREF": _Use(_store_cell, 1, in_library=False),
    "DELETE_DEREF": _Use(_store_cell, 0, in_library=False),
    **_all("LOAD_ATTR LOAD_METHOD IMPORT_FROM", _Use(_load_attribute, 1)),
    "LOAD_SUPER_ATTR": _Use(_load_inherited, 3, in_library=False),
    "STORE_ATTR": _Use(_store_attribute, 2),
    "DELETE_ATTR": _Use(_delete_attribute, 1),
    "IMPORT_NAME": _Use(_import, 2, in_library=False),
    "BINARY_SUBSCR": _Use(_subscript, 2),
    "BINARY_SLICE": _Use(_slice, 3),
    "STORE_SUBSCR": _Use(_store_item, 3),
    "STORE_SLICE": _Use(_store_slice, 4),
    "DELETE_SUBSCR": _Use(_delete_item, 2),
    "CONTAINS_OP": _Use(_contains, 2),
    "IS_OP": _Use(_is, 2, in_library=False),
    "BINARY_OP": _Use(_binary, 2),
    "COMPARE_OP": _Use(_compare, 2),
    **_all("UNARY_POSITIVE UNARY_NEGATIVE UNARY_INVERT FORMAT_SIMPLE CONVERT_VALUE", _Use(_consume, 1)),
    **_all("FORMAT_VALUE", _Use(_format, 1)),
    "FORMAT_WITH_SPEC": _Use(_format, 2),
    **_all(f"{_ITERATIONS} GET_LEN", _Use(_iterate, 1)),
    **_all("BEFORE_WITH LOAD_SPECIAL", _Use(_iterate, 1, in_library=False)),
    "MATCH_KEYS": _Use(_iterate, 2),
    "MATCH_CLASS": _Use(_match_class, 3),
    **_all(_TESTS, _Use(_test, 1)),
    **_all("CALL CALL_KW", _Use(_call, 2)),
    "CALL_FUNCTION_EX": _Use(_call_unpacking, 3),
}
_NAMED = (_load_global, _store_global, _load_attribute, _load_inherited, _store_attribute, _delete_attribute, _import)
_CONVERSIONS = ("__float__", "__int__", "__index__", "__hash__", "__length_hint__")
"""Python takes no stand-in for what these return."""
_FLAG_BITS = {"LOAD_GLOBAL": 1, "LOAD_ATTR": int(sys.version_info >= (3, 12)), "LOAD_SUPER_ATTR": 2}


def _above(name: str, argument: int) -> int:
    """Return how many slots lie above the operands that the handler gets."""
    if name == "CALL_FUNCTION_EX":
        return 1 if sys.version_info >= (3, 14) else argument & 1
    return {"CALL": argument, "CALL_KW": argument + 1, "FORMAT_VALUE": argument >> 2 & 1}.get(name, 0)


def _entry(code: CodeType, instruction: Instruction, is_library: bool) -> tuple[Any, ...] | None:
    """Return what frames.c calls for an instruction: the handler, its argument, and where its operands are."""
    _, name, number, height = instruction
    if name == "CALL_INTRINSIC_1" and dis._intrinsic_1_descs[number] == "INTRINSIC_UNARY_POSITIVE":  # type: ignore[attr-defined]
        name = "UNARY_POSITIVE"
    if name == "RETURN_VALUE" and code.co_name in _CONVERSIONS:
        return _return_plainly, number, height - 1, 1, height, _ALWAYS
    if name not in _USES:
        return None if name in _INERT or is_library else (_refuse, name, 0, 0, height, _ALWAYS)
    handler, count, in_library = _USES[name]
    if is_library and not in_library:
        return None
    argument: object = number
    first = height - _above(name, number) - count
    first_free = len({*code.co_varnames, *code.co_cellvars})
    if handler in _NAMED:
        argument = code.co_names[number >> _FLAG_BITS.get(name, 0)]
    elif handler in (_store_cell, _load_cell) and number < first_free:
        return None
    elif handler is _store_cell:
        argument = number - first_free
    elif handler is _load_cell:
        return handler, code.co_freevars[number - first_free], number, 1, height, _IF_KNOWN
    in_library_when = _IF_NOT_PLAIN if handler is _call else _ALWAYS if handler is _call_unpacking else _IF_KNOWN
    return handler, argument, first, count, height, in_library_when if is_library else _ALWAYS


def table_for(code: CodeType, *, is_library: bool) -> tuple[Any, ...]:
    """Return an entry, or None, for each word of the code."""
    table: list[Any] = [None] * (len(code.co_code) // 2)
    for instruction in instructions(code):
        table[instruction.position] = _entry(code, instruction, is_library)
    return tuple(table)
