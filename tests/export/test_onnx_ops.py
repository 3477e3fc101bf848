"""Each op's record: the file is valid and onnxruntime agrees, also far from the example, or the export names the op."""

import os
import re
import warnings

import numpy as np
import pytest

import shapegrad as sg
from tests.ops.records import all_records
from tests.ops.resizing import annotated, resized
from tests.ops.running import Sample, primitives

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

RULES = pytest.importorskip("shapegrad.export.rules").RULES

RECORDS = [record for record in all_records() if "float32" in record.dtypes]
COUNTING = ("unstack", "split", "chunk")
"""How many results they have depends on a size."""


def runner(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_inputs()]
    return lambda arrays: session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_onnxruntime_agrees_with_the_reference(record, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    path = tmp_path / "op.onnx"
    for case in record.cases:
        sample = Sample(record, case, "float32")
        if not sample.variables or not all(array.size for array in sample.variables):
            continue
        is_dynamic = any(case is each for each in record.cases[:2])
        try:
            with warnings.catch_warnings(record=True, action="always") as limits:
                sg.export_onnx(annotated(sample.call, sample, dynamic=is_dynamic), tuple(sample.variables), path)
        except sg.ExportError as error:
            named = re.search(r"`(\w+)`.* at .*\.py:\d+|\(\) at .* reads a tensor's values", str(error))
            assert named[1] not in RULES or re.search("complex|a mask|output_padding|second result", str(error))
            continue
        assert not limits or record.name in (*COUNTING, "squeeze"), limits[0].message
        onnx.checker.check_model(path, full_check=True)
        run = runner(path)
        sample.assert_close(run(sample.variables), sample.expected())
        least = 2 if record.name == "max_pool2d" else 1  # A window of padding alone gives no infinity.
        changes = [lambda size: size + 67, lambda size: 6 * size, lambda size, least=least: least]
        for arrays in resized(sample, case, changes) if is_dynamic and not limits else ():
            for found, expected in zip(run(arrays), sample.call(*map(sg.tensor, arrays)), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3, strict=True, err_msg=sample.label)


def test_every_rule_has_its_primitive():
    """A primitive that was renamed would be refused, which the test above allows."""
    assert RULES.keys() - {primitive.name for primitive in primitives()} == set()
