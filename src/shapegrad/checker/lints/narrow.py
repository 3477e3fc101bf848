"""`shape-narrow`: an annotation that is more general than its code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from shapegrad.checker.interp import hooks
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.path import Frame, Path
from shapegrad.checker.report import Note
from shapegrad.checker.values.annotations import Shaped
from shapegrad.checker.values.objects import Function
from shapegrad.shapes.symbolic.sizes import of_atom, symbols_of
from shapegrad.shapes.symbolic.solver import Finding

CODE = "shape-narrow"


def _cure(frame: Frame, finding: Finding) -> str:
    """Give the annotation with the one number that works."""
    left, right = finding.sizes
    facts = frame.path.facts.with_equal(left, right)
    for name in sorted(symbols_of(frame.path.facts.normal(left - right))):
        if isinstance(number := facts.normal(of_atom(name)), int):
            return f"only {name.name}={number} works" + _rewritten(frame.function, name.name, str(number))
    return ""


def _rewritten(function: Function | None, word: str, replacement: str) -> str:
    for parameter, hint in function.signature.parameters.items() if function and function.signature else ():
        for option in (hint, *getattr(hint, "arguments", ())):
            words = option.text.split() if isinstance(option, Shaped) else []
            marks = [each.replace("#", "").rpartition("=")[2] for each in words]
            if word in marks:
                new = [replacement if mark == word else each for each, mark in zip(words, marks, strict=True)]
                return f': annotate `{parameter}` as "{" ".join(new)}"'
    return ""


def of_ranks(function: Function | None, tried: Mapping[int, tuple[Path, bool, Sequence[Failure]]]) -> list[Failure]:
    """Return the finding on a named variadic axis that works at one rank alone. `tried` has each rank's run."""
    working = [rank for rank, (_, passes, _) in tried.items() if passes]
    if len(working) != 1 or working == [0]:  # An axis that may be absent has no other annotation.
        return []
    (rank,) = working
    path, _, errors = tried[2 if rank == 1 else 1]
    # Where one axis is too few, the code says plainly which rank it wants, unless it merely meets the wrong size.
    errors = [each for each in errors if rank == 1 or any(symbols_of(size) & path.stretchy for size in each.sizes)]
    labels = [label for label in path.variadics if label.startswith("*")]
    if not errors or len(path.variadics) != 1 or not labels:
        return []
    name = labels[0][1:]
    axes = name if rank == 1 else " ".join(f"{name}{at}" for at in range(rank))
    cure = f"`{labels[0]}` works only as {'one axis' if rank == 1 else f'{rank} axes'}" + _rewritten(
        function, labels[0], axes
    )
    diagnostic = errors[0].diagnostic
    notes = (*diagnostic.notes, Note(diagnostic.location, cure))
    return [errors[0]._replace(diagnostic=diagnostic._replace(code=CODE, notes=notes), relates=None)]


def rank_requirements(passing: Sequence[Path], *, is_open: bool) -> list[str]:
    """Return what the ranks that work require of the arguments. If `is_open`, the highest that was tried works."""
    ranks: dict[str, set[int]] = {}
    for path in passing:
        for parameter, others, rank in path.variadics.values():
            ranks.setdefault(parameter, set()).add(others + rank)
    return [
        f"{parameter}.ndim >= {min(ndims)}"
        if is_open
        else f"{parameter}.ndim == {min(ndims)}"
        if len(ndims) == 1
        else f"{parameter}.ndim in {tuple(sorted(ndims))}"
        for parameter, ndims in ranks.items()
    ]


hooks.HINTS[CODE] = _cure
