"""Every op that takes float16 takes bfloat16. The oracle is the op in float64, which test_records.py holds true."""

import numpy as np
import pytest

import shapegrad as sg
from tests.ops import running
from tests.ops.records import Values, all_records

RECORDS = [record for record in all_records() if "float16" in record.dtypes]
ROUNDINGS = 6
"""The error that is allowed, in units of the last place of a result's largest element."""


def with_gradients(sample, *variables):
    variables = [x.detach().requires_grad_(sample.record.order > 0) for x in variables]
    results = sample.call(*variables)
    tracked = [each for each in results if each.requires_grad]
    if not tracked:
        return results
    # Eighths, which every dtype holds.
    weights = [(sg.arange(each.numel()).reshape(each.shape) % 7 + 1) / 8 for each in tracked]
    gradients = sg.gradients(
        sum((each.real.double() * weight).sum() for each, weight in zip(tracked, weights, strict=True))
    )
    return results + [gradients[x] for x in variables if x in gradients]


def assert_near_float64(record, case, dtype):
    sample = running.Sample(record, case, "float32")
    variables = [sg.tensor(array, dtype) for array in sample.variables]
    allowed = [dtype, sg.result_type(dtype, *[each.dtype or dtype for each in running.found_in(Values, case)])]
    found = with_gradients(sample, *variables)
    with sg.use_backend("numpy"):
        found += with_gradients(sample, *variables)
        expected = with_gradients(sample, *[x.double() for x in variables])
    for index, (result, wanted) in enumerate(zip(found, expected * 2, strict=True)):
        label = f"{record.name}({case}) in {dtype}, result {index}"
        assert result.dtype in (allowed if variables and wanted.dtype == sg.float64 else [wanted.dtype]), label
        ours, theirs = result.detach().numpy(), wanted.detach().numpy()
        ours, theirs = ours.astype(complex), theirs.astype(ours.dtype).astype(complex)
        error = ROUNDINGS * sg.finfo(dtype).eps * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 0, error * result.is_floating_point(), err_msg=label)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_results_and_gradients_are_those_of_float64_but_for_a_few_roundings(record):
    assert_near_float64(record, record.cases[0], "bfloat16")
