import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.checker import Project, search_path
from tests.ops.records import all_records
from tests.ops.running import Sample

FLOATS = """
    L.zeros(2); L.ones(2); L.empty(2); L.full((2,), 0.5); L.eye(2); L.rand(2); L.randn(2); L.arange(0.5, 2)
    L.linspace(0, 1, 3); L.logspace(0, 1, 3); L.hann_window(4); L.fft.fftfreq(4); L.tensor([0.1]); L.tensor([])
    L.asarray([0.1]); L.normal(0.0, 1.0, (2,)); n / 2; n * 0.1; n.exp(); n.sqrt(); n ** 0.5; (n > 0) * 0.1
    L.where(n > 0, 0.1, 0.2); L.atan2(n, n); L.sigmoid(n); L.tensor([1j]); n * 1j; L.fft.fft(n); L.full((1,), 1j)
    L.nn.Linear(2, 2).weight; L.nn.PReLU().weight; L.nn.BatchNorm1d(2).running_var; L.nn.Embedding(2, 2).weight
    L.nn.LSTM(2, 2).weight_hh_l0; L.nn.Conv1d(1, 1, 1).bias; L.nn.LayerNorm(2).weight
    L.ones(2, dtype=L.float32) * 0.1; L.ones(2, dtype=L.float32) / n[:2]; L.ones(2, dtype=L.float32) * 1j; n + 1
"""
EXPRESSIONS = [each.strip() for line in FLOATS.strip().splitlines() for each in line.split(";")]


@pytest.fixture(autouse=True)
def _restore():
    yield
    sg.set_default_dtype(sg.float32)


def dtypes_under(library, name):
    library.set_default_dtype(getattr(library, name))
    try:
        scope = {"L": library, "n": library.arange(3)}
        return {text: str(eval(text, scope).dtype).removeprefix("torch.") for text in EXPRESSIONS}
    finally:
        library.set_default_dtype(library.float32)


@pytest.mark.torch
def test_dtypes_equal_pytorchs_back_and_forth():
    torch = pytest.importorskip("torch")
    for name in ("float32", "float64", "float32"):
        assert dtypes_under(sg, name) == dtypes_under(torch, name)


def test_the_default_reaches_every_op_on_integers_and_none_on_floats():
    samples = [
        Sample(record, record.cases[0], dtype)
        for record in all_records()
        for dtype in ("float32", "int64")
        if dtype in record.dtypes
    ]
    samples = [sample for sample in samples if sample.variables]
    before = [[each.dtype.name for each in sample.results()] for sample in samples]
    sg.set_default_dtype(sg.float64)
    wrong = []
    for sample, names in zip(samples, before, strict=True):
        wider = {"float32": "float64", "complex64": "complex128"} if sample.dtype == "int64" else {}
        if [each.dtype.name for each in sample.results()] != [wider.get(name, name) for name in names]:
            wrong.append(sample.label)
    assert not wrong, "\n".join(wrong)


def test_python_floats_keep_all_their_digits():
    sg.set_default_dtype("float64")
    n = sg.arange(1, 4)
    assert sg.get_default_dtype() == sg.float64
    assert (n * 0.1).tolist() == [0.1, 0.2, 3 * 0.1] and (n / 3).tolist()[0] == 1 / 3
    assert {each.dtype for each in (n.mean(), n.var(), n.median(), n.astype(float))} == {sg.float64}
    assert repr(sg.tensor([0.5])) == "tensor([0.5])" and "float32" in repr(sg.ones(1).float())


def test_plans_for_varying_sizes_are_made_again():
    for name in ("float32", "float64", "float16"):
        sg.set_default_dtype(name)
        assert {(sg.arange(size) / 2).dtype.name for size in range(10, 50)} == {name}


@pytest.mark.parametrize("dtype", [sg.int64, sg.complex64, bool, None])
def test_only_a_float_can_be_the_default(dtype):
    with pytest.raises(sg.DTypeError):
        sg.set_default_dtype(dtype)


def test_a_compiled_function_follows_the_default():
    function = sg.compile(lambda n: n / 3 + sg.ones(2) + nn.functional.one_hot(n, 2)[0] * sg.tensor(0.1))
    for name in ("float32", "float64") * 3:
        sg.set_default_dtype(name)
        assert function(sg.arange(2)).dtype == name
    assert len(function._captures.entries) == 2


def test_a_function_that_sets_the_default_runs_eagerly():
    @sg.compile
    def widen(n):
        sg.set_default_dtype(sg.float64)
        return n / 3

    with pytest.warns(sg.CaptureWarning, match="sets the default dtype"):
        for name in ("float64", "float64", "float32", "float64", "float32"):
            sg.set_default_dtype(name)
            assert widen(sg.arange(2)).dtype == sg.get_default_dtype() == sg.float64


SOURCE = """
import shapegrad as sg
from jaxtyping import Float64, Int
from shapegrad import Tensor
from grid import GRID
{}
def wide(n: Int[Tensor, "3"]) -> Float64[Tensor, "3"]:
    return n / 2 + sg.zeros(3, dtype=sg.get_default_dtype()) + sg.tensor([0.5]) + GRID
def whole() -> Int[Tensor, "3"]:
    return sg.zeros(3)
"""


@pytest.mark.parametrize("of_the_process", ["float32", "float64"])
def test_the_checker_knows_the_width_only_where_the_program_keeps_the_default(tmp_path, of_the_process):
    sg.set_default_dtype(of_the_process)
    (tmp_path / "grid.py").write_text("import shapegrad as sg\nGRID = sg.linspace(0, 1, 3)\n")
    (tmp_path / "plain.py").write_text(SOURCE.format(""))
    (tmp_path / "sets.py").write_text(SOURCE.format("sg.set_default_dtype(sg.float64)"))
    (tmp_path / "imports.py").write_text(SOURCE.format("import sets"))
    project = Project(search_path([str(tmp_path)]), raise_faults=True)
    for name, lines in (("plain", [8, 10]), ("sets", [10]), ("imports", [10]), ("plain", [8, 10])):
        report = project.check(str(tmp_path / f"{name}.py"), name)
        assert [error.location.line for error in report.errors] == lines
        assert name == "plain" or report.verdicts[0].status == "proved"
