"""Plans for a call that keeps coming at new sizes. The rule and the lowering run once more, on symbolic sizes.

What they asked of those sizes, and the formulas that they gave, become a function that makes a plan in microseconds.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, TypeAlias

from shapegrad.backends import native
from shapegrad.backends.eager import BACKENDS, EagerBackend
from shapegrad.backends.native import machine
from shapegrad.backends.native.view import Buffer, View, dense_strides
from shapegrad.core.dtypes import NAMES, SCALARS
from shapegrad.core.tensor import Tensor
from shapegrad.formulas.environment import Environment, leaves, mapped, with_terms
from shapegrad.formulas.numbers import from_terms, to_terms
from shapegrad.formulas.solver import TracingSolver
from shapegrad.formulas.source import Source
from shapegrad.shapes.dtypes import default_of
from shapegrad.shapes.spec import Spec
from shapegrad.shapes.symbolic.sizes import Poly, as_atom, symbols_of

if TYPE_CHECKING:
    from shapegrad.core.primitive import Primitive

Key: TypeAlias = tuple[Any, ...]
"""From dispatch.c: the bytes of the inputs' layouts, the back end, and then each argument's name and value."""
Found: TypeAlias = tuple[Any, tuple[Spec, ...], Any]
"""The plan that the template was made from, the results' specs, and the program if there is one."""

_MOST_TEMPLATES, _MOST_FAMILIES = 32, 256
_FEW_PLANS = 8
"""A template costs about as much as so many plans."""
_SMALLEST_SIZE = 8
"""An integer argument below this is likelier to be an axis or a stride, so each value has its own template."""


class _Family:
    """The calls that differ only by their sizes."""

    def __init__(self, numbers: list[int]) -> None:
        self.first = numbers
        self.varying: set[int] = set()
        self.left = self.wait = _FEW_PLANS


class Templates:
    """Those of one primitive."""

    def __init__(self) -> None:
        self._functions: list[Callable[[Key], Found | None]] = []
        self._families: dict[Hashable, _Family] = {}

    def find(self, key: Key) -> Found | None:
        for function in self._functions:
            if (found := function(key)) is not None:
                return found
        return None

    def learn(self, primitive: Primitive, key: Key, inputs: Sequence[Any], plan: Any, *, is_lowered: bool) -> None:
        """Note a plan that had to be worked out in full. `is_lowered` says that the back end was asked."""
        arrays = [each._array for each in inputs if isinstance(each, Tensor)]
        if not all(map(native.is_supported, arrays)) or not all(array.size for array in arrays):
            return
        kinds = [(each.dtype, *[size > 1 for size in each.shape]) for each in arrays]
        numbers = [number for array in arrays for number in (*array.shape, *array.strides)]
        numbers += filter(_is_size, leaves(key[2:]))
        if len(self._families) >= _MOST_FAMILIES:
            self._families.clear()
        outline = *kinds, *map(type, inputs), key[1], mapped(lambda leaf: int if _is_size(leaf) else leaf, key[2:])
        family = self._families.setdefault(outline, _Family(numbers))
        family.varying |= {index for index, number in enumerate(numbers) if number != family.first[index]}
        family.left -= 1
        if family.left <= 0:
            family.left = family.wait = family.wait * 3 // 2
            writer = _Writer(family.varying)
            try:
                function = writer.write(primitive, key, inputs, plan, is_lowered=is_lowered)
            except Exception:  # such as a rule that needs a plain number
                family.left = family.wait = family.wait * 8
            else:
                self._functions = [function, *self._functions[: _MOST_TEMPLATES - 1]]
            finally:
                writer.environment.close()


def _is_size(value: object) -> bool:
    return type(value) is int and abs(value) >= _SMALLEST_SIZE


class _Writer:
    def __init__(self, varying: set[int]) -> None:
        self.environment, self._source = Environment(), Source()
        self._varying, self._count = varying, 0
        self._words: list[Any] = []
        """What each word of the layouts must be."""

    def write(
        self, primitive: Primitive, key: Key, inputs: Sequence[Any], plan: Any, *, is_lowered: bool
    ) -> Callable[[Key], Found | None]:
        source, environment = self._source, self.environment
        unpack = struct.Struct(f"{len(key[0]) // struct.calcsize('n')}n").unpack
        words = unpack(key[0])
        views = [self._view(each, words) for each in inputs]
        self._words += words[len(self._words) :]
        self._require(f"len(key) == {len(key)} and len(key[0]) == {len(key[0])}")
        self._require(f"{source.call(machine.kernels)} is {source.constant(machine.kernels())}")
        self._match_words(source.call(unpack, "key[0]"))
        _, *named = [self._match(f"key[{index}]", key[index]) for index in range(1, len(key))]
        arguments = dict(zip(named[::2], named[1::2], strict=True))

        specs = [
            Spec((), default_of(SCALARS[type(each)]), weak=True)
            if view is None
            else Spec(to_terms(view.shape), view.dtype, yields=not view.shape and each._is_dialect)
            for each, view in zip(inputs, views, strict=True)
        ]
        found = primitive.rule(TracingSolver(environment), *specs, **arguments)
        results = with_terms(environment.simplified, (found,) if isinstance(found, Spec) else tuple(found))
        program = self._lower(BACKENDS[key[1]], primitive.name, views, results, arguments) if is_lowered else "None"
        for step in environment.log:
            source.check(step, "return None")
        source.lines.append(f"return {source.constant(plan)}, {source.formula(results)}, {program}")
        return source.build(["key"])

    def _lower(
        self,
        backend: EagerBackend,
        name: str,
        views: Sequence[Any],
        results: Sequence[Spec],
        arguments: Mapping[str, Any],
    ) -> str:
        """Return the expression of the program."""
        environment, source, builder = self.environment, self._source, native.Builder()

        def numbers(tree: Any) -> Any:
            return from_terms(environment, with_terms(environment.simplified, to_terms(tree)))

        inputs = [View(each.buffer, each.dtype, numbers(each.shape), numbers(each.strides)) for each in views]
        named = {key: numbers(each) for key, each in arguments.items()}
        program = backend.build(builder, name, inputs, numbers(results), named)
        if program is None or not builder.numbers:
            return source.constant(program)
        return source.call(program.at, source.formula(tuple(to_terms(builder.numbers))))

    def _require(self, test: str) -> None:
        self._source.lines.append(f"if not ({test}): return None")

    def _next(self, number: int, least: int | None = None, *, can_vary: bool = True) -> Any:
        """Return the next of the family's numbers, or a symbol for it."""
        self._count += 1
        return self.environment.new("n", number, least) if can_vary and self._count - 1 in self._varying else number

    def _view(self, value: Any, words: Sequence[int]) -> View | None:
        self._words.append(words[len(self._words)])
        if not isinstance(value, Tensor):
            return None
        array, itemsize = value._array, value._array.itemsize
        shape = from_terms(self.environment, tuple(self._next(size, 2, can_vary=size > 1) for size in array.shape))
        steps = [stride // itemsize if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)]
        order = sorted(range(array.ndim), key=lambda axis: -steps[axis])
        is_dense = tuple(steps) == dense_strides(array.shape, order)
        given = [self._next(step, can_vary=not is_dense and step != 0) for step in steps]
        strides = dense_strides(shape, order) if is_dense else from_terms(self.environment, tuple(given))
        for size, stride, example in zip(to_terms(shape), to_terms(strides), array.shape, strict=True):
            self._words += size, stride * itemsize if example > 1 else None
        return View(Buffer("input", prod(shape) * itemsize), NAMES[array.dtype], shape, strides)

    def _match_words(self, found: str) -> None:
        source = self._source
        names = [source.variable() for _ in self._words]
        source.lines.append(f"{source.sequence(tuple, names)} = {found}")
        known: set[Any] = set()
        tests = []
        for name, word in sorted(zip(names, self._words, strict=True), key=lambda pair: as_atom(pair[1]) is None):
            if type(word) is Poly and not known.issuperset(symbols := symbols_of(word)):
                (symbol,), (factor,) = symbols, word.terms.values()
                known.add(symbol)
                source.lines.append(f"{source.symbol(symbol)} = {name} // {factor}")
                tests += [f"{source.symbol(symbol)} >= {symbol.least}"] if symbol.least else []
            tests += [] if word is None else [f"{name} == {source.formula(word)}"]
        self._require(" and ".join(tests) or "True")

    def _match(self, name: str, value: Any) -> Any:
        """Write the test that `name` is like `value`, and return that with its symbols."""
        source, kind = self._source, type(value)
        self._require(f"type({name}) is {source.constant(kind)}")
        if isinstance(value, tuple):
            self._require(f"len({name}) == {len(value)}")
            return tuple.__new__(kind, [self._match(f"{name}[{index}]", part) for index, part in enumerate(value)])
        if type(term := self._next(value) if _is_size(value) else None) is not Poly:
            self._require(f"{name} == {source.constant(value)}")
            return value
        source.lines.append(f"{source.symbol(as_atom(term))} = {name}")  # type: ignore[arg-type]
        return term
