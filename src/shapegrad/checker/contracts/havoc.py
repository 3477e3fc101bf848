"""An object that is handed to a function need not be as its constructor left it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from shapegrad.checker.frontend.modules import Module, Namespace
from shapegrad.checker.frontend.survey import Changes
from shapegrad.checker.interp import declarations
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import forgotten
from shapegrad.checker.values.kinds import MISSING, OTHER_KEYS, UNKNOWN, Choice, Tensor, scalar_type
from shapegrad.checker.values.objects import Class, Instance
from shapegrad.checker.values.walking import reachable
from shapegrad.shapes.symbolic.sizes import symbol


def apply(frame: Frame, instance: Instance, *, is_argument: bool = False) -> None:
    """Forget the attributes that methods, or other code of the module, may have changed since. So for its parts."""
    # A model that is passed in may have been given a new head.
    replaced = frame.module.attributes_set_from_outside.keys() if is_argument else set[str]()
    frame.path.quiet += 1
    try:
        for value in [each for each in reachable([instance]) if type(each) is Instance]:
            if not value.cls.is_library:
                _forget_changes(frame, value)
            for name in replaced & value.attributes.keys():
                if isinstance(value.attributes[name], Instance):
                    frame.path.heap.store(value.attributes, name, UNKNOWN)
    finally:
        frame.path.quiet -= 1


def methods_of(cls: Class) -> Iterator[tuple[Module, ast.FunctionDef]]:
    for each in cls.lineage:
        if each.node is not None and isinstance(each.members, Namespace) and not each.is_library:
            yield from ((each.members.module, node) for node in each.node.body if isinstance(node, ast.FunctionDef))


def _forget_changes(frame: Frame, instance: Instance) -> None:
    modules = {each.members.module for each in instance.cls.lineage if isinstance(each.members, Namespace)}
    _allow_for(frame, instance, _changes_after_building(instance.cls))
    for module in modules:
        for name in () if module.is_library else module.attributes_set_from_outside.keys() & instance.attributes.keys():
            if not isinstance(instance.attributes[name], (Tensor, Instance)):
                _forget(frame, instance, name)


def _changes_after_building(cls: Class) -> list[Changes]:
    """What the constructor called has had its effect already."""
    if cls.changes is None:
        methods = [(method.name, module.changes_in(method)) for module, method in methods_of(cls)]
        building = ["__init__", "__post_init__"]
        for name in building:
            building += {called for other, each in methods if other == name for called in each.called} - {*building}
        cls.changes = [each for name, each in methods if name not in building and (each.assigned or each.mutated)]
    return cls.changes


def _allow_for(frame: Frame, instance: Instance, changes: Sequence[Changes]) -> None:
    heap, attributes = frame.path.heap, instance.attributes
    replaced = {name for each in changes for name in each.assigned - each.updated}
    for name in sorted({name for each in changes for name in each.assigned}):
        old = attributes.get(name)
        # A tensor that is updated from itself, such as a running mean, starts as the constructor made it.
        if name in replaced or not isinstance(old, Tensor) or _is_placeholder(old):
            _forget(frame, instance, name)
    for name in {name for each in changes for name in each.mutated}:
        old = attributes.get(name)
        if isinstance(old, List):
            heap.store(attributes, name, List(sequences.any_number_of(UNKNOWN)))
        elif isinstance(old, Table):
            heap.store(attributes, name, Table({OTHER_KEYS: UNKNOWN}))
        elif isinstance(old, Instance) and old.cls.is_library:
            heap.store(attributes, name, UNKNOWN)


def _is_placeholder(x: Tensor) -> bool:
    """An empty tensor is there to be joined to, and a single number to be broadcast."""
    return x.shape is not None and (0 in x.shape or all(size == 1 for size in x.shape))


def _forget(frame: Frame, instance: Instance, name: str) -> None:
    old, value = instance.attributes.get(name, UNKNOWN), declarations.attribute(frame, instance, name)
    if value is MISSING and old is None:
        value = declarations.or_none(instance, name, UNKNOWN)
    elif value is MISSING and scalar_type(old) == "int":
        value = symbol(name, "given", f"{instance.cls.name}:changed", least=None)
    elif value is MISSING:
        value = old if type(old) is Choice and old.options[-1] is UNKNOWN else forgotten(old)
    frame.path.heap.store(instance.attributes, name, value)
