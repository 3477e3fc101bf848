"""Each op's record, with its gradients: a replay on new values gives the bits of an eager call."""

import numpy as np
import pytest

import shapegrad as sg
from tests.ops import running
from tests.ops.records import all_records

pytestmark = pytest.mark.filterwarnings("error::shapegrad.CaptureWarning", "ignore:.*depends on a tensor.s values")

# These make an optimiser on every call, which cannot be replayed. test_training_steps.py covers their ops.
RECORDS = [record for record in all_records() if record.name not in ("sgd", "adam", "rmsprop")]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_a_replay_equals_an_eager_call(record):
    for case in record.cases[:3]:
        sample = running.Sample(record, case, record.dtypes[0])
        tracked = record.order > 0 and np.dtype(sample.dtype).kind in "fc"

        def with_gradients(*variables, sample=sample, tracked=tracked):
            results = sample.call(*(variable.requires_grad_(tracked) for variable in variables))
            if not any(result.requires_grad for result in results):
                return results
            return results + list(sg.gradients(running.projection(results, running.weights_for(results))).values())

        def run(function, scale, sample=sample):
            sg.manual_seed(0)
            return [np.array(each) for each in function(*(sg.tensor(array * scale) for array in sample.variables))]

        compiled = sg.compile(with_gradients)
        run(compiled, 1)
        scale = np.dtype(sample.dtype).type(0.9375 if tracked else 1)
        np.testing.assert_equal(run(compiled, scale), run(with_gradients, scale), sample.label)
