"""Each op's record: the file is valid and onnxruntime agrees with the reference, or the export names the op."""

import re

import numpy as np
import pytest

import shapegrad as sg
from tests.ops.records import all_records
from tests.ops.running import Sample, primitives

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore:export_onnx")

RECORDS = [record for record in all_records() if "float32" in record.dtypes]


def run(path, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {each.name: np.asarray(x) for each, x in zip(session.get_inputs(), arrays, strict=True)})


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_onnxruntime_agrees_with_the_reference(record, tmp_path):
    path = tmp_path / "op.onnx"
    for case in record.cases:
        sample = Sample(record, case, "float32")
        if not sample.variables or not all(array.size for array in sample.variables):
            continue
        try:
            sg.export_onnx(sample.call, tuple(sample.variables), path)
        except sg.ExportError as error:
            assert re.search(r"`\w+`.* at .*running\.py:\d+|\(\) at .* reads a tensor's values", str(error))
            continue
        onnx.checker.check_model(path, full_check=True)
        found, expected = run(path, sample.variables), sample.expected()
        if record.name == "squeeze":  # A dynamic axis stays, even where it has size 1.
            found, expected = [found[0].squeeze()], [expected[0].squeeze()]
        sample.assert_close(found, expected)


def test_every_rule_has_its_primitive():
    """A primitive that was renamed would be refused, which the test above allows."""
    from shapegrad.export.rules import RULES

    assert RULES.keys() - {primitive.name for primitive in primitives()} == set()
