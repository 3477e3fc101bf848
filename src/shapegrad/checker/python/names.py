"""Looking names up: in frames, in modules and class bodies, and through imports."""

from __future__ import annotations

import ast
import builtins
import importlib

from shapegrad.checker.models import registry
from shapegrad.checker.modules import Module, Namespace, is_ours
from shapegrad.checker.path import Frame, Path, RaisedError
from shapegrad.checker.python import classes, expressions, functions, targets
from shapegrad.checker.survey import DEFINITIONS
from shapegrad.checker.typed import hints
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import forgotten
from shapegrad.checker.values.kinds import MISSING, UNKNOWN, Site, Tensor, Value, is_constant
from shapegrad.checker.values.objects import Class, External, Function, Host, Instance, Partial


def read(frame: Frame, name: str) -> Value:
    scope: Frame | None = frame
    while scope is not None:
        value = scope.variables.get(name, MISSING)
        if value is not MISSING:
            return value
        scope = scope.parent
    value = frame.module.namespace.values.get(name, MISSING) if frame.module.is_library else MISSING
    if value is MISSING:
        value = module_member(frame.path, frame.module, name)
    if value is MISSING:
        value = registry.external(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN
        if frame.module.is_library:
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
    if module.is_library and f"{module.name}.{name}" in registry.MODELS:
        return registry.MODELS[f"{module.name}.{name}"]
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
            source = module.loader.follow(dotted, module)
            if source is None:
                if dotted in ("jaxtyping", "typing", "math") and registry.is_known(f"{dotted}.{name}"):
                    return registry.external(f"{dotted}.{name}")
            elif _exports(source, name) and (value := module_member(path, source, name)) is not MISSING:
                if module.is_library:
                    module.namespace.values[name] = value
                return value
        return MISSING
    finally:
        module.namespace.in_progress.discard(name)


def _exports(module: Module, name: str) -> bool:
    if b"import *" in module.text:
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
    if value is MISSING:
        value = path.globals.get((namespace, name), MISSING)
    if value is not MISSING or not namespace.bindings(name):
        return value
    if name in namespace.in_progress:
        return MISSING
    namespace.in_progress.add(name)
    path.doubt += 1
    path.merging += 1
    try:
        value = _evaluate(path, namespace, name)
    except RaisedError:
        value = UNKNOWN
    finally:
        namespace.in_progress.discard(name)
        path.doubt -= 1
        path.merging -= 1
    if isinstance(value, (List, Table, Instance)) and not namespace.module.is_library:
        path.globals[namespace, name] = value  # The path may change it.
    else:
        namespace.values[name] = value
    return value


def _evaluate(path: Path, namespace: Namespace, name: str) -> Value:
    module, statement = namespace.module, _only_binding(namespace, name)
    frame = Frame(path, module)
    frame.parent = namespace.closure
    if statement is None:
        return UNKNOWN
    frame.node = statement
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
    if module.is_library or (is_constant(value) and b"global" not in module.text):
        return value
    if isinstance(value, Tensor):
        shape = None if b"global" in module.text and name in module.changed_names else value.shape
        return Tensor(shape, value.dtype, value.origin or Site(module.path, statement))
    if isinstance(value, (hints.Hint, External, Class, Function, Partial)):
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
    dotted = frame.module.absolute(statement.module or "", statement.level)
    if not dotted:
        return module_named(frame, alias.name)
    return package_attribute(frame, module_named(frame, dotted), alias.name)


def module_named(frame: Frame, name: str) -> Value:
    if is_ours(name) and name.split(".")[1:2] == ["shapes"] and not name.startswith("shapegrad.shapes.symbolic"):
        try:
            return Host(importlib.import_module(name))
        except ImportError:
            return UNKNOWN
    return frame.module.loader.follow(name, frame.module) or External(name)


def package_attribute(frame: Frame, package: Value, name: str) -> Value:
    """Return an attribute of a module, which may be a submodule."""
    if isinstance(package, Module):
        value = module_member(frame.path, package, name)
        return module_named(frame, f"{package.name}.{name}") if value is MISSING else value
    if isinstance(package, Host):
        if hasattr(package.target, name):
            return registry.from_host(getattr(package.target, name))
        is_package = hasattr(package.target, "__path__")
        return module_named(frame, f"{package.target.__name__}.{name}") if is_package else UNKNOWN
    if not isinstance(package, External):
        return UNKNOWN
    if is_ours(package.name):  # Our models go by their public names, wherever they are defined.
        return registry.external(f"shapegrad.{name}")
    dotted = f"{package.name}.{name}"
    return frame.module.loader.follow(dotted, frame.module) or registry.external(
        dotted
    )  # A folder without `__init__.py` is external.
