"""Einstein summation: its notation, and its rule."""

import itertools
import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shapegrad.shapes.errors import ArgumentError, RuleError, ShapeError
from shapegrad.shapes.rules.elementwise import NUMERIC_KINDS
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Size, Spec

_ELLIPSIS = "..."
MAX_OPERANDS = 64
"""Choosing an order for the products takes time that grows with the cube of this."""
MAX_LENGTH = 4096


class Equation(NamedTuple):
    """One letter for each axis of each input and of the output. Any `...` has been spelled out."""

    inputs: tuple[str, ...]
    output: str

    def __str__(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"


def unused_letters(text: str) -> Iterator[str]:
    """Yield the letters that `text` lacks, English ones first."""
    letters = itertools.chain(string.ascii_letters, map(chr, itertools.count(0xC0)))
    return (letter for letter in letters if letter.isalpha() and letter not in text)


def parse(text: str, ranks: Sequence[int]) -> Equation:
    """Return the equation that `text` means for operands with these numbers of axes."""
    if not isinstance(text, str):
        raise ArgumentError(f"the equation must be a string, not {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise ShapeError(f"an equation has at most {MAX_LENGTH} characters, not {len(text)}")
    if len(ranks) > MAX_OPERANDS:
        raise ShapeError(f"an equation has at most {MAX_OPERANDS} operands, not {len(ranks)}")
    left, arrow, right = "".join(text.split()).partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ShapeError(f"{text!r} has {len(terms)} inputs, but the call has {len(ranks)}")
    hidden = [_hidden_axes(term, rank) for term, rank in zip(terms, ranks, strict=True)]
    batch = "".join(itertools.islice(unused_letters(text), max(hidden)))
    if not arrow:
        right = _ELLIPSIS + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    for letter in _letters(right):
        if letter not in left:
            raise ShapeError(f"the output of {text!r} has `{letter}`, which no input has")
        if right.count(letter) > 1:
            raise ShapeError(f"the output of {text!r} has `{letter}` twice")
    inputs = (term.replace(_ELLIPSIS, batch[len(batch) - count :]) for term, count in zip(terms, hidden, strict=True))
    return Equation(tuple(inputs), right.replace(_ELLIPSIS, batch))


def _letters(term: str) -> str:
    letters = term.replace(_ELLIPSIS, "", 1)
    for letter in letters:
        if not letter.isalpha():
            raise ShapeError(f"{term!r} holds {letter!r}, where only letters and one `...` may stand")
    return letters


def _hidden_axes(term: str, rank: int) -> int:
    """Return how many axes the `...` of `term` stands for."""
    named = len(_letters(term))
    if named > rank or (named < rank and _ELLIPSIS not in term):
        raise ShapeError(f"{term!r} names {named} axes, but its operand has {rank}")
    return rank - named


def einsum(sizes: Solver, *inputs: Spec, equation: str) -> Spec:
    terms, output = parse(equation, [spec.ndim for spec in inputs])
    found: dict[str, Size] = {}
    for term, spec in zip(terms, inputs, strict=True):
        own: dict[str, Size] = {}
        for letter, size in zip(term, spec.shape, strict=True):
            what = f"sizes of `{letter if letter in equation else _ELLIPSIS}` in {equation!r}"
            # A size of 1 stretches between operands, but not along one operand's diagonal.
            own[letter] = sizes.require_equal(own[letter], size, what) if letter in own else size
            if letter not in found or sizes.is_equal(found[letter], 1):
                found[letter] = size
            elif not sizes.is_equal(size, 1):
                sizes.require_equal(found[letter], size, what)
    dtype = sizes.promote(*inputs)
    sizes.require_kind(dtype, NUMERIC_KINDS)
    return Spec(tuple(found[letter] for letter in output), dtype)


def moves(text: str, rank: int) -> tuple[tuple[tuple[int, int], ...], tuple[int, ...]] | None:
    """Return the diagonals to take in turn, and then the order of axes, if an equation of one operand sums nothing."""
    try:
        (letters,), output = parse(text, [rank])
    except RuleError:
        return None
    if set(letters) != set(output):
        return None
    diagonals = []
    for letter in output:
        while letters.count(letter) > 1:
            first = letters.index(letter)
            diagonals.append((first, letters.index(letter, first + 1)))
            letters = letters.replace(letter, "", 2) + letter
    return tuple(diagonals), tuple(map(letters.index, output))


def tensordot_equation(ranks: Sequence[int], first: Sequence[int], second: Sequence[int]) -> str:
    """Return the equation that contracts the axes `first` of one operand with `second` of another."""
    letters = unused_letters("")
    left, right = ([next(letters) for _ in range(rank)] for rank in ranks)
    for mine, other in zip(first, second, strict=True):
        right[other] = left[mine]
    free = [letter for letter in left + right if (letter in left) != (letter in right)]
    return str(Equation(("".join(left), "".join(right)), "".join(free)))
