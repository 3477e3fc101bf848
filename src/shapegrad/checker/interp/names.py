"""Looking names up: in frames, in modules and class bodies, and through imports."""

from __future__ import annotations

import ast
import builtins
import sys

from shapegrad.checker.frontend.loader import is_ours, is_stubbed
from shapegrad.checker.frontend.modules import Module, Namespace, is_in_dialect
from shapegrad.checker.frontend.survey import DEFINITIONS
from shapegrad.checker.interp import classes, expressions, functions, stubs, targets
from shapegrad.checker.interp.path import Frame, Path, RaisedError, Trial
from shapegrad.checker.values.annotations import Hint
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import forgotten
from shapegrad.checker.values.kinds import MISSING, UNKNOWN, Site, Tensor, Unknown, Value, is_constant
from shapegrad.checker.values.objects import Class, External, Function, Instance, Partial, Stub, TypeVariable
from shapegrad.checker.values.walking import deep_copy
from shapegrad.shapes.symbolic.sizes import BudgetError, allowance

_STEPS_PER_GLOBAL = 20_000
_TERMS_PER_GLOBAL = 200_000
_MUTABLE = (List, Table, Instance)


def read(frame: Frame, name: str) -> Value:
    scope: Frame | None = frame
    while scope is not None:
        value = scope.variables.get(name, MISSING)
        if value is not MISSING:
            return value
        scope = scope.parent
    value = frame.module.namespace.values.get(name, MISSING) if frame.is_library else MISSING
    if value is MISSING:
        value = module_member(frame.path, frame.module, name)
    if value is MISSING:
        value = stubs.external(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN
        if frame.is_library:
            frame.module.namespace.values[name] = value
    return value


def write(frame: Frame, name: str, value: Value) -> None:
    scope: Frame | None = frame
    if name in frame.outer_names:
        scope = frame.parent
        while scope is not None and name not in scope.variables:
            scope = scope.parent
        scope = scope or _running(frame.path, frame.module) or frame
    frame.path.heap.store((scope or frame).variables, name, value)


def _running(path: Path, module: Module) -> Frame | None:
    """Return the frame of a module whose top level is what the path runs."""
    root = path.root
    return root if root is not None and root.function is None and root.module is module else None


def module_member(path: Path, module: Module, name: str) -> Value:
    """Return a module's global, or `MISSING`."""
    running = _running(path, module)
    if running is not None and name in running.variables:
        return running.variables[name]
    if module.is_library and f"{module.name}.{name}" in stubs.VALUES:
        return stubs.VALUES[f"{module.name}.{name}"]
    value = member(path, module.namespace, name)
    if value is MISSING and not name.startswith("_") and name not in module.namespace.in_progress:
        value = _through_stars(path, module, name)
    return value


def _through_stars(path: Path, module: Module, name: str) -> Value:
    module.namespace.in_progress.add(name)
    try:
        for statement in reversed(module.namespace.bindings("*")):
            assert isinstance(statement, ast.ImportFrom)
            dotted = module.absolute(statement.module or "", statement.level)
            source = module.loader.follow(statement.module or "", module, statement.level)
            if source is None:
                if dotted in ("jaxtyping", "typing", "math") and stubs.is_known(f"{dotted}.{name}"):
                    return stubs.external(f"{dotted}.{name}")
                if is_stubbed(dotted := module.loader.meant_by(dotted)) and stubs.has(stub := _stub_name(dotted, name)):
                    return stubs.external(stub)
            elif _exports(source, name) and (value := module_member(path, source, name)) is not MISSING:
                if module.is_library:
                    module.namespace.values[name] = value
                return value
        return MISSING
    finally:
        module.namespace.in_progress.discard(name)


def _exports(module: Module, name: str) -> bool:
    if b"import *" in module.text if module.is_library else module.namespace.bindings("*"):
        return True
    if module.is_library:
        return (f'"{name}"' if b"__all__" in module.text else name).encode() in module.text
    listed = module.namespace.bindings("__all__")
    if len(listed) == 1 and isinstance(listed[0], ast.Assign) and isinstance(listed[0].value, (ast.List, ast.Tuple)):
        return any(not isinstance(each, ast.Constant) or each.value == name for each in listed[0].value.elts)
    return True


def member(path: Path, namespace: Namespace, name: str) -> Value:
    """Return the value that a module or a class body gives a name, or `MISSING`."""
    if path.overwritten and (namespace, name) in path.overwritten:
        return UNKNOWN
    value = namespace.values.get(name, MISSING)
    if value is MISSING and namespace.bindings(name) and name not in namespace.in_progress:
        value = namespace.values[name] = _evaluate_alone(path, namespace, name)
    return deep_copy(value, path.copies) if type(value) in _MUTABLE and not namespace.module.is_library else value


def _evaluate_alone(reader: Path, namespace: Namespace, name: str) -> Value:
    """A name gets a path of its own, so that its value does not depend on who reads it first."""
    path = Path(reader.contracts, namespace.module, {}, Trial(), _STEPS_PER_GLOBAL)
    path.suppressing = path.quiet = path.merging = 1
    path.resolving = reader.resolving
    path.give_up_proof()
    namespace.in_progress.add(name)
    left, allowance[0] = allowance[0], _TERMS_PER_GLOBAL
    try:
        return _evaluate(path, namespace, name)
    except (RaisedError, BudgetError):
        return UNKNOWN
    finally:
        namespace.in_progress.discard(name)
        allowance[0] = left


def _evaluate(path: Path, namespace: Namespace, name: str) -> Value:
    frame = Frame(path, namespace.module)
    frame.parent = namespace.closure
    first, *others = namespace.bindings(name)
    if _is_wrapped(name, first, others):
        frame.variables[name] = _bound_by(frame, namespace, name, first)
        return _bound_by(frame, namespace, name, others[0])
    statement = _only_binding(namespace, name)
    return UNKNOWN if statement is None else _bound_by(frame, namespace, name, statement)


def _is_wrapped(name: str, first: ast.stmt, others: list[ast.stmt]) -> bool:
    """Tell whether a module imports or defines a name, and then decorates it by hand, as in `f = wrap(f)`."""
    if len(others) != 1 or not isinstance(first, (ast.Import, ast.ImportFrom, *DEFINITIONS)):
        return False
    is_unconditional = isinstance(others[0], ast.Assign) and others[0].col_offset == 0
    return is_unconditional and sum(getattr(node, "id", "") == name for node in ast.walk(others[0])) > 1


def _bound_by(frame: Frame, namespace: Namespace, name: str, statement: ast.stmt) -> Value:
    path, module, frame.node = frame.path, namespace.module, statement
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        alias = next(each for each in statement.names if (each.asname or each.name.partition(".")[0]) == name)
        return imported(frame, statement, alias)
    if isinstance(statement, ast.ClassDef):
        return classes.define(frame, statement, namespace.closure)
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return functions.define(frame, statement, namespace.closure, namespace.owner)
    source = getattr(statement, "value", None)
    if source is None or isinstance(statement, ast.AugAssign):
        return UNKNOWN
    if namespace.owner is not None:
        siblings = {each.id for each in ast.walk(source) if isinstance(each, ast.Name)} - {name}
        frame.variables.update({each: member(path, namespace, each) for each in siblings if namespace.bindings(each)})
    value = expressions.evaluate(frame, source)
    if isinstance(statement, ast.AnnAssign):
        value = targets.annotated(frame, statement, value)
    elif isinstance(statement, ast.Assign):
        for target in statement.targets:
            targets.assign(frame, target, value, source)
        value = frame.variables.get(name, UNKNOWN)
    if namespace.owner is not None and not module.is_library and module.is_assigned(namespace.owner.name, name):
        return forgotten(value)
    if module.is_library or (is_constant(value) and name not in module.declared_global):
        return value
    if isinstance(value, Tensor):
        shape = None if name in module.declared_global else value.shape
        return Tensor(shape, value.dtype, value.origin or Site(module.path, statement), value.library)
    if isinstance(value, (Hint, External, Class, Function, Partial, TypeVariable, Unknown)):
        return value
    if namespace.owner is not None and isinstance(value, (List, Table)) and not value:
        return UNKNOWN  # It is there to be filled.
    return UNKNOWN if name in module.changed_names else value


def _only_binding(namespace: Namespace, name: str) -> ast.stmt | None:
    """Return the statement that decides a name's value, if one does."""
    statements = namespace.bindings(name)
    if name in namespace.in_loops:
        return None
    if len(statements) == 1 or isinstance(statements[0], (ast.Import, ast.ImportFrom)):
        return statements[0]  # The others stand in for a missing package.
    definitions = [statement for statement in statements if isinstance(statement, DEFINITIONS)]
    if len(definitions) != len(statements):
        return None
    if any(isinstance(each, ast.Attribute) and each.attr == "setter" for each in definitions[1].decorator_list):
        return definitions[0]
    return definitions[-1] if all(each.decorator_list for each in definitions[:-1]) else None


def imported(frame: Frame, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> Value:
    if isinstance(statement, ast.Import):
        return module_named(frame, alias.name if alias.asname else alias.name.partition(".")[0])
    return package_attribute(frame, module_named(frame, statement.module or "", statement.level), alias.name)


def module_named(frame: Frame, name: str, level: int = 0) -> Value:
    importer = frame.module
    absolute = importer.absolute(name, level) if level else importer.loader.meant_by(name)
    stub = stubs.PACKAGES.get(".".join(absolute.split(".")[:2]))
    return stub(absolute) if stub else importer.loader.follow(name, importer, level) or External(absolute)


def package_attribute(frame: Frame, package: Value, name: str) -> Value:
    """Return an attribute of a module, which may be a submodule."""
    if isinstance(package, Module):
        value = module_member(frame.path, package, name)
        if value is not MISSING:
            return value
        return package.loader.submodule(package, name) or module_named(frame, f"{package.name}.{name}")
    if isinstance(package, Stub):
        return UNKNOWN if (value := package.attribute(frame, name)) is MISSING else value
    if not isinstance(package, External):
        return UNKNOWN
    if is_stubbed(package.name):
        return stubs.external(_stub_name(package.name, name))
    # Our stubs go by their public names, wherever they are defined.
    if is_ours(package.name) and not is_in_dialect(package.name):
        return stubs.external(f"shapegrad.{name}")
    dotted = f"{package.name}.{name}"  # A folder without `__init__.py` is external, but its modules need not be.
    return frame.module.loader.follow(dotted, frame.module) or stubs.external(dotted)


def _stub_name(module: str, name: str) -> str:
    """The dialect's stubs go by their namespace alone: `torch.nn.init.ones_` is `shapegrad.torch.nn.ones_`."""
    return ".".join([*module.split(".")[:3], name])


def installed(frame: Frame, dotted: str) -> Value:
    """Return the function that an external is, if its package has source. Otherwise, return `MISSING`."""
    name, _, attribute = dotted.rpartition(".")
    module = frame.module.loader.consult(name) if name and not is_ours(name) else None
    found = MISSING if module is None else module_member(frame.path, module, attribute)
    return found if isinstance(found, Function) else MISSING


def makes_no_tensors(dotted: str) -> bool:
    return (package := dotted.partition(".")[0]) in sys.stdlib_module_names or package == "matplotlib"
