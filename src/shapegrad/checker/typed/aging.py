"""An object that is handed to a function need not be as its constructor left it."""

from __future__ import annotations

import ast

from shapegrad.checker.modules import Namespace
from shapegrad.checker.path import Frame
from shapegrad.checker.survey import Changes
from shapegrad.checker.typed import matching
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import forgotten
from shapegrad.checker.values.kinds import MISSING, OTHER_KEYS, UNKNOWN, Run, Tensor, Value
from shapegrad.checker.values.objects import Instance


def age(frame: Frame, instance: Instance, *, is_argument: bool = False) -> None:
    """Forget the attributes that methods, or other code of the module, may have changed since. Parts age too."""
    seen: set[int] = set()
    pending: list[Value] = [instance]
    for value in pending:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Instance):
            _age_attributes(frame, value)
            if is_argument:
                _forget_replaced_layers(frame, value)
            pending += value.attributes.values()
        elif isinstance(value, (tuple, List, Table, Run)):
            pending += value.items if isinstance(value, Run) else value.values() if isinstance(value, Table) else value


def _age_attributes(frame: Frame, instance: Instance) -> None:
    for cls in instance.cls.lineage:
        if cls.node is None or not isinstance(cls.members, Namespace) or cls.is_library:
            continue
        module = cls.members.module
        for method in cls.node.body:
            # What the constructor called has had its effect already.
            is_method = isinstance(method, ast.FunctionDef) and method.name not in ("__init__", "__post_init__")
            if is_method and method not in frame.path.entered:
                _allow_for(frame, instance, module.changes_in(method))
        for name in module.attributes_set_from_outside.intersection(instance.attributes):
            if not isinstance(instance.attributes[name], (Tensor, Instance)):
                _forget(frame, instance, name)


def _allow_for(frame: Frame, instance: Instance, changes: Changes) -> None:
    heap, attributes = frame.path.heap, instance.attributes
    for name in changes.assigned:
        old = attributes.get(name)
        # A tensor that is updated from itself, such as a running mean, starts as the constructor made it.
        if not (name in changes.updated and isinstance(old, Tensor) and not _is_placeholder(old)):
            _forget(frame, instance, name)
    for name in changes.mutated:
        old = attributes.get(name)
        if isinstance(old, List):
            heap.store(attributes, name, List(sequences.any_number_of(UNKNOWN)))
        elif isinstance(old, Table):
            heap.store(attributes, name, Table({OTHER_KEYS: UNKNOWN}))
        elif isinstance(old, Instance) and old.cls.is_library:
            heap.store(attributes, name, UNKNOWN)


def _forget_replaced_layers(frame: Frame, instance: Instance) -> None:
    """A model that is passed in may have been given a new head."""
    for name in frame.module.attributes_set_from_outside.intersection(instance.attributes):
        if isinstance(instance.attributes[name], Instance):
            frame.path.heap.store(instance.attributes, name, UNKNOWN)


def _is_placeholder(x: Tensor) -> bool:
    """An empty tensor is there to be joined to, and a single number to be broadcast."""
    return x.shape is not None and (0 in x.shape or all(size == 1 for size in x.shape))


def _forget(frame: Frame, instance: Instance, name: str) -> None:
    declared = matching.declared_attribute(frame, instance, name)
    old = instance.attributes.get(name, UNKNOWN)
    frame.path.heap.store(instance.attributes, name, forgotten(old) if declared is MISSING else declared)
