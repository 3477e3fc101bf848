"""Stand-ins for Python's numbers. They compute with their examples, and keep the formula.

They are no subclasses of `int` or `float`, so C code cannot read one behind its back. Every way out, such as
`__index__`, pins the number to its example.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from types import EllipsisType, FunctionType, NoneType
from typing import Any, TypeVar

from shapegrad.formulas.environment import Environment, leaves, mapped, with_terms
from shapegrad.shapes.symbolic import sizes
from shapegrad.shapes.symbolic.sizes import Dim, Poly, symbols_of

_N = TypeVar("_N")

_MEMOISING = ("<shapegrad guard>", "shapegrad.core.guards", "einops")
"""These look shapes up in a memo, and do without it where a size has no hash."""
_NO_NUMBERS = (tuple, list, str, slice, NoneType, EllipsisType)
_LARGEST_TERM = 16
"""Of monomials. A longer polynomial is slower than the steps that made it."""


def is_number(value: object) -> bool:
    """Tell whether a symbol can stand for `value`: an `int`, a `float`, or a real NumPy scalar."""
    kind = type(value)
    return kind is int or kind is float or (kind.__module__ == "numpy" and issubclass(kind, numbers.Real))


def symbolic(environment: Environment, term: Dim) -> Any:
    """Return the number that `term` stands for. Equal terms give one object."""
    if type(term) is not Poly:
        return term
    if (number := environment.memo.get(term)) is None:
        example = environment.example(term)
        kind = SymbolicInteger if hasattr(example, "__index__") else Symbolic
        number = environment.memo[term] = kind(environment, term, example)
    return number


def is_symbolic(value: object) -> bool:
    return type(value) in KINDS


def example(value: Any) -> Any:
    """Return `value` with each symbolic number's example, and note no condition. Only for what cannot alter results."""
    return mapped(lambda leaf: leaf._example if type(leaf) in KINDS else leaf, value)


def pinned(value: Any) -> Any:
    """Return `value` with plain numbers, on the condition that they stay the same."""
    return mapped(lambda leaf: leaf._pin() if type(leaf) in KINDS else leaf, value)


def are_identical(left: Sequence[Any], right: Sequence[Any]) -> bool:
    """Tell whether numbers are equal whatever the symbols are. Only for where "no" is always a safe answer."""
    if KINDS.isdisjoint(map(type, left)) and KINDS.isdisjoint(map(type, right)):
        return left == right
    return bool(to_terms(left) == to_terms(right))


def to_terms(value: Any) -> Any:
    """Return `value` with a polynomial for each symbolic number."""
    return mapped(lambda leaf: leaf._as_term() if type(leaf) in KINDS else leaf, value)


def from_terms(environment: Environment, value: Any) -> Any:
    return with_terms(lambda term: symbolic(environment, term), value)


def symbolic_in(value: Any) -> list[Any]:
    """Return the numbers in `value` that are more than their examples."""
    return [leaf for leaf in leaves(value) if type(leaf) in KINDS and leaf._is_live()]


def environment_of(value: Any) -> Environment | None:
    return next((number._environment for number in symbolic_in(value)), None)


def apply(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)` as a formula. The function is pure, and so are the other arguments."""
    environment = environment_of(arguments)
    try:
        result = function(*example(arguments))
    except Exception:
        pinned(arguments)  # The caller may handle the error, and would not meet it at other values.
        raise
    if environment is None:
        return result
    if not is_number(result) and type(result).__name__ not in ("bool", "range"):  # NumPy has a bool too.
        pinned(arguments)
        return result
    term = environment.define(function, to_terms(arguments), result)
    if is_number(result):
        return symbolic(environment, term)
    return environment.pin(term)


def counted(*bounds: Any) -> Iterable[Any]:
    """Return the items of `range(*bounds)`. Only how many they are is pinned."""
    count = len(range(*example(bounds)))
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    span, stride = (stop - start, step) if step > 0 else (start - stop, -step)
    if span > 0:
        pinned((span + stride - 1) // stride)
    return (start + index * step for index in range(count))


def minimum(*values: _N) -> _N:
    """Return the least of some numbers, without a condition on which that is."""
    return _extreme(min, 1, values)  # type: ignore[no-any-return]


def maximum(*values: _N) -> _N:
    return _extreme(max, -1, values)  # type: ignore[no-any-return]


def _extreme(function: Callable[..., Any], sign: int, values: tuple[Any, ...]) -> Any:
    if KINDS.isdisjoint(map(type, values)) or len(set(map(type, example(values)))) > 1:
        return function(values)  # Among numbers of several types, the choice is also one of a type.
    environment = environment_of(values)
    if environment is None or not all(type(each) is int for each in example(values)):
        return apply(function, values)
    least, *others = (sign * term for term in to_terms(values))
    for term in others:
        tests = [test for test in (operator.le, operator.ge) if test(environment.example(least - term), 0)]
        is_open = any(environment.turning_at_zero(least - term, test) for test in tests)
        least = sizes.minimum(least, term) if is_open else lesser(environment, least, term)
    if not symbols_of(least) <= environment.examples.keys():  # The algebra gives up on a very long term.
        return apply(function, values)
    return symbolic(environment, sign * least)


def lesser(environment: Environment, left: Dim, right: Dim) -> Dim:
    if environment.is_certain(right - left):
        return left
    return right if environment.is_certain(left - right) else sizes.minimum(left, right)


_POLYNOMIAL = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
_TESTS: dict[object, Callable[[Environment, Dim], bool]] = {
    operator.eq: Environment.is_zero,
    operator.ne: lambda environment, gap: not environment.is_zero(gap),
    operator.ge: Environment.is_nonnegative,
    operator.lt: lambda environment, gap: not environment.is_nonnegative(gap),
    operator.le: lambda environment, gap: environment.is_nonnegative(-gap),
    operator.gt: lambda environment, gap: not environment.is_nonnegative(-gap),
}


def _combine(environment: Environment, function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if type(example(left)) is not int or type(example(right)) is not int:
        return apply(function, left, right)
    first, second = to_terms(left), to_terms(right)
    if function in _TESTS:
        for symbol in environment.turning_at_zero(first - second, function) if environment.presumed else ():
            environment.branch_on_zero(symbol)
        return _TESTS[function](environment, first - second)
    if function is operator.pow and environment.is_nonnegative(second) and second in (1, 2, 3):
        return math.prod([left] * second)  # Below 0, the power would be a float.
    divides = function in (operator.floordiv, operator.mod)
    if function in _POLYNOMIAL and (not divides or environment.is_nonnegative(second - 1)):
        term = environment.simplified(function(first, second))
        if len(sizes.terms_of(term)) <= _LARGEST_TERM and symbols_of(term) <= environment.examples.keys():
            return symbolic(environment, term)
    return apply(function, left, right)


def _binary(function: Callable[[Any, Any], Any], answer: str, *, reflected: bool = False) -> Callable[..., Any]:
    """`answer` names the method that Python tries on the other operand."""

    def method(self: Symbolic, other: Any) -> Any:
        environment, kind = self._environment, type(other)
        if environment.thread != get_ident():
            return function(other, self._example) if reflected else function(self._example, other)
        if kind in KINDS and other._environment is not environment:
            other, kind = other._example, type(other._example)
        left, right = (other, self) if reflected else (self, other)
        if kind is int or kind in KINDS:
            key = function, reflected, id(self), other if kind is int else (id(other),)
            if (result := environment.memo.get(key)) is None:
                result = environment.memo[key] = _combine(environment, function, left, right)
            return result
        if kind is bool or is_number(other):
            return apply(function, left, right)
        if issubclass(kind, _NO_NUMBERS) or type(getattr(kind, answer, None)) is FunctionType:
            return NotImplemented  # A tensor, for one, takes the number as it is.
        return function(*pinned((left, right)))

    return method


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments: function(self._pin(), *arguments)


def _showing(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Symbolic, *arguments: Any) -> Any:
        return function(self._environment.show(self._term) if self._is_live() else self._example, *arguments)

    return method


def _rounding(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *digits: self if type(self._example) is int and not digits else apply(function, self, *digits)


class Symbolic:
    """A number that varies from call to call. `isinstance` takes it for its example's type."""

    __slots__ = ("_environment", "_example", "_term")

    def __init__(self, environment: Environment, term: Poly, example: Any) -> None:
        self._environment, self._term, self._example = environment, term, example

    def _is_live(self) -> bool:
        return self._environment.thread == get_ident()

    def _pin(self) -> Any:
        return self._environment.pin(self._term) if self._is_live() else self._example

    def _as_term(self) -> Any:
        return self._term if self._is_live() else self._example

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._example)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._example, name):
            raise AttributeError(f"{type(self._example).__name__!r} object has no attribute {name!r}")
        if name == "item":
            return lambda: apply(type(self._example.item()), self)
        if name in ("bit_length", "is_integer"):
            return lambda: apply(getattr(type(self._example), name), self)
        return getattr(self._example if name in ("dtype", "ndim", "shape") else self._pin(), name)

    def __hash__(self) -> int:
        if self._is_live() and str(sys._getframe(1).f_globals.get("__name__")).startswith(_MEMOISING):
            raise TypeError("a size that varies has no hash")
        return hash(self._pin())

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(is_symbolic(each) or is_number(each) for each in inputs):
            return apply(function, *inputs)
        return getattr(function, method)(*pinned(inputs), **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self._example), (self._pin(),)

    def __deepcopy__(self, memo: object) -> Symbolic:
        return self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __pos__(self) -> Symbolic:
        return self

    def __neg__(self) -> Any:
        return self * -1 if type(self._example) is int else apply(operator.neg, self)

    def __abs__(self) -> Any:
        return maximum(self, -self) if type(self._example) is int else apply(abs, self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    __add__, __radd__ = _binary(operator.add, "__radd__"), _binary(operator.add, "", reflected=True)
    __sub__, __rsub__ = _binary(operator.sub, "__rsub__"), _binary(operator.sub, "", reflected=True)
    __mul__, __rmul__ = _binary(operator.mul, "__rmul__"), _binary(operator.mul, "", reflected=True)
    __mod__, __rmod__ = _binary(operator.mod, "__rmod__"), _binary(operator.mod, "", reflected=True)
    __pow__, __rpow__ = _binary(operator.pow, "__rpow__"), _binary(operator.pow, "", reflected=True)
    __truediv__ = _binary(operator.truediv, "__rtruediv__")
    __rtruediv__ = _binary(operator.truediv, "", reflected=True)
    __floordiv__ = _binary(operator.floordiv, "__rfloordiv__")
    __rfloordiv__ = _binary(operator.floordiv, "", reflected=True)
    __eq__, __ne__ = _binary(operator.eq, "__eq__"), _binary(operator.ne, "__ne__")
    __lt__, __gt__ = _binary(operator.lt, "__gt__"), _binary(operator.gt, "__lt__")
    __le__, __ge__ = _binary(operator.le, "__ge__"), _binary(operator.ge, "__le__")
    __round__, __trunc__ = _rounding(round), _rounding(math.trunc)
    __floor__, __ceil__ = _rounding(math.floor), _rounding(math.ceil)
    __int__, __float__, __complex__ = _pinning(int), _pinning(float), _pinning(complex)
    __repr__, __str__, __format__ = _showing(repr), _showing(str), _showing(format)


class SymbolicInteger(Symbolic):
    __slots__ = ()

    __index__ = _pinning(operator.index)
    __and__, __rand__ = _binary(operator.and_, "__rand__"), _binary(operator.and_, "", reflected=True)
    __or__, __ror__ = _binary(operator.or_, "__ror__"), _binary(operator.or_, "", reflected=True)
    __xor__, __rxor__ = _binary(operator.xor, "__rxor__"), _binary(operator.xor, "", reflected=True)
    __lshift__, __rlshift__ = _binary(operator.lshift, "__rlshift__"), _binary(operator.lshift, "", reflected=True)
    __rshift__, __rrshift__ = _binary(operator.rshift, "__rrshift__"), _binary(operator.rshift, "", reflected=True)

    def __invert__(self) -> Any:
        return apply(operator.invert, self)


KINDS = frozenset({Symbolic, SymbolicInteger})
