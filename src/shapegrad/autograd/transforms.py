"""Functions that turn a function into its derivative."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, TypeVar, overload

from shapegrad.autograd.differentiation import Argnums, RecordedCall, named_after
from shapegrad.autograd.structures import filled
from shapegrad.autograd.vmap import vmap
from shapegrad.core.dtypes import kind_of
from shapegrad.core.tensor import Tensor
from shapegrad.ops.creation import eye, ones_like
from shapegrad.ops.manipulation import reshape
from shapegrad.shapes.errors import DTypeError, ShapeError

P = ParamSpec("P")
R = TypeVar("R")
A = TypeVar("A")


@overload
def grad(f: Callable[P, Tensor], argnums: int = 0, *, has_aux: Literal[False] = False) -> Callable[P, Tensor]: ...
@overload
def grad(
    f: Callable[P, Tensor], argnums: tuple[int, ...], *, has_aux: Literal[False] = False
) -> Callable[P, tuple[Tensor, ...]]: ...
@overload
def grad(f: Callable[P, tuple[Tensor, A]], argnums: Argnums = 0, *, has_aux: bool) -> Callable[P, tuple[Any, A]]: ...
def grad(f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False) -> Callable[P, Any]:
    """Return a function that takes the arguments of `f` and gives the gradient of its scalar result.

    The gradient is that for the positional argument `argnums`, with its shape and dtype; a tuple of positions gives a
    tuple of gradients. An argument that is a list, tuple, dict or dataclass of tensors gives the same structure.
    Nothing is updated, and calls nest to any order. With `has_aux`, `f` returns `(scalar, aux)`, and the new function
    `(gradient, aux)`.
    """

    def gradient(*args: P.args, **kwargs: P.kwargs) -> Any:
        call = RecordedCall("grad", f, args, kwargs, argnums, has_aux=has_aux)
        return call.with_aux(_gradient(call))

    return named_after(f, gradient)


@overload
def value_and_grad(
    f: Callable[P, Tensor], argnums: int = 0, *, has_aux: Literal[False] = False
) -> Callable[P, tuple[Tensor, Tensor]]: ...
@overload
def value_and_grad(
    f: Callable[P, Tensor], argnums: tuple[int, ...], *, has_aux: Literal[False] = False
) -> Callable[P, tuple[Tensor, tuple[Tensor, ...]]]: ...
@overload
def value_and_grad(
    f: Callable[P, tuple[Tensor, A]], argnums: Argnums = 0, *, has_aux: bool
) -> Callable[P, tuple[tuple[Tensor, A], Any]]: ...
def value_and_grad(f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False) -> Callable[P, tuple[Any, Any]]:
    """Return a function that gives `(f(...), gradient)` from one call of `f`. The arguments are those of `sg.grad`."""

    def both(*args: P.args, **kwargs: P.kwargs) -> tuple[Any, Any]:
        call = RecordedCall("grad", f, args, kwargs, argnums, has_aux=has_aux)
        gradient = _gradient(call)
        return call.with_aux(call.released(call.result)), gradient

    return named_after(f, both)


def _gradient(call: RecordedCall) -> Any:
    y = call.result
    if not isinstance(y, Tensor):
        hint = "; for a pair of a scalar and other results, pass has_aux=True" if isinstance(y, tuple) else ""
        raise TypeError(f"grad: the function must return a tensor, not {type(y).__name__}{hint}")
    if y.numel() != 1:
        raise ShapeError(f"grad: the function must return a scalar, not shape {y.shape}")
    if kind_of(y.dtype) != "f":
        raise DTypeError(f"grad: the function must return a real float, not {y.dtype}")
    return call.like_arguments(call.pull_back([(y, None)], retain_graph=False))


@overload
def vjp(
    f: Callable[..., R], *primals: Any, has_aux: Literal[False] = False
) -> tuple[R, Callable[[R], tuple[Any, ...]]]: ...
@overload
def vjp(
    f: Callable[..., tuple[R, A]], *primals: Any, has_aux: Literal[True]
) -> tuple[R, Callable[[R], tuple[Any, ...]], A]: ...
def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Return `f(*primals)`, and a function from a cotangent like that result to a tuple of each primal's gradient.

    That function may be called any number of times. With `has_aux`, `f` returns `(result, aux)`, and `aux` comes third.
    """
    call = RecordedCall("vjp", f, primals, {}, tuple(range(len(primals))), has_aux=has_aux)

    def pull_back(cotangent: Any) -> Any:
        return call.like_arguments(call.pull_back(call.paired(call.result, cotangent, "cotangent", "the result")))

    return call.with_aux(call.released(call.result), pull_back)


@overload
def jvp(
    f: Callable[..., R], primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: Literal[False] = False
) -> tuple[R, R]: ...
@overload
def jvp(
    f: Callable[..., tuple[R, A]], primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: Literal[True]
) -> tuple[R, R, A]: ...
def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], *, has_aux: bool = False) -> Any:
    """Return `f(*primals)`, and how fast that changes as the primals move along `tangents`, in the same structure.

    `primals` and `tangents` are tuples of the same structure and shapes. With `has_aux`, `f` returns `(result, aux)`,
    and `aux` comes third.
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp: the primals and the tangents are tuples with one item for each argument, such as `(x,)`")
    call = RecordedCall("jvp", f, primals, {}, tuple(range(len(primals))), has_aux=has_aux)
    pairs = call.paired(call.like_arguments(call.inputs), tangents, "tangent", "primals")
    result = call.released(call.result)
    changes = call.transposed()([(index, tangent) for index, (_, tangent) in enumerate(pairs)])
    return call.with_aux(result, filled(call.result, changes))


def jacobian(
    f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False, mode: Literal["reverse", "forward"] = "reverse"
) -> Callable[P, Any]:
    """Return a function that gives the derivative of each element of the result of `f` for each of an argument.

    Its shape is `(*result.shape, *argument.shape)`. For structures, that of the result holds that of the argument.
    The work grows with the size of the result, or with `mode="forward"` with that of the argument. `argnums` and
    `has_aux` are as in `sg.grad`.
    """
    if mode not in ("reverse", "forward"):
        raise ValueError(f"jacobian: mode must be 'reverse' or 'forward', not {mode!r}")

    def derivatives(*args: P.args, **kwargs: P.kwargs) -> Any:
        call = RecordedCall("jacobian", f, args, kwargs, argnums, has_aux=has_aux)
        blocks = _by_rows(call) if mode == "reverse" else _by_columns(call)
        return call.with_aux(filled(call.result, map(call.like_arguments, blocks)))

    return named_after(f, derivatives)


def hessian(f: Callable[P, Any], argnums: Argnums = 0, *, has_aux: bool = False) -> Callable[P, Any]:
    """Return a function that gives the second derivatives of `f`: `(*result.shape, *argument.shape, *argument.shape)`.

    It is the Jacobian of the Jacobian, with the arguments of `sg.jacobian`.
    """
    return jacobian(jacobian(f, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


def _by_rows(call: RecordedCall) -> list[list[Tensor]]:
    """Return the Jacobian of each output for each input."""

    def rows(y: Tensor, cotangent: Tensor) -> list[Tensor]:
        return call.pull_back([(y, cotangent)])

    _require_real(call.outputs, "the result", "take its real and imaginary parts, or use mode='forward'")
    blocks = []
    for y in call.outputs:
        found = _for_each_element(functools.partial(rows, y), y, 0)
        blocks.append([reshape(each, (*y.shape, *x.shape)) for each, x in zip(found, call.inputs, strict=True)])
    return blocks


def _by_columns(call: RecordedCall) -> list[list[Tensor]]:
    def columns(index: int, tangent: Tensor) -> list[Tensor]:
        return push_forward([(index, tangent)])

    _require_real(call.inputs, "the argument", "pass its real and imaginary parts, or use mode='reverse'")
    push_forward = call.transposed()
    found = [_for_each_element(functools.partial(columns, index), x, -1) for index, x in enumerate(call.inputs)]
    return [
        [reshape(each[index], (*y.shape, *x.shape)) for each, x in zip(found, call.inputs, strict=True)]
        for index, y in enumerate(call.outputs)
    ]


def _for_each_element(product: Callable[[Tensor], list[Tensor]], x: Tensor, axis: int) -> list[Tensor]:
    """Apply a linear function to each tensor like `x` that has a single 1, and join the results on `axis`."""
    if x.ndim == 0:
        return product(ones_like(x))
    count = x.numel()
    # A checkpoint may draw its random numbers again, which are those of the one recorded call.
    return vmap(product, 0, axis, randomness="same")(reshape(eye(count, dtype=x.dtype), (count, *x.shape)))


def _require_real(tensors: Sequence[Tensor], what: str, cure: str) -> None:
    for x in tensors:
        if kind_of(x.dtype) != "f":
            hint = cure if x.dtype.kind == "c" else "return other results with has_aux=True"
            raise DTypeError(f"jacobian: {what} must be a real float, not {x.dtype}", hint=hint)
