"""Matching saved tensors with a module's own, before any of them is changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shapegrad.backends.reference import Array, owner
from shapegrad.core.mode import no_grad
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.io.errors import CheckpointError
from shapegrad.ops.assignment import assign_


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict(..., strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load_into(
    targets: Mapping[str, Tensor], state: Mapping[str, object], module: str, strict: bool
) -> IncompatibleKeys:
    """Copy `state` into `targets`, or raise an error that lists every misfit and leave them as they are."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict takes a mapping from names to tensors, not {type(state).__name__}")
    copies: dict[int, tuple[str, Array]] = {}
    problems = []
    memories = {id(owner(target._data)) for target in targets.values()}
    for name, target in targets.items():
        if name not in state:
            continue
        values = _as_array(state[name])
        if misfit := _misfit(values, target):
            problems.append(f"{name}: {misfit}")
            continue
        if id(owner(values)) in memories:  # The module's own, which an earlier key could overwrite.
            values = values.copy()
        first_name, first_values = copies.setdefault(id(target), (name, values))
        if first_name != name and not np.array_equal(values, first_values, equal_nan=True):
            problems.append(f"{name}: tied to {first_name} in the module, but their values differ")

    # Publishers store a tied weight under only one of its names.
    offered = {id(target) for name, target in targets.items() if name in state}
    missing = [name for name, target in targets.items() if id(target) not in offered and not _is_optional(name)]
    unexpected = [name for name in state if name not in targets]
    if strict:
        problems += [f"{name}: missing" for name in missing] + [f"{name}: unexpected" for name in unexpected]
        problems += _prefix_hint(missing, unexpected)
    if problems:
        raise CheckpointError("\n  ".join([f"the state does not fit {module}, so nothing was loaded:", *problems]))

    with no_grad():
        for name, values in copies.values():
            assign_(targets[name], wrap(values.astype(targets[name].dtype, copy=False)))
    return IncompatibleKeys(missing, unexpected)


def _is_optional(name: str) -> bool:
    """Many published files are older than batch norm's counter, and PyTorch loads them strictly too."""
    return name.rpartition(".")[2] == "num_batches_tracked"


def _prefix_hint(missing: list[str], unexpected: list[str]) -> list[str]:
    """Notice a state that was saved from a model around this one, or from a part of it."""
    for short, long, advice in ((missing, unexpected, "take {!r} off"), (unexpected, missing, "put {!r} before")):
        for name in map(str, long if short else ()):
            prefix = name.removesuffix(str(short[0]))
            if prefix != name and prefix.endswith(".") and {f"{prefix}{each}" for each in short} <= set(long):
                return [f"hint: {advice.format(prefix)} the keys"]
    return []


def _as_array(value: object) -> Array:
    return value._data if isinstance(value, Tensor) else np.asarray(value)


def _misfit(values: Array, target: Tensor) -> str:
    if not (np.can_cast(values.dtype, target.dtype, "same_kind") or _converts_exactly(values, target)):
        return f"dtype {values.dtype} cannot be loaded into {target.dtype}"
    if values.shape != target.shape:
        hint = " (is it transposed?)" if values.shape[::-1] == target.shape else ""
        return f"shape {values.shape}, but the module has {target.shape}{hint}"
    return "" if target._data.flags.writeable else "the module's tensor is read-only"


@np.errstate(invalid="ignore")
def _converts_exactly(values: Array, target: Tensor) -> bool:
    """Masks and counters are often published as floats."""
    return values.dtype.kind in "iuf" and np.array_equal(values.astype(target.dtype), values)
