"""The slips that people make, applied one at a time to a correct program. Annotations are left as they are."""

import ast
import copy
import itertools
import random
import re
from collections import defaultdict
from typing import NamedTuple

from tests.corpus.programs import without_main


class Mutant(NamedTuple):
    path: str
    line: int
    slip: str
    before: str
    after: str
    start: int
    end: int

    def apply(self, sources):
        source = sources[self.path]
        return {**sources, self.path: source[: self.start] + self.after + source[self.end :]}

    def __str__(self):
        return f"{self.path}:{self.line}: {' '.join(self.before.split())}  ->  {self.after}"


def _with(node, **fields):
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def swap_neighbours(node, scope):
    field = {ast.Call: "args", ast.Tuple: "elts", ast.List: "elts"}.get(type(node), "")
    items = getattr(node, field, [])
    for index in range(len(items) - 1):
        yield _with(node, **{field: [*items[:index], items[index + 1], items[index], *items[index + 2 :]]})
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        yield _with(node, left=node.right, right=node.left)


def off_by_one(node, scope):
    if isinstance(node, ast.Constant) and type(node.value) is int:
        yield ast.Constant(node.value + 1)
        if node.value:
            yield ast.Constant(node.value - 1)


def forget_call(node, scope):
    if isinstance(node, ast.Attribute) and node.attr in ("T", "mT"):
        yield node.value
    elif isinstance(node, ast.Call):
        if isinstance(node.func, ast.Attribute) and node.func.attr in _CHANGES_SHAPE:
            yield node.func.value
        elif node.args and not isinstance(node.args[0], ast.Starred | ast.Constant | ast.List | ast.Tuple):
            yield node.args[0]


_CHANGES_SHAPE = {
    *("transpose", "permute", "reshape", "view", "flatten", "squeeze", "unsqueeze", "expand", "t"),
    *("sum", "mean", "max", "argmax", "argmin", "any"),
}


def forget_keyword(node, scope):
    for keyword in getattr(node, "keywords", ()) if isinstance(node, ast.Call) else ():
        if keyword.arg not in ("bias", "eps", "std", "strict", "persistent"):
            yield _with(node, keywords=[other for other in node.keywords if other is not keyword])


def forget_index(node, scope):
    if isinstance(node, ast.Subscript):
        yield node.value
        for item in getattr(node.slice, "elts", ()):
            yield _with(node, slice=_with(node.slice, elts=[other for other in node.slice.elts if other is not item]))


def wrong_arithmetic(node, scope):
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Add | ast.FloorDiv | ast.MatMult):
        yield node.right if isinstance(node.left, ast.Constant) else node.left
        yield _with(node, op=ast.Add() if isinstance(node.op, ast.Mult) else ast.Mult())


def wrong_name(node, scope):
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in scope.variables:
        yield from (ast.Name(name) for name, line in scope.variables.items() if line < node.lineno)
    elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
        yield from (_with(node, attr=name) for name in scope.fields.get(ast.unparse(node.value), ()))


def wrong_op(node, scope):
    if isinstance(node, ast.Attribute) and node.attr in _CONFUSED:
        yield _with(node, attr=_CONFUSED[node.attr])
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult):
        yield _with(node, right=ast.Attribute(node.right, "mT"))


_CONFUSED = {
    **{"concat": "stack", "stack": "concat", "squeeze": "unsqueeze", "unsqueeze": "squeeze", "chunk": "split"},
    **{"split": "chunk", "argmax": "max", "softmax": "sum", "Conv2d": "ConvTranspose2d", "ConvTranspose2d": "Conv2d"},
}


def wrong_pattern(node, scope):
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and "->" in node.value:
        words = re.split(r"(\w+)" if " -> " in node.value else r"(\w)", node.value)
        for index in range(1, len(words) - 2, 2):
            swapped = [*words[:index], words[index + 2], words[index + 1], words[index], *words[index + 3 :]]
            yield ast.Constant("".join(swapped))


SLIPS = (
    *(swap_neighbours, off_by_one, forget_call, forget_keyword, forget_index),
    *(wrong_arithmetic, wrong_name, wrong_op, wrong_pattern),
)


class _Scope:
    """The names that someone writing a function could confuse."""

    def __init__(self, function, owner):
        self.variables = {arg.arg: 0 for arg in (*function.args.args, *function.args.kwonlyargs) if arg.arg != "self"}
        for node in ast.walk(function):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id != "_":
                self.variables.setdefault(node.id, node.lineno)
        self.fields = defaultdict(dict)
        for node in ast.walk(owner):
            holder = ast.unparse(node.value) if isinstance(node, ast.Attribute) else ""
            if holder.endswith(("cfg", "config", "args", "dims")) or (holder == "self" and type(node.ctx) is ast.Store):
                self.fields[holder][node.attr] = None


def _expressions(node):
    """Yield the expressions that compute something: not annotations, assertions or messages."""
    if isinstance(node, ast.expr):
        yield node
    if not isinstance(node, ast.Assert | ast.Raise | ast.JoinedStr | ast.arguments):
        for child in ast.iter_child_nodes(node):
            if child not in (getattr(node, "annotation", None), getattr(node, "returns", None)):
                yield from _expressions(child)


def _functions(tree):
    for owner in tree.body:
        for function in owner.body if isinstance(owner, ast.ClassDef) else [owner]:
            if isinstance(function, ast.FunctionDef):
                yield function, _Scope(function, owner)


def mutants(sources):
    """Yield every mutant of a program. Sources are ASCII, so columns count characters."""
    for path, source in without_main(sources).items():
        starts = [0, 0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]
        for function, scope in _functions(ast.parse(source)):
            for node, slip in itertools.product(_expressions(function), SLIPS):
                start, end = starts[node.lineno] + node.col_offset, starts[node.end_lineno] + node.end_col_offset
                for changed in slip(node, scope):
                    after = ast.unparse(changed)
                    if after == ast.unparse(node):
                        continue
                    if isinstance(changed, ast.BinOp | ast.IfExp | ast.Compare | ast.UnaryOp):
                        after = f"({after})"
                    elif isinstance(changed, ast.Tuple) and source[start] != "(" and after[0] == "(":
                        after = after[1:-1]
                    yield Mutant(path, node.lineno, slip.__name__, source[start:end], after, start, end)


def sample(sources, count, seed):
    """Return up to `count` mutants, drawn from each kind of slip in turn."""
    by_slip = defaultdict(list)
    for mutant in mutants(sources):
        by_slip[mutant.slip].append(mutant)
    for group in by_slip.values():
        random.Random(seed).shuffle(group)
    return list(filter(None, itertools.chain(*itertools.zip_longest(*by_slip.values()))))[:count]
