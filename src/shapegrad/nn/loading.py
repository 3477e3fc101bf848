"""Matching saved tensors with a module's own, before any of them is changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import kind_of
from shapegrad.core.memory import is_writable, memory_of
from shapegrad.core.mode import no_grad
from shapegrad.core.storage import owner
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.io.errors import CheckpointError
from shapegrad.io.states import as_array
from shapegrad.ops.assignment import assign_


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict(..., strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


_RENAMED = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}
"""What norms' tensors were called in older files, and in those that came from TensorFlow."""


VALUES, SCALES = "_int8", "_scale"
"""What `nn.quantize` appends to a weight's name, for its two parts."""


class Match(NamedTuple):
    """A state that fits a module."""

    copies: list[tuple[Tensor, Array]]
    passed_over: IncompatibleKeys

    def load(self) -> IncompatibleKeys:
        with no_grad():
            for target, values in self.copies:
                assign_(target, wrap(values if values.dtype == target.dtype else values.astype(target.dtype)))
        return self.passed_over


def match_state(targets: Mapping[str, Tensor], state: Mapping[str, object], module: str, strict: bool) -> Match:
    """Pair `state` with `targets`, or raise an error that lists every misfit."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict takes a mapping from names to tensors, not {type(state).__name__}")
    copies: dict[int, tuple[str, Array]] = {}
    problems = []
    memories = {id(memory_of(target)) for target in targets.values()}
    for name, target in targets.items():
        if name not in state:
            continue
        try:
            values = as_array(state[name])
        except (TypeError, ValueError, RuntimeError) as error:
            problems.append(f"{name}: this {type(state[name]).__name__} cannot be read as an array: {error}")
            continue
        if misfit := _misfit(values, target):
            problems.append(f"{name}: {misfit}")
            continue
        if id(owner(values)) in memories:  # The module's own, which an earlier key could overwrite.
            values = values.copy()
        first_name, first_values = copies.setdefault(id(target), (name, values))
        if first_name != name and not _are_equal(values, first_values):
            problems.append(f"{name}: tied to {first_name} in the module, but their values differ")

    # Publishers store a tied weight under only one of its names.
    offered = {id(target) for name, target in targets.items() if name in state}
    missing = [name for name, target in targets.items() if id(target) not in offered and not _is_optional(name)]
    unexpected = [name for name in state if name not in targets]
    if strict:
        problems += [f"{name}: missing" for name in missing] + [f"{name}: unexpected" for name in unexpected]
        problems += _renaming_hints(missing, unexpected) + quantization_hints(missing, unexpected)
    if problems:
        raise CheckpointError("\n  ".join([f"the state does not fit {module}, so nothing was loaded:", *problems]))
    return Match([(targets[name], values) for name, values in copies.values()], IncompatibleKeys(missing, unexpected))


def renamed(state: Mapping[str, object], old: str, new: str) -> Mapping[str, object]:
    """Return `state` with the key `new` in the place of `old`, unless it has both."""
    if old not in state or new in state:
        return state
    return {new if name == old else name: value for name, value in state.items()}


def _are_equal(left: Array, right: Array) -> bool:
    # Comparing NaNs copies both arrays, so it comes last.
    return left is right or np.array_equal(left, right) or np.array_equal(left, right, equal_nan=True)


def _is_optional(name: str) -> bool:
    """Many published files are older than batch norm's counter, and PyTorch loads them strictly too."""
    return name.rpartition(".")[2] == "num_batches_tracked"


def quantization_hints(missing: list[str], unexpected: list[str]) -> list[str]:
    if not {f"{name}{VALUES}" for name in missing}.isdisjoint(unexpected):
        return ["hint: the state is of a quantized model; call nn.quantize on this one before loading"]
    if not {f"{name}{VALUES}" for name in unexpected}.isdisjoint(missing):
        return ["hint: the model is quantized, and the state is not; load it first, and call nn.quantize afterwards"]
    return []


def _renaming_hints(missing: list[str], unexpected: list[str]) -> list[str]:
    wanted = {name.rpartition(".")[2] for name in missing}
    parts = [str(name).rpartition(".") for name in unexpected]
    old = {last: _RENAMED[last] for _, _, last in parts if _RENAMED.get(last) in wanted}
    renamed = [f"{path}{dot}{old.get(last, last)}" for path, dot, last in parts]
    hints = [f"hint: {name!r} is an old name; rename it to {new!r} in the keys" for name, new in old.items()]
    return hints + _prefix_hint(missing, renamed)


def _prefix_hint(missing: list[str], unexpected: list[str]) -> list[str]:
    """Notice a state that was saved from a model around this one, or from a part of it."""
    for short, long, advice in ((missing, unexpected, "take {!r} off"), (unexpected, missing, "put {!r} before")):
        for name in map(str, long if short else ()):
            prefix = name.removesuffix(str(short[0]))
            if prefix != name and prefix.endswith(".") and {f"{prefix}{each}" for each in short} <= set(long):
                return [f"hint: {advice.format(prefix)} the keys"]
    return []


def _misfit(values: Array, target: Tensor) -> str:
    source, wanted = ("float32" if kind_of(each.dtype) == "f" else each.dtype for each in (values, target))
    if not (np.can_cast(source, wanted, "same_kind") or _converts_exactly(values, target)):
        return f"dtype {values.dtype} cannot be loaded into {target.dtype}"
    if values.shape != target.shape:
        hint = " (is it transposed?)" if values.shape[::-1] == target.shape else ""
        return f"shape {values.shape}, but the module has {target.shape}{hint}"
    return "" if is_writable(target) else "the module's tensor is read-only"


@np.errstate(invalid="ignore")
def _converts_exactly(values: Array, target: Tensor) -> bool:
    """Masks and counters are often published as floats."""
    return kind_of(values.dtype) in "iuf" and np.array_equal(values.astype(target.dtype), values)
