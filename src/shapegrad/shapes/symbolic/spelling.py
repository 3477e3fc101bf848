"""Facts as Python conditions in the user's names, such as `h % 2 == 0`."""

from __future__ import annotations

from shapegrad.shapes.symbolic.facts import Step
from shapegrad.shapes.symbolic.sizes import (
    Compound,
    Dim,
    atoms_of,
    from_terms,
    in_names,
    of_atom,
    symbols_of,
    terms_of,
)

_SIGNS = {"zeros": "==", "nonzeros": "!=", "bounds": ">="}
_MIRRORED = {">=": "<=", "<": ">"}


def sides_of(step: Step) -> tuple[Dim, Dim]:
    """Return the two sizes that a step compares."""
    field, subject = step
    if field == "solved":
        return of_atom(subject[0]), subject[1]
    larger = from_terms({monomial: factor for monomial, factor in terms_of(subject).items() if factor > 0})
    return larger, larger - subject


def spell_step(step: Step) -> str:
    left, right = sides_of(step)
    return spell_comparison(left, _SIGNS.get(step[0], "=="), right)


def spell_comparison(left: Dim, sign: str, right: Dim) -> str:
    left, right = in_names(left), in_names(right)
    gap = left - right
    for atom in atoms_of(gap) if sign in ("==", "!=") else ():
        if isinstance(atom, Compound) and atom.operator == "//":
            remainder = atom.left - atom.right * of_atom(atom)
            for rest in (remainder - gap, remainder + gap):
                if isinstance(rest, int):
                    return f"{_grouped(atom.left)} % {_grouped(atom.right)} {sign} {rest}"
    if isinstance(left, int) or (_has_axes(right) and not _has_axes(left)):
        left, sign, right = right, _MIRRORED.get(sign, sign), left
    return f"{left} {sign} {right}"


def _has_axes(size: Dim) -> bool:
    return any(name.kind == "axis" for name in symbols_of(size))


def _grouped(size: Dim) -> str:
    text = str(size)
    return f"({text})" if any(sign in text[1:] for sign in "+-*/") else text
