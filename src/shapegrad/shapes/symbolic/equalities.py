"""Whether two sizes that must be equal, and are not known to be, make a requirement or an error."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from shapegrad.shapes.spec import product
from shapegrad.shapes.symbolic.facts import Facts, is_evident, reduced
from shapegrad.shapes.symbolic.sizes import (
    Compound,
    Dim,
    Poly,
    Symbol,
    as_atom,
    atoms_of,
    common_factor,
    from_terms,
    is_vague,
    of_atom,
    substitute,
    symbols_of,
    terms_of,
)

_MAX_TRIALS = 48
_MAX_NESTING = 8
_INPUT = re.compile(r"(?<![a-z])(in|input|obs|state)(?![a-z])|^(\w+\.)?(n_|num_)?(features|channels)$")
_OUTPUT = re.compile(r"(?<![a-z])(out|outputs?|classes|labels|actions?)(?![a-z])")
BATCH = re.compile(r"b|bs|bsz|mb|(mini_?)?batch(_size)?", re.IGNORECASE)
"""The names that mean a number of examples."""
_ALL_ROWS = re.compile(r"batch|total|tokens|rows|samples|capacity")
_SHORT_SLICE = 16
"""Nobody writes `x[:3]` for an axis that is never longer than 3, but `x[:512]` may well be a mere cap."""


class Setting(NamedTuple):
    """Where two sizes meet."""

    shapes: Sequence[Sequence[Dim]] = ()
    """Those of the operands."""
    arguments: Sequence[Sequence[Dim]] = ()
    """The shapes in the signature of the function that is being checked."""
    earlier: Collection[Sequence[Dim]] = ()
    """The shapes that were computed before."""
    stored: Sequence[Sequence[Dim]] = ()
    """The shapes of the operands that are parameters or buffers."""
    in_layer: bool = False
    """One side belongs to a layer or a stored tensor, so a constant there is an instance's size."""
    in_method: bool = False
    has_trial_sizes: bool = False
    """Some field was given a value to try, so a constant may be there by chance."""
    named: Collection[Dim] = ()
    """The sizes that a config derives from its fields, and so has a name for."""
    vouched: Sequence[Sequence[Dim]] = ()
    """For each assertion that could not be followed, the sizes that it may relate."""
    has_options: bool = False
    """The instance could have been built in another way, with more sizes of its own."""


class Verdict(NamedTuple):
    """`"fields"` is an equality among constructor arguments: an error, unless only some of their paths need it."""

    outcome: Literal["unknown", "requirement", "fields", "error"]
    facts: Facts
    """With the equality, unless it is an error."""
    hint: str = ""


def judge(facts: Facts, left: Dim, right: Dim, setting: Setting) -> Verdict:
    gap = facts.normal(left - right)
    if isinstance(gap, int):
        return Verdict("error", facts)
    for sizes in setting.vouched:
        if symbols_of(gap) <= {name for size in sizes for name in symbols_of(facts.normal(size))}:
            return Verdict("unknown", facts)
    if _is_batch_of(facts, left, right) or _is_batch_of(facts, right, left):
        return Verdict("error", facts, "one is a batch of the other: is a slice or an index missing?")
    if are_of_one_item(facts, left, right):
        return Verdict("error", facts, "use one name for both sizes, or assert that they are equal")
    kinds = {name.kind for name in symbols_of(gap)}
    if kinds & {"opaque", "index", "data"}:
        wrong = _is_miscounted(facts, left, right, setting) or _is_miscounted(facts, right, left, setting)
        return Verdict("error" if wrong else "unknown", facts)

    rounded = facts
    if _first_compound(gap) is not None:
        for ours, theirs in ((left, right), (right, left)):
            atom = as_atom(facts.normal(ours))
            if isinstance(atom, Compound) and atom.operator == "//" and facts.is_equal(ours * atom.right, atom.left):
                return judge(facts, atom.left, theirs * atom.right, setting)  # such as the -1 of a reshape
        shared = symbols_of(facts.normal(left)) & symbols_of(facts.normal(right))
        for count, trial in enumerate(_roundings(facts, gap, shared, _MAX_NESTING)):
            if trial.normal(gap) == 0:
                return Verdict("requirement", trial)
            if count == 0:
                rounded = trial
            elif count == _MAX_TRIALS:
                break
        if rounded is facts or _first_compound(rounded.normal(gap)) is not None:
            return _judge_irreducible(facts, left, right)
    verdict = _judge_polynomial(rounded, left, right, setting)
    return verdict._replace(facts=facts) if verdict.outcome == "error" else verdict


def _is_miscounted(facts: Facts, count: Dim, other: Dim, setting: Setting) -> bool:
    """A mask may be known to pick some named number, but hardly all there are, or the size of a neighbouring axis."""
    atom, other = as_atom(facts.normal(count)), facts.normal(other)
    if not isinstance(atom, Symbol) or atom.total is None or not isinstance(other, Poly) or is_vague(other):
        return False
    return facts.is_equal(atom.total, other) or _stand_together(facts, count, other, setting)


def are_of_one_item(facts: Facts, left: Dim, right: Dim) -> bool:
    """Tell whether these are two of the names that a collection's annotation gives to the axes of one item."""
    ours, theirs = as_atom(facts.normal(left)), as_atom(facts.normal(right))
    if not (isinstance(ours, Symbol) and isinstance(theirs, Symbol) and ours.kind == theirs.kind == "opaque"):
        return False
    return ours != theirs and ours.owner == theirs.owner != ""


def _is_batch_of(facts: Facts, part: Dim, whole: Dim) -> bool:
    """Tell whether `part` is what `[i : i + step]` in a loop, or `[:batch_size]`, leaves of `whole`."""
    part, whole = facts.normal(part), facts.normal(whole)
    for atom in () if is_vague(whole) else atoms_of(part):
        if isinstance(atom, Compound) and atom.operator == "min" and whole in (atom.left, atom.right):
            stop, start = atom.left + atom.right - whole, of_atom(atom) - part
            if atom in atoms_of(start):
                continue
            if start == 0 and isinstance(size := as_atom(stop), Symbol) and size.kind == "field":
                is_own = all((name.kind, name.owner) == ("axis", size.owner) for name in symbols_of(whole))
                return is_own and isinstance(whole, Poly) and BATCH.fullmatch(size.name) is not None
            counters = {name for name in symbols_of(stop) if name.kind in ("opaque", "index", "data")}
            if {name.kind for name in counters} == {"index"} and counters <= symbols_of(start):
                return True
    return False


def _judge_irreducible(facts: Facts, left: Dim, right: Dim) -> Verdict:
    if facts.is_different(left, right):
        return Verdict("error", facts)
    return Verdict("requirement", facts.with_equal(left, right))


def _judge_polynomial(facts: Facts, left: Dim, right: Dim, setting: Setting) -> Verdict:
    gap = reduced(facts.normal(left - right))
    if facts.is_different(left, right) or facts.is_different(gap, 0):
        return Verdict("error", facts)
    names = symbols_of(gap)
    axes = [name for name in names if facts.kind(name) == "axis"]
    fields = [name for name in names if facts.kind(name) != "axis"]
    assumed = facts.with_equal(left, right)
    required, refused = Verdict("requirement", assumed), Verdict("error", facts)
    distinct = "use one name for both sizes, or assert that they are equal" if len(names) == 2 else ""
    among_fields = Verdict("fields", assumed, distinct)

    if _forces_one(facts, gap, (left, right), setting):
        if axes or any(name.kind == "given" for name in fields):
            return refused if axes else required
        is_product = all(len(symbols_of(name.divisor or 1)) > 1 for name in fields)  # `width // (heads * size)` is 1
        is_meant = (is_product or _holds_by_default(gap)) and not assumed.is_contradictory()
        return required if is_meant else among_fields
    if assumed.is_contradictory():
        return refused if not axes else Verdict("unknown", facts)
    # Where a factor was cancelled, as in `64*t` against 4096, the constant that is left stood on no axis.
    sides = _two_sides(gap)
    is_telling = gap == facts.normal(left - right) or () not in terms_of(gap)
    if _is_transposed(facts, left, right, setting) or (is_telling and _is_transposed(facts, *sides, setting)):
        return refused._replace(hint="that size stands on another axis: is a transpose missing?")
    if axes and [name.kind for name in fields] == ["field"] and _joins_two_names(facts, sides, setting):
        return refused._replace(hint=distinct)
    if any(_folds_the_batch(facts, *pair, setting) for pair in (sides, sides[::-1])):
        return refused._replace(hint="the batch is merged into that axis, so only one batch size could fit")
    if len({name.owner for name in names}) > 1 or any(name.kind == "given" for name in fields):
        return required
    if (_holds_by_default(gap) and len(names) == 1) or (not axes and _is_spelled_out(facts, gap, setting)):
        return required
    if not axes:
        is_meant = _is_plausible(facts, gap, setting) and not _fails_by_default(gap)
        return required if is_meant and not _are_two_axes(facts, sides, setting) else among_fields
    if fields:
        return required
    if () in terms_of(gap) and len({bool(monomial) and factor > 0 for monomial, factor in _varying(gap)}) == 1:
        is_open = len(axes) > 1 or axes[0].name.startswith("...")
        return required if setting.in_layer or setting.in_method or is_open else refused
    if () in terms_of(gap) and setting.in_layer and any(isinstance(facts.normal(side), int) for side in (left, right)):
        return required
    if () in terms_of(gap) and setting.in_method and all(name.divisor is not None for name in names):
        return required  # such as an image that is convolved down to one pixel
    if () in terms_of(gap) and setting.in_method and any(len(set(monomial)) > 1 for monomial in terms_of(gap)):
        return required  # such as the area that is left of an image after its convolutions
    if _names_a_formula(facts, gap, setting):
        return required
    return refused._replace(hint=distinct if len(terms_of(gap)) == 2 else "")


def _folds_the_batch(facts: Facts, rows: Dim, size: Dim, setting: Setting) -> bool:
    """Tell whether a product such as `b*t` meets one constructor argument."""
    field, names = as_atom(size), symbols_of(rows)
    if not isinstance(field, Symbol) or field.kind != "field" or field.divisor or _ALL_ROWS.search(field.name):
        return False
    is_product = len(terms_of(rows)) == 1 and len(names) > 1 and all(facts.kind(name) == "axis" for name in names)
    return setting.in_method and is_product and any(_is_batch(name, setting) for name in names)


def _is_batch(name: Symbol, setting: Setting) -> bool:
    leads = any(len(shape) > 1 and shape[0] == of_atom(name) for shape in setting.arguments)
    return leads and BATCH.fullmatch(name.name) is not None


def _joins_two_names(facts: Facts, sides: tuple[Dim, Dim], setting: Setting) -> bool:
    """Tell whether one argument's width meets a layer that another's has already met under a name of its own."""
    widths = [atom for shape in setting.arguments if len(shape) > 1 and isinstance(atom := as_atom(shape[-1]), Symbol)]
    named = [(atom.owner, facts.normal(of_atom(atom))) for atom in widths if atom.kind == "axis"]
    if not setting.in_layer or setting.has_options or not all(isinstance(as_atom(side), Symbol) for side in sides):
        return False
    return any((owner, sides[1]) in named for owner, size in named if size == sides[0])


def _two_sides(gap: Dim) -> tuple[Dim, Dim]:
    positive = from_terms({monomial: factor for monomial, factor in terms_of(gap).items() if factor > 0})
    return positive, positive - gap


def _names_a_formula(facts: Facts, gap: Dim, setting: Setting) -> bool:
    """Tell whether one argument's axis is a name for what others give, such as `tokens` for `h*w` or `h2` for `2*h`."""
    names = symbols_of(gap)
    shapes = [{name for size in shape for name in symbols_of(facts.normal(size))} for shape in setting.arguments]
    for name in names:
        formula = of_atom(name) - gap * terms_of(gap).get((name,), 0)
        is_plain = isinstance(atom := as_atom(formula), Symbol) and atom.divisor is None
        if name.divisor is not None or name in symbols_of(formula) or is_plain or isinstance(formula, int):
            continue
        if not any(name in shape and len(names & shape) > 1 for shape in shapes):
            return True
    return False


def _varying(gap: Dim) -> list[tuple[tuple[object, ...], int]]:
    return [(monomial, factor) for monomial, factor in terms_of(gap).items() if monomial]


def _forces_one(facts: Facts, gap: Dim, sides: tuple[Dim, Dim], setting: Setting) -> bool:
    """Tell whether `gap` vanishes only where a name is 1."""
    if not (is_evident(gap) or is_evident(-gap)):
        return False
    if all(name.divisor is not None and facts.kind(name) == "axis" for name in symbols_of(gap)):
        return False  # An image may well be pooled down to one pixel.
    if all(name.name.startswith("...") for name in symbols_of(gap)):
        return False  # The annotation has no name for it, and says nothing of it.
    is_batch = any(len(shape) > 2 and shape[0] in sides for shape in setting.arguments[:1])
    is_named_so = any(_is_batch(name, setting) for name in symbols_of(gap))
    if is_batch and (is_named_so or any(shape[:1] == (1,) for shape in setting.stored)):
        return True  # No model is built for batches of one.
    return not (setting.in_layer and 1 in sides and all(facts.kind(name) == "axis" for name in symbols_of(gap)))


def _is_transposed(facts: Facts, left: Dim, right: Dim, setting: Setting) -> bool:
    """Tell whether an axis meets a size that stands on another axis of the same tensor."""
    for ours, theirs in ((left, right), (right, left)):
        names = symbols_of(facts.normal(ours))
        if not any(facts.kind(name) == "axis" for name in names):
            continue
        owners = {name.owner for name in names | symbols_of(facts.normal(theirs)) if facts.kind(name) == "axis"}
        if len(owners) == 1 and _stand_together(facts, ours, theirs, setting):
            return True
    return False


def _stand_together(facts: Facts, ours: Dim, theirs: Dim, setting: Setting) -> bool:
    ours, theirs = facts.normal(ours), facts.normal(theirs)
    if isinstance(theirs, int) and setting.has_trial_sizes:
        return False
    # Constants coincide, as when there are 64 patches of width 64. But no model is built for one batch size.
    is_batch = any(len(shape) > 2 and shape[0] == ours for shape in setting.arguments)
    if isinstance(theirs, int) and not is_batch and any(shape.count(theirs) > 1 for shape in setting.stored):
        return False
    return any(ours in shape and theirs in shape for shape in _in_sight(facts, setting))


def _are_two_axes(facts: Facts, sides: tuple[Dim, Dim], setting: Setting) -> bool:
    """Tell whether two fields are axes of one activation. A weight may well have the same size twice."""
    shapes = [shape for shape in _in_sight(facts, setting) if sides[0] in shape and sides[1] in shape]
    return any(facts.kind(name) == "axis" for shape in shapes for size in shape for name in symbols_of(size))


def _in_sight(facts: Facts, setting: Setting) -> Iterator[list[Dim]]:
    for shape in (*setting.shapes, *setting.arguments, *setting.earlier):
        yield [facts.normal(size) for size in shape]


def _is_plausible(facts: Facts, gap: Dim, setting: Setting) -> bool:
    """Tell whether an equality among fields is one that a builder is expected to see to."""
    terms, names = terms_of(gap), symbols_of(gap)
    if () in terms:
        is_linear = len(names) > 1 and max(map(len, terms)) == 1  # such as `kernel = 2 * padding + 1`
        return is_linear or _holds_by_default(gap)
    if len(terms) != 2:  # such as `padding = (kernel - 1) * dilation`
        rests = [gap - terms[name,] * of_atom(name) for name in names if (name,) in terms and name.divisor is None]
        return any(len(symbols_of(rest)) == len(names) - 1 and _is_span(rest) for rest in rests)
    quotients = [name for name in names if name.divisor is not None]
    is_square = sorted((len(monomial), len(set(monomial))) for monomial in terms) == [(1, 1), (2, 1)]
    if len(names) == 2 and not is_square:  # such as `width // heads = head_size`
        if len(quotients) != 1 or isinstance(quotients[0].divisor, int) or max(map(len, terms)) > 1:
            return False
        return not names & symbols_of(facts.normal(quotients[0].divisor or 1))
    # A product that already has a name is that field, and not "a product of others".
    named = [facts.normal(value) for name, value in facts.solved.items() if name.kind == "field"]
    named += map(facts.normal, setting.named)
    return not any(side in named for side in _two_sides(gap) if len(symbols_of(side)) > 1)


def _is_spelled_out(facts: Facts, gap: Dim, setting: Setting) -> bool:
    """Tell whether an annotation gives the number for an argument such as `in_features` or `classes`."""
    name, *others = symbols_of(gap)
    number = of_atom(name) - gap * terms_of(gap).get((name,), 0)
    if others or not isinstance(number, int):
        return False
    if not setting.in_layer and not setting.in_method:
        return _OUTPUT.search(name.name) is not None
    spelled = [size for shape in setting.arguments for size in (*shape, product(shape[1:]))]
    return number in spelled and _INPUT.search(name.name) is not None


def _is_span(size: Dim) -> bool:
    """Tell whether `size` is a multiple of `(a - 1) * b`."""
    rest = reduced(size)
    return (
        bool(symbols_of(common_factor((size,)))) and sorted(terms_of(rest).values()) == [-1, 1] and () in terms_of(rest)
    )


def _holds_by_default(gap: Dim) -> bool:
    defaults = {name: name.default for name in symbols_of(gap) if name.default is not None}
    return substitute(gap, defaults) == 0


def _fails_by_default(gap: Dim) -> bool:
    return all(name.default for name in symbols_of(gap)) and not _holds_by_default(gap)


def _roundings(facts: Facts, gap: Dim, shared: Collection[Symbol], depth: int) -> Iterator[Facts]:
    """Yield the ways in which divisibility and bounds could rid `gap` of its floors and minima, likeliest first."""
    atom = _first_compound(facts.normal(gap))
    trials = list(_cases(facts, atom, shared)) if atom is not None and depth else []
    if not trials:
        yield facts
    for trial in trials:
        yield from _roundings(trial, gap, shared, depth - 1)


def _cases(facts: Facts, atom: Compound, shared: Collection[Symbol]) -> Iterator[Facts]:
    """`shared` holds the symbols that both sizes have: an image is not required to be odd, but a kernel is."""
    if atom.operator == "min":
        for small, large in sorted(((atom.left, atom.right), (atom.right, atom.left)), key=_is_axis_first):
            if not (isinstance(large, int) and large <= _SHORT_SLICE):
                yield facts.with_bound(large - small)
        return
    names = sorted(symbols_of(atom.left) - symbols_of(atom.right), key=lambda name: (name.kind == "axis", name))
    divisor = atom.right
    if isinstance(divisor, Poly) and len(names) == 1 and len(terms_of(atom.left)) > 1:
        yield facts.with_remainder(names[0], divisor, 0)
        yield facts.with_multiple(atom.left, divisor)
        return
    for name in names:
        yield facts.with_remainder(name, divisor, 0)
    if isinstance(divisor, int):
        for name in names:
            if name.kind != "axis" or (divisor == 2 and shared and name not in shared):
                yield facts.with_remainder(name, divisor, 1)
        if divisor > 2 and len(terms_of(atom.left)) > 1:
            yield facts.with_multiple(atom.left, divisor)


def _is_axis_first(pair: tuple[Dim, Dim]) -> bool:
    return any(name.kind == "axis" for name in symbols_of(pair[0]))


def _first_compound(size: Dim) -> Compound | None:
    """Return a floor or a minimum that holds no other."""
    for atom in atoms_of(size):
        if isinstance(atom, Compound):
            return _first_compound(atom.left) or _first_compound(atom.right) or atom
    return None
