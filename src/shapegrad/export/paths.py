"""Where a model's Python branches on a size, finds sizes that take the other side, and traces those too.

Sizes are only tried to reach a path. Where a path holds is always told by its conditions.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.export.axes import Sizes
from shapegrad.export.errors import CannotVary, ExportError
from shapegrad.export.tracing import Path
from shapegrad.formulas.environment import Condition, Definition, Environment, evaluate, terms_in, with_terms
from shapegrad.formulas.source import Source
from shapegrad.graph.ir import Value
from shapegrad.shapes.symbolic.sizes import Poly, Symbol, as_atom, of_atom, substitute, symbols_of

_RESHAPES = ("reshape", "flatten", "squeeze", "expand_dims", "expect_shape")
"""Their result's shape says all that they do."""
_MOST_PATHS = 16
_MOST_VALUES = 4
"""Of a number that Python needs, for each to get a path."""
_MULTIPLES = (2, 8, 64)
"""Where the model raises on one side of a branch, these are tried in turn, and last a multiple of the example's size.
After that it is taken to refuse that side."""
LARGEST_RUN = 5000
"""For an axis that the example does not have as large."""
_TRIED_SIZES = (*range(1, 2047), *(2**power + step for power in range(11, 21) for step in (-1, 0, 1)))


@dataclass
class Exploration:
    paths: list[Path]
    is_complete: bool = True
    """Whether every size at which the model does not raise for certain is on one of the paths."""
    omissions: dict[Condition | str, str] = field(default_factory=dict)
    """Where the file fails although the model may well serve, and why. Further paths add one for each line."""


def branches(path: Path) -> list[Condition]:
    return [each for each in path.graph.environment.conditions if each.kind != "requirement"]


def explore(first: Path, trace: Callable[[Sizes], Path]) -> Exploration:
    """`trace` raises `ExportError` or `CannotVary` for a path that cannot be in the file."""
    found, judges = Exploration([first]), [_judge(first)]
    for path, judge in zip(found.paths, judges, strict=True):
        if not branches(path):
            return Exploration([path])
        unseen, failures = set(branches(path)), Counter[Hashable]()
        for sizes in _candidates(path, judge):
            if not unseen:
                break
            if (unmet := judge(sizes)) not in unseen:
                continue
            side = unmet, _direction(path.sizes, sizes)
            if not _is_worth_trying(sizes, path.sizes, failures[side]):
                continue
            if not any(other(sizes) is None for other in judges):
                try:
                    _require_affordable(found, path, unmet, sizes)
                    found.paths.append(trace(sizes))
                except (ExportError, CannotVary, MemoryError) as error:
                    if all(sizes.values()):  # To fail on an empty axis is worth no warning.
                        key, shown = (unmet, None) if path is first else (unmet.line, sizes)
                        found.omissions.setdefault(key, _omission(unmet, shown, error))
                    found.is_complete = False
                    unseen.remove(unmet)
                except Exception:  # The model refuses these sizes, in whatever way it likes.
                    failures[side] += 1
                    continue
                else:
                    judges.append(_judge(found.paths[-1]))
            if unmet.kind != "pin":  # A branch has one other side, but a number may have any other value.
                unseen.discard(unmet)
        found.is_complete &= all(each.kind == "nonempty" for each in unseen)
    return found


def _omission(unmet: Condition, sizes: Sizes | None, error: Exception) -> str:
    """A condition of any path but the example's says little without `sizes`."""
    where = "" if sizes is None else f"at sizes such as {', '.join(f'{n.name}={size}' for n, size in sizes.items())}, "
    reason = str(error).removeprefix("export_onnx: ") or "there is too little memory"
    return f"{where}the file fails unless `{unmet}`, which {unmet.line} tests, because {reason}"


def _direction(start: Sizes, end: Sizes) -> Hashable:
    """Return the axis that changes and whether it grows, or None if several do."""
    changes = [(symbol, size > start[symbol]) for symbol, size in end.items() if size != start[symbol]]
    return changes[0] if len(changes) == 1 else None


def _is_worth_trying(sizes: Sizes, example: Sizes, failures: int) -> bool:
    """After a failure, try rounder sizes: many a model needs a multiple of something."""
    if not failures or failures > len(_MULTIPLES) + 1 or max(sizes.values()) > LARGEST_RUN:
        return not failures
    return all(
        size == example[symbol] or size % (*_MULTIPLES, example[symbol] or 1)[failures - 1] == 0
        for symbol, size in sizes.items()
    )


def _require_affordable(found: Exploration, path: Path, unmet: Condition, sizes: Sizes) -> None:
    if unmet.kind == "pin" and any(len(set(_along(symbol, unmet, path))) > _MOST_VALUES for symbol in sizes):
        raise ExportError("Python needs that number, as a loop does")
    if len(found.paths) >= _MOST_PATHS:
        raise ExportError(f"the model has more than {_MOST_PATHS} paths")
    for symbol, size in sizes.items():
        if size > max(LARGEST_RUN, 2 * found.paths[0].sizes[symbol]):
            raise ExportError(f"the other side takes `{symbol.name}` as large as {size}; give an example that is")


def is_on(path: Path, sizes: Sizes) -> bool:
    return _judge(path)(sizes) is None


def axis_fixed_by(pin: Condition, path: Path) -> Symbol | None:
    """Return an axis that meets a condition at one size only, if there is one."""
    environment = path.graph.environment
    for symbol in sorted(environment.sources(pin.term)):
        if _along(symbol, pin, path).count(environment.example(pin.term)) <= 1:
            return symbol
    return None


def _along(symbol: Symbol, condition: Condition, path: Path) -> list[Any]:
    """Return the values that the term of a condition takes as one axis varies."""
    source = Source()
    parameters = [source.symbol(each) for each in path.sizes]
    for step in _steps(path):
        if type(step) is Definition:
            source.check(step, "return None")
    source.lines.append(f"return {source.formula(condition.term)}")
    value = _function(source, parameters)
    return [value(path.sizes | {symbol: size}) for size in sorted({*_TRIED_SIZES, path.sizes[symbol]})]


def _judge(path: Path) -> Callable[[Sizes], Any]:
    """Return a function from sizes to the first condition of the path that they do not meet, or to None."""
    source = Source()
    parameters = [source.symbol(symbol) for symbol in path.sizes]
    for step in _steps(path):
        source.check(step, f"return {source.constant(step if type(step) is Condition else False)}")
    source.lines.append("return None")
    return _function(source, parameters)


def _steps(path: Path) -> Iterator[Definition | Condition]:
    """Yield those that depend on the axes alone."""
    environment = path.graph.environment
    for step in environment.log:
        if type(step) in (Condition, Definition):
            terms = terms_in(step.term if type(step) is Condition else step.arguments)
            if all(environment.sources(term) <= path.sizes.keys() for term in terms):
                yield step


def _function(source: Source, parameters: Sequence[str]) -> Callable[[Sizes], Any]:
    built = source.build(parameters)

    def function(sizes: Sizes) -> Any:
        try:
            return built(*sizes.values())
        except (ArithmeticError, ValueError):
            return False

    return function


def _candidates(path: Path, judge: Callable[[Sizes], Any]) -> Iterator[Sizes]:
    """Yield sizes with one axis changed, with two, and with all. The nearest come first: models refuse those least."""
    environment, symbols = path.graph.environment, list(path.sizes)
    numbers = {abs(factor) for each in branches(path) for factor in each.term.terms.values()}
    groups = dict.fromkeys([*itertools.combinations(symbols, 1), *itertools.combinations(symbols, 2), tuple(symbols)])
    for each in branches(path):
        if each.kind == "nonempty" and judge(sizes := path.sizes | dict.fromkeys(symbols_of(each.term), 0)) is each:
            yield sizes
    tried = {*_TRIED_SIZES, *(number + step for number in numbers for step in (0, 1))}
    nearest = {symbol: _by_distance(tried, size) for symbol, size in path.sizes.items()}
    for rank in range(len(tried)):
        for group in groups:
            size = nearest[max(group, key=path.sizes.__getitem__)][rank]
            yield (sizes := path.sizes | dict.fromkeys(group, size))
            if len(group) == 1 and (tied := _tied(environment, sizes)) != sizes and min(tied.values()) > 0:
                yield tied | dict.fromkeys(group, size)


def _by_distance(sizes: Iterable[int], example: int) -> list[int]:
    return sorted(sizes, key=lambda size: (abs(size - example), -size))


def _tied(environment: Environment, sizes: Sizes) -> Sizes:
    """Return `sizes`, with those that the path has tied to others following them."""
    try:
        return {symbol: evaluate(environment.simplified(of_atom(symbol)), sizes) for symbol in sizes}
    except (KeyError, ArithmeticError):
        return sizes


def grouped(paths: Sequence[Path]) -> list[list[Path]]:
    """Return groups of paths. The graph of each group's first does for all of it."""
    groups: list[list[Path]] = []
    for path in sorted(paths, key=lambda each: sum(branch.relation == "==" for branch in branches(each))):
        if (group := next((group for group in groups if covers(group[0], path)), None)) is None:
            groups.append(group := [])
        group.append(path)
    return groups


def covers(general: Path, special: Path) -> bool:
    """Tell whether two paths compute the same, given the equalities that hold on the second."""
    shared: dict[Any, Poly] = {}
    known = special.graph.environment
    return _outline(general, known, shared) == _outline(special, known, shared)


def _outline(path: Path, known: Environment, shared: dict[Any, Poly]) -> list[Any]:
    """Return a graph in a form that can be compared. `shared` gives equal definitions one symbol."""
    graph, values = path.graph, dict[Any, Any]()

    def resolved(tree: Any) -> Any:
        def resolve(term: Poly) -> Any:
            value = values[atom] if (atom := as_atom(term)) in values else substitute(term, values)
            return known.simplified(value)

        return with_terms(resolve, tree)

    for symbol, function, arguments, kind, _ in graph.environment.definitions.values():
        arguments = resolved(arguments)
        key = function, kind, repr(arguments), *terms_in(arguments)
        values[symbol] = shared.setdefault(key, of_atom(symbol)) if terms_in(arguments) else function(*arguments)

    names: dict[Value, Any] = {value: ("input", index) for index, value in enumerate(path.inputs)}
    names |= {value: _Data(array) for value, array in (graph.constants | graph.state).items()}
    for value, numbers in zip(graph.numbers, resolved([*graph.numbers.values()]), strict=True):
        names[value] = (value.dtype, numbers) if terms_in(numbers) else _Data(np.array(numbers, value.dtype))

    def named(values: Sequence[Value]) -> list[Any]:
        return [(names[value], resolved(value.shape)) for value in values]

    outline = []
    for op in graph.ops:
        shapes = [resolved(value.shape) for value in op.outputs]
        is_idle = op.name == "broadcast_to" and shapes == [resolved(op.inputs[0].shape)]
        if op.is_view and (op.name in _RESHAPES or is_idle):
            names[op.outputs[0]] = names[op.inputs[0]]
            continue
        settings = [] if op.name in (*_RESHAPES, "broadcast_to") else resolved([*op.arguments.items()])
        outline.append((op.name, named(op.inputs), settings, shapes))
        names |= {value: (len(outline), index) for index, value in enumerate(op.outputs)}
    return [*outline, named(graph.outputs)]


@dataclass(eq=False)
class _Data:
    array: Array

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Data) or self.array.dtype != other.array.dtype:
            return False
        return self.array is other.array or np.array_equal(self.array, other.array, equal_nan=True)
