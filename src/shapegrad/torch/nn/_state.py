"""A module's state, saved and loaded one module at a time, so that each may override its part."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.io.errors import CheckpointError
from shapegrad.io.states import as_array
from shapegrad.nn import module as ours
from shapegrad.nn import parameter as our_parameter
from shapegrad.nn.hooks import Hook, RemovableHandle
from shapegrad.nn.loading import quantization_hints
from shapegrad.ops.assignment import assign_
from shapegrad.ops.conversion import astype
from shapegrad.torch._tensor import adopt
from shapegrad.torch.nn.parameter import Parameter, is_lazy

_EXTRA = "_extra_state"


class StateError(CheckpointError, RuntimeError):
    """A state that does not fit a module."""


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class Stateful(ours.Module):
    """The half of the dialect's `Module` that deals with `state_dict`."""

    _version = 1

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in self._hooks_for("save_pre"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._own(Stateful):
            child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._hooks_for("save"):
            if (replaced := hook(self, destination, prefix, metadata)) is not None:
                destination = replaced
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else adopt(tensor.detach())
        if type(self).get_extra_state is not Stateful.get_extra_state:
            destination[prefix + _EXTRA] = self.get_extra_state()

    def _own_state(self) -> dict[str, Tensor]:
        """Return this module's saved tensors, with those of the children that know nothing of PyTorch's protocol."""
        buffers = [(name, value) for name, value in self._own_buffers() if self._buffer_persists[name]]
        state: dict[str, Tensor] = dict([*self._own_parameters(), *buffers])
        for path, child in self._own(ours.Module):
            if not isinstance(child, Stateful):
                state.update((f"{path}.{name}", tensor) for name, tensor in child._state().items())
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict takes a mapping from names to tensors, not {type(state_dict).__name__}")
        keys, errors = IncompatibleKeys([], []), list[str]()
        metadata = getattr(state_dict, "_metadata", None) or {}

        def load(module: Stateful, state: dict[str, Any], prefix: str) -> None:
            local = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            module._load_from_state_dict(state, prefix, local, True, *keys, errors)
            for name, child in module._own(Stateful):
                inner = f"{prefix}{name}."
                load(child, {key: value for key, value in state.items() if key.startswith(inner)}, inner)
            for hook in module._hooks_for("load"):
                hook(module, keys)

        load(self, OrderedDict(state_dict), "")
        for word, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and names:
                errors.insert(0, f"{word} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names) + ".")
        if errors:
            errors += quantization_hints(*keys)
            raise StateError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors]))
        return keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for hook in self._hooks_for("load_pre"):
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        for old, new in self._former_names.items():
            if prefix + old in state_dict:
                state_dict.setdefault(prefix + new, state_dict.pop(prefix + old))
        targets = self._own_state()
        for name, target in targets.items():
            if prefix + name in state_dict:
                assigns = local_metadata.get("assign_to_params_buffers", False)
                if misfit := self._load_tensor(name, target, state_dict[prefix + name], assigns):
                    error_msgs.append(misfit.format(key=prefix + name))
            elif strict and name != "num_batches_tracked":  # Many published files are older than that counter.
                missing_keys.append(prefix + name)
        expected = set(targets)
        if type(self).set_extra_state is not Stateful.set_extra_state:
            expected.add(_EXTRA)
            if prefix + _EXTRA in state_dict:
                self.set_extra_state(state_dict[prefix + _EXTRA])
            elif strict:
                missing_keys.append(prefix + _EXTRA)
        children = tuple([f"{prefix}{name}." for name, _ in self._own(Stateful)])
        for key in state_dict if strict else ():
            if key.startswith(prefix) and key[len(prefix) :] not in expected and not key.startswith(children):
                unexpected_keys.append(key)

    def _load_tensor(self, name: str, target: Any, value: Any, assigns: bool) -> str:
        """Return what is wrong, if anything, with a place for the `{key}`."""
        if is_lazy(value):
            return ""
        if not isinstance(value, Tensor):
            if not hasattr(value, "shape"):
                return f"{{key}} must be a tensor, not a {type(value).__name__}"
            value = wrap(as_array(value))
        if is_lazy(target):
            target.materialize(value.shape)
        if target.ndim == 0 and value.shape == (1,):
            value = value[0]
        if value.shape != target.shape:
            return f"size mismatch for {{key}}: the state has {value.shape}, and the module {target.shape}."
        if assigns:
            path, _, name = name.rpartition(".")
            if isinstance(target, our_parameter.Parameter):
                value = value if isinstance(value, our_parameter.Parameter) else Parameter(value, False)
                value.requires_grad_(target.requires_grad)
            setattr(
                self.get_submodule(path), name, value if isinstance(value, our_parameter.Parameter) else adopt(value)
            )
        else:
            with no_grad():
                assign_(target, astype(value, target.dtype, copy=False))
        return ""

    def get_extra_state(self) -> Any:
        raise RuntimeError(f"{type(self).__name__} defines no get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{type(self).__name__} defines no set_extra_state")

    def _hooks_for(self, event: str) -> list[Callable[..., Any]]:
        return [hook.function for hook in self._hook_chain if hook.event == event]

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self._add_hook(Hook(hook, "save_pre"))

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self._add_hook(Hook(hook, "save"))

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self._add_hook(Hook(hook, "load_pre"))

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        return self.register_load_state_dict_pre_hook(hook if with_module else functools.partial(_without_module, hook))

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return self._add_hook(Hook(hook, "load"))


def _without_module(hook: Callable[..., Any], module: object, *arguments: Any) -> None:
    """Unlike a closure, a partial of this is copied and pickled with its module."""
    hook(*arguments)
