"""Each call that a release allowed still binds, to the same parameters and with the same defaults."""

import ast
import functools
import hashlib
import importlib
import inspect
from inspect import Parameter
from pathlib import Path

import pytest

import shapegrad as sg
from shapegrad.cli import arguments
from tools import public_api

RELEASED = Path(__file__).with_name("released_api.txt").read_text(encoding="utf-8")
DIGEST = "491aa175c565db3d2b519a0b1b7f87104b56ec960e761154d9e68f8dbd611705"
LINES = [line for line in RELEASED.splitlines() if not line.startswith(("#", "$"))]

CORRECTED = {"sg.take_along_dim": "axis", "sg.Tensor.take_along_dim": "axis"}
"""Defaults that gave a wrong result. Without an axis, `take_along_dim` flattens."""

PARSED = {
    "check a.py folder": {"command": "check", "paths": ["a.py", "folder"], "strict": False, "exclude": []},
    "check --strict a.py": {"strict": True, "show_column_numbers": False},
    "check --show-column-numbers a.py": {"show_column_numbers": True},
    "check --exclude one --exclude two a.py": {"exclude": ["one", "two"], "paths": ["a.py"]},
    "shapes a.py": {"command": "shapes", "path": "a.py"},
    "info": {"command": "info"},
}


def signature_of(text):
    """Return the signature that `text` spells, with each default as its own text."""
    tree = ast.parse(f"def f{text}: ...").body[0].args
    for defaults in (tree.defaults, tree.kw_defaults):
        defaults[:] = [each and ast.Constant(ast.unparse(each)) for each in defaults]
    function = ast.Expression(ast.Lambda(tree, ast.Constant(None)))
    return inspect.signature(eval(compile(ast.fix_missing_locations(function), "released", "eval")))


def calls(signature):
    """Yield `(args, kwargs)` for each number of arguments by position: with all others, and with the required ones."""
    parameters = list(signature.parameters.values())
    positional = [each for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    kinds = {each.kind for each in parameters}
    for count in range(len(positional) + 1):
        args = [each.name for each in positional[:count]]
        rest = [each for each in parameters[count:] if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
        if any(each.kind is each.POSITIONAL_ONLY and each.default is each.empty for each in positional[count:]):
            continue
        yield args, {each.name: each.name for each in rest if each.default is each.empty}
        if count == len(positional) and Parameter.VAR_POSITIONAL in kinds:
            args = [*args, "more", "and more"]
        yield (
            args,
            {each.name: each.name for each in rest} | ({"other": "other"} if Parameter.VAR_KEYWORD in kinds else {}),
        )


def received(signature, args, kwargs):
    """Return what each parameter gets. Those that take no keyword go by position, since their names may change."""
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    labels = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
    found = {}
    for index, (name, each) in enumerate(signature.parameters.items()):
        if each.kind <= Parameter.POSITIONAL_OR_KEYWORD:
            found[index] = bound.arguments[name]
        if each.kind is not Parameter.POSITIONAL_ONLY:
            found[labels.get(each.kind, name)] = bound.arguments[name]
    return found


def breaks(released, current, corrected=None):
    """Say how a call that the signature `released` allowed fails or changes under `current`, or return None."""
    before, now = signature_of(released), signature_of(current)
    for args, kwargs in calls(before):
        try:
            found = received(now, args, kwargs)
        except TypeError as error:
            return f"{args}, {kwargs}: {error}"
        expected = received(before, args, kwargs)
        if corrected and expected[corrected] != corrected:
            continue
        if changed := [key for key, value in expected.items() if key not in found or found[key] != value]:
            return f"{args}, {kwargs}: {changed[0]!r} no longer gets {expected[changed[0]]}"
    return None


def resolve(name):
    """Return the object with this dotted name, and that which holds it. Inherited members count."""
    prefix = max((each for each in public_api.MODULES if name.startswith(f"{each}.")), key=len)
    module, path = importlib.import_module(public_api.MODULES[prefix]), name.removeprefix(f"{prefix}.").split(".")
    if path[0] not in module.__all__:
        raise AttributeError(f"{path[0]} is not in __all__")
    holder = functools.reduce(getattr, path[:-1], module)
    return getattr(holder, path[-1]), holder


def broken(lines):
    for line in lines:
        name, bracket, rest = line.partition("(")
        try:
            value, holder = resolve(name)
        except AttributeError as error:
            yield f"{name}: {error}"
            continue
        if not bracket:
            continue
        takes_self = inspect.isclass(holder) and inspect.isfunction(inspect.getattr_static(holder, name.split(".")[-1]))
        current = public_api.parameters(*((value.__init__, True) if inspect.isclass(value) else (value, takes_self)))
        if current != bracket + rest and (reason := breaks(bracket + rest, current, CORRECTED.get(name))):
            yield f"{name}: {reason}"


def test_the_released_list_is_as_it_was_released():
    assert hashlib.sha256(RELEASED.encode()).hexdigest() == DIGEST


def test_every_released_call_still_binds():
    assert list(broken(LINES)) == []


@pytest.mark.parametrize(
    "command", [line.removeprefix("$ shapegrad ") for line in RELEASED.splitlines() if line[0] == "$"]
)
def test_every_released_command_still_parses(command):
    options = vars(arguments._parser().parse_args(command.split()))
    assert {name: options[name] for name in PARSED[command]} == PARSED[command]


@pytest.mark.parametrize(
    "current",
    [
        "(x, /, axis=None, keep=False, *more, dtype=None)",
        "(x, /, keepdims=False, axis=None, *more, dtype=None)",
        "(x, /, axis=0, keepdims=False, *more, dtype=None)",
        "(x, /, axis, keepdims=False, *more, dtype=None)",
        "(x, axis=None, /, keepdims=False, *more, dtype=None)",
        "(x, /, axis=None, *more, keepdims=False, dtype=None)",
        "(x, /, axis=None, keepdims=False, *, dtype=None)",
        "(x, /, axis=None, keepdims=False, new=1, *more, dtype=None)",
        "(x, /, axis=None, keepdims=False, *more, dtype=None, new)",
        "(x, /, axis=None, keepdims=False, *more, **dtype)",
    ],
)
def test_a_change_that_breaks_a_call_is_found(current):
    assert breaks("(x, /, axis=None, keepdims=False, *more, dtype=None)", current)


@pytest.mark.parametrize(
    "current", ["(y, /, axis=0, new=1, *, k=1)", "(x, axis=0, k=1, **more)", "(x=1, /, axis=0, *, k=1)"]
)
def test_an_addition_breaks_nothing(current):
    assert breaks("(x, /, axis=0, *, k=1)", current) is None


def test_a_removal_or_a_change_in_the_package_is_found(monkeypatch):
    monkeypatch.delattr(sg.Tensor, "tile")
    monkeypatch.setattr(sg.nn.Linear, "__init__", lambda self, in_features, out_features: None)
    monkeypatch.setattr(sg.linalg, "__all__", [name for name in sg.linalg.__all__ if name != "qr"])
    assert [each.split(":")[0] for each in broken(LINES)] == ["sg.Tensor.tile", "sg.linalg.qr", "nn.Linear"]
