"""Each op's record: the file is valid and onnxruntime agrees with the reference, or the export names the op."""

import os
import re
from inspect import Parameter, Signature

import numpy as np
import pytest
from jaxtyping import Shaped

import shapegrad as sg
from tests.ops.records import all_records
from tests.ops.running import Sample, primitives

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore:export_onnx")

RECORDS = [record for record in all_records() if "float32" in record.dtypes]


def with_fixed_axes(sample):
    """Return the sample's call, annotated with its shapes, which spares the export all runs but one."""

    def call(*variables):
        return sample.call(*variables)

    hints = [Shaped[sg.Tensor, " ".join(map(str, array.shape))] for array in sample.variables]
    call.__signature__ = Signature(
        [Parameter(f"x{index}", Parameter.POSITIONAL_ONLY, annotation=hint) for index, hint in enumerate(hints)]
    )
    return call


def run(path, arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {each.name: np.asarray(x) for each, x in zip(session.get_inputs(), arrays, strict=True)})


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_onnxruntime_agrees_with_the_reference(record, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    path = tmp_path / "op.onnx"
    for case in record.cases:
        sample = Sample(record, case, "float32")
        if not sample.variables or not all(array.size for array in sample.variables):
            continue
        try:
            function = sample.call if case is record.cases[0] else with_fixed_axes(sample)
            sg.export_onnx(function, tuple(sample.variables), path)
        except sg.ExportError as error:
            assert re.search(r"`\w+`.* at .*\.py:\d+|\(\) at .* reads a tensor's values", str(error))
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
