"""Functions that run around a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True, eq=False)
class Hook:
    function: Callable[..., Any]
    before: bool


class RemovableHandle:
    """Takes a hook off its module, by `remove()` or at the end of a `with` block."""

    def __init__(self, module: Any, hook: Hook) -> None:
        self._module, self._hook = module, hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self._module._hooks = tuple(hook for hook in self._module._hooks if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def call_with_hooks(module: Any, hooks: tuple[Hook, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for hook in hooks:
        if hook.before and (replaced := hook.function(module, args)) is not None:
            args = replaced if isinstance(replaced, tuple) else (replaced,)
    output = module.forward(*args, **kwargs)
    for hook in hooks:
        if not hook.before and (replaced := hook.function(module, args, output)) is not None:
            output = replaced
    return output
