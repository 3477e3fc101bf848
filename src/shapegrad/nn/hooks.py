"""Functions that run around a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, eq=False)
class Hook:
    function: Callable[..., Any]
    event: str
    """`"forward_pre"` or `"forward"`. The PyTorch dialect has more."""
    with_kwargs: bool = False
    always_call: bool = False


class RemovableHandle:
    """Takes a hook off its module, by `remove()` or at the end of a `with` block."""

    def __init__(self, module: Any, hook: Hook) -> None:
        self._module, self._hook = module, hook

    @property
    def id(self) -> int:
        """A number that tells this hook from the module's others."""
        return id(self._hook)

    def remove(self) -> None:
        """Stop calling the hook."""
        self._module._hook_chain = tuple(hook for hook in self._module._hook_chain if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def call_with_hooks(module: Any, hooks: tuple[Hook, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pending, output = [hook for hook in hooks if hook.event == "forward"], None
    try:
        for hook in hooks:
            if hook.event == "forward_pre" and (replaced := _run(hook, module, args, kwargs)) is not None:
                args, kwargs = replaced if hook.with_kwargs else (replaced, kwargs)
                args = args if isinstance(args, tuple) else (args,)
        output = module.forward(*args, **kwargs)
        while pending:
            if (replaced := _run(pending.pop(0), module, args, kwargs, output)) is not None:
                output = replaced
    except Exception:
        for hook in pending:
            if hook.always_call:
                _run(hook, module, args, kwargs, output)
        raise
    return output


def _run(hook: Hook, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *output: Any) -> Any:
    return hook.function(module, args, kwargs, *output) if hook.with_kwargs else hook.function(module, args, *output)
