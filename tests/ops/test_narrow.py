"""Every op that takes float16 takes bfloat16. The oracle is the op in float64, which test_records.py holds true."""

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.shapes.dtypes import NARROW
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


def narrow_sample(record, case, dtype):
    sample = running.Sample(record, case, "float32")
    return sample, [sg.tensor(array, dtype) for array in sample.variables]


def assert_near_float64(record, case, dtype):
    sample, variables = narrow_sample(record, case, dtype)
    found, expected = with_gradients(sample, *variables), with_gradients(sample, *[x.double() for x in variables])
    as_float32 = with_gradients(sample, *[x.float() for x in variables])
    fixed = [each.dtype for each in running.found_in(Values, case) if each.dtype]
    for index, (result, wanted, single) in enumerate(zip(found, expected, as_float32, strict=True)):
        label = f"{record.name}({case}) in {dtype}, result {index}"
        follows_input = (single.dtype, wanted.dtype) == (sg.float32, sg.float64)
        assert result.dtype == (sg.result_type(dtype, *fixed) if follows_input else single.dtype), label
        ours, theirs = (each.detach().astype("complex128").numpy() for each in (result, wanted.astype(result.dtype)))
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        is_inexact = result.is_floating_point() or result.is_complex()
        np.testing.assert_allclose(ours, theirs, 0, is_inexact * ROUNDINGS * sg.finfo(dtype).eps * scale, err_msg=label)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_results_and_gradients_are_those_of_float64_but_for_a_few_roundings(record):
    for dtype in NARROW:
        assert_near_float64(record, record.cases[0], dtype)
    with sg.use_backend("numpy"):
        assert_near_float64(record, record.cases[-1], "bfloat16")
