"""`shape-name`: a name that does not mean what it says."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shapegrad.checker.interp import failures, hooks
from shapegrad.checker.interp.bindings import names_in
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.path import Frame, Path
from shapegrad.checker.report import Note
from shapegrad.checker.values.annotations import Shaped, Signature, axes_in
from shapegrad.checker.values.kinds import Tensor, Value
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.equalities import ONE_NAME
from shapegrad.shapes.symbolic.sizes import Symbol, as_atom, symbols_of
from shapegrad.shapes.symbolic.spelling import sides_of

CODE = "shape-name"


def of_ties(tied: Sequence[Failure], untied: Sequence[Failure], path: Path) -> list[Failure]:
    """Return the failures of a path. Only those that also show without its ties keep the code `shape`."""
    standing = {each.trail for each in untied if each.diagnostic.code == "shape"}
    ties = [sides_of(condition.step) for condition in path.conditions if condition.role == "tie"]
    return [
        _as_broken_tie(each, ties) if each.diagnostic.code == "shape" and each.trail not in standing else each
        for each in tied
    ]


def _as_broken_tie(failure: Failure, ties: Sequence[tuple[Value, Value]]) -> Failure:
    involved = {name for size in failure.sizes for name in symbols_of(size)}
    names = [f"`{axis}`" for axis, size in ties if symbols_of(size) & involved or size in failure.sizes]
    subject = " and ".join(names or [f"`{axis}`" for axis, _ in ties][:2])
    message = f"this reads {subject} in the annotation as the int, field or record's axis of that name"
    note = Note(failure.trail[0], f"{message}; mend the line, or rename the axis if another size is meant")
    diagnostic = failure.diagnostic
    notes = [each for each in diagnostic.notes if each.message != ONE_NAME]
    return failure._replace(diagnostic=diagnostic._replace(code=CODE, notes=(*notes, note)))


def check_formulas(frame: Frame, signature: Signature, tied: set[str]) -> None:
    """Report each name in an expression that no axis has, and that is not `tied` to anything."""
    axes = [axis for hint in (*signature.parameters.values(), signature.result) for axis in axes_in(hint)]
    bound = {axis.text for axis in axes if axis.kind == "named"} | tied
    for axis in axes:
        for name in names_in(axis) if axis.kind == "symbolic" else ():
            if name not in bound:
                import difflib

                close = difflib.get_close_matches(name, sorted(bound), n=1)
                hint = f"did you mean `{close[0]}`?" if close else f"name an axis `{name}`, or write a value in braces"
                failures.lint(frame, CODE, f'nothing binds `{name}` in "{axis.text}"', "", hint)


def _on_call(callee: Frame) -> None:
    """A tensor that is transposed in the call itself is meant to stand that way."""
    caller, function = callee.caller, callee.function
    assert caller is not None and function is not None and function.signature is not None
    signature = function.signature
    for parameter, hint in signature.parameters.items():
        x = callee.variables[parameter]
        if not isinstance(hint, Shaped) or type(x) is not Tensor or x.shape is None or len(x.shape) != len(hint.axes):
            continue
        swapped = list(_swapped_names(hint, x))
        if (
            swapped
            and any(x is each for each in caller.variables.values())
            and _order_matters(callee, signature, swapped)
        ):
            cause = f'{function.title}: {parameter} has shape {format_shape(x.shape)}, but is annotated "{hint.text}"'
            cure = "transpose the argument; if this order is meant, give the axes other names on one side"
            failures.lint(caller, CODE, cause, f"{' and '.join(swapped)} have changed places", cure)


def _swapped_names(hint: Shaped, x: Tensor) -> Iterator[str]:
    atoms = [as_atom(size) for size in x.shape or ()]
    actual = [atom.name if isinstance(atom, Symbol) and atom.kind == "axis" else "" for atom in atoms]
    moved = [
        (axis.text, name)
        for axis, name in zip(hint.axes, actual, strict=True)
        if axis.kind == "named" and axis.text != name
    ]
    if sorted(ours for ours, _ in moved) == sorted(theirs for _, theirs in moved):
        yield from (ours for ours, _ in moved)


def _order_matters(callee: Frame, signature: Signature, swapped: list[str]) -> bool:
    """It does not where another argument bears it out, or the callee has both orders, or treats all axes alike."""
    if sum(any(axis.text in swapped for axis in axes_in(hint)) for hint in signature.parameters.values()) > 1:
        return False
    for hint in (*signature.parameters.values(), signature.result):
        order = [axis.text for axis in axes_in(hint) if axis.text in swapped]
        if len(order) == len(swapped) and order != swapped:
            return False
    return not callee.path.contracts.is_elementwise(callee)


hooks.ON_CALL.append(_on_call)
