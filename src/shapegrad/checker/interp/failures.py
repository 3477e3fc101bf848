"""Errors as a path meets them: where each stands, and the notes that explain it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from shapegrad.checker.interp import hooks, losses, wording
from shapegrad.checker.interp.path import Frame, Path
from shapegrad.checker.report import Diagnostic, Location, Note
from shapegrad.checker.values.kinds import Site, Tensor, Value
from shapegrad.checker.values.objects import Function
from shapegrad.shapes.errors import DTypeError, ShapeError
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.equalities import Setting
from shapegrad.shapes.symbolic.sizes import Dim, of_atom, terms_of
from shapegrad.shapes.symbolic.solver import Finding
from shapegrad.shapes.symbolic.witness import Witness, find_witness

_MAX_CALLS_SHOWN = 3


class Failure(NamedTuple):
    diagnostic: Diagnostic
    trail: tuple[Location, ...]
    """The calls in the user's code that lead to the error, outermost first."""
    node: ast.AST
    """The first of those."""
    functions: tuple[Function | None, ...]
    """The function in which each of those calls stands."""
    sizes: tuple[Dim, ...]
    """Those that clash, in the symbols that are still free. None do in an error of rank or dtype."""
    relates: tuple[Dim, Dim] | None
    """As a `Finding` has it."""
    is_declared: bool
    """Whether one of the sizes is that of an annotation of the user's."""

    @property
    def is_error(self) -> bool:
        """Whether the code raises, as opposed to being legal and hardly meant."""
        return self.diagnostic.code in ("shape", "shape-dtype", "shape-narrow")

    @property
    def is_among_constants(self) -> bool:
        """Whether the sizes clash whatever their symbols are, as `10*b` and `8*b` do."""
        return len(self.sizes) == 2 and len({tuple(terms_of(size)) for size in self.sizes}) == 1


def locate(path: str, node: ast.AST) -> Location:
    line, column = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
    if hasattr(node, "body") and isinstance(node, ast.stmt):
        return Location(path, line, column, line, column + 1)
    return Location(path, line, column, getattr(node, "end_lineno", line), getattr(node, "end_col_offset", column))


def setting(frame: Frame, operands: Sequence[Value]) -> Setting:
    path, tensors = frame.path, [operand for operand in operands if isinstance(operand, Tensor)]
    stored = [x.shape for x in tensors if x.shape is not None and x.origin is not None]
    return Setting(
        [x.shape for x in tensors if x.shape is not None and x.origin is None],
        stored,
        path.shapes,
        path.seen,
        in_layer=bool(stored) or any(each.is_library and each.instance() for each in frame.stack()),
        unparsed=path.unparsed,
        is_annotated=path.is_annotated,
        lengths=path.lengths,
    )


def report(frame: Frame, finding: Finding, operands: Sequence[Value] = (), callee: Frame | None = None) -> None:
    """Record an error at the line that `frame` is evaluating. `callee` is the call whose arguments do not fit."""
    path = frame.path
    path.guesses += 1
    if finding.relates and any(failure.relates for failure in path.failures):
        return  # It would follow from the equality that the first made up.
    failure = None if path.suppressing else describe(frame, finding, operands, callee)
    if failure is not None:
        path.failures.append(failure)
    else:
        losses.lose(frame, f"{{}} fails if it is reached ({finding.error.cause})")


def refuse_example(frame: Frame, message: Value = None) -> bool:
    """Report what raises for another reason than a shape rule, if an example is certain to get there. Tell if it is."""
    user, path = frame.user(), frame.path
    if user is None or not user.is_example or path.merging or path.decisions or path.losses:
        return False
    name = frame.function.title if frame.function else "the call"
    report(frame, Finding(ShapeError(message if type(message) is str else f"{name} refuses an argument")))
    return True


def lint(frame: Frame, code: str, cause: str, detail: str, hint: str) -> None:
    """Record what is legal, but hardly meant."""
    if failure := suspicion(frame, code, cause, detail, hint):
        frame.path.failures.append(failure)


def suspicion(frame: Frame, code: str, cause: str, detail: str, hint: str) -> Failure | None:
    """Return a lint's finding, for one that is reported only if nothing clears it later."""
    return None if frame.path.suppressing else describe(frame, Finding(ShapeError(cause, detail, hint), code))


def describe(
    frame: Frame, finding: Finding, operands: Sequence[Value] = (), callee: Frame | None = None
) -> Failure | None:
    """Return a finding with its place and its notes, or None if no sizes are found that lead there."""
    path, error = frame.path, finding.error
    frames = [each for each in frame.stack() if not each.is_library][::-1]
    witness = _on_this_path(path, finding.witness or {}) if frames and not path.facts.is_contradictory() else None
    if witness is None:
        return None
    trail = tuple(locate(each.module.path, each.node) for each in frames)
    notes = [Note(trail[0], f"fails when {values}")] if (values := _spell_witness(witness)) else []
    for each, location in [*zip(frames, trail, strict=True)][1:][-_MAX_CALLS_SHOWN:]:
        notes.append(Note(location, f"in `{each.function.name}`" if each.function else "here"))
    notes += _origins(callee or frame, operands)
    cure = hooks.HINTS[finding.code](frames[0], finding) if finding.code in hooks.HINTS else ""
    notes += [Note(trail[0], hint) for hint in (error.hint, cure) if hint]
    code = "shape-dtype" if isinstance(error, DTypeError) else finding.code
    message = wording.in_users_names("; ".join(filter(None, (error.cause, error.detail))), frames)
    return Failure(
        Diagnostic(trail[0], code, message, tuple(notes)),
        trail,
        frames[0].node,
        tuple(each.function for each in frames),
        tuple(map(path.facts.normal, finding.sizes)),
        finding.relates,
        is_declared=callee is not None and not callee.is_library,
    )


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
        instance = each.instance()
        if instance is not None and instance.origin is not None and each.function and each.function.name != "__init__":
            sites[instance.origin] = f"the {instance.cls.name} is built here"
            break
    for x in operands:
        if isinstance(x, Tensor) and x.origin is not None and x.shape is not None:
            sites.setdefault(x.origin, f"the tensor of shape {format_shape(x.shape)} is made here")
    return [Note(locate(*site), message) for site, message in sites.items()]
