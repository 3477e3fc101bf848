"""Expressions of elementwise primitives, and their translation to the instructions of one kernel step."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shapegrad.backends.native import machine
from shapegrad.backends.native.builder import PRECISIONS, Builder, Unsupported
from shapegrad.backends.native.view import View, memory_order, merge_axes
from shapegrad.formulas.numbers import minimum
from shapegrad.shapes.dtypes import NARROW, widened

_SLOTS = 59
"""The kernel has 64, and a product takes five of a step's 64 operands for itself."""


@dataclass(frozen=True, slots=True, eq=False)
class Term:
    """A call of an elementwise primitive. A term that is used twice is computed once."""

    name: str
    inputs: tuple[Value, ...]
    dtype: str = ""
    """By default float64 for arithmetic on a float64, and otherwise float32."""
    arguments: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.dtype:
            is_double = self.name != "astype" and "float64" in map(dtype_of, self.inputs)
            object.__setattr__(self, "dtype", "float64" if is_double else "float32")


Value: TypeAlias = Term | View | float
"""A number counts as float64 if it is NumPy's."""


def _call(name: str, *inputs: Value) -> Term:
    return Term(name, inputs)


def _logaddexp(x: Value, y: Value) -> Term:
    larger = _call("maximum", x, y)
    # Equal infinities have no difference.
    gap = _call("where", _call("equal", x, y), 0.0, _call("subtract", _call("minimum", x, y), larger))
    return _call("add", larger, _call("log1p", _call("exp", gap)))


def _clip_above(x: Value, bound: Value) -> Term:
    if isinstance(x, Term) and x.name == "clip_below" and x.dtype not in NARROW:
        return _call("clip", *x.inputs, bound)
    return _call("minimum", x, bound)


def _where(condition: Value, chosen: Value, other: Value) -> Term:
    """Replacing one value of `other`, or its NaNs, takes one operation, and so does a leaky ReLU."""
    match condition, other:
        case Term("greater", (x, 0)), Term("multiply", (y, slope), dtype) if x is chosen is y and dtype not in NARROW:
            return _call("leaky_relu", chosen, slope)
    if isinstance(condition, Term) and condition.inputs[0] is other:
        if condition.name == "equal":
            return _call("replace", other, condition.inputs[1], chosen)
        if condition.name == "isnan" or (condition.name == "not_equal" and condition.inputs[1] is other):
            return _call("replace_nan", other, chosen)
    return _call("where", condition, chosen, other)


def _polygamma(x: Value, order: int) -> Term:
    if order > 1:
        raise Unsupported("the kernel has two derivatives of lgamma")
    return _call("trigamma" if order else "digamma", x)


def _times_logarithm(x: Value, y: Value, logarithm: str) -> Term:
    is_zero = _call("multiply", _call("equal", x, 0.0), _call("equal", y, y))
    return _call("where", is_zero, 0.0, _call("multiply", x, _call(logarithm, y)))


_OPCODES = {name: code for code, name in enumerate(machine.chain_operations())}

_REWRITES: dict[str, Callable[..., Term]] = {
    "square": lambda x: _call("multiply", x, x),
    "rsqrt": lambda x: _call("divide", 1.0, _call("sqrt", x)),
    "clip_below": lambda x, bound: _call("maximum", x, bound),
    "clip_above": _clip_above,
    "greater": lambda x, y: _call("less", y, x),
    "greater_equal": lambda x, y: _call("less_equal", y, x),
    "isnan": lambda x: _call("not_equal", x, x),
    "isinf": lambda x: _call("equal", _call("abs", x), math.inf),
    "isfinite": lambda x: _call("less", _call("abs", x), math.inf),
    "signbit": lambda x: _call("less", _call("copysign", 1.0, x), 0.0),
    "root": lambda x: _call("sqrt", x),
    "logaddexp": _logaddexp,
    "atan": lambda x: _call("atan2", x, 1.0),
    "where": _where,
    "polygamma": _polygamma,
    "xlogy": lambda x, y: _times_logarithm(x, y, "log"),
    "xlog1py": lambda x, y: _times_logarithm(x, y, "log1p"),
    "astype": lambda x, dtype: _call("not_equal", x, 0.0) if dtype == "bool" else _call("copy", x),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda x, y: _call("multiply", x, y)),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda x, y: _call("maximum", x, y)),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), lambda x, y: _call("not_equal", x, y)),
    **dict.fromkeys(("logical_not", "bitwise_invert"), lambda x: _call("equal", x, 0.0)),
}
"""Primitives that the kernel has no operation for, in terms of those that it has."""

_INTERNAL = {"clip", "copy", "digamma", "trigamma", "replace", "replace_nan", "tanh_gelu", "tanh_gelu_gradient"}
PRIMITIVES = frozenset({*_OPCODES, *_REWRITES} - {*_INTERNAL, *NARROW})


def precision_of(input_dtypes: Sequence[str], dtype: str) -> str | None:
    """Return what a term must be computed in, or None if either precision will do, as for logic on booleans."""
    deciding = input_dtypes if dtype == "bool" else [dtype, *input_dtypes] if dtype in NARROW else [dtype]
    return "float64" if "float64" in deciding else "float32" if any("float" in each for each in deciding) else None


def is_elementwise(name: str, input_dtypes: Sequence[str], dtype: str) -> bool:
    """Return whether a call of primitive `name`, with a result of `dtype`, can be a `Term`."""
    if name not in PRIMITIVES or widened(dtype) not in (*PRECISIONS, "bool"):
        return False
    if name == "astype":
        # A float64 chain can store a narrow float, but not compute on with it.
        return input_dtypes[0] not in ("complex64", "complex128", "float64" if dtype in NARROW else "")
    allowed = (precision_of(input_dtypes, dtype), "bool")
    return all(widened(each) in allowed for each in input_dtypes) and (name, dtype) != ("add", "bool")


def _in_operations(term: Term) -> Term:
    """Return `term` as one of the kernel's operations, whose settings are inputs."""
    if term.name in _REWRITES:
        arguments = {"dtype": term.dtype} if term.name == "astype" else term.arguments
        return _REWRITES[term.name](*term.inputs, **arguments)
    settings = dict(term.arguments)
    name = f"tanh_{term.name}" if settings.pop("approximate", "none") == "tanh" else term.name
    return _call(name, *term.inputs, *map(float, settings.values()))


class Chain(NamedTuple):
    """What a step needs to compute some terms: the outputs and then the leaves, and its numbers."""

    operands: list[View]
    integers: list[int]
    constants: list[float]


def leaves(values: Sequence[Value]) -> list[View]:
    """Return the views that `values` read, from left to right, each once."""
    found: dict[Value, None] = {}

    def visit(value: Value) -> None:
        if value not in found:
            found[value] = None
            for each in value.inputs if isinstance(value, Term) else ():
                visit(each)

    for value in values:
        visit(value)
    return [value for value in found if isinstance(value, View)]


_Key: TypeAlias = Term | View | str
"""A value, with a constant in hexadecimal, so that -0.0 differs from 0.0 and NaN equals itself."""


class _Instruction(NamedTuple):
    name: str
    result: Term
    sources: list[_Key]


def _schedule(values: Sequence[Value]) -> tuple[list[_Instruction], list[_Key]]:
    """Return instructions in an order that they can run in, and what holds each of `values` after them."""
    instructions: list[_Instruction] = []
    scheduled: dict[Term, _Key] = {}
    rounded: dict[Term, Term] = {}

    def read(value: Value) -> _Key:
        """A narrow term is rounded as if it had been stored, so fusing changes no bits. A store rounds by itself."""
        if not isinstance(value, Term) or value.dtype not in NARROW:
            return visit(value)
        if value not in rounded:
            rounded[value] = _call(value.dtype)
            instructions.append(_Instruction(value.dtype, rounded[value], [visit(value)]))
        return rounded[value]

    def visit(value: Value) -> _Key:
        if not isinstance(value, Term):
            return value if isinstance(value, View) else float(value).hex()
        if value not in scheduled:
            operation = _in_operations(value)
            sources = [read(each) for each in operation.inputs]
            scheduled[value] = sources[0] if operation.name == "copy" else value
            if operation.name != "copy":
                instructions.append(_Instruction(operation.name, value, sources))
        return scheduled[value]

    return instructions, [visit(value) for value in values]


def assemble(values: Sequence[Value], outputs: Sequence[View]) -> Chain:
    """Return the chain that writes `values` to `outputs`. An output may be one of the leaves, but not overlap one."""
    instructions, results = _schedule(values)
    inputs = leaves(values)
    used = dict.fromkeys([*(key for instruction in instructions for key in instruction.sources), *results])
    constants = [key for key in used if isinstance(key, str)]
    bound: list[_Key] = [*inputs, *constants]
    slots = {key: len(outputs) + index for index, key in enumerate(bound)}
    first_register = len(outputs) + len(slots)

    def append_copy(source: _Key) -> Term:
        instructions.append(_Instruction("copy", _call("copy"), [source]))
        return instructions[-1].result

    # An operation writes straight to its output, unless that would overwrite a leaf which is still to be read.
    results = [append_copy(result) if isinstance(result, View) else result for result in results]
    position = {instruction.result: index for index, instruction in enumerate(instructions)}
    last_use = {source: index for index, instruction in enumerate(instructions) for source in instruction.sources}
    for index, (result, output) in enumerate(zip(results, outputs, strict=True)):
        read_until = max((last_use[view] for view in inputs if view.buffer is output.buffer), default=0)
        if not isinstance(result, Term) or result in slots or position[result] < read_until:
            last_use[result] = len(instructions)
            result = append_copy(result)
        slots[result] = index

    free = list(reversed(range(first_register, _SLOTS)))
    integers = [len(outputs)]
    for index, (name, result, sources) in enumerate(instructions):
        read = [slots[source] for source in sources]
        free += {slots[source] for source in sources if last_use[source] == index and slots[source] >= first_register}
        if first_register > _SLOTS or (result not in slots and not free):
            raise Unsupported(f"an elementwise chain holds at most {_SLOTS} values at once")
        if result not in slots:
            slots[result] = free.pop()
        integers += [_OPCODES[name], slots[result], *(read + read[:1] * 2)[:3]]
    return Chain([*outputs, *inputs], integers, [float.fromhex(key) for key in constants])


def dtype_of(value: Value) -> str:
    return str(value.dtype) if isinstance(value, Term | View | np.float64) else "float32"


def _precision(values: Sequence[Value]) -> str:
    """Return what the chain for `values` computes in. Those of its terms that need a precision must agree."""
    pending = list(values)
    seen: set[Value] = set()
    while pending:
        value = pending.pop()
        inputs = value.inputs if isinstance(value, Term) else ()
        if precision := precision_of([*map(dtype_of, inputs)], dtype_of(value)):
            return precision
        pending += [each for each in inputs if each not in seen]
        seen.update(inputs)
    return "float32"


def evaluate(
    program: Builder, shape: Sequence[int], values: Sequence[Value], into: Sequence[View | None] | None = None
) -> tuple[View, ...]:
    """Append one step that computes `values` at `shape`, and return a view of each.

    A result goes to its entry of `into`, or else to new memory that is laid out like the leaves.
    """
    targets = [None] * len(values) if into is None else into
    order = memory_order(shape, [*filter(None, targets), *leaves(values)])
    outputs = tuple(
        target or program.allocate(shape, dtype_of(value), order) for value, target in zip(values, targets, strict=True)
    )
    chain = assemble(values, outputs)
    views = merge_axes([view.broadcast(shape).permute(order) for view in chain.operands])
    program.emit("elementwise", _as_matrices(views), chain.integers, chain.constants, _precision(values))
    return outputs


def convert(program: Builder, x: View, dtype: str) -> View:
    """Return `x` in `dtype`, laid out alike. What is broadcast is converted once."""
    if x.dtype == dtype:
        return x
    distinct = [size if stride else minimum(size, 1) for size, stride in zip(x.shape, x.strides, strict=True)]
    return evaluate(program, distinct, [Term("astype", (x.restride(distinct, x.strides),), dtype)])[0].broadcast(
        x.shape
    )


def _as_matrices(views: list[View]) -> list[View]:
    """Give `views` two axes at least. If one of them is transposed, make its adjacent axis the rows."""
    rank = views[0].ndim
    if rank < 2:
        return [view.broadcast((1,) * (2 - rank) + view.shape) for view in views]
    for view in views:
        if view.strides[-1] > 1 and 1 in view.strides:
            return [each.swap(view.strides.index(1), -2) for each in views]
    return views
