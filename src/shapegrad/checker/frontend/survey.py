"""What one pass over a syntax tree tells, without interpreting it."""

import ast
import builtins
from collections.abc import Iterable, Iterator

MUTATORS = frozenset({"append", "extend", "insert", "pop", "popleft", "remove", "clear", "update", "setdefault", "add"})
_SIMPLE = frozenset({ast.Assign, ast.Expr, ast.Return, ast.AugAssign, ast.AnnAssign, ast.Assert, ast.ImportFrom})
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Changes:
    """What a method does to the attributes of its instance."""

    def __init__(self, method: ast.FunctionDef) -> None:
        self.assigned: set[str] = set()
        self.updated: set[str] = set()
        """Those that are read too."""
        self.mutated: set[str] = set()
        """Those whose object is changed in place."""
        self.called: set[str] = set()
        """The methods that it calls in statements of their own."""
        self.declared: dict[str, ast.expr] = {}
        """The annotation in each `self.name: T = ...`."""
        receiver = [parameter.arg for parameter in (*method.args.posonlyargs, *method.args.args)][:1]

        def own(node: ast.expr | None) -> str:
            is_own = type(node) is ast.Attribute and type(node.value) is ast.Name and node.value.id in receiver
            return node.attr if is_own else ""  # type: ignore[union-attr]

        for statement in all_statements(method.body):
            self.assigned.update(filter(None, map(own, stored_in(statement))))
            self.mutated.update(filter(None, map(own, _changed_objects(statement))))
            if type(call := getattr(statement, "value", None)) is ast.Call:
                self.called.add(own(call.func))
            if type(statement) is ast.AnnAssign and (name := own(statement.target)):
                self.declared[name] = statement.annotation
        self.updated |= self.mutated
        for node in ast.walk(method) if self.assigned and method.name != "__init__" else ():
            if type(node) is ast.Attribute and type(node.ctx) is ast.Load:
                self.updated.add(own(node))


def changed_names(body: Iterable[ast.stmt]) -> set[str]:
    """Return the names that are declared global, or whose object is changed in place."""
    names = set()
    for statement in all_statements(body):
        owners = [target.value for target in stored_in(statement) if type(target) is ast.Attribute]
        names.update([each.id for each in (*owners, *_changed_objects(statement)) if type(each) is ast.Name])
        if type(statement) is ast.Global:
            names.update(statement.names)
    return names


def stored_in(statement: ast.stmt) -> list[ast.expr]:
    """Return the names, attributes and items that a statement assigns to or deletes."""
    if isinstance(statement, (ast.Assign, ast.Delete)):
        pending = list(statement.targets)
    elif isinstance(statement, (ast.AugAssign, ast.AnnAssign, ast.For, ast.AsyncFor)):
        pending = [statement.target]
    elif isinstance(statement, (ast.With, ast.AsyncWith)):
        pending = [item.optional_vars for item in statement.items if item.optional_vars]
    else:
        return []
    for target in pending:
        pending += getattr(target, "elts", [target.value] if type(target) is ast.Starred else ())
    return pending


def _changed_objects(statement: ast.stmt) -> list[ast.expr]:
    """Return what a statement changes in place: by `+=`, through an item, or by a method such as `append`."""
    changed = [each for each in stored_in(statement) if type(each) is ast.Subscript or type(statement) is ast.AugAssign]
    pending = [getattr(statement, "value", None)]
    for node in pending:
        if type(node) is ast.Call:
            pending += (node.func, *node.args)
        elif type(node) is ast.Attribute:
            changed += [node.value] * (node.attr in MUTATORS)
            pending.append(node.value)
        elif type(node) in (ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.Tuple, ast.BinOp, ast.IfExp):
            pending += ast.iter_child_nodes(node)  # type: ignore[arg-type]
    for index, owner in enumerate(changed):
        while isinstance(owner, ast.Subscript):
            owner = changed[index] = owner.value
    return changed


def all_statements(body: Iterable[ast.stmt]) -> list[ast.stmt]:
    """Return every statement in `body`, however deeply it is nested. This is far cheaper than walking expressions."""
    found = list(body)
    for statement in found:
        if type(statement) not in _SIMPLE:
            for holder in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
                found += (
                    *getattr(holder, "body", ()),
                    *getattr(holder, "orelse", ()),
                    *getattr(holder, "finalbody", ()),
                )
    return found


def shape_strings(statements: Iterable[ast.stmt]) -> Iterator[tuple[ast.Subscript, ast.Constant]]:
    """Yield each `Name[Array, "text"]` in an annotation or an alias, with its text."""
    for statement in statements:
        pending: list[ast.AST | None] = []
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
            declared = statement.args
            parameters = (*declared.posonlyargs, *declared.args, *declared.kwonlyargs, declared.vararg)
            pending = [statement.returns, *[each.annotation for each in parameters if each]]
        elif type(statement) is ast.AnnAssign:
            pending = [statement.annotation, statement.value]
        elif type(statement) is ast.Assign or type(statement).__name__ == "TypeAlias":
            pending = [statement.value]  # type: ignore[attr-defined]
        for node in pending:
            if type(node) is ast.Subscript:
                pending.append(node.slice)
                parts = getattr(node.slice, "elts", [])
                if len(parts) == 2 and type(text := parts[1]) is ast.Constant and isinstance(text.value, str):
                    yield node, text
            elif type(node) is ast.BinOp:
                pending += (node.left, node.right)
            else:
                pending += getattr(node, "elts", ())


def qualified_names(body: Iterable[ast.stmt], prefix: str = "") -> Iterator[tuple[ast.stmt, str]]:
    """Yield every function in `body`, in order, with a name such as `Net.forward`."""
    for statement, _ in scope_statements(body):
        if isinstance(statement, DEFINITIONS):
            if not isinstance(statement, ast.ClassDef):
                yield statement, prefix + statement.name
            yield from qualified_names(statement.body, f"{prefix}{statement.name}.")


def is_a_shape(node: ast.AST | None) -> bool:
    """Tell whether an expression is spelled as an array's shape: `x.shape`, or PyTorch's `x.size()`."""
    if isinstance(node, ast.Call):
        return not node.args and not node.keywords and getattr(node.func, "attr", None) == "size"
    return getattr(node, "attr", None) == "shape"


def has_branches(loop: ast.For) -> bool:
    """Tell whether some part of a loop's body may be skipped at some turn."""
    return any(isinstance(node, (ast.If, ast.IfExp, ast.Try, ast.Match, ast.BoolOp)) for node in ast.walk(loop))


def may_stop_early(loop: ast.For) -> bool:
    """Tell whether a loop may end before its last item."""
    is_cut = any(
        isinstance(node, ast.Call) and ast.unparse(node.func).endswith("islice") for node in ast.walk(loop.iter)
    )
    return is_cut or any(isinstance(node, (ast.Break, ast.Return)) for node in ast.walk(loop))


def only_holds_values(cls: ast.ClassDef) -> bool:
    """Tell whether a class has no plain methods, and its constructor calls nothing but built-ins and `super()`."""
    for method in cls.body:
        if not isinstance(method, ast.FunctionDef):
            continue
        if (not method.decorator_list and not method.name.startswith("__")) or method.name == "__call__":
            return False
        for node in ast.walk(method) if method.name == "__init__" else ():
            if isinstance(node, ast.Call):
                callee = node.func
                is_inherited = isinstance(callee, ast.Attribute) and callee.attr == "__init__"
                if not is_inherited and not (isinstance(callee, ast.Name) and hasattr(builtins, callee.id)):
                    return False
    return True


def scope_statements(body: Iterable[ast.stmt], *, in_loop: bool = False) -> Iterator[tuple[ast.stmt, bool]]:
    """Yield every statement of one scope, each with whether a loop holds it."""
    for statement in body:
        yield statement, in_loop
        if isinstance(statement, DEFINITIONS) or (not hasattr(statement, "body") and not hasattr(statement, "cases")):
            continue
        looping = in_loop or isinstance(statement, (ast.For, ast.AsyncFor, ast.While))
        for holder in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                yield from scope_statements(getattr(holder, field, ()), in_loop=looping)


def bound_names(statement: ast.stmt) -> list[str]:
    """Return the names that a statement itself binds."""
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Assign):
        return target_names(statement.targets)
    if isinstance(statement, (ast.AugAssign, ast.For, ast.AsyncFor)):
        return target_names([statement.target])
    if isinstance(statement, ast.AnnAssign) and statement.value is not None:
        return target_names([statement.target])
    if isinstance(statement, (ast.With, ast.AsyncWith)):
        return target_names([item.optional_vars for item in statement.items if item.optional_vars])
    return [statement.name.id] if type(statement).__name__ == "TypeAlias" else []  # type: ignore[attr-defined]


def target_names(targets: Iterable[ast.expr]) -> list[str]:
    names = []
    for target in targets:
        if isinstance(target, ast.Name):
            names.append(target.id)
        elif isinstance(target, (ast.Tuple, ast.List)):
            names += target_names(target.elts)
        elif isinstance(target, ast.Starred):
            names += target_names([target.value])
    return names


def is_generator(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    values = [getattr(statement, "value", None) for statement, _ in scope_statements(function.body)]
    return any(isinstance(value, (ast.Yield, ast.YieldFrom)) for value in values)


def is_stub(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Tell whether a body is no more than a docstring, `...` or `raise NotImplementedError`."""
    last = function.body[-1]
    if len(function.body) > 2 or not isinstance(function.body[0], (ast.Expr, type(last))):
        return False
    if isinstance(last, ast.Raise):
        return last.exc is not None and ast.unparse(last.exc).startswith("NotImplementedError")
    is_empty = all(
        isinstance(each, ast.Pass) or isinstance(getattr(each, "value", None), ast.Constant) for each in function.body
    )
    return is_empty and isinstance(last, (ast.Expr, ast.Pass))


def at_run_time(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield a body's statements without those that only type checkers see."""
    for statement in body:
        is_hidden = isinstance(statement, ast.If) and getattr(statement.test, "id", "") == "TYPE_CHECKING"
        yield from getattr(statement, "orelse", ()) if is_hidden else [statement]
