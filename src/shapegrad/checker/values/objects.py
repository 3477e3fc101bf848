"""Functions, classes, instances, and things that lie outside the source that is read."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from shapegrad.checker.values.heap import Table
from shapegrad.checker.values.kinds import MISSING, UNKNOWN, DType, Site, Value
from shapegrad.shapes import dtypes

if TYPE_CHECKING:
    from shapegrad.checker.frontend.modules import Module, Namespace
    from shapegrad.checker.frontend.survey import Changes
    from shapegrad.checker.interp.classes import Field
    from shapegrad.checker.interp.path import Frame
    from shapegrad.checker.values.annotations import Signature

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

    @property
    def title(self) -> str:
        return f"{self.owner.name}.{self.name}" if self.owner else self.name


class Native:
    """A function of the checker's that stands for one of the program's. It takes the calling frame first."""

    __slots__ = ("function", "is_dialect", "name", "takes_runs")

    def __init__(self, function: Callable[..., Value], name: str = "", *, takes_runs: bool = False) -> None:
        self.name = name or getattr(function, "__name__", "").strip("_")
        self.function = function
        self.takes_runs = takes_runs
        self.is_dialect = getattr(function, "__module__", "").startswith("shapegrad.checker.libraries.torch")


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
        self.is_network = False
        """Whether it is an `nn.Module`."""
        self.is_dtype = False
        """Whether it is one of jaxtyping's dtypes, which lists its members in `dtypes`."""
        self.parameters: tuple[TypeVariable, ...] = ()
        self.type_arguments: dict[TypeVariable, Value] = {}
        """What its bases' parameters stand for, as in `Base[Config]`."""
        self.choices: dict[str, Instance] | None = None
        """An enum's members."""
        self.is_library = not isinstance(members, dict) and members.module.is_library
        self.is_dialect = not isinstance(members, dict) and members.module.is_dialect
        """Whether it comes from a class of the PyTorch dialect's, whose tensors are of that type."""
        self.found: dict[str, Value] = {}
        self.fields: dict[str, Field] | None = None
        self.is_inert: bool | None = None
        """Whether it has no behaviour, once that was asked."""
        self.changes: list[Changes] | None = None
        """What its methods may do to an instance once that is built."""


class Instance:
    __slots__ = ("arguments", "attributes", "cls", "origin")

    def __init__(self, cls: Class, origin: Site | None) -> None:
        self.cls = cls
        self.origin = origin
        self.attributes = Table()
        self.arguments: Mapping[str, Value] | None = None
        """What its constructor was given, if that is the user's."""


class Super:
    __slots__ = ("after", "instance")

    def __init__(self, after: Class, instance: Value) -> None:
        self.after = after
        self.instance = instance


class External:
    """Something of a module that is not read, known by its dotted name. Some of these have a stub."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class TypeVariable:
    __slots__ = ("bounds",)

    def __init__(self, bounds: tuple[Value, ...]) -> None:
        self.bounds = bounds
        """Its constraints, or its one upper bound."""


class Stub:
    """A value that a library defines, with a behaviour of its own."""

    __slots__ = ()

    def attribute(self, frame: Frame, name: str) -> Value:
        return MISSING

    def call(self, frame: Frame, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        return UNKNOWN


def dtype_name(dtype: Value) -> str:
    """Return the name or the kind of whatever stands for a dtype."""
    if isinstance(dtype, DType):
        return dtype.name
    if isinstance(dtype, External):
        return dtypes.default_of(dtype.name.removeprefix("builtins."))
    return dtype if type(dtype) is str and (dtype in dtypes.BITS or dtype in dtypes.KINDS) else dtypes.UNKNOWN
