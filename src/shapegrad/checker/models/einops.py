"""The patterns of `einops.rearrange`, `reduce`, `repeat` and `einsum`."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from shapegrad.checker.models import primitives, tensors
from shapegrad.checker.models.registry import models
from shapegrad.checker.path import Frame
from shapegrad.checker.python import attributes, calls, names
from shapegrad.checker.values.kinds import UNKNOWN, Tensor, Value, is_sequence, is_size, present
from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.spec import product
from shapegrad.shapes.symbolic.sizes import Dim, opaque
from shapegrad.shapes.symbolic.solver import SymbolicSolver

Groups: TypeAlias = list[list[str]]
"""One side of a pattern: for each axis, the names and numbers whose product it is."""

_TOKEN = re.compile(r"\(([^()]*)\)|([^\s()]+)|([()])")
_ELLIPSIS = "..."


@models("einops.rearrange")
def _rearrange(frame: Frame, tensor: Value, pattern: Value, **lengths: Value) -> Value:
    return _transform(frame, "rearrange", tensor, pattern, lengths)


@models("einops.repeat")
def _repeat(frame: Frame, tensor: Value, pattern: Value, **lengths: Value) -> Value:
    return _transform(frame, "repeat", tensor, pattern, lengths)


@models("einops.reduce")
def _reduce(frame: Frame, tensor: Value, pattern: Value, reduction: Value, **lengths: Value) -> Value:
    result = _transform(frame, "reduce", tensor, pattern, lengths)
    if isinstance(result, Tensor) and dtypes.kind(result.dtype) != "float":
        return Tensor(result.shape)
    return Tensor(result.shape, "bool") if isinstance(result, Tensor) and reduction in ("any", "all") else result


@models("einops.einsum")
def _einsum(frame: Frame, *arguments: Value) -> Value:
    *operands, pattern = arguments or (UNKNOWN,)
    if not isinstance(pattern, str) or not any(isinstance(operand, Tensor) for operand in operands):
        return UNKNOWN
    letters = dict(zip(dict.fromkeys(re.findall(r"\w+", pattern)), string.ascii_letters, strict=False))
    equation = re.sub(r"\w+", lambda word: letters.get(word[0], "?"), pattern).replace(" ", "")
    return calls.call(frame, _ours(frame, "einsum"), [equation, *operands], {})


def _ours(frame: Frame, name: str) -> Value:
    return attributes.read(frame, names.module_named(frame, "shapegrad.ops"), name)


@tensors.recovering
def _transform(frame: Frame, op: str, x: Value, pattern: Value, lengths: Mapping[str, Value]) -> Value:
    x = present(x)
    if is_sequence(x):
        x = calls.call(frame, _ours(frame, "stack"), [x], {})
    if not isinstance(x, Tensor):
        return UNKNOWN  # It may be another library's array.
    if not isinstance(pattern, str) or (x.shape is None and _ELLIPSIS in pattern):
        return Tensor(None, x.dtype)
    given = {name: size if is_size(size) else opaque() for name, size in lengths.items()}
    shape = primitives.solve(frame, op, [x], lambda sizes: _rule(sizes, op, x.shape, pattern, given))
    return Tensor(shape, x.dtype)


def _rule(sizes: SymbolicSolver, op: str, shape: Sequence[Dim] | None, pattern: str, known: dict[str, Any]) -> Any:
    if pattern.count("->") != 1:
        raise ShapeError(f'"{pattern}" must hold one `->`')
    before, _, after = pattern.partition("->")
    hidden = 0 if shape is None else len(shape) - len(_parse(before, 0))
    left, right = _parse(before, hidden), _parse(after, hidden)
    _require_names(op, left, right, known)
    shape = [opaque() for _ in left] if shape is None else shape
    if len(left) != len(shape):
        raise ShapeError(f'"{before.strip()}" has {len(left)} axes, but the tensor has {len(shape)}')
    known.update({word: int(word) for group in (*left, *right) for word in group if word.isdecimal()})
    for axis, (group, size) in enumerate(zip(left, shape, strict=True)):
        unknown = [word for word in group if word not in known]
        part, spelled = product([known[word] for word in group if word in known]), f"({' '.join(group)})"
        if len(unknown) > 1:
            raise ShapeError(f"the sizes in `{spelled}` are open", hint="give all but one as keywords")
        if unknown:
            known[unknown[0]] = sizes.divide(size, part, f"axis {axis} does not split into `{spelled}`")
        else:
            sizes.require_equal(size, part, f"sizes of axis {axis} and `{spelled}`")
    return tuple(
        sizes.facts.readable(product([known[word] for word in group])) if group else sizes.inserted_one()  # type: ignore[arg-type]
        for group in right
    )


def _parse(side: str, hidden: int) -> Groups:
    """Return a side's axes, with `...` spelled out as `hidden` names."""
    spelled = [f"{_ELLIPSIS}{index}" for index in range(hidden)]
    groups: Groups = []
    for inner, word, stray in _TOKEN.findall(side.replace("…", _ELLIPSIS)):
        if stray:
            raise ShapeError(f'the parentheses of "{side.strip()}" are nested or not closed')
        if word == _ELLIPSIS:
            groups += [[name] for name in spelled]
        else:
            words = [name for each in (inner or word).split() for name in (spelled if each == _ELLIPSIS else [each])]
            groups.append([name for name in words if name != "1"])
    return groups


def _require_names(op: str, left: Groups, right: Groups, given: Mapping[str, Dim]) -> None:
    before, after = ([word for group in side for word in group] for side in (left, right))
    for words in (before, after):
        if repeated := [word for word in words if words.count(word) > 1 and not word.isdecimal()]:
            raise ShapeError(f"`{repeated[0]}` stands twice on one side of the pattern")
    dropped = [word for word in before if word not in after or word.isdecimal()]
    added = [word for word in after if word not in before or word.isdecimal()]
    if stray := {"rearrange": dropped + added, "reduce": added, "repeat": dropped}[op]:
        word = _ELLIPSIS if stray[0].startswith(_ELLIPSIS) else stray[0]
        raise ShapeError(f"`{word}` stands on only one side of the pattern")
    if missing := [word for word in added if word not in given and not word.isdecimal()]:
        raise ShapeError(f"the size of the new axis `{missing[0]}` is not given")
    if unused := [name for name in given if name not in before + after]:
        raise ShapeError(f"`{unused[0]}` is not in the pattern")
