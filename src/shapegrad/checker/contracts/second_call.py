"""A method's second call, which meets the attributes that its first has left."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping

from shapegrad.checker.contracts import arguments, construction, runs
from shapegrad.checker.contracts.construction import Build
from shapegrad.checker.contracts.roots import Root
from shapegrad.checker.interp import functions
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.path import Frame, Path, RaisedError
from shapegrad.checker.report import Note
from shapegrad.checker.values.kinds import Flag
from shapegrad.checker.values.walking import deep_copy
from shapegrad.shapes.symbolic.equalities import ONE_NAME
from shapegrad.shapes.symbolic.sizes import Dim, Symbol, as_atom, symbol, symbols_of

_NOTE = "this is on a second call, which meets the attributes that the first has left"


def keeps_state(root: Root) -> bool:
    """Tell whether a method reads an attribute that it also assigns to or fills, as one with a cache does."""
    node = root.function and root.function.node
    if root.cls is None or not isinstance(node, ast.FunctionDef) or root.function is None:
        return False
    changes = root.function.module.changes_in(node)
    return runs.class_receiver(root.function, root.cls) is None and bool(
        changes.assigned & changes.updated or changes.mutated
    )


def failures(
    new_path: Callable[[Mapping[str, Hashable]], Path], choices: Mapping[str, Hashable], root: Root, build: Build
) -> list[Failure]:
    """Return what cannot hold in a second call like the first, or else what fails in one of another size."""
    path = new_path(choices)
    axes = _run_twice(path, root, build)
    found = [each for each in _errors(path) if len(each.sizes) != 2 or path.facts.is_different(*each.sizes)]
    for axis in axes:
        found = found or list(_at_another_size(new_path, choices, root, build, axis))
    return [_explained(each) for each in found]


def _explained(failure: Failure) -> Failure:
    notes = [each for each in failure.diagnostic.notes if each.message != ONE_NAME]
    return failure._replace(diagnostic=failure.diagnostic._replace(notes=(*notes, Note(failure.trail[0], _NOTE))))


def _at_another_size(
    new_path: Callable[[Mapping[str, Hashable]], Path],
    choices: Mapping[str, Hashable],
    root: Root,
    build: Build,
    axis: Symbol,
) -> Iterator[Failure]:
    """Only a method that compares an axis with the one before, as in `t > len(self.mask)`, claims that it may vary."""
    pair, path = {axis, *symbols_of(_primed(axis))}, new_path(choices)
    _run_twice(path, root, build, axis)
    paths = [path]
    if any(pair <= symbols_of(gap) for gap in path.forks):
        key, last = [*path.decisions.items()][-1]
        paths.append(new_path({**choices, key: next((each for each in last.options if each != last.taken), None)}))
        _run_twice(paths[-1], root, build, axis)
    for path in paths:
        if any(pair <= symbols_of(gap) for gap in path.forks):
            yield from (
                each for each in _errors(path) if pair <= {*symbols_of(sum(each.sizes[:1]) - sum(each.sizes[1:]))}
            )


def _primed(axis: Symbol) -> Dim:
    return symbol(f"{axis.name}'", axis.kind, axis.owner)


def _errors(path: Path) -> list[Failure]:
    return [each for each in path.failures if each.diagnostic.code == "shape" and not each.relates]


def _run_twice(path: Path, root: Root, build: Build, varied: Symbol | None = None) -> list[Symbol]:
    """Call a new instance's method twice, and return the free axes of its first tensor."""
    function, receiver, axes = root.function, deep_copy(build.instance), []
    assert function is not None
    with contextlib.suppress(RaisedError):
        construction.adopt(path, build)
        first = path.root = Frame(path, root.module, function)
        runs.fill(first, function, receiver)
        flags = {name: value for name, value in first.variables.items() if type(value) is Flag}
        functions.run(first)
        if path.failures or not path.shapes or first.bindings is None:
            path.failures = []
            return []
        # The first tensor and the flags are as before. Whatever else the caller passes is chosen to fit.
        kept = {name: size for name, size in first.bindings.sizes.items() if size in path.shapes[0]}
        atoms = [as_atom(size) for size in kept.values() if path.facts.normal(size) == size]
        axes = [atom for atom in atoms if isinstance(atom, Symbol) and atom.kind == "axis"]
        second = path.root = Frame(path, root.module, function)
        symbolic = arguments.SymbolicArguments(second, f"{function.name}()()", "given", builds=False)
        for name, size in kept.items():
            symbolic.axes.bindings.sizes[name] = _primed(varied) if varied and as_atom(size) == varied else size
        symbolic.fill(function, receiver)
        second.variables.update(flags)
        functions.run(second)
    return axes
