"""Functions, classes, instances, and things that lie outside the source that is read."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from shapegrad.checker.values.heap import Table
from shapegrad.checker.values.kinds import Site, Value

if TYPE_CHECKING:
    from shapegrad.checker.modules import Module, Namespace
    from shapegrad.checker.path import Frame
    from shapegrad.checker.python.classes import Field
    from shapegrad.checker.typed.hints import Signature

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Function:
    __slots__ = ("closure", "defaults", "module", "name", "node", "owner", "positional", "signature")

    def __init__(self, node: Definition, module: Module, closure: Frame | None, owner: Class | None = None) -> None:
        self.node = node
        self.module = module
        self.closure = closure
        self.owner = owner
        self.name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
        self.positional = [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
        self.defaults: dict[str, Value] = {}
        """Those that were evaluated so far."""
        self.signature: Signature | None = None


class Native:
    """A function of the checker's that stands for one of the program's. It takes the calling frame first."""

    __slots__ = ("function", "takes_runs")

    def __init__(self, function: Callable[..., Value], *, takes_runs: bool = False) -> None:
        self.function = function
        self.takes_runs = takes_runs


class Partial:
    """A bound method, or what `functools.partial` returns."""

    __slots__ = ("arguments", "callee", "keywords")

    def __init__(
        self, callee: Value, arguments: tuple[Value, ...], keywords: Mapping[str, Value] | None = None
    ) -> None:
        self.callee = callee
        self.arguments = arguments
        self.keywords = keywords or {}


class Descriptor:
    __slots__ = ("function", "kind")

    def __init__(self, kind: Literal["property", "staticmethod", "classmethod"], function: Value) -> None:
        self.kind = kind
        self.function = function


class Class:
    """A class. `lineage` is its method resolution order, as far as that was read."""

    def __init__(self, name: str, members: Namespace | dict[str, Value]) -> None:
        self.name = name
        self.members = members
        self.lineage = [self]
        self.node: ast.ClassDef | None = None
        self.record: Literal["dataclass", "tuple", "dict"] | None = None
        self.is_open = False
        """Whether some base class could not be read."""
        self.is_protocol = False
        self.choices: dict[str, Instance] | None = None
        """An enum's members."""
        self.is_library = not isinstance(members, dict) and members.module.is_library
        self.found: dict[str, Value] = {}
        self.fields: dict[str, Field] | None = None


class Instance:
    __slots__ = ("attributes", "cls", "origin")

    def __init__(self, cls: Class, origin: Site | None) -> None:
        self.cls = cls
        self.origin = origin
        self.attributes = Table()


class Super:
    __slots__ = ("after", "instance")

    def __init__(self, after: Class, instance: Value) -> None:
        self.after = after
        self.instance = instance


class External:
    """Something of a module that is not read, known by its dotted name. Some of these have a model."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Host:
    """A real object of `shapegrad.shapes`, which works on symbolic sizes as it is."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target


class Primitive:
    __slots__ = ("name", "rule")

    def __init__(self, name: str, rule: Callable[..., Any]) -> None:
        self.name = name
        self.rule = rule
