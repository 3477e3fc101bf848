"""The base class of layers and models."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from reprlib import recursive_repr
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar, overload

from numpy.typing import ArrayLike

from shapegrad.autograd.accumulation import clear_grad
from shapegrad.core.dtypes import DTypeLike, as_dtype, kind_of
from shapegrad.core.guards import guard_forward
from shapegrad.core.memory import host_values
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.graph.python.control import unobserved
from shapegrad.nn.hooks import Hook, RemovableHandle, call_with_hooks
from shapegrad.nn.loading import IncompatibleKeys, Match, match_state, renamed
from shapegrad.nn.parameter import Buffer, Parameter

_P = ParamSpec("_P")
_R_co = TypeVar("_R_co", covariant=True)
_T = TypeVar("_T")


class HasForward(Protocol[_P, _R_co]):
    def forward(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...


class _UnknownForward(Protocol):
    """Only `Module.forward` itself fits this, because it takes anything and returns `Any`."""

    def forward(self, *, unknown: None) -> _UnknownForward: ...


class Module:
    """A layer or a model: assign its parts in `__init__`, and compute in `forward`.

    Parameters, buffers and submodules are ordinary attributes. Calling a module has the signature of its `forward`,
    whose shape annotations are also checked at run time.
    """

    training: bool = True
    _buffer_persists: Mapping[str, bool] = {}
    _hook_chain: tuple[Hook, ...] = ()
    _former_names: Mapping[str, str] = {}
    """For each key that older files have for one of this module's tensors, today's."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        # The signature is open so that a `type[Module]`, such as a choice of norm, can be called with its sizes.
        if args or kwargs:
            raise TypeError(f"{type(self).__name__} passes arguments to Module.__init__, which takes none")
        self.training = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "forward" in vars(cls):
            cls.forward = guard_forward(vars(cls)["forward"], cls)  # type: ignore[method-assign]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's output. Every module that is called defines this."""
        raise NotImplementedError(f"{type(self).__name__} is called, but defines no forward")

    @overload
    def __call__(self: _UnknownForward, *args: object, **kwargs: object) -> Tensor: ...
    @overload
    def __call__(self: HasForward[_P, _R_co], *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...
    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._hook_chain:
            return call_with_hooks(self, self._hook_chain, args, kwargs)
        return self.forward(*args, **kwargs)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor:
            """An attribute that no line assigns was made by `register_buffer` or `register_parameter`."""

        def __setattr__(self, name: str, value: Any) -> None: ...

    else:

        def __setattr__(self, name, value):
            if isinstance(value, Buffer):
                self._buffer_persists = {**self._buffer_persists, name: value.persistent}
            elif not isinstance(value, Parameter | None) and unobserved(_has_parameter, self, name):
                raise TypeError(
                    f"{name} is a parameter, and a {type(value).__name__} in its place would not be trained; "
                    f"assign an nn.Parameter, or `del` the attribute first"
                )
            elif isinstance(value, Parameter):
                self._forget_buffer(name)
            super().__setattr__(name, value)

        def __delattr__(self, name):
            super().__delattr__(name)
            self._forget_buffer(name)

    def _forget_buffer(self, name: str) -> None:
        if name in self._buffer_persists:
            self._buffer_persists = {other: kept for other, kept in self._buffer_persists.items() if other != name}

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Keep a tensor that is not trained as the attribute `name`; in `state_dict` too if `persistent`."""
        require_member(name, tensor, Tensor)
        setattr(self, name, tensor)
        self._buffer_persists = {**self._buffer_persists, name: persistent}

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Assign a parameter to the attribute `name`."""
        require_member(name, param, Parameter)
        setattr(self, name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        """Assign a submodule to the attribute `name`."""
        require_member(name, module, Module)
        setattr(self, name, module)

    def register_forward_hook(
        self,
        hook: Callable[..., object],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after each call. A result other than None replaces the output.

        It runs after the other hooks unless `prepend`, and with `always_call` even if `forward` raises. `with_kwargs`
        makes it `hook(module, args, kwargs, output)`.
        """
        return self._add_hook(Hook(hook, "forward", with_kwargs, always_call), prepend)

    def register_forward_pre_hook(
        self, hook: Callable[..., object], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before each call. A result other than None replaces the arguments.

        `with_kwargs` makes it `hook(module, args, kwargs)`, which returns None or both.
        """
        return self._add_hook(Hook(hook, "forward_pre", with_kwargs), prepend)

    def _add_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        self._hook_chain = (hook, *self._hook_chain) if prepend else (*self._hook_chain, hook)
        return RemovableHandle(self, hook)

    def _members(self) -> Iterable[tuple[str, object]]:
        """Return everything that may be a parameter, a buffer or a submodule. Containers add their items."""
        return list(vars(self).items())

    def _own(self, kind: type[_T]) -> list[tuple[str, _T]]:
        return [(name, value) for name, value in self._members() if isinstance(value, kind)]

    def _own_parameters(self) -> list[tuple[str, Parameter]]:
        return [(name, value) for name, value in self._own(Parameter) if name not in self._buffer_persists]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return [(name, value) for name, value in self._own(Tensor) if name in self._buffer_persists]

    def _walk(self, path: str, ancestors: tuple[int, ...] = ()) -> Iterator[tuple[str, Module]]:
        yield path, self
        ancestors = (*ancestors, id(self))
        for name, child in self._own(Module):
            if id(child) in ancestors:
                raise ValueError(f"{_join(path, name)} is a module that contains it; keep such a link in a weakref")
            yield from child._walk(_join(path, name), ancestors)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield each direct submodule once, with its name."""
        return _distinct(self._own(Module))

    def children(self) -> Iterator[Module]:
        """Yield each direct submodule once."""
        return (module for _, module in self.named_children())

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """Yield this module and every module inside it, each with its dotted name."""
        return _distinct(self._walk(prefix)) if remove_duplicate else self._walk(prefix)

    def modules(self) -> Iterator[Module]:
        """Yield this module and every module inside it, each once."""
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted names. A tied one comes once, under its first name."""
        modules = self._walk(prefix) if recurse else [(prefix, self)]
        named = ((_join(path, name), value) for path, module in modules for name, value in module._own_parameters())
        return _distinct(named) if remove_duplicate else named

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted names."""
        modules = self._walk(prefix) if recurse else [(prefix, self)]
        named = ((_join(path, name), value) for path, module in modules for name, value in module._own_buffers())
        return _distinct(named) if remove_duplicate else named

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """Return the module with the dotted name `target`."""
        return _find(self._walk(""), target, f"{type(self).__name__} has no submodule")

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter with the dotted name `target`."""
        return _find(self.named_parameters(remove_duplicate=False), target, f"{type(self).__name__} has no parameter")

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer with the dotted name `target`."""
        return _find(self.named_buffers(remove_duplicate=False), target, f"{type(self).__name__} has no buffer")

    def _state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for path, module in self._walk(""):
            buffers = [(name, value) for name, value in module._own_buffers() if module._buffer_persists[name]]
            state.update((_join(path, name), value) for name, value in (*module._own_parameters(), *buffers))
        return state

    def state_dict(self) -> dict[str, Tensor]:
        """Return the parameters and persistent buffers by dotted name, detached but sharing the module's memory."""
        return {name: tensor.detach() for name, tensor in self._state().items()}

    def load_state_dict(self, state_dict: Mapping[str, Tensor | ArrayLike], strict: bool = True) -> IncompatibleKeys:
        """Copy saved values into this module's tensors, and return the keys that found no partner.

        Raises `CheckpointError`, and changes nothing, if a shape differs or, when `strict`, a key is missing or
        extra. Tied weights need only one of their names.
        """
        return self._match(state_dict, strict).load()

    def _require_fit(self, state: Mapping[str, object]) -> None:
        self._match(state, strict=True)

    def _match(self, state: Mapping[str, object], strict: bool) -> Match:
        for path, module in self._walk(""):
            for old, new in module._former_names.items():
                state = renamed(state, _join(path, old), _join(path, new))
        return match_state(self._state(), state, type(self).__name__, strict)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all inside it into training mode, or out of it, and return it."""
        if not isinstance(mode, bool):
            raise TypeError(f"the training mode is True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Turn off dropout and the update of running statistics, and return this module."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module inside this one, children before their parent, and return this module."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze every parameter that can have a gradient, and return this module."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad and kind_of(parameter.dtype) in "fc")
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or fill it with zeros."""
        for parameter in self.parameters():
            clear_grad(parameter, set_to_none)

    def to(self, dtype: DTypeLike) -> Self:
        """Convert the floating-point parameters and buffers in place, and return this module.

        The only device is `"cpu"`, which changes nothing.
        """
        if isinstance(dtype, str) and dtype == "cpu":
            return self
        if isinstance(dtype, str) and dtype.startswith(("cuda", "mps")):
            raise ValueError(f'shapegrad runs on the CPU, so the only device is "cpu", not {dtype!r}')
        target = as_dtype(dtype)
        if kind_of(target) not in "fc":
            raise TypeError(f"a module converts only to a float or complex dtype, not {target}")
        for tensor in (*self.parameters(), *self.buffers()):
            if tensor.dtype != target and kind_of(tensor.dtype) in ("f", kind_of(target)):
                gradient, tensor.grad = tensor.grad, None
                tensor.data = wrap(host_values(tensor).astype(target))
                if gradient is not None:
                    tensor.grad = wrap(host_values(gradient).astype(target))
        return self

    def cpu(self) -> Self:
        """Return this module, which is always on the CPU."""
        return self

    def half(self) -> Self:
        """Convert to float16, and return this module."""
        return self.to("float16")

    def bfloat16(self) -> Self:
        """Convert to bfloat16, and return this module."""
        return self.to("bfloat16")

    def float(self) -> Self:
        """Convert to float32, and return this module."""
        return self.to("float32")

    def double(self) -> Self:
        """Convert to float64, and return this module."""
        return self.to("float64")

    def extra_repr(self) -> str:
        """Return the settings that `repr` shows between the parentheses."""
        return ""

    @recursive_repr()
    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), self._describe_children()
        if not children and len(settings) <= 1:
            return f"{type(self).__name__}({''.join(settings)})"
        body = textwrap.indent("\n".join(settings + children), "  ")
        return f"{type(self).__name__}(\n{body}\n)"

    def _describe_children(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._own(Module)]


def _has_parameter(module: Module, name: str) -> bool:
    """Unobserved, or a compiled function would depend on each value that it overwrites."""
    return isinstance(vars(module).get(name), Parameter)


def require_member(name: object, value: object, kind: type) -> None:
    """Refuse a name that would make `state_dict` keys ambiguous, and a value that is neither None nor a `kind`."""
    if not isinstance(name, str) or not name or "." in name:
        raise ValueError(f"a name in a module must be a non-empty string without dots, not {name!r}")
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(named: Iterable[tuple[str, _T]]) -> Iterator[tuple[str, _T]]:
    seen = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value


def _find(named: Iterable[tuple[str, _T]], target: str, complaint: str) -> _T:
    for name, value in named:
        if name == target:
            return value
    raise AttributeError(f"{complaint} {target!r}")
