"""Walks the public API. Run it to rewrite the reference, docs/api.md, and the pin, tests/public_api.txt.

The pin shows in a diff what becomes public. What was released is in tests/released_api.txt, which nothing rewrites.
"""

import ast
import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from shapegrad.core.spelling import Absent
from shapegrad.distributions.parameters import lazy_property

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs" / "api.md"
PIN = ROOT / "tests" / "public_api.txt"

MODULES = {
    "sg": "shapegrad",
    "sg.linalg": "shapegrad.linalg",
    "sg.fft": "shapegrad.fft",
    "sg.special": "shapegrad.special",
    "nn": "shapegrad.nn",
    "F": "shapegrad.nn.functional",
    "nn.init": "shapegrad.nn.init",
    "nn.utils": "shapegrad.nn.utils",
    "nn.utils.parametrizations": "shapegrad.nn.utils.parametrizations",
    "nn.utils.parametrize": "shapegrad.nn.utils.parametrize",
    "nn.utils.rnn": "shapegrad.nn.utils.rnn",
    "sg.distributions": "shapegrad.distributions",
    "sg.distributions.constraints": "shapegrad.distributions.constraints",
    "optim": "shapegrad.optim",
    "optim.lr_scheduler": "shapegrad.optim.lr_scheduler",
    "optim.swa_utils": "shapegrad.optim.swa_utils",
    "sg.data": "shapegrad.data",
    "sg.distributed": "shapegrad.distributed",
}

NOT_BUILT_BY_USERS = ("Compiled", "GradContext", "ParamGroup", "Summary", "Tensor")


class Entry(NamedTuple):
    name: str
    parameters: str
    """Empty for what is not called."""
    doc: str
    members: tuple["Entry", ...] = ()


class _Spelled(str):
    __repr__ = str.__str__


def entries(module_name: str) -> Iterator[Entry]:
    module = importlib.import_module(module_name)
    for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
        value = getattr(module, name)
        if inspect.isclass(value) and value.__module__.startswith("shapegrad"):
            given = issubclass(value, Exception) or name in NOT_BUILT_BY_USERS
            constructor = "" if given else parameters(value.__init__, method=True)
            yield Entry(name, constructor, _own_doc(value), tuple(_members(value)))
        elif inspect.isroutine(value):
            yield Entry(name, parameters(value), _own_doc(value))
        elif not isinstance(value, ModuleType):
            yield Entry(name, "", "")


def _members(kind: type) -> Iterator[Entry]:
    """Yield what a class adds to its nearest public ancestor."""
    found: dict[str, object] = {}
    for base in kind.__mro__:
        if not base.__module__.startswith("shapegrad") or (base is not kind and _is_public(base)):
            break
        found = {**vars(base), **found}
    for name, member in sorted(found.items()):
        if name.startswith("_") or isinstance(member, Absent):
            continue
        if isinstance(member, staticmethod | classmethod) or (inspect.isroutine(member) and callable(member)):
            method, takes_self = getattr(kind, name), not isinstance(member, staticmethod | classmethod)
            doc = f"{_shapes(method)} {_own_doc(method)}" if name == "forward" else _own_doc(method)
            yield Entry(name, parameters(method, method=takes_self), doc.strip())
        else:
            yield Entry(name, "", _own_doc(member) if isinstance(member, property | lazy_property) else "")


def _shapes(forward: Callable[..., object]) -> str:
    """Return the shape annotations of a layer's `forward`, as its source spells them."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(forward))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    annotations = {each.arg: each.annotation for each in definition.args.args} | {"returns": definition.returns}
    spelled = {name: ast.unparse(annotation) for name, annotation in annotations.items() if annotation}
    return " ".join(f"{name}: `{text}`." for name, text in spelled.items() if "[Tensor, '" in text)


def _is_public(kind: type) -> bool:
    modules = map(importlib.import_module, MODULES.values())
    return any(kind.__name__ in module.__all__ and getattr(module, kind.__name__) is kind for module in modules)


def parameters(function: object, method: bool = False) -> str:
    listed = list(inspect.signature(function).parameters.values())  # type: ignore[arg-type]
    if method and listed and listed[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del listed[0]
    bare = [each.replace(annotation=each.empty, default=_default(each.default)) for each in listed]
    return str(inspect.Signature(bare))


def _default(value: object) -> object:
    if value is inspect.Parameter.empty:
        return value
    spelled = getattr(value, "__name__", None) or re.sub(r"dtype\('(\w+)'\)", r"\1", repr(value))
    return _Spelled("..." if " at 0x" in spelled else spelled)


def _own_doc(value: object) -> str:
    return inspect.cleandoc(value.__doc__ or "")


def pin() -> str:
    """Return one line for each public name, with its parameters."""
    lines = []
    for prefix, module in MODULES.items():
        for entry in entries(module):
            lines.append(f"{prefix}.{entry.name}{entry.parameters}")
            lines += [f"{prefix}.{entry.name}.{member.name}{member.parameters}" for member in entry.members]
    return "\n".join([*lines, *dialect_names()]) + "\n"


def dialect_names() -> list[str]:
    """Return a line for each namespace of the dialect. PyTorch's documentation says what its names mean."""
    root = importlib.import_module("shapegrad.torch")
    names = [each.name for each in pkgutil.walk_packages(root.__path__, f"{root.__name__}.") if "._" not in each.name]
    # The writer's namespace needs tensorboardX.
    modules = [root, *[importlib.import_module(name) for name in names if not name.endswith("tensorboard")]]
    return [
        f"{module.__name__}: {' '.join(sorted(module.__all__))}" for module in modules if hasattr(module, "__all__")
    ]


def reference() -> str:
    """Return the API reference as Markdown."""
    lines = ["# API reference", "", "Built from the docstrings by `python tools/public_api.py`."]
    for prefix, module in MODULES.items():
        lines += ["", f"## `{module}`", ""]
        for entry in entries(module):
            lines.append(_item(entry._replace(name=f"{prefix}.{entry.name}")))
            lines += [f"  {_item(member)}" for member in entry.members if member.doc]
    return "\n".join(lines) + "\n"


def _item(entry: Entry) -> str:
    return f"- **`{entry.name}{entry.parameters}`** {' '.join(entry.doc.split())}".rstrip()


if __name__ == "__main__":
    REFERENCE.write_text(reference(), encoding="utf-8")
    PIN.write_text(pin(), encoding="utf-8")
