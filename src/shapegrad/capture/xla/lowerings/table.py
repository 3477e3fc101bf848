"""Finds a primitive's lowering by its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

from shapegrad.capture.xla.checks import Checks
from shapegrad.shapes.dtypes import NARROW

Array: TypeAlias = Any
"""One of JAX's arrays, which while a function is traced is a tracer."""
_F = TypeVar("_F", bound=Callable[..., Any])


class Unsupported(Exception):
    """A lowering cannot serve this use of its op. The message completes the op's name."""


class Call(NamedTuple):
    """What a lowering knows of its op, besides the inputs and arguments."""

    name: str
    shape: tuple[int, ...]
    """Of the first result, if there is one."""
    dtype: str
    checks: Checks

    def require(self, valid: Array, kind: type[Exception], message: str, values: Array = None) -> None:
        """Have the call raise unless all is `valid`. The first of `values` that is not replaces `{}` in `message`."""
        if not valid.size:
            return
        culprit = 0 if values is None else jnp.broadcast_to(values, valid.shape).ravel()[jnp.argmin(valid)].real
        spell = float if values is not None and jnp.issubdtype(values.dtype, jnp.inexact) else int

        def error(found: float) -> Exception:
            return kind(f"{spell(found)}".join(message.rsplit("{}", 1)))

        self.checks.add(valid.all(), culprit, error)


class Lowering(NamedTuple):
    function: Callable[..., Any]
    """`(call, *inputs, **arguments)` gives the results, and then the new value of each input that the op writes.

    They need not have their final dtypes.
    """
    varying: tuple[str, ...]
    """The arguments whose numbers may be inputs of the program. For each value of any other, XLA compiles anew."""
    takes_narrow: bool = False
    """Whether it gets float16 and bfloat16 as they are, although its op computes. Others get them in float32."""
    in_turn: bool = False
    """Whether the inputs after the first are runs of `width`, or of 1, which the op serves one after another.

    `function` gets one run at a time, so where two share memory, the later sees what the earlier wrote.
    """


LOWERINGS: dict[str, Lowering] = {}


def lowering(
    *names: str, varying: tuple[str, ...] = (), takes_narrow: bool = False, in_turn: bool = False
) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        LOWERINGS.update(dict.fromkeys(names, Lowering(function, varying, takes_narrow, in_turn)))
        return function

    return register


def plainly(functions: Mapping[str, Callable[..., Any]], *, varying: tuple[str, ...] = ()) -> None:
    """Register functions that take only the inputs and arguments."""

    def without_call(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda call, /, *inputs, **arguments: function(*inputs, **arguments)

    LOWERINGS.update({name: Lowering(without_call(each), varying) for name, each in functions.items()})


def is_traced(number: object) -> bool:
    """Tell whether a number among the arguments is an input of the program."""
    return isinstance(number, jax.Array)


def like(x: Array, number: Any) -> Array:
    """Return a number in the real dtype of `x`, so that a float64 one does not widen what it meets."""
    return jnp.asarray(number, jnp.finfo(x.dtype).dtype)


def widened(x: Array) -> Array:
    return x.astype("float32") if x.dtype.name in NARROW else x


def is_integer(x: Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.integer))
