"""Turns an einsum into matrix products, for either back end."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeAlias, TypeVar

from shapegrad.shapes.rules.einsum import parse


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


T = TypeVar("T", bound=Shaped)
Term: TypeAlias = tuple[T, str]
"""An operand, and a letter for each of its axes."""


@dataclass(frozen=True)
class Algebra(Generic[T]):
    """The few ops that a back end supplies."""

    permute: Callable[[T, Sequence[int]], T]
    reshape: Callable[[T, Sequence[int]], T]
    diagonal: Callable[[T], T]
    """Of the last two axes."""
    sum: Callable[[T, tuple[int, ...]], T]
    multiply: Callable[[T, T], T]
    matmul: Callable[[T, T], T]

    def einsum(self, equation: str, operands: Sequence[T]) -> T:
        inputs, output = parse(equation, [len(operand.shape) for operand in operands])
        terms = [self._simplified(term) for term in zip(operands, inputs, strict=True)]
        sizes = {letter: size for x, letters in terms for letter, size in zip(letters, x.shape, strict=True)}
        terms = [self._summed(term, output + _letters_besides(terms, index)) for index, term in enumerate(terms)]
        while len(terms) > 1:
            pair = _best_pair(terms, output, sizes)
            product = self._product(terms[pair[0]], terms[pair[1]], output + _letters_besides(terms, *pair), sizes)
            terms = [*(term for index, term in enumerate(terms) if index not in pair), product]
        return self._arranged(terms[0], output, sizes)

    def _simplified(self, term: Term[T]) -> Term[T]:
        """Drop the axes of size 1, which may stretch, and take the diagonal wherever a letter repeats."""
        x, letters = term
        letters = "".join(letter for letter, size in zip(letters, x.shape, strict=True) if size != 1)
        x = self.reshape(x, [size for size in x.shape if size != 1])
        while repeated := [letter for letter in letters if letters.count(letter) > 1]:
            pair = letters.index(repeated[0]), letters.rindex(repeated[0])
            others = [axis for axis in range(len(letters)) if axis not in pair]
            x = self.diagonal(self.permute(x, [*others, *pair]))
            letters = "".join(letters[axis] for axis in (*others, pair[0]))
        return x, letters

    def _summed(self, term: Term[T], needed: str) -> Term[T]:
        x, letters = term
        axes = tuple(axis for axis, letter in enumerate(letters) if letter not in needed)
        return (self.sum(x, axes), _only(letters, needed)) if axes else term

    def _arranged(self, term: Term[T], groups: Iterable[str], sizes: Mapping[str, int]) -> T:
        """Return the operand with one axis for each group of letters, of size 1 if it has none of them."""
        x, letters = term
        present = [_only(group, letters) for group in groups]
        x = self.permute(x, [letters.index(letter) for letter in "".join(present)])
        return self.reshape(x, [_count(group, sizes) for group in present])

    def _product(self, left: Term[T], right: Term[T], needed: str, sizes: Mapping[str, int]) -> Term[T]:
        shared = _only(left[1], right[1])
        batch, inner = _only(shared, needed), _without(shared, needed)
        rows, columns = _without(left[1], shared), _without(right[1], shared)
        if rows and columns and needed.index(columns[0]) < needed.index(rows[0]):
            left, right, rows, columns = right, left, columns, rows
        letters = batch + rows + columns
        if not inner or not (rows or columns):
            # An outer product has nothing to add up, and for one row by one column a sum is faster and more accurate.
            a, b = (self._arranged(term, letters + inner, sizes) for term in (left, right))
            return self._summed((self.multiply(a, b), letters + inner), letters)
        a, b = (
            self._arranged(left, [*batch, rows, inner], sizes),
            self._arranged(right, [*batch, inner, columns], sizes),
        )
        return self.reshape(self.matmul(a, b), [sizes[letter] for letter in letters]), letters


def _best_pair(terms: Sequence[Term[T]], output: str, sizes: Mapping[str, int]) -> tuple[int, int]:
    """Choose greedily: the product that frees the most memory, among those that contract something if there are any."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        left, right = (terms[index][1] for index in pair)
        result = _only(left + _without(right, left), output + _letters_besides(terms, *pair))
        return not _only(left, right), _count(result, sizes) - _count(left, sizes) - _count(right, sizes)

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _letters_besides(terms: Sequence[Term[T]], *excluded: int) -> str:
    return "".join(letters for index, (_, letters) in enumerate(terms) if index not in excluded)


def _only(letters: str, among: str) -> str:
    return "".join(letter for letter in letters if letter in among)


def _without(letters: str, among: str) -> str:
    return "".join(letter for letter in letters if letter not in among)


def _count(letters: str, sizes: Mapping[str, int]) -> int:
    return math.prod(sizes[letter] for letter in letters)
