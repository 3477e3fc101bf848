"""XLA cannot raise, so a program reports the first check that failed, and the host raises."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp


class Checks:
    def __init__(self) -> None:
        self.errors: list[Callable[[float], Exception]] = []
        """Each makes its check's exception from the value at fault."""
        self._passed: list[Any] = []
        self._culprits: list[Any] = []
        self._is_sound: Any = True
        self._choices: dict[int, tuple[Any, Any]] = {}
        """By its `id`, each result of `unless_failed` since the last check, with its old value."""

    def add(self, passed: Any, culprit: Any, error: Callable[[float], Exception]) -> None:
        self.errors.append(error)
        self._passed.append(passed)
        self._culprits.append(jnp.asarray(culprit, "float64"))
        self._is_sound &= passed
        self._choices.clear()

    def unless_failed(self, new: Any, old: Any) -> Any:
        """Return `new` if all checks so far have passed. The old buffers are donated, so nobody else can keep them."""
        if not self.errors or self._choices.get(id(new), (None, None))[1] is old:
            return new
        chosen = jnp.where(self._is_sound, new, old)
        self._choices[id(chosen)] = chosen, old
        return chosen

    def status(self) -> Any:
        """Return the number of the first check that failed, or -1, and the value at fault."""
        first = jnp.argmin(jnp.stack(self._passed))
        return jnp.stack([jnp.where(self._is_sound, -1, first), jnp.stack(self._culprits)[first]])
