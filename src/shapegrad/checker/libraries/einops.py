"""einops: its patterns, `einsum`, `pack` and `unpack`, and its layers."""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from shapegrad.checker.interp import arrays, attributes, calls, hooks, losses, names
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import VALUES, stub
from shapegrad.checker.libraries.shapegrad import layers, tensors
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import UNKNOWN, Tensor, Value, is_sequence, is_size, present
from shapegrad.checker.values.objects import Class, Instance, Native
from shapegrad.checker.values.walking import tensors_in
from shapegrad.shapes import dtypes
from shapegrad.shapes.axes import require_rank
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules import manipulation
from shapegrad.shapes.spec import product
from shapegrad.shapes.symbolic.provenance import merged, unmerged
from shapegrad.shapes.symbolic.sizes import Dim, opaque
from shapegrad.shapes.symbolic.solver import SymbolicSolver

Groups: TypeAlias = list[list[str]]
"""One side of a pattern: for each axis, the names and numbers whose product it is."""

_TOKEN = re.compile(r"\(([^()]*)\)|([^\s()]+)|([()])")
_ELLIPSIS = "..."


@stub("einops.rearrange")
def _rearrange(frame: Frame, tensor: Value, pattern: Value, **lengths: Value) -> Value:
    return _transform(frame, "rearrange", tensor, pattern, lengths)


@stub("einops.repeat")
def _repeat(frame: Frame, tensor: Value, pattern: Value, **lengths: Value) -> Value:
    return _transform(frame, "repeat", tensor, pattern, lengths)


@stub("einops.reduce")
def _reduce(frame: Frame, tensor: Value, pattern: Value, reduction: Value, **lengths: Value) -> Value:
    result = _transform(frame, "reduce", tensor, pattern, lengths)
    if isinstance(result, Tensor) and dtypes.kind(result.dtype) != "float":
        return Tensor(result.shape, library=result.library)
    return (
        Tensor(result.shape, "bool", library=result.library)
        if isinstance(result, Tensor) and reduction in ("any", "all")
        else result
    )


@stub("einops.einsum")
@arrays.recovering
def _einsum(frame: Frame, *arguments: Value) -> Value:
    *operands, pattern = arguments or (UNKNOWN,)
    if not isinstance(pattern, str) or not any(isinstance(operand, Tensor) for operand in operands):
        return calls.unfollowed(frame, operands)
    return _like(operands, tensors.apply_op(frame, "einsum", _equation(pattern), *operands))


@functools.cache
def _equation(pattern: str) -> str:
    letters = dict(zip(dict.fromkeys(re.findall(r"\w+", pattern)), string.ascii_letters, strict=False))
    return re.sub(r"\w+", lambda word: letters.get(word[0], "?"), pattern).replace(" ", "")


def _like(operands: Sequence[Value], result: Value) -> Value:
    """einops gives an array of the library that it was given."""
    given = tensors_in(operands)
    return Tensor(result.shape, result.dtype, library=given[0].library) if given and type(result) is Tensor else result


@stub("einops.pack")
@arrays.recovering
def _pack(frame: Frame, items: Value, pattern: Value) -> Value:
    if not is_sequence(items) or not isinstance(pattern, str) or pattern.split().count("*") != 1:
        return calls.unfollowed(frame, [items])
    words = pattern.split()
    start, after = words.index("*"), len(words) - words.index("*") - 1

    def middle(x: Value) -> Value:
        if type(x) is not Tensor or x.shape is None:
            return UNKNOWN
        if (ndim := len(x.shape)) < len(words) - 1:
            what = "each tensor, without its `*`,"
            arrays.solve(frame, "pack", [x], lambda sizes: require_rank(ndim, [len(words) - 1], what))
        return x.shape[start : len(x.shape) - after]

    def flat(x: Value) -> Value:
        if (packed := middle(x)) is UNKNOWN:
            return packed
        size: Any = product(packed)
        return Tensor((*x.shape[:start], size, *x.shape[start + len(packed) :]), x.dtype)

    joined = tensors.apply_op(frame, "concat", List(sequences.mapped(items, flat)), axis=start)
    return _like([items], joined), List(sequences.mapped(items, middle))


@stub("einops.unpack")
@arrays.recovering
def _unpack(frame: Frame, x: Value, shapes: Value, pattern: Value) -> Value:
    is_known = is_sequence(shapes) and all(is_sequence(each) and all(map(is_size, each)) for each in shapes)
    if not (
        is_known and isinstance(pattern, str) and "*" in pattern.split() and type(x) is Tensor and x.shape is not None
    ):
        return calls.unfollowed(frame, [x])
    words = pattern.split()
    start = words.index("*")
    shape: Any = x.shape

    def rule(sizes: SymbolicSolver) -> list[Any]:
        require_rank(len(shape), [len(words)], "the tensor")
        total = sum(product(each) for each in shapes if -1 not in each)
        pieces = [tuple(each) for each in shapes]
        for at, piece in enumerate(pieces):
            if -1 in piece:
                rest = sizes.divide(shape[start] - total, -product(piece), "the rest does not fill the last shape")
                pieces[at], total = tuple([rest if size == -1 else size for size in piece]), shape[start]
        sizes.require_equal(shape[start], total, "sizes of the packed axis and of the shapes")
        return pieces

    pieces = arrays.solve(frame, "unpack", [x], rule)
    return List([x.reshaped((*x.shape[:start], *piece, *x.shape[start + 1 :])) for piece in pieces])


@stub("einops.parse_shape")
def _parse_shape(frame: Frame, x: Value, pattern: Value) -> Value:
    words = pattern.split() if isinstance(pattern, str) else []
    if type(x) is not Tensor or x.shape is None or len(words) != len(x.shape) or _ELLIPSIS in words:
        return calls.unfollowed(frame, [x])
    return Table({word: size for word, size in zip(words, x.shape, strict=True) if word != "_"})


def _layer(name: str, function: Callable[..., Value]) -> Class:
    def build(frame: Frame, layer: Instance, /, *arguments: Value, **lengths: Value) -> None:
        frame.path.heap.store(layer.attributes, "call", (arguments, Table(lengths)))

    def forward(frame: Frame, layer: Instance, x: Value) -> Value:
        arguments, lengths = attributes.read(frame, layer, "call")
        return calls.call(frame, Native(function), [x, *arguments], lengths)

    cls = Class(name, {"__init__": Native(build), "forward": Native(forward)})
    cls.lineage.append(layers.MODULE)
    cls.is_network = True
    return cls


for _name, _function in (("Rearrange", _rearrange), ("Reduce", _reduce)):
    VALUES.update(
        dict.fromkeys([f"einops.layers.{each}.{_name}" for each in ("torch", "shapegrad")], _layer(_name, _function))
    )


@stub("einops.layers.torch.EinMix")
def _ein_mix(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
    """Ours has the same arguments and parameters."""
    ours = attributes.read(frame, names.module_named(frame, "shapegrad.nn.einops"), "EinMix")
    return calls.call(frame, ours, arguments, keywords)


@arrays.recovering
def _transform(frame: Frame, op: str, x: Value, pattern: Value, lengths: Mapping[str, Value]) -> Value:
    x = present(x)
    if is_sequence(x):
        x = _like([x], tensors.apply_op(frame, "stack", x))
    if not isinstance(x, Tensor):
        x = Tensor(None)
    if x.shape is None:
        losses.lose_operand(frame)
    if not isinstance(pattern, str) or (x.shape is None and _ELLIPSIS in pattern):
        return x.reshaped(None)
    given = {name: size if is_size(size) else opaque() for name, size in lengths.items()}
    shape, split = arrays.solve(frame, op, [x], lambda sizes: _rule(sizes, op, x.shape, pattern, given))
    frame.path.axis_ops += 1
    frame.path.seen[shape] = None
    if frame.path.watched is not None and x.shape is not None:
        frame.path.watched.append(hooks.Application(manipulation.reshape, (x.shape,), {}, split))
    return Tensor(shape, x.dtype, library=x.library)


def _rule(sizes: SymbolicSolver, op: str, shape: Sequence[Dim] | None, pattern: str, known: dict[str, Any]) -> Any:
    """Return the result's shape, and that of the input with its groups split."""
    left, right = _sides(op, pattern, None if shape is None else len(shape), tuple(known))
    before = pattern.partition("->")[0]
    shape = [opaque() for _ in left] if shape is None else shape
    if len(left) != len(shape):
        raise ShapeError(f'"{before.strip()}" has {len(left)} axes, but the tensor has {len(shape)}')
    known.update({word: int(word) for group in (*left, *right) for word in group if word.isdecimal()})
    for axis, (group, size) in enumerate(zip(left, shape, strict=True)):
        unknown = [word for word in group if word not in known]
        part, spelled = product([known[word] for word in group if word in known]), f"({' '.join(group)})"
        if len(unknown) > 1:
            raise ShapeError(f"the sizes in `{spelled}` are open", hint="give all but one as keywords")
        if len(group) == 1 and unknown:
            known[unknown[0]] = size
        elif unknown:
            known[unknown[0]] = sizes.divide(size, part, f"axis {axis} does not split into `{spelled}`")
        else:
            sizes.require_equal(size, part, f"sizes of axis {axis} and `{spelled}`")
    split = tuple([known[word] for group in left for word in group])
    return tuple([_merged(sizes, [known[word] for word in group]) for group in right]), split


def _merged(sizes: SymbolicSolver, group: list[Dim]) -> Dim:
    if len(group) < 2:
        return group[0] if group else sizes.new_axis()
    return merged(sizes.facts.readable(product(group)), unmerged(group))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=4096)
def _sides(op: str, pattern: str, ndim: int | None, given: tuple[str, ...]) -> tuple[Groups, Groups]:
    if pattern.count("->") != 1:
        raise ShapeError(f'"{pattern}" must hold one `->`')
    before, _, after = pattern.partition("->")
    hidden = 0 if ndim is None else ndim - len(_parse(before, 0))
    left, right = _parse(before, hidden), _parse(after, hidden)
    _require_names(op, left, right, given)
    return left, right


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


def _require_names(op: str, left: Groups, right: Groups, given: Sequence[str]) -> None:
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
