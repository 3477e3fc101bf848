"""The checker reads each op from its source. It must find the shape that a run gives, for numbers and for names."""

import inspect
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.checker import Project, search_path
from shapegrad.nn import functional as F
from tests.ops import running
from tests.ops.expressions import EXPRESSIONS, FLOATS, INDICES
from tests.ops.records import all_records

HEADER = """
from math import inf
import jaxtyping
import shapegrad as lib
from shapegrad import Tensor
from shapegrad.nn import functional as F
"""
NAMESPACES = {"lib": sg, "lib.linalg": sg.linalg, "lib.fft": sg.fft, "lib.special": sg.special, "F": F}
UNKNOWABLE = re.compile(r"bytearray|\(i\.max\(\)")
"""A buffer's length, and a size taken from a tensor's values."""
UNEVEN = re.compile(r"\b(split|chunk)\(")
"""The checker takes a named size to divide evenly."""


class Name(str):
    __repr__ = str.__str__


def public_spelling(record):
    name = record.name.split()[0].rpartition(".")[2]
    for prefix, namespace in NAMESPACES.items():
        op = getattr(namespace, name, None)
        # The decompositions' records take the op's arguments, though they test what follows from its results.
        if inspect.isfunction(op) and (op is record.op or record.name.startswith(prefix[4:] + ".")):
            return f"{prefix}.{name}"
    return None


def record_calls(record):
    """Yield each case as source, with its tensors by name."""
    for case in record.cases:
        arrays = {}

        def named(array, arrays=arrays):
            arrays[name := f"x{len(arrays)}"] = array
            return Name(name)

        call = running.mapped(named, np.ndarray, running.Sample(record, case, record.dtypes[0]).case)
        yield f"{public_spelling(record)}({call})", arrays


CALLS = {record.name: list(record_calls(record)) for record in all_records() if public_spelling(record)}
CALLS |= {expression: [(expression, FLOATS | INDICES)] for expression in EXPRESSIONS}


def annotation(dtype, shape):
    return f'jaxtyping.{dtype.name.capitalize().replace("Uint", "UInt")}[Tensor, "{shape}"]'


def source_of(expression, arrays, results, spell):
    """Return a function that binds each result to a name, and then states its true dtype."""
    parameters = [f"{name}: {annotation(x.dtype, ' '.join(map(spell, x.shape)))}" for name, x in arrays.items()]
    lines = [f"{HEADER}def call({', '.join(parameters)}):"]
    for index, result in enumerate(running.listed(results)):
        lines.append(f"y{index} = {expression}" if result is results else f"y{index} = ({expression})[{index}]")
        lines.append(f"typed{index}: {annotation(result.dtype, '...')} = y{index}")
    return "\n    ".join(lines)


@pytest.fixture(scope="module")
def check():
    sources = {}
    project = Project(search_path(sys.path), lambda path: sources.get(path) or Path(path).read_bytes())

    def check(source):
        sources[path := f"call{len(sources)}.py"] = source
        return project.check(path, path.removesuffix(".py"))

    return check


def fits(found, actual):
    """Tell whether a printed shape is `actual`. The name `n3` stands for 3, and `count` for what values decide."""
    shape = eval(re.sub(r"\bn(\d+)", r"\1", found), {"count": None})
    return len(shape) == len(actual) and all(size in (None, true) for size, true in zip(shape, actual, strict=True))


@pytest.mark.parametrize("name", CALLS)
def test_the_checker_finds_the_shape_that_a_run_gives(name, check):
    for expression, arrays in CALLS[name]:
        tensors = {name: sg.tensor(array) for name, array in arrays.items()}
        results = eval(expression, {"lib": sg, "F": F, "inf": np.inf, **tensors})
        for spell in (str, lambda size: f"n{size}" if size > 1 else str(size)):
            report = check(source_of(expression, arrays, results, spell))
            if spell is not str and (report.errors or UNEVEN.search(expression)):
                continue  # The call needs sizes that a name does not promise, as reshaping to (2, 3) does.
            assert [each for each in report.errors if each.code in ("shape", "shape-dtype")] == [], expression
            found = {line.name: line.shape for line in report.shapes}
            for index, result in enumerate(running.listed(results)):
                shape = found.get(f"y{index}", "?")
                assert UNKNOWABLE.search(expression) if "?" in shape else fits(shape, result.shape), (expression, shape)
