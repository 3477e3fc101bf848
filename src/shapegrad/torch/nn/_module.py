"""`torch.nn.Module`.

Members are plain attributes where that shows no difference, so reading one costs nothing. But as in PyTorch, only what
was registered is a member, and in the order of its registration.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, overload

from shapegrad.core import tensor as core
from shapegrad.core.dtypes import DTypeLike, kind_of
from shapegrad.core.memory import array_of
from shapegrad.core.mode import is_grad_enabled, no_grad
from shapegrad.nn import module as ours
from shapegrad.nn import parameter as our_parameter
from shapegrad.nn.hooks import Hook, RemovableHandle, call_with_hooks
from shapegrad.ops.creation import empty
from shapegrad.torch._tensor import Tensor, adopt
from shapegrad.torch._types import Device, require_cpu
from shapegrad.torch.nn._backward_hooks import BackwardTap
from shapegrad.torch.nn._registries import Hooks, Members, registry
from shapegrad.torch.nn._state import Stateful
from shapegrad.torch.nn.parameter import Parameter

_P = ParamSpec("_P")
_R = TypeVar("_R")

_KINDS: dict[str, type] = {"parameter": our_parameter.Parameter, "buffer": core.Tensor, "module": ours.Module}
_REGISTERS = (our_parameter.Parameter, our_parameter.Buffer, ours.Module)
"""What becomes a member by being assigned."""


class Module(Stateful):
    call_super_init = False
    _registered: Mapping[str, str] = {}
    """The kind of each member."""
    _hidden: Mapping[str, Any] = {}
    """The members that are no plain attributes, because the class has that name too or `_intercepts`."""
    _intercepts = False
    """Whether the class has its own `__getattr__`, which in PyTorch sees each reading of a member."""

    _parameters: MutableMapping[str, Any] = registry(Members, "parameter")
    _buffers: MutableMapping[str, Any] = registry(Members, "buffer")
    _modules: MutableMapping[str, Any] = registry(Members, "module")
    _forward_pre_hooks: MutableMapping[int, Any] = registry(Hooks, "forward_pre")
    _forward_hooks: MutableMapping[int, Any] = registry(Hooks, "forward")
    _backward_pre_hooks: MutableMapping[int, Any] = registry(Hooks, "backward_pre")
    _backward_hooks: MutableMapping[int, Any] = registry(Hooks, "backward")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if self.call_super_init:
            super(ours.Module, self).__init__(*args, **kwargs)
            args, kwargs = (), {}
        super().__init__(*args, **kwargs)
        for name in self._registered:  # A second call starts afresh.
            delattr(self, name)
        if self._intercepts:  # Such code often looks there.
            vars(self).update(_parameters=self._parameters, _buffers=self._buffers, _modules=self._modules)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super(ours.Module, cls).__init_subclass__(**kwargs)  # Ours would guard `forward`, which PyTorch does not.
        _, *overrides = [base.__module__ for base in reversed(cls.__mro__) if "__getattr__" in vars(base)]
        cls._intercepts = bool(overrides) and not any(name.startswith("shapegrad.") for name in overrides)

    @overload
    def __call__(self: ours.HasForward[_P, core.Tensor], *args: _P.args, **kwargs: _P.kwargs) -> Tensor: ...
    @overload
    def __call__(self: ours.HasForward[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._hook_chain:
            return self.forward(*args, **kwargs)
        hooks = self._hook_chain
        if any(hook.event.startswith("backward") for hook in hooks) and is_grad_enabled():
            tap = BackwardTap(self, hooks)
            hooks = (*hooks, Hook(tap.enter, "forward_pre"), Hook(tap.leave, "forward"))
        return call_with_hooks(self, hooks, args, kwargs)

    _call_impl = __call__

    # Members

    def __getattr__(self, name: str) -> Any:
        """Subclasses that add attributes of their own fall back on this."""
        if name in self._hidden:
            return self._hidden[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            if not isinstance(value, _REGISTERS):
                if name in self._registered:
                    self._add_member(name, value, self._registered[name])
                else:
                    object.__setattr__(self, name, value)
            elif isinstance(value, our_parameter.Buffer):
                self.register_buffer(name, value, value.persistent)
            else:
                Module._put_member(self, name, value, _kind_by_type(value))

        def __delattr__(self, name):
            if name in self._hidden:
                self._hidden = _without(self._hidden, name)
                self._forget_buffer(name)
            else:
                super().__delattr__(name)
            if name in self._registered:
                self._registered = _without(self._registered, name)

    def _note_member(self, name: str, kind: str) -> None:
        if self._registered.get(name) != kind:
            self._registered = {**self._registered, name: kind}
            if kind == "buffer":
                self._buffer_persists = {**self._buffer_persists, name: True}
            else:
                self._forget_buffer(name)

    def _put_member(self, name: str, value: Any, kind: str) -> None:
        """Make any value a member, such as a computed tensor in the place of a parameter."""
        self._note_member(name, kind)
        if self._intercepts or (kind == "module" and hasattr(type(self), name)):
            vars(self).pop(name, None)
            self._hidden = {**self._hidden, name: value}
        else:
            object.__setattr__(self, name, value)

    def _kind_of(self, name: str, value: object) -> str:
        return self._registered.get(name) or _kind_by_type(value)

    def _members(self) -> Iterable[tuple[str, object]]:
        values = {**vars(self), **self._hidden} if self._hidden else vars(self)
        return [(name, values[name]) for name in self._registered if name in values]

    def _own_parameters(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self._own(core.Tensor) if self._kind_of(name, value) == "parameter"]

    def _add_member(self, name: str, value: object, kind: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the name of a {kind} must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"the name of a {kind} must be a non-empty string without dots, not {name!r}")
        _require_kind(name, value, kind)
        self._put_member(name, value, kind)

    def register_parameter(self, name: str, param: our_parameter.Parameter | None) -> None:
        self._add_member(name, param, "parameter")

    def register_buffer(self, name: str, tensor: core.Tensor | None, persistent: bool = True) -> None:
        self._add_member(name, tensor, "buffer")
        self._buffer_persists = {**self._buffer_persists, name: persistent}

    def add_module(self, name: str, module: ours.Module | None) -> None:
        self._add_member(name, module, "module")

    def register_module(self, name: str, module: ours.Module | None) -> None:
        self.add_module(name, module)

    def set_submodule(self, target: str, module: ours.Module, strict: bool = False) -> None:
        if not target:
            raise ValueError("set_submodule needs the name of a submodule")
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        setattr(self.get_submodule(path), name, module)

    @property
    def _non_persistent_buffers_set(self) -> frozenset[str]:
        return frozenset(name for name, persists in self._buffer_persists.items() if not persists)

    def _walk(self, path: str, ancestors: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
        """A module may hold one that contains it."""
        yield path, self
        ancestors = (*ancestors, id(self))
        for name, child in self._own(ours.Module):
            if id(child) not in ancestors:
                yield from child._walk(f"{path}.{name}" if path else name, ancestors)

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        named: Iterator[Any] = super().named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        return named if memo is None else (each for each in named if each[1] not in memo)

    if TYPE_CHECKING:

        def parameters(self, recurse: bool = True) -> Iterator[Parameter]: ...
        def buffers(self, recurse: bool = True) -> Iterator[Tensor]: ...
        def children(self) -> Iterator[Module]: ...
        def modules(self) -> Iterator[Module]: ...
        def named_children(self) -> Iterator[tuple[str, Module]]: ...
        def get_submodule(self, target: str) -> Module: ...
        def get_parameter(self, target: str) -> Parameter: ...
        def get_buffer(self, target: str) -> Tensor: ...
        def apply(self, fn: Callable[[Module], object]) -> Self: ...
        def named_parameters(
            self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
        ) -> Iterator[tuple[str, Parameter]]: ...
        def named_buffers(
            self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
        ) -> Iterator[tuple[str, Tensor]]: ...

    def _get_name(self) -> str:
        return type(self).__name__

    # Hooks

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        return self._add_hook(Hook(hook, "backward"), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        return self._add_hook(Hook(hook, "backward_pre"), prepend)

    def register_backward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """The same as the full hook. PyTorch's shows the inputs of the module's last op, and is deprecated for that."""
        return self.register_full_backward_hook(hook)

    # Conversions

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Self:
        for _, child in self._own(ours.Module) if recurse else ():
            if isinstance(child, Module):
                child._apply(fn)
            else:
                Module._apply(child, fn)  # type: ignore[type-var]
        with no_grad():
            for _, parameter in self._own_parameters():
                gradient, converted = parameter.grad, fn(adopt(parameter.detach()))
                if array_of(converted) is not array_of(parameter):
                    parameter.data = converted
                    parameter.grad = None if gradient is None else fn(adopt(gradient.detach()))
        for name, buffer in self._own_buffers():
            if (converted := fn(buffer if isinstance(buffer, Tensor) else adopt(buffer.detach()))) is not buffer:
                setattr(self, name, converted)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        kwargs.pop("memory_format", None)
        # A dtype that was asked for is one that differs from at least one of two.
        half, double = (adopt(empty(0, dtype=dtype)).to(*args, **kwargs).dtype for dtype in ("float16", "float64"))
        if half != double:
            return self
        if kind_of(half) not in "fc":
            raise TypeError(f"a module converts only to a float or complex dtype, not {half}")
        return self._apply(lambda tensor: tensor.to(half) if kind_of(tensor.dtype) in "fc" else tensor)

    def _to_float(self, dtype: DTypeLike) -> Self:
        return self._apply(lambda tensor: tensor.to(dtype=dtype) if kind_of(tensor.dtype) == "f" else tensor)

    def half(self) -> Self:
        return self._to_float("float16")

    def bfloat16(self) -> Self:
        return self._to_float("bfloat16")

    def cuda(self, device: Device = None) -> Self:
        require_cpu("cuda")
        return self

    def share_memory(self) -> Self:
        return self._apply(lambda tensor: tensor.share_memory_())

    def to_empty(self, *, device: Device, recurse: bool = True) -> Self:
        require_cpu(device)
        return self

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Leave the module eager. `torch.compile(module)` returns a compiled one."""

    def float(self) -> Self:
        return self._to_float("float32")

    def double(self) -> Self:
        return self._to_float("float64")

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda tensor: tensor.type(dst_type))


def _without(entries: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {other: value for other, value in entries.items() if other != name}


def _kind_by_type(value: object) -> str:
    return "parameter" if isinstance(value, our_parameter.Parameter) else "module"


def _require_kind(name: str, value: object, kind: str) -> None:
    if value is not None and not isinstance(value, _KINDS[kind]):
        raise TypeError(f"cannot assign a {type(value).__name__} as {kind} {name!r}: it takes a {kind}, or None")
