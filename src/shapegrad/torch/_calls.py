"""What stands between a caller and each function of the dialect. It costs nothing until a call fails."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar, cast

from numpy.linalg import LinAlgError

from shapegrad.core._spelling import Hinted
from shapegrad.core.spelling import is_unbound
from shapegrad.shapes.errors import RuleError
from shapegrad.shapes.keywords import STORAGE, respelled

if TYPE_CHECKING:
    import numpy as np

    from shapegrad.torch._tensor import Operand, Tensor

_P = ParamSpec("_P")
_Class = TypeVar("_Class", bound=type)


_FACTORS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
"""Older code passes these second, as in `p.add_(-lr, gradient)`."""


class Unsupported:
    """Stands for a constant of PyTorch's, such as `complex32`, that code may name but that no function takes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"torch.{self._name}"


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(f"shapegrad.torch does not support {what}")


def unary(op: Callable[..., Any]) -> Callable[[Tensor], Tensor]:
    """Return one of our ops as it is, with the dialect's types."""
    return op


def binary(op: Callable[..., Any]) -> Callable[[Operand, Operand | np.ndarray[Any, Any]], Tensor]:
    return op


def retyped(op: Callable[_P, Any]) -> Callable[_P, Tensor]:
    return op


def publish(module_name: str) -> None:
    """Wrap the functions in a module's `__all__`, register its `_SUBMODULES`, and have it explain what it lacks."""
    module = sys.modules[module_name]
    members = vars(module)
    for name in members.keys() & module.__all__:
        members[name] = published(members[name])
    for name in members.get("_SUBMODULES", "").split():
        sys.modules[f"{module_name}.{name}"] = module
        members.setdefault(name.partition(".")[0], module)
    members.setdefault("__getattr__", functools.partial(submodule, module_name))


def submodule(package: str, name: str) -> ModuleType:
    """Load a namespace at its first use."""
    path = f"{package}.{name}"
    is_package = "__path__" in vars(sys.modules[package])
    if path not in sys.modules and not (is_package and name.isidentifier() and importlib.util.find_spec(path)):
        lacking(package, name)
    module = vars(sys.modules[package])[name] = importlib.import_module(path)
    return module


def lacking(owner: str, name: str) -> NoReturn:
    raise AttributeError(str(unsupported(f"`{owner.removeprefix('shapegrad.')}.{name}`")))


def publish_class(cls: _Class) -> _Class:
    """Wrap the functions that a class itself defines."""
    for name, member in list(vars(cls).items()):
        if type(member) is FunctionType:
            type.__setattr__(cls, name, published(member))
    return cls


def published(value: Any) -> Any:
    function = value.__wrapped__ if type(value) is Hinted else value  # type: ignore[attr-defined]
    return _wrapped(function) if type(function) is FunctionType else value


@functools.cache
def _wrapped(function: FunctionType) -> Hinted:
    return Hinted(function, _recover, _reduce)


def _reduce(wrapper: Any) -> str | tuple[Any, ...]:
    is_in_its_place = wrapper.__globals__.get(wrapper.__qualname__) is wrapper
    return wrapper.__qualname__ if is_in_its_place else (published, (wrapper.__wrapped__,))


def _recover(function: Any, error: Exception, values: tuple[Any, ...], names: Sequence[str] = ()) -> Any:
    if isinstance(error, (RuleError, LinAlgError)):
        for value in values:
            if isinstance(value, Unsupported):
                raise unsupported(repr(value)) from None
        error.__class__ = _as_runtime_error(cast(Any, type(error)))
    elif type(error) is ValueError:  # A kernel's, about values. The class of a built-in error cannot be changed.
        raise _as_runtime_error(ValueError)(*error.args).with_traceback(error.__traceback__) from None
    elif is_unbound(error):
        count = len(values) - len(names)
        args, keywords = list(values[:count]), dict(zip(names, values[count:], strict=True))
        if (factor := _FACTORS.get(function.__name__.rstrip("_"))) and count > 2 and isinstance(args[1], int | float):
            return _wrapped(function)(args[0], *args[2:], **keywords, **{factor: args[1]})
        return _respelled(function, error, args, keywords)
    return error


@functools.cache
def _as_runtime_error(kind: Any) -> type[RuleError]:
    """PyTorch raises a RuntimeError for a bad shape, dtype or value. Whoever catches ours still does."""
    if issubclass(kind, RuntimeError):
        return kind
    members = {"__module__": kind.__module__, "__reduce__": lambda error: (_revived, (kind, *error.args))}
    return type(kind.__name__, (kind, RuntimeError), members)


def _revived(kind: Any, *args: str) -> RuleError:
    return _as_runtime_error(kind)(*args)


@functools.cache
def _keywords_of(function: FunctionType) -> frozenset[str]:
    parameters = inspect.signature(function).parameters.values()
    return frozenset([each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)])


def _respelled(function: Any, error: Exception, args: list[Any], keywords: dict[str, Any]) -> Any:
    """Make a call again without the keywords that PyTorch takes nearly everywhere, and our signatures leave out."""
    if (known := _keywords_of(function)).issuperset(keywords):
        return error
    args, keywords, others = respelled(known, args, keywords)
    out = others.pop("out", None)
    for name, value in others.items():
        if name not in STORAGE or isinstance(value, Unsupported) or (name == "pin_memory" and value):
            raise TypeError(str(unsupported(f"`{name}={value!r:.40}` in `{function.__name__}`"))) from None
    result = _wrapped(function)(*args, **keywords)
    return result if out is None else _stored(result, out)


def _stored(result: Any, out: Any) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), [_stored(each, target) for each, target in zip(result, out, strict=True)])
    return out._receive(result)
