"""Each op's record, with its gradients: a replay on new values, and at new sizes, gives the bits of an eager call."""

import numpy as np
import pytest

import shapegrad as sg
from tests.ops import running
from tests.ops.records import all_records
from tests.ops.resizing import annotated, resized

pytestmark = pytest.mark.filterwarnings("error::shapegrad.CaptureWarning", "ignore:.*depends on a tensor.s values")

# These make an optimiser on every call, which cannot be replayed. The tests of whole steps cover their ops.
OPTIMIZERS = {name.lower() for name in sg.optim.__all__}
RECORDS = [record for record in all_records() if record.name not in OPTIMIZERS]
# Eager code's gradient is one kernel, which scales the terms before they are summed over a broadcast axis.
SUMMED_LATER = {"addcmul", "addcdiv"}


def run(function, arrays):
    sg.manual_seed(0)
    return [np.array(each) for each in function(*map(sg.tensor, arrays))]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_a_replay_equals_an_eager_call(record):
    for case in record.cases[:3]:
        sample = running.Sample(record, case, record.dtypes[0])
        tracked = record.order > 0 and np.dtype(sample.dtype).kind in "fc"

        def with_gradients(*variables, sample=sample, tracked=tracked):
            results = sample.call(*(variable.requires_grad_(tracked) for variable in variables))
            if not any(result.requires_grad for result in results):
                return results
            total = sum(sg.sin(result).real.sum() for result in results if result.requires_grad)
            gradients = sg.gradients(total)
            return results + [gradients[variable] for variable in variables if variable in gradients]

        is_dynamic = case is record.cases[0]
        compiled = sg.compile(annotated(with_gradients, sample, dynamic=is_dynamic))
        run(compiled, sample.variables)
        scale = np.dtype(sample.dtype).type(0.9375 if tracked else 1)
        others = resized(sample, case, [lambda size: size + 8, lambda size: size + 16]) if is_dynamic else ()
        for arrays in ([array * scale for array in sample.variables], *others):
            for found, expected in zip(run(compiled, arrays), run(with_gradients, arrays), strict=True):
                if record.name in SUMMED_LATER:
                    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-5, err_msg=sample.label)
                else:
                    np.testing.assert_equal(found, expected, sample.label)
