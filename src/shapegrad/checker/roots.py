"""What is checked by itself: each function, each method on an instance of its class, and a module's top level."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from shapegrad.checker.modules import Module, Namespace
from shapegrad.checker.path import Frame, Path, RaisedError
from shapegrad.checker.python import classes, functions, names, statements
from shapegrad.checker.survey import scope_statements
from shapegrad.checker.typed import aging, hints, inventing, probing
from shapegrad.checker.values.kinds import MISSING, UNKNOWN, Value
from shapegrad.checker.values.objects import Class, Function, Instance

_CONSTRUCTORS = ("__init__", "__post_init__")
_SELF = "self"
"""Owns the sizes of every class alike, so that calls remembered in a layer serve the model around it too."""
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Root(NamedTuple):
    """Without a function, this is the constructor of `cls`, or without that too, the module's top level."""

    module: Module
    function: Function | None = None
    cls: Class | None = None

    @property
    def node(self) -> ast.AST:
        return self.function.node if self.function else (self.cls and self.cls.node) or self.module.start


def find_roots(path: Path, module: Module) -> Iterator[Root]:
    frame = Frame(path, module)
    for statement, _ in scope_statements(module.tree.body):
        if isinstance(statement, _FUNCTIONS):
            yield Root(module, Function(statement, module, None))
        elif isinstance(statement, ast.ClassDef):
            cls = names.member(path, module.namespace, statement.name)
            if not (isinstance(cls, Class) and cls.node is statement):
                cls = classes.define_plainly(frame, statement, None)
            yield from _roots_of_class(frame, cls)
    yield Root(module)


def _roots_of_class(frame: Frame, cls: Value) -> Iterator[Root]:
    if not isinstance(cls, Class) or cls.node is None or not isinstance(cls.members, Namespace):
        return
    module, closure = cls.members.module, cls.members.closure
    own = [statement for statement, _ in scope_statements(cls.node.body)]
    for statement in own:
        if isinstance(statement, _FUNCTIONS) and statement.name not in _CONSTRUCTORS:
            yield Root(module, Function(statement, module, closure, cls), cls)
        elif isinstance(statement, ast.ClassDef):
            yield from _roots_of_class(frame, names.member(frame.path, cls.members, statement.name))
    if any(isinstance(statement, _FUNCTIONS) and statement.name in _CONSTRUCTORS for statement in own):
        yield Root(module, None, cls)
    if any(isinstance(statement, _FUNCTIONS) for statement in own):  # An inherited `forward` may call any of them.
        forward = classes.member(frame, cls, "forward")
        if isinstance(forward, Function) and forward.owner is not cls and forward.module is module:
            yield Root(module, forward, cls)


def is_helper(path: Path, root: Root) -> bool:
    """Tell whether a function takes tensors of which it says nothing, so that its callers know more than it does."""
    if root.function is None:
        return False
    signature = hints.signature(Frame(path, root.module), root.function)
    annotations = signature.parameters.values()
    return not signature.is_shaped and (not annotations or any(map(hints.is_tensor, annotations)))


def run(path: Path, root: Root) -> None:
    """Run one path through a root, and then through the functions and classes that it defines."""
    frame = Frame(path, root.module, root.function)
    if root.function is not None:
        _run_function(frame, root.function, root.cls)
    elif root.cls is not None:
        inventing.build(frame, root.cls, _SELF)
        probing.check_requirements(path.root or frame)
    else:
        path.root, frame.is_observed = frame, True
        frame.variables["__name__"] = "__main__"
        with contextlib.suppress(RaisedError):
            statements.execute(frame, root.module.tree.body)
        probing.check_requirements(frame)
    nested, path.nested = path.nested, []
    for definition in {each.node: each for each in nested}.values():
        inner = _roots_of_class(frame, definition) if isinstance(definition, Class) else [Root(root.module, definition)]
        for each in inner:
            if not is_helper(path, each) and frame.function is not None:
                _run_aside(path, each)


def _run_aside(path: Path, root: Root) -> None:
    before, facts = path.heap.snapshot(), path.facts
    with contextlib.suppress(RaisedError):
        run(path, root)
    path.heap.restore(before)
    path.heap.release(before)
    path.facts = facts


def _run_function(frame: Frame, function: Function, cls: Class | None) -> None:
    path, signature = frame.path, hints.signature(frame, function)
    if signature.is_stub:
        return
    receiver = MISSING if cls is None else _receiver(frame, function, cls)
    path.root, path.mode_is_free = frame, cls is not None
    kind = "field" if signature.is_shaped else "given"
    # Without shape strings, a function makes no claim to work for every flag, so only its defaults could be tried.
    inventor = inventing.Inventor(frame, f"{function.name}()", kind, is_free=signature.is_shaped, builds=False)  # type: ignore[arg-type]
    inventor.fill(function, receiver)
    functions.run(frame)
    probing.check_requirements(frame)


def _receiver(frame: Frame, method: Function, cls: Class) -> Value:
    """Return the first argument of a method, or `MISSING` if it takes none."""
    decorators = {each.id for each in getattr(method.node, "decorator_list", ()) if isinstance(each, ast.Name)}
    if "staticmethod" in decorators:
        return MISSING
    if "classmethod" in decorators or method.name in ("__new__", "__init_subclass__", "__class_getitem__"):
        return cls
    path, reported = frame.path, len(frame.path.failures)
    instance = inventing.build(Frame(path, frame.module), cls, _SELF)
    del path.failures[reported:]  # The constructor is a root of its own.
    path.built.clear()
    path.nested.clear()
    if not isinstance(instance, Instance):
        return UNKNOWN
    aging.age(frame, instance)
    return instance
