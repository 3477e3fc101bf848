"""Whether two sizes that must be equal, and are not known to be, make a requirement or an error.

It is an error if the equation cannot hold, makes two axes of one tensor equal, or relates the names of one scope
other than by defining one as a formula of the others. No spelling and no threshold on a constant enters this.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from shapegrad.shapes.symbolic.facts import Facts, is_evident, reduced
from shapegrad.shapes.symbolic.rounding import exact_forms, has_rounding
from shapegrad.shapes.symbolic.sizes import (
    Compound,
    Dim,
    Poly,
    Symbol,
    as_atom,
    common_factor,
    from_terms,
    in_names,
    is_vague,
    of_atom,
    substitute,
    symbols_of,
    terms_of,
)

ONE_NAME = "use one name for both sizes, or assert that they are equal"


class Setting(NamedTuple):
    """Where two sizes meet."""

    shapes: Sequence[Sequence[Dim]] = ()
    """Those of the operands that are neither parameters nor buffers."""
    stored: Sequence[Sequence[Dim]] = ()
    """Those of the operands that are."""
    arguments: Sequence[Sequence[Dim]] = ()
    """The shapes in the signature of the function that is being checked."""
    earlier: Collection[Sequence[Dim]] = ()
    """The shapes that were computed before."""
    in_layer: bool = False
    """One side belongs to a layer or a stored tensor, so a number there is that object's size."""
    unparsed: Sequence[Sequence[Dim]] = ()
    """For each assertion that could not be followed, the sizes that it may relate."""
    is_annotated: bool = True
    """The file has shape strings. Without them, only what cannot hold is an error."""
    lengths: Collection[int] = ()
    """Those that lists among the arguments were taken to have. A caller may choose others."""
    broadcasts: bool = False


class Verdict(NamedTuple):
    """`facts` holds the equation, unless the outcome is "unknown" or "error".

    "narrow" pins an axis to a number. "fields" relates a constructor's arguments, which is an error unless some other
    way of building the instance does without it.
    """

    outcome: Literal["unknown", "requirement", "narrow", "fields", "error"]
    facts: Facts
    hint: str = ""
    joined: tuple[Dim, Dim] | None = None
    """The two names that the equation makes one size, if those are not its own two sides."""


def judge(facts: Facts, left: Dim, right: Dim, setting: Setting) -> Verdict:
    gap = facts.normal(left - right)
    if isinstance(gap, int):
        return Verdict("error", facts)
    for sizes in setting.unparsed:
        if symbols_of(gap) <= {name for size in sizes for name in symbols_of(facts.normal(size))}:
            return Verdict("unknown", facts)
    if is_vague(gap):
        hint = _vague_clash(facts, left, right, setting) or _vague_clash(facts, right, left, setting)
        return Verdict("error", facts, hint) if hint and setting.is_annotated else Verdict("unknown", facts)
    if not has_rounding(gap):
        return _judge_exact(facts, left, right, setting)

    for ours, theirs in ((left, right), (right, left)):
        atom = as_atom(facts.normal(ours))
        if isinstance(atom, Compound) and atom.operator == "//" and facts.is_equal(ours * atom.right, atom.left):
            return judge(facts, atom.left, theirs * atom.right, setting)  # such as the -1 of a reshape
    likeliest = None
    for trial in exact_forms(facts, left, right):
        if trial.normal(gap) == 0 and not trial.is_contradictory():
            return Verdict("requirement", trial)
        likeliest = likeliest or trial
    if likeliest is None or has_rounding(likeliest.normal(gap)):
        is_possible = not facts.is_different(left, right)
        return Verdict("requirement", facts.with_equal(left, right)) if is_possible else Verdict("error", facts)
    verdict = _judge_exact(likeliest, left, right, setting)
    if verdict.outcome != "error":
        return verdict
    if setting.is_annotated or facts.is_different(left, right):
        return verdict._replace(facts=facts)
    return Verdict("requirement", facts.with_equal(left, right))  # It may still hold where something is rounded.


def _vague_clash(facts: Facts, size: Dim, other: Dim, setting: Setting) -> str:
    """Return why a size that no caller chooses cannot be meant to equal another, if there is such a reason."""
    ours, other = as_atom(facts.normal(size)), facts.normal(other)
    if not isinstance(ours, Symbol):
        return ""
    if are_of_one_item(facts, size, other):
        return ONE_NAME
    if is_vague(other) or (ours.total is None and not (ours.kind == "opaque" and ours.owner)):
        return ""
    is_chosen_to_fit = any(name.kind == "given" for name in symbols_of(other))
    if ours.total is not None and ours.most is not None and (is_chosen_to_fit or facts.is_equal(ours.most, other)):
        return "" if is_vague(ours.total) else "the last batch may be short: take the size from the batch itself"
    if (
        ours.total is not None
        and facts.is_equal(ours.total, other)
        and (ours.most is not None or isinstance(other, Poly))
    ):
        return "one is only a part of the other: is a slice, a mask or an index missing?"
    is_transposed = isinstance(other, Poly) and _stand_together(facts, size, other, setting)
    return "that size stands on another axis: is a transpose missing?" if is_transposed else ""


def are_of_one_item(facts: Facts, left: Dim, right: Dim) -> bool:
    """Tell whether these are two of the names that a collection's annotation gives to the axes of one item."""
    ours, theirs = as_atom(facts.normal(left)), as_atom(facts.normal(right))
    if not (isinstance(ours, Symbol) and isinstance(theirs, Symbol) and ours.kind == theirs.kind == "opaque"):
        return False
    return ours != theirs and ours.owner == theirs.owner != ""


def _judge_exact(facts: Facts, left: Dim, right: Dim, setting: Setting) -> Verdict:
    """Judge two polynomials without floors or minima."""
    gap, assumed = reduced(facts.normal(left - right)), facts.with_equal(left, right)
    if facts.is_different(left, right) or facts.is_different(gap, 0) or assumed.is_contradictory():
        return Verdict("error", facts)
    required = Verdict("requirement", assumed)
    if not setting.is_annotated or _is_repeated(facts, left, right, setting):
        return required

    sides = facts.normal(left), facts.normal(right)
    axes = [name for name in symbols_of(gap) if name.kind == "axis"]
    factor = common_factor(sides) if 0 not in sides else 1
    meets_number = any(isinstance(side // factor, int) for side in sides)
    if _forces_one(gap, sides):
        return Verdict("error", facts) if axes else Verdict("fields", assumed)
    if any(_stand_together(facts, *pair, setting) for pair in (sides, _two_sides(gap))[: 1 + (not meets_number)]):
        hint = "that size stands on another axis: is a transpose missing?"
        return Verdict("error", facts, hint) if axes else Verdict("fields", assumed, hint if meets_number else ONE_NAME)
    if meets_number:
        return Verdict("narrow", assumed) if axes and _is_narrowed(facts, gap, setting) else required

    is_one_scope = len({(name.kind, name.owner) for name in symbols_of(gap)}) == 1
    if joined := _joined_names(facts, assumed, gap):
        hint = ONE_NAME if is_one_scope else f"this makes {joined[0]} and {joined[1]} one size: {ONE_NAME}"
        return Verdict("error", facts, hint) if is_one_scope and axes else Verdict("fields", assumed, hint, joined)
    if not is_one_scope or not all(name.is_named for name in symbols_of(gap)) or _is_formula(facts, gap, setting):
        return required
    return Verdict("error", facts) if axes else Verdict("fields", assumed)


def _is_repeated(facts: Facts, left: Dim, right: Dim, setting: Setting) -> bool:
    """A stored tensor that has one size twice, as a square table has, asks for that size twice."""
    for size in (facts.normal(left), facts.normal(right)):
        is_twice = size != 1 and any([*map(facts.normal, shape)].count(size) > 1 for shape in setting.stored)
        if is_twice and setting.broadcasts:
            return True
    return False


def _forces_one(gap: Dim, sides: tuple[Dim, Dim]) -> bool:
    """Tell whether two sizes that both hold names, such as `b*t` and `b`, agree only where a name is 1."""
    if any(isinstance(side, int) for side in sides) or not (is_evident(gap) or is_evident(-gap)):
        return False
    # A quotient of 1 is a formula, as in `width = heads * size`, or an image that is pooled down to one pixel.
    names = [name for name in symbols_of(gap) if name.is_named and not _is_whole_quotient(name)]
    return bool(names) and _by_default(gap) != 0


def _is_whole_quotient(name: Symbol) -> bool:
    return name.divisor is not None and (name.kind == "axis" or len(symbols_of(name.divisor)) > 1)


def _is_narrowed(facts: Facts, gap: Dim, setting: Setting) -> bool:
    """Tell whether an axis is pinned to a number that the annotation could have spelled out."""
    name, *others = symbols_of(gap)
    if others or not name.is_named or name.divisor is not None or _by_default(gap) == 0:
        return False
    if facts.with_equal(gap, 0).normal(of_atom(name)) in setting.lengths:
        return False
    leads = any(len(shape) > 1 and shape[0] == of_atom(name) for shape in setting.arguments[:1])
    return leads or not setting.in_layer


def _joined_names(before: Facts, after: Facts, gap: Dim) -> tuple[Dim, Dim] | None:
    """Return two names of one scope that have become one size, directly or by meeting the same third."""
    first: dict[tuple[str, str, Dim], Symbol] = {}
    for name in (*after.solved, *sorted(symbols_of(gap))):
        if name.is_named and name.divisor is None and isinstance(size := after.normal(of_atom(name)), Poly):
            other = first.setdefault((name.kind, name.owner, size), name)
            if not before.is_equal(of_atom(other), of_atom(name)):
                return of_atom(other), of_atom(name)
    return None


def _is_formula(facts: Facts, gap: Dim, setting: Setting) -> bool:
    """Tell whether one name stands for what others give, as `tokens` for `h*w`, and the defaults do not deny it."""
    if isinstance(by_default := _by_default(gap), int) and by_default:
        return False
    names, terms = symbols_of(gap), terms_of(gap)
    shapes = [{name for size in shape for name in symbols_of(facts.normal(size))} for shape in setting.arguments]
    for name in names:
        is_alone = (name,) in terms and sum(name in monomial for monomial in terms) == 1
        if is_alone and not (name.kind == "axis" and any(name in shape and len(names & shape) > 1 for shape in shapes)):
            return True
    return False


def _by_default(gap: Dim) -> Dim:
    gap = in_names(gap)
    return substitute(gap, {name: name.default for name in symbols_of(gap) if name.default})


def _two_sides(gap: Dim) -> tuple[Dim, Dim]:
    positive = from_terms({monomial: factor for monomial, factor in terms_of(gap).items() if factor > 0})
    return positive, positive - gap


def _stand_together(facts: Facts, left: Dim, right: Dim, setting: Setting) -> bool:
    """Tell whether two sizes are axes of one tensor that was made from the arguments."""
    left, right = facts.normal(left), facts.normal(right)
    axes = [name for name in symbols_of(left - right) if name.kind == "axis"]
    if 1 in (left, right) or len({name.owner for name in axes}) > 1 or not all(name.is_named for name in axes):
        return False
    return any(left in shape and right in shape for shape in _activations(facts, setting))


def _activations(facts: Facts, setting: Setting) -> Iterator[list[Dim]]:
    for shape in (*setting.shapes, *setting.arguments, *setting.earlier):
        if any(name.kind in ("axis", "data", "opaque") for size in shape for name in symbols_of(size)):
            yield [facts.normal(size) for size in shape]
