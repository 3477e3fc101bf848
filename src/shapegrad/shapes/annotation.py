"""jaxtyping's shape strings and dtype names, read without importing jaxtyping.

Limits: a shape string has at most `MAX_LENGTH` characters and `MAX_RANK` axes, and an axis at most `MAX_AXIS_LENGTH`
characters, which also bounds how deeply its expression can nest.
"""

from __future__ import annotations

import ast
import functools
import warnings
from collections.abc import Iterable
from typing import Literal, NamedTuple

from shapegrad.shapes import dtypes
from shapegrad.shapes.spec import MAX_RANK

MAX_LENGTH = 4096
MAX_AXIS_LENGTH = 200


class ShapeStringError(ValueError):
    """A shape string that jaxtyping would refuse, or that passes a limit."""


class Axis(NamedTuple):
    """One word of a shape string.

    | Word | `kind` | `text` |
    |---|---|---|
    | `28`, `rows=28` | `"fixed"` | `"28"`, which `int` reads |
    | `b`, `*batch`, `#b`, `?b` | `"named"` | the name |
    | `_`, `_b`, `...`, `*_` | `"anonymous"` | `""` |
    | `m+n`, `{self.d}//2` | `"symbolic"` | the expression, which `parse_expression` reads |
    """

    kind: Literal["fixed", "named", "anonymous", "symbolic"]
    text: str
    variadic: bool = False
    broadcastable: bool = False
    treepath: bool = False


class Expression(NamedTuple):
    """A symbolic axis as a tree whose names are axes, or keys of `interpolations` such as `"{self.d}"`.

    An interpolation is an expression over the function's arguments. `tree` is None when only the interpolated text
    can tell what the axis means, as in `{a}{b}`. Results are shared: do not change them.
    """

    tree: ast.expr | None
    interpolations: dict[str, ast.expr]


@functools.lru_cache(maxsize=4096)
def parse_shape(text: str) -> tuple[Axis, ...]:
    """Return the axes of a shape string, of which at most one is variadic, or raise `ShapeStringError`."""
    if len(text) > MAX_LENGTH:
        raise ShapeStringError(f"a shape string has at most {MAX_LENGTH} characters, not {len(text)}")
    axes = tuple(_parse_axis(word) for word in text.split())
    variadic = sum(axis.variadic for axis in axes)
    if variadic > 1:
        raise ShapeStringError("only one `*name` or `...` may stand in a shape")
    if len(axes) - variadic > MAX_RANK:
        raise ShapeStringError(f"a shape has at most {MAX_RANK} axes, not {len(axes) - variadic}")
    return axes


def _parse_axis(word: str) -> Axis:
    if len(word) > MAX_AXIS_LENGTH:
        raise ShapeStringError(f"an axis has at most {MAX_AXIS_LENGTH} characters, not {len(word)}")
    if "\0" in word:
        raise ShapeStringError("a shape string cannot hold a null character")
    if "," in word and "(" not in word:
        raise ShapeStringError(f"axes are separated by spaces, not commas: `{word}`")
    if word.endswith("#"):
        raise ShapeStringError(f"`#` goes before an axis, not after it: `{word}`")
    if word == "...":
        return Axis("anonymous", "", variadic=True)
    if "..." in word:
        raise ShapeStringError(f"`...` stands on its own: `{word}`")

    marks, body = _split_marks(word)
    variadic, broadcastable = "*" in marks, "#" in marks
    if not body or body.isidentifier():
        if "_" not in marks:
            return Axis("named", body, variadic, broadcastable, treepath="?" in marks)
        if broadcastable:
            raise ShapeStringError(f"an anonymous axis cannot be broadcastable: `{word}`")
        return Axis("anonymous", "", variadic)
    if misplaced := marks.replace("#", ""):
        raise ShapeStringError(f"`{misplaced[0]}` goes only before a name: `{word}`")
    try:
        size = int(body)
    except ValueError:
        parse_expression(body)
        return Axis("symbolic", body, broadcastable=broadcastable)
    if size < 0:
        raise ShapeStringError(f"a size cannot be negative: `{word}`; `_` stands for any size")
    return Axis("fixed", str(size), broadcastable=broadcastable)


def _split_marks(word: str) -> tuple[str, str]:
    """Return a word's leading marks, and what is left without them and without its `label=`."""
    marks, body = "", word
    while body:
        if body[0] in "#*_?":
            if body[0] in marks:
                raise ShapeStringError(f"`{body[0]}` is given twice: `{word}`")
            marks, body = marks + body[0], body[1:]
        elif body.count("=") == 1:
            body = body.partition("=")[2]
        else:
            break
    return marks, body


@functools.lru_cache(maxsize=4096)
def parse_expression(text: str) -> Expression:
    """Return the tree of a symbolic axis, or raise `ShapeStringError`."""
    # jaxtyping evaluates the axis as an f-string, and then evaluates the result.
    template = _parse_python(f"f'{text}'")
    if not isinstance(template, ast.JoinedStr):
        raise ShapeStringError(f"`{text}` is not an expression")
    source, plain = "", True
    labels: dict[str, str] = {}
    interpolations: dict[str, ast.expr] = {}
    for part in template.values:
        if isinstance(part, ast.FormattedValue):
            placeholder, label = f"__{len(labels)}__", f"{{{ast.unparse(part.value)}}}"
            labels[placeholder], interpolations[label] = label, part.value
            plain = plain and part.format_spec is None
            source += placeholder
        elif isinstance(part, ast.Constant):
            source += str(part.value)

    tree = _parse_python(source)
    if tree is None:
        if _parse_python(functools.reduce(lambda text, name: text.replace(name, "1"), labels, source)) is None:
            raise ShapeStringError(f"`{text}` is not an expression; an axis contains no spaces")
        return Expression(None, interpolations)
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id in labels]
    for name in names:
        name.id = labels[name.id]
    return Expression(tree if plain and len(names) == len(labels) else None, interpolations)


@functools.lru_cache(maxsize=4096)
def axis_names(text: str) -> tuple[str, ...]:
    """Return the names that a symbolic axis takes as sizes: `n` and `k` in `min(n,k)*{self.d}`."""
    tree, interpolations = parse_expression(text)
    if tree is None:
        return ()
    called = {node.func.id for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    return tuple(name for name in variables(tree) if name not in interpolations and name not in called)


def free_names(axes: Iterable[Axis]) -> tuple[str, ...]:
    """Return the names in a signature's expressions that none of its axes binds, so that they mean something else."""
    axes = list(axes)
    bound = {axis.text for axis in axes if axis.kind == "named" and not axis.variadic}
    used = [name for axis in axes if axis.kind == "symbolic" for name in axis_names(axis.text)]
    return tuple(name for name in dict.fromkeys(used) if name not in bound)


def variables(tree: ast.expr) -> tuple[str, ...]:
    """Return the names that an expression reads from its surroundings, which excludes a comprehension's own."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return tuple(dict.fromkeys(node.id for node in names if node.id not in own))


def _parse_python(source: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None


def _of_kind(*prefixes: str) -> frozenset[str]:
    return frozenset(dtype for dtype in dtypes.BITS if dtype.replace("bfloat", "float").startswith(prefixes))


_NEVER_OURS = (
    *("UInt2", "UInt4", "Int2", "Int4", "Key", "Float4e2m1fn"),
    *("Float8e4m3b11fnuz", "Float8e4m3fn", "Float8e4m3fnuz", "Float8e5m2", "Float8e5m2fnuz"),
)

CATEGORIES: dict[str, frozenset[dtypes.DType]] = {
    "Shaped": frozenset(dtypes.BITS),
    "Num": _of_kind("uint", "int", "float", "complex"),
    "Real": _of_kind("uint", "int", "float"),
    "Inexact": _of_kind("float", "complex"),
    "Integer": _of_kind("uint", "int"),
    "UInt": _of_kind("uint"),
    "Int": _of_kind("int"),
    "Float": _of_kind("float"),
    "Complex": _of_kind("complex"),
    **{dtype.capitalize().replace("Ui", "UI").replace("Bf", "BF"): frozenset({dtype}) for dtype in dtypes.BITS},
    **dict.fromkeys(_NEVER_OURS, frozenset()),
}
"""Each of jaxtyping's dtype names, such as `Float`, with those of our dtypes that it admits."""


def admits(members: frozenset[dtypes.DType], dtype: dtypes.DType) -> bool:
    """Return whether a tensor of this dtype, which may be only a kind or unknown, can fit one of the `CATEGORIES`."""
    return dtype in members or dtype == dtypes.UNKNOWN or any(dtype == dtypes.kind(member) for member in members)


@functools.cache
def dtype_of(members: frozenset[dtypes.DType]) -> dtypes.DType:
    """Return the most that one of the `CATEGORIES` tells: a dtype, a kind, or `UNKNOWN`."""
    for candidates in (members, {dtypes.kind(member) for member in members}):
        if len(candidates) == 1:
            return next(iter(candidates))
    return dtypes.UNKNOWN
