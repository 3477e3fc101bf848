import ast

import jaxtyping
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shapegrad.backends.dtypes import named
from shapegrad.shapes import dtypes
from shapegrad.shapes.annotation import (
    CATEGORIES,
    Axis,
    ShapeStringError,
    admits,
    dtype_of,
    parse_expression,
    parse_shape,
)


@pytest.mark.parametrize(
    ("word", "axis"),
    [
        ("28", Axis("fixed", "28")),
        ("rows=28", Axis("fixed", "28")),
        ("#3", Axis("fixed", "3", broadcastable=True)),
        ("größe", Axis("named", "größe")),
        ("in", Axis("named", "in")),
        ("rows=m", Axis("named", "m")),
        ("*#batch", Axis("named", "batch", variadic=True, broadcastable=True)),
        ("?leaf", Axis("named", "leaf", treepath=True)),
        ("_time", Axis("anonymous", "")),
        ("...", Axis("anonymous", "", variadic=True)),
        ("*_", Axis("anonymous", "", variadic=True)),
        ("min(m,n)", Axis("symbolic", "min(m,n)")),
        ("width={self.d}", Axis("symbolic", "{self.d}")),
    ],
)
def test_each_kind_of_axis_is_read(word, axis):
    assert parse_shape(f" {word}\n") == (axis,)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("b, t", "not commas"),
        ("b#", "goes before"),
        ("*a ...", "only one"),
        ("a...", "on its own"),
        ("**a", "twice"),
        ("*4", "only before a name"),
        ("#_", "cannot be broadcastable"),
        ("m + n", "not an expression"),
        ("(b t) c", "not an expression"),
        ("{self.d", "not an expression"),
        ("a'+'b", "not an expression"),
        ("a\0", "null character"),
        ("\0=a", "null character"),
        ("-1 d", "negative"),
        ("a " * 33, "at most 32 axes"),
        ("(" * 150 + "a" + ")" * 150, "at most 200 characters"),
        (" " * 5000, "at most 4096 characters"),
    ],
    ids=lambda text: repr(text[:12]),
)
def test_a_malformed_string_names_its_cause(text, cause):
    with pytest.raises(ShapeStringError, match=cause):
        parse_shape(text)


def test_interpolations_become_names_in_the_tree():
    tree, interpolations = parse_expression("t*{self.cfg.d}//{n}")
    assert ast.unparse(tree) == "t * {self.cfg.d} // {n}"
    assert [ast.unparse(value) for value in interpolations.values()] == ["self.cfg.d", "n"]


@pytest.mark.parametrize("text", ["{a}{b}", "1{a}", "x{a}", "{a:.0f}"])
def test_text_pasted_together_has_no_tree(text):
    assert parse_expression(text).tree is None


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*"ab1#*_?=+,() ", "..."]), max_size=7).map("".join))
def test_what_we_accept_jaxtyping_reads_the_same_way(text):
    try:
        theirs = jaxtyping.Float[np.ndarray, text]
    except ValueError:
        with pytest.raises(ShapeStringError):
            parse_shape(text)
        return
    try:
        ours = parse_shape(text)
    except ShapeStringError as error:
        assert "not an expression" in str(error)  # jaxtyping finds this out only at the first call.
        return
    assert [index for index, axis in enumerate(ours) if axis.variadic] == [
        index for index in [theirs.index_variadic] if index is not None
    ]
    for axis, dim in zip(ours, theirs.dims, strict=True):
        # Older releases of jaxtyping mark an anonymous axis with a bare `object()`.
        assert axis.kind in type(dim).__name__.lower().replace("object", "anonymous")
        assert axis.broadcastable == getattr(dim, "broadcastable", False)


def test_dtype_names_admit_what_jaxtyping_admits():
    for name in filter(lambda name: hasattr(jaxtyping, name), CATEGORIES):
        for dtype in dtypes.BITS:
            assert admits(CATEGORIES[name], dtype) == isinstance(
                np.zeros(1, named(dtype)), getattr(jaxtyping, name)[np.ndarray, "..."]
            )


def test_a_kind_is_admitted_where_one_of_its_dtypes_is():
    assert all(admits(CATEGORIES[name], dtype) for name, dtype in (("Float32", "float"), ("UInt8", "int")))
    assert admits(CATEGORIES["Bool"], dtypes.UNKNOWN) and not admits(CATEGORIES["Float"], "int")
    kinds = [dtype_of(CATEGORIES[name]) for name in ("Float32", "Float", "Integer", "Num")]
    assert kinds == ["float32", "float", "int", "unknown"]
