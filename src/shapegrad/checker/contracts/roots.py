"""What is checked by itself: each function, each method on an instance of its class, and a module's top level."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from shapegrad.checker.frontend.modules import Module, Namespace
from shapegrad.checker.frontend.survey import scope_statements
from shapegrad.checker.interp import classes, hints, names
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.kinds import Value
from shapegrad.checker.values.objects import Class, Function

CONSTRUCTORS = ("__init__", "__post_init__")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Root(NamedTuple):
    """Without a function, this is the constructor of `cls`; without that too, a `call` or the module's top level."""

    module: Module
    function: Function | None = None
    cls: Class | None = None
    call: ast.expr | None = None

    @property
    def is_forward(self) -> bool:
        return bool(self.cls and self.cls.is_network and self.function and self.function.name == "forward")

    @property
    def node(self) -> ast.AST:
        """The definition that the verdict is about."""
        if self.function is not None:
            return self.function.node
        if self.cls is None or self.cls.node is None:
            return self.call or self.module.start
        own = [each for each in self.cls.node.body if isinstance(each, FUNCTIONS) and each.name in CONSTRUCTORS]
        return own[0] if own else self.cls.node


def find_roots(frame: Frame) -> Iterator[Root]:
    module = frame.module
    for statement, _ in scope_statements(module.tree.body):
        if isinstance(statement, FUNCTIONS):
            yield Root(module, Function(statement, module, None))
        elif isinstance(statement, ast.ClassDef):
            cls = names.member(frame.path, module.namespace, statement.name)
            if not (isinstance(cls, Class) and cls.node is statement):
                known = module.namespace.undecorated
                cls = known[statement] = known.get(statement) or classes.define_plainly(frame, statement, None)
            yield from roots_of_class(frame, cls)
    yield Root(module)


def roots_of_class(frame: Frame, cls: Value) -> Iterator[Root]:
    if not isinstance(cls, Class) or cls.node is None or not isinstance(cls.members, Namespace):
        return
    module, closure = cls.members.module, cls.members.closure
    own = [statement for statement, _ in scope_statements(cls.node.body)]
    if any(isinstance(statement, FUNCTIONS) and statement.name in CONSTRUCTORS for statement in own):
        yield Root(module, None, cls)
    for statement in own:
        if isinstance(statement, FUNCTIONS) and statement.name not in CONSTRUCTORS:
            yield Root(module, Function(statement, module, closure, cls), cls)
        elif isinstance(statement, ast.ClassDef):
            yield from roots_of_class(frame, names.member(frame.path, cls.members, statement.name))
    if any(isinstance(statement, FUNCTIONS) for statement in own):  # An inherited `forward` may call any of them.
        forward = classes.member(frame, cls, "forward")
        if isinstance(forward, Function) and forward.owner is not cls and forward.module is module:
            yield Root(module, forward, cls)


def is_helper(frame: Frame, root: Root) -> bool:
    """Tell whether a function takes tensors of which it says nothing, so that its callers know more than it does."""
    if root.function is None:
        return False
    signature = hints.signature(frame, root.function)
    annotations = signature.parameters.values()
    return not signature.is_shaped and (not annotations or any(map(hints.is_tensor, annotations)))
