"""Batching rules, found by an op's shape rule. So an op that joins a family is batched with no code of its own."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TypeAlias, TypeVar

from shapegrad.batching.operands import Mapped
from shapegrad.core.primitive import Primitive
from shapegrad.core.tensor import Tensor

Results: TypeAlias = Tensor | Sequence[Tensor | Mapped] | None
"""Each with the samples along axis 0, unless it is a `Mapped` that says otherwise. `None` declines the call."""
Rule: TypeAlias = Callable[..., Results]
"""`(op: Primitive, *inputs: Mapped, **arguments)`. Some input is batched, and the call is valid for one sample."""

_R = TypeVar("_R", bound=Rule)
_rules: dict[object, Rule] = {}


def batches(*families: Callable[..., object] | ModuleType) -> Callable[[_R], _R]:
    """Register a batching rule for the ops with these shape rules. A module stands for all of its other rules."""

    def register(rule: _R) -> _R:
        _rules.update({each.__name__ if isinstance(each, ModuleType) else each: rule for each in families})
        return rule

    return register


def rule_for(primitive: Primitive) -> Rule | None:
    return _rules.get(primitive.rule) or _rules.get(primitive.rule.__module__)
