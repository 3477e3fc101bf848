"""Errors as a path meets them: where each stands, and the notes that explain it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from shapegrad.checker.modules import Module
from shapegrad.checker.path import Frame, Path
from shapegrad.checker.report import Diagnostic, Location, Note
from shapegrad.checker.values.kinds import Site, Tensor, Value
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.errors import DTypeError
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.equalities import Setting
from shapegrad.shapes.symbolic.sizes import Dim, of_atom, terms_of
from shapegrad.shapes.symbolic.solver import Finding
from shapegrad.shapes.symbolic.witness import Witness, find_witness

_RESHAPES = ("reshape", "reshape_to", "reshape_as")


class Failure(NamedTuple):
    diagnostic: Diagnostic
    trail: tuple[Location, ...]
    """The calls in the user's code that lead to the error, outermost first."""
    module: Module
    """Where the trail ends."""
    sizes: tuple[Dim, ...]
    """Those that clash, in the symbols that are still free. None do in an error of rank or dtype."""
    among_fields: bool
    is_declared: bool
    """Whether one of the sizes is that of an annotation of the user's."""

    @property
    def is_among_constants(self) -> bool:
        """Whether the sizes clash whatever their symbols are, as `10*b` and `8*b` do."""
        return len(self.sizes) == 2 and len({tuple(terms_of(size)) for size in self.sizes}) == 1


def locate(path: str, node: ast.AST) -> Location:
    line, column = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
    if hasattr(node, "body") and isinstance(node, ast.stmt):
        return Location(path, line, column, line, column + 1)
    return Location(path, line, column, getattr(node, "end_lineno", line), getattr(node, "end_col_offset", column))


def instance_of(frame: Frame) -> Instance | None:
    """Return `self`, if the frame is a method's."""
    function = frame.function
    if function is None or function.owner is None or not function.node.args.args:
        return None
    value = frame.variables.get(function.node.args.args[0].arg)
    return value if isinstance(value, Instance) else None


def setting(frame: Frame, operands: Sequence[Value]) -> Setting:
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shapes = [x.shape for x in tensors if x.shape is not None and x.origin is None]
    methods = [each for each in frame.stack() if instance_of(each) is not None]
    return Setting(
        shapes,
        frame.path.shapes,
        frame.path.seen,
        [x.shape for x in tensors if x.shape is not None and x.origin is not None],
        in_layer=any(x.origin is not None for x in tensors) or any(each.module.is_library for each in methods),
        in_method=bool(methods),
        has_trial_sizes=frame.path.has_known_depth,
        named=frame.path.derived,
        vouched=frame.path.vouched,
        has_options=any(decision.selects for decision in frame.path.decisions.values()),
    )


def report(frame: Frame, finding: Finding, operands: Sequence[Value] = (), callee: Frame | None = None) -> None:
    """Record an error at the line that `frame` is evaluating. `callee` is the call whose arguments do not fit."""
    path = frame.path
    path.guesses += 1
    frames = [each for each in frame.stack() if not each.module.is_library][::-1]
    if path.doubt or not frames or (finding.code == "shape-reorder" and not _is_own_reshape(frame)):
        return
    if finding.among_fields and any(failure.among_fields for failure in path.failures):
        return  # It would follow from the equality that the first made up.
    witness = _on_this_path(path, finding.witness or {})
    if witness is None:
        return
    error = finding.error
    trail = tuple(locate(each.module.path, each.node) for each in frames)
    notes = [Note(trail[0], f"fails when {values}")] if (values := _spell_witness(witness)) else []
    for each, location in zip(frames[1:], trail[1:], strict=True):
        notes.append(Note(location, f"in `{each.function.name}`" if each.function else "here"))
    notes += _origins(callee or frame, operands)
    if error.hint:
        notes.append(Note(trail[0], error.hint))
    code = "shape-dtype" if isinstance(error, DTypeError) else finding.code
    diagnostic = Diagnostic(trail[0], code, "; ".join(filter(None, (error.cause, error.detail))), tuple(notes))
    sizes = tuple(map(path.facts.normal, finding.sizes))
    is_declared = callee is not None and not callee.module.is_library
    path.failures.append(Failure(diagnostic, trail, frames[-1].module, sizes, finding.among_fields, is_declared))


def _is_own_reshape(frame: Frame) -> bool:
    """A reshape is suspicious only in the names of the function that writes it."""
    caller = frame.caller
    if caller is None or frame.function is None or frame.function.name not in _RESHAPES:
        return False
    return not caller.module.is_library and caller.is_near


def _on_this_path(path: Path, witness: Witness) -> Witness | None:
    """Add the sizes that take this path's branches. Return None if none are found: nothing may get here."""
    if not path.forks:
        return witness
    facts = path.facts
    for name, value in witness.items():
        facts = facts.with_equal(of_atom(name), value)
    chosen = find_witness(facts, 1, path.forks)
    if chosen is None:
        return witness or None
    return dict(sorted({**chosen, **witness}.items()))


def _spell_witness(witness: Witness) -> str:
    named = {name.name: value for name, value in witness.items() if name.owner or name.kind not in ("opaque", "index")}
    return ", ".join(f"{name}={value}" for name, value in named.items())


def _origins(frame: Frame, operands: Sequence[Value]) -> list[Note]:
    """Say where the layer or the stored tensors that take part were made."""
    sites: dict[Site, str] = {}
    for each in frame.stack():
        instance = instance_of(each)
        if instance is not None and instance.origin is not None and each.function and each.function.name != "__init__":
            sites[instance.origin] = f"the {instance.cls.name} is built here"
            break
    for x in operands:
        if isinstance(x, Tensor) and x.origin is not None and x.shape is not None:
            sites.setdefault(x.origin, f"the tensor of shape {format_shape(x.shape)} is made here")
    return [Note(locate(*site), message) for site, message in sites.items()]
