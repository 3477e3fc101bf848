"""Only the core touches a tensor's array. The rest asks core/memory.py, and so says whether it needs the values."""

import ast
from pathlib import Path

import shapegrad

ROOT = Path(shapegrad.__file__).parent


def _touches_an_array(path):
    nodes = ast.walk(ast.parse(text)) if "._data" in (text := path.read_text()) or "._array" in text else ()
    return any(isinstance(node, ast.Attribute) and node.attr in ("_data", "_array") for node in nodes)


def test_only_the_core_touches_a_tensors_array():
    packages = {path.relative_to(ROOT).parts[0]: path for path in ROOT.rglob("*.py") if _touches_an_array(path)}
    assert packages.pop("core")
    assert not packages
