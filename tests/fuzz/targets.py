"""Fuzz targets. Each takes any bytes, and raises only for a fault of ours."""

import ast
import functools
import itertools
import re
import sys
import time
import warnings

import einops
import jaxtyping
import numpy as np

import shapegrad as sg
from shapegrad.checker import Project, search_path
from shapegrad.shapes.annotation import ShapeStringError, parse_shape
from tests.corpus import mutator, programs
from tests.fuzz.pytorch_files import pytorch_file

PATIENCE = 10
"""CPU-seconds after which the checker counts as hung."""

HEADER = "import einops\nimport shapegrad as sg\nfrom jaxtyping import Float\nfrom shapegrad import Tensor\n"


def _words(text):
    return tuple(text.split())


SHAPE_WORDS = _words("a b é 0 1 3 12 _ ... * # ? = + - // / % ** ( ) { } {n} {self.n} min( , . [ ] ' \\ ! : 1e3 lambda")
SHAPE_WORDS += (" ",) * 12
PATTERN_WORDS = _words("a b c a b c a b c a b c d é 1 2 0 _ ( ) () ... … -> , * -")

_files = {}


@functools.cache
def _project():
    def read(path):
        if path in _files:
            return _files[path]
        with open(path, "rb") as file:
            return file.read()

    return Project(search_path([str(programs.MODELS), *sys.path]), read, raise_faults=True)


def _check(source):
    _files["fuzzed.py"] = source
    _project().refresh()
    start = time.process_time()
    report = _project().check("fuzzed.py", "fuzzed")
    assert time.process_time() - start < PATIENCE
    return report


def _spell(data, words, separator=""):
    """Return text from a grammar's words, which reaches deeper than raw bytes do. A first byte of 255 gives those."""
    if data[:1] == b"\xff":
        return data[1:].decode(errors="replace")
    return separator.join(words[byte % len(words)] for byte in data[:24])


def shape_string(data):
    """We accept no string that jaxtyping refuses, and the checker reports exactly those that we refuse."""
    text = _spell(data, SHAPE_WORDS)
    try:
        axes = parse_shape(text)
    except ShapeStringError:
        axes = None
    else:
        assert len(jaxtyping.Float[sg.Tensor, text].dims) == len(axes), text
    report = _check(f"{HEADER}def f(self, n: int, x: Float[Tensor, {text!r}]) -> None:\n    x.sum() + x\n")
    # The checker looks only at strings that are written out plainly.
    assert axes is not None or report.errors or repr(text)[1:-1] != text, text


def _compare_with_running(call, shapes):
    """An error means that the call fails, and a known shape is the actual one."""
    values = {name: sg.ones(shape) for name, shape in shapes.items()}
    try:
        with warnings.catch_warnings(action="ignore"):
            actual = eval(call, {"einops": einops, "sg": sg, **values}).shape
    except Exception as error:
        # Whatever einops raises is its own affair.
        assert call.startswith("einops") or isinstance(error, sg.ShapeError), call
        actual = None
    parameters = ", ".join(f'{name}: Float[Tensor, "{" ".join(map(str, shape))}"]' for name, shape in shapes.items())
    report = _check(f"{HEADER}def f({parameters}) -> None:\n    result = {call}\n")
    if actual is not None:
        assert [error.message for error in report.errors if error.code == "shape"] == [], call
        known = [
            shape for _, name, shape, _ in report.shapes if name == "result" and not re.search(r"[^\d, ()]", shape)
        ]
        assert all(ast.literal_eval(shape) == actual for shape in known), (call, known, actual)
    return actual


def einops_pattern(data):
    choice, data = sum(data[:1]), data[1:]
    left = ("a b c", "a (b d) c", "... c", "a ... (c 2)", "")[choice % 5]
    pattern = f"{left} -> {_spell(data, PATTERN_WORDS, ' ')}" if left else _spell(data, PATTERN_WORDS, " ")
    function, extra = (("rearrange", ""), ("reduce", ", 'sum'"), ("repeat", ""))[choice // 5 % 3]
    lengths = ("", ", d=2", ", d=4", ", b=6")[choice // 15 % 4]
    _compare_with_running(f"einops.{function}(x, {pattern!r}{extra}{lengths})", {"x": (3, 6, 4)})


def einsum_equation(data):
    choice, data = sum(data[:1]), data[1:]
    equation = ("", "ab,bc", "...b,...c", "aa,")[choice % 4] + _spell(data, (*"abcabcZé1 .,", "...", "->"))
    shapes = {"x": ((3, 4), (4, 4), (1, 4), ())[choice // 4 % 4], "y": (4, 5)}
    actual = _compare_with_running(f"sg.einsum({equation!r}, x, y)", shapes)
    try:
        expected = np.einsum(equation, *map(np.ones, shapes.values())).shape
    except ValueError:
        return
    assert actual == expected or "\0" in equation, equation  # NumPy stops reading at a null character.


SOURCES = [path for path in (*sorted(programs.MODELS.rglob("*.py")), *programs.IDIOMS) if "def " in path.read_text()]


@functools.cache
def _slips(path):
    return path.read_text(), mutator.sample({path.name: path.read_text()}, 600, 0)


ODD_EXPRESSIONS = (
    *("0", "-1", "10**30", "2**2**40", "1e999", "1j", "None", "True", "...", "''", "b'a'", "()", "[]", "{}", "{1}"),
    *("self", "sg", "nn", "Tensor", "int", "super()", "(yield)", "(x := 1)", "lambda: 0", "range(10**12)", "1 // 0"),
    *("[0] * 10**12", "sg.zeros(0)", "sg.zeros(())", "slice(0, 0, 0)", "f'{x!r:>{x}}'", "[*x]", "undefined", "x.shape"),
)


def mutated_source(data):
    """The checker has no fault and no hang on a corpus file after several slips, odd values and moved lines."""
    source, slips = _slips(SOURCES[sum(data[:1]) % len(SOURCES)])
    edits = [(data[at], int.from_bytes(data[at + 1 : at + 3])) for at in range(1, min(len(data), 25), 3)]
    replacements = sorted((slips[number % len(slips)], kind) for kind, number in edits if kind < 200 and slips)
    limit = len(source)
    for slip, kind in sorted(replacements, key=lambda pair: -pair[0].start):
        if slip.end <= limit:
            after = slip.after if kind < 100 else f"({ODD_EXPRESSIONS[kind % len(ODD_EXPRESSIONS)]})"
            source, limit = source[: slip.start] + after + source[slip.end :], slip.start
    lines = source.split("\n")
    for kind, number in itertools.filterfalse(lambda edit: edit[0] < 200, edits):
        at = number % len(lines)
        lines[at : at + 1] = [lines[at - 1 - kind % 8], lines[at]][: kind % 3]
    try:
        _check("\n".join(lines))
    except SyntaxError:
        return


TARGETS = {
    target.__name__: target for target in (shape_string, einops_pattern, einsum_equation, mutated_source, pytorch_file)
}
