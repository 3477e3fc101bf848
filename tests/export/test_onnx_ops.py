"""Each op's record: the file is valid and onnxruntime agrees with the reference, or the export names the op."""

import re

import numpy as np
import pytest

import shapegrad as sg
from tests.ops.records import all_records
from tests.ops.running import Sample

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore:export_onnx")

RECORDS = [record for record in all_records() if "float32" in record.dtypes]
WITHOUT_A_FORM = {
    "linear algebra": "cholesky det eigh inv pinv qr slogdet solve svd",
    "special functions": "cumulative_prod erfinv lgamma nextafter polygamma searchsorted",
    "shapes that depend on values": "argwhere repeated_positions unique",
    "training": "adam_update batch_norm binary_cross_entropy rmsprop_update scale_down sgd_update total_norm",
    "complex numbers": "imag irfft",
}
REFUSALS = "|".join(
    [
        *(f"`{name}`" for names in WITHOUT_A_FORM.values() for name in names.split()),
        *("on complex numbers", "with a mask", "outlives the call", "output_padding as large as its stride"),
    ]
)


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
            assert re.search(REFUSALS, str(error))
            continue
        onnx.checker.check_model(path, full_check=True)
        found, expected = run(path, sample.variables), sample.expected()
        if record.name == "squeeze":  # A dynamic axis stays, even where it has size 1.
            found, expected = [found[0].squeeze()], [expected[0].squeeze()]
        sample.assert_close(found, expected)
