"""Storing and restoring everything that a training run needs to go on."""

from __future__ import annotations

import copy
import operator
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Never, Protocol, TypeAlias

import numpy as np

from shapegrad.io import generators
from shapegrad.io.errors import CheckpointError, unreadable
from shapegrad.io.states import Unshared
from shapegrad.io.weights import PathLike
from shapegrad.ops.random import Generator


class Stateful(Protocol):
    """A module, an optimiser, a schedule, batches, or anything else with these two methods."""

    def state_dict(self) -> object: ...
    def load_state_dict(self, state_dict: Never, /) -> object: ...


if TYPE_CHECKING:
    Part: TypeAlias = Stateful | Generator | np.random.Generator | np.random.RandomState | random.Random


class Progress(NamedTuple):
    """The `step` and the `extra` that a checkpoint was saved with."""

    step: int
    extra: dict[str, object]


class _Access(NamedTuple):
    get: Callable[[], object]
    set: Callable[[Any], object]
    is_ours: bool = True
    """Whether `set` depends on no other part, and changes nothing if it raises."""
    check: Callable[[Any], object] | None = None
    """Raises if `set` would."""


def save_checkpoint(
    path: PathLike,
    model: Stateful,
    optimizer: Stateful | None = None,
    scheduler: Stateful | None = None,
    *,
    step: int = 0,
    extra: Mapping[str, object] | None = None,
    **others: Part,
) -> None:
    """Write the state of a run to one safetensors file, atomically, with the global random state.

    `others` are further objects with a `state_dict`, or random generators, each under a name of your choice. `extra`
    holds plain values: numbers, strings, tensors, and lists, tuples and dicts of them.
    """
    from shapegrad.io.format import write_checkpoint

    parts = _parts({"model": model, "optimizer": optimizer, "scheduler": scheduler, **others})
    states = {name: access.get() for name, access in (parts | _global_generators()).items()}
    write_checkpoint(Path(path), {"step": operator.index(step), "extra": dict(extra or {}), **states})


def load_checkpoint(
    path: PathLike,
    model: Stateful,
    optimizer: Stateful | None = None,
    scheduler: Stateful | None = None,
    *,
    random_state: bool = True,
    **others: Part,
) -> Progress:
    """Restore the given objects and the global random state, and return the saved `step` and `extra`.

    What the file holds besides is passed over. Raises `CheckpointError`, and changes nothing, if any part does not fit.
    """
    from shapegrad.io.format import read_checkpoint

    file = Path(path)
    parts = _parts({"model": model, "optimizer": optimizer, "scheduler": scheduler, **others})
    if random_state:
        parts |= _global_generators()
    states = read_checkpoint(file)
    step, extra = states.pop("step", None), states.pop("extra", None)
    if not (isinstance(step, int) and isinstance(extra, dict)):
        raise unreadable(file, "it is damaged: it has no step or no extra")
    if absent := [name for name in parts if name not in states]:
        held = ", ".join(name for name in states if "." not in name)
        raise unreadable(file, f"it holds no {' and no '.join(absent)}, only: {held}")
    _restore(parts, states, file)
    return Progress(step, extra)


def _restore(parts: Mapping[str, _Access], states: Mapping[str, object], file: Path) -> None:
    def attempt(action: Callable[[Any], object], name: str) -> None:
        state = states[name]
        try:
            action(Unshared(state) if parts[name].is_ours and isinstance(state, dict) else state)
        except CheckpointError as error:
            raise unreadable(file, f"{name}: {error}") from None
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise unreadable(file, f"{name}: the state does not fit: {error!r}") from error

    # What can be checked first is loaded last, and then needs no copy to go back to. That spares one of the model.
    may_reorder = all(access.is_ours for access in parts.values())
    checks = {name: access.check for name, access in parts.items() if access.check and may_reorder}
    for name, check in checks.items():
        attempt(check, name)
    before: list[tuple[_Access, object]] = []
    try:
        for name in sorted(parts, key=checks.__contains__):
            if name not in checks:
                before.append((parts[name], copy.deepcopy(parts[name].get())))
            attempt(parts[name].set, name)
    except BaseException:
        for access, state in reversed(before):
            with suppress(Exception):  # A part that refuses even its own state must not keep the others from theirs.
                access.set(state)
        raise


def _parts(named: Mapping[str, object]) -> dict[str, _Access]:
    for name in named:
        if not name.isidentifier() or name in ("step", "extra", "random_state"):
            raise TypeError(f"{name!r} cannot be the name of a part of a checkpoint")
    return {name: _access(name, part) for name, part in named.items() if part is not None}


def _access(name: str, part: Any) -> _Access:
    if generators.has_state(part):
        return _of_generator(part)
    if hasattr(part, "state_dict") and hasattr(part, "load_state_dict"):
        is_ours = str(getattr(part.load_state_dict, "__module__", "")).startswith("shapegrad.")
        return _Access(part.state_dict, part.load_state_dict, is_ours, getattr(part, "_require_fit", None))
    is_swapped = name == "model" and isinstance(part, str | Path)
    hint = "the path comes first" if is_swapped else "plain values go in extra={...}"
    raise TypeError(f"{name} is a {type(part).__name__}, which has no state_dict; {hint}")


def _global_generators() -> dict[str, _Access]:
    return {name: _of_generator(generator) for name, generator in generators.GLOBAL.items()}


def _of_generator(generator: object) -> _Access:
    return _Access(partial(generators.get_state, generator), partial(generators.set_state, generator))
