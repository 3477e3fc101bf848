"""The same name is the same size: an axis is tied to an int argument, an attribute, a field or a record's axis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from shapegrad.checker.contracts.axes import SymbolicAxes
from shapegrad.checker.interp import attributes, classes, declarations
from shapegrad.checker.interp.bindings import names_in
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.lints import name as name_lint
from shapegrad.checker.values.annotations import Signature, axes_in
from shapegrad.checker.values.kinds import Value
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.symbolic.sizes import Dim, Poly, is_vague


def tie(frame: Frame, axes: SymbolicAxes, signature: Signature) -> None:
    """Add each tie to the path's facts. A name that only the result has is bound too."""
    path, sizes = frame.path, axes.bindings.sizes
    written = [axis for hint in (*signature.parameters.values(), signature.result) for axis in axes_in(hint)]
    plain = [axis.text for axis in written if axis.kind == "named" and not axis.variadic]
    in_formulas = [name for axis in written if axis.kind == "symbolic" for name in names_in(axis)]
    tied = set()
    for name in dict.fromkeys((*plain, *in_formulas)):
        size = namesake(frame, name, axes.of_records.get(name))
        if size is None or (name in sizes and is_vague(sizes[name])):
            continue
        tied.add(name)
        if name not in plain:  # Nothing else gives it a meaning.
            path.learn(frame, path.facts.with_equal(sizes.setdefault(name, size), size), "tie")
        elif path.consult("ties"):
            path.learn(frame, path.facts.with_equal(sizes.setdefault(name, axes.size(name)), size), "tie")
    if in_formulas and path.is_annotated:
        name_lint.check_formulas(frame, signature, tied | {name for name in in_formulas if _is_given(frame, name)})


def _is_given(frame: Frame, name: str) -> bool:
    return name in frame.variables or bool(frame.module.namespace.bindings(name))


def namesake(frame: Frame, name: str, in_record: Dim | None = None) -> Dim | None:
    """Return the size that goes by `name` nearest to a function, unless several of that nearness disagree."""
    instance = frame.instance()
    arguments = [value for value in frame.variables.values() if value is not instance]
    levels: list[Iterable[Value]] = [[frame.variables.get(name)], [in_record], _in_configs(frame, arguments, name)]
    if instance is not None:
        given = instance.arguments or {}
        levels.append([declarations.axes_of_record(frame, instance).get(name)])
        levels.append([_field(frame, instance, name), given.get(name)])
        levels.append(_in_configs(frame, (*given.values(), *instance.attributes.values()), name))
    for values in levels:
        sizes = [value for value in values if _is_a_size(value)]
        if sizes:
            return sizes[0] if all(frame.path.facts.is_equal(sizes[0], size) for size in sizes) else None
    return None


def _in_configs(frame: Frame, values: Iterable[Value], name: str) -> Iterator[Value]:
    for value in values:
        if isinstance(value, Instance) and name in value.attributes and classes.is_config(frame, value.cls):
            yield _field(frame, value, name)


def _field(frame: Frame, instance: Instance, name: str) -> Value:
    return attributes.read(frame, instance, name) if name in instance.attributes else None


def _is_a_size(value: Value) -> bool:
    """A constant below 2 is far more often an axis or a switch."""
    return not is_vague(value) if type(value) is Poly else type(value) is int and value > 1
