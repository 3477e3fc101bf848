"""What ops do at present: whether they record, on which back end, and who interprets them. Each thread has its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, ParamSpec, TypeVar, cast

from shapegrad.backends.eager import BACKENDS

if TYPE_CHECKING:
    from shapegrad.core.graph import Node
    from shapegrad.core.primitive import Primitive
    from shapegrad.core.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")


class Interpreter:
    """Gets each op before it runs, and hears of all else that happens to tensors.

    Tracing, `vmap`, anomaly detection and checkpointing each override some of these methods.
    """

    def process(self, primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> tuple[Tensor, ...]:
        """Return the results of an op. Its inputs are tensors and Python's numbers, not yet cast.

        The innermost interpreter gets the op. While this method runs only those outside it are active, and
        `primitive.proceed` hands the op to the next of them, or at last to its kernel.
        """
        return primitive.proceed(inputs, arguments)

    def shape_of(self, tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return what `tensor.shape` is to give, where the interpreters outside this one say `shape`."""
        return shape

    def recorded(self, node: Node, output: Tensor) -> None:
        """A node that no primitive made joined the graph. It is about to be that of `output`."""

    def recomputing(self) -> AbstractContextManager[None]:
        """Return the context in which a checkpoint runs its ops for the second time."""
        return nullcontext()

    def created(self, tensor: Tensor) -> None:
        """`sg.tensor` or a copy made `tensor` from Python data, on memory of its own."""

    def will_differentiate(self, node: Node) -> None:
        """Backward is about to run the gradient rule of `node`."""

    def differentiated(self, node: Node, gradients: Sequence[tuple[int, object]]) -> None:
        """The rule of `node` gave these gradients, by input. It gave none if it raised."""

    def will_read(self, tensor: Tensor, call: str) -> None:
        """Python is about to see the values of `tensor` through `call`, such as `"item()"`."""

    def will_rebind(self, tensor: Tensor, value: Tensor) -> None:
        """`tensor.data = value` is about to put `tensor` on the memory of `value`."""

    def may_move(self, tensor: Tensor) -> bool:
        """Tell whether a write may put `tensor` on new memory instead, if nothing else is on its own."""
        return False

    def will_set_requires_grad(self, tensor: Tensor) -> None:
        """The leaf `tensor` is about to start or stop requiring a gradient."""

    def will_get_grad(self, tensor: Tensor) -> None:
        """`tensor.grad` is about to be read."""

    def will_set_grad(self, tensor: Tensor, grad: Tensor | None) -> None:
        """`tensor.grad` is about to become `grad`."""

    def wrap_user_code(self, name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """Return what to call for a custom op's forward or backward, a function of tensors that may use NumPy."""
        return function


class Mode(NamedTuple):
    recording: bool = True
    backend: str = "native"
    interpreters: tuple[Interpreter, ...] = ()
    """From the outermost to the innermost."""


MODE = ContextVar("shapegrad.mode", default=Mode())  # noqa: B039
current_mode = MODE.get


class Scope:
    """Changes the mode inside a `with` block, or during each call of a function that it decorates."""

    def __init__(self, change: Callable[[Mode], Mode]) -> None:
        self._change = change

    def __enter__(self) -> None:
        outer = MODE.get()
        _OUTER.set((outer, _OUTER.get()))
        MODE.set(self._change(outer))

    def __exit__(self, *error: object) -> None:
        outer, rest = _OUTER.get()
        _OUTER.set(rest)
        MODE.set(outer)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
            with self:
                result = function(*args, **kwargs)
            return cast(R, self._resume_inside(result)) if inspect.isgenerator(result) else result

        return scoped

    def _resume_inside(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Keep the changed mode from leaking to the caller at each `yield`."""
        reply = None
        try:
            while True:
                with self:
                    item = generator.send(reply)
                reply = yield item
        except StopIteration as stop:
            return stop.value
        finally:
            with self:
                generator.close()


# The modes to go back to stay out of the Scope, so that one Scope can serve many threads and nest in itself.
_OUTER: ContextVar[Any] = ContextVar("shapegrad.outer_modes", default=None)
_NOT_RECORDING = Scope(lambda mode: Mode(False, mode.backend, mode.interpreters))
_RECORDING = Scope(lambda mode: Mode(True, mode.backend, mode.interpreters))


def no_grad() -> Scope:
    """Return a context manager, or decorator, under which ops record nothing for backward."""
    return _NOT_RECORDING


def enable_grad() -> Scope:
    """Return a context manager, or decorator, that undoes an enclosing `no_grad`."""
    return _RECORDING


def set_grad_enabled(enabled: bool, /) -> AbstractContextManager[None]:
    """Switch recording on or off in this thread now. Return a context manager that switches back on leaving."""
    outer = MODE.get()
    MODE.set(outer._replace(recording=bool(enabled)))
    return _Restoring(outer)


class _Restoring:
    def __init__(self, mode: Mode) -> None:
        self._mode = mode

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        MODE.set(self._mode)


def is_grad_enabled() -> bool:
    """Return whether ops record for backward in this thread."""
    return MODE.get().recording


def is_interpreted() -> bool:
    """Tell whether anything watches this thread's ops.

    Code that `sg.compile` follows asks this, and does not read the mode, which would become a guard that never holds.
    """
    return bool(MODE.get().interpreters)


def use_backend(name: Literal["native", "numpy"]) -> Scope:
    """Return a context manager, or decorator, under which ops run on the C core or on NumPy."""
    if name not in BACKENDS:
        raise ValueError(f"unknown back end {name!r}: choose {' or '.join(map(repr, BACKENDS))}")
    return Scope(lambda mode: mode._replace(backend=name))


def interpreting(interpreter: Interpreter) -> Scope:
    return Scope(lambda mode: mode._replace(interpreters=(*mode.interpreters, interpreter)))
