"""Each op's record on the device, forward and backward, against the NumPy back end. Many cases share a program."""

import itertools

import numpy as np
import pytest

import shapegrad as sg
from shapegrad.core.mode import Interpreter, interpreting
from shapegrad.shapes import dtypes
from shapegrad.shapes.solver import DATA_DEPENDENT
from tests.ops import running
from tests.ops.records import all_records

pytestmark = pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")

NO_LOWERING = {
    # The shape of the result depends on values, so no compiled function holds these.
    *("argwhere", "bincount", "repeated_positions", "unique"),
    # XLA has none.
    "bessel_j",
}
OTHER_STREAMS = {"binomial", "log_gamma", "poisson"}
# These make an optimiser on every call, which cannot be replayed. test_training.py covers their ops.
OPTIMIZERS = {name.lower() for name in sg.optim.__all__}
RECORDS = [record for record in all_records() if record.name not in OPTIMIZERS]
GROUP = 6


@pytest.mark.quick
def test_only_the_listed_primitives_have_no_lowering(device):
    from shapegrad.capture.xla import open_device

    backend = open_device(device)
    assert {each.name for each in running.primitives() if not backend.supports(each)} == NO_LOWERING


class Screen(Interpreter):
    """Finds the calls that cannot be compared: they read values, or use an op of the lists above."""

    is_comparable = True

    def process(self, primitive, inputs, arguments):
        results, _ = primitive.infer(inputs, arguments)
        if (
            primitive.name in NO_LOWERING | OTHER_STREAMS
            or (primitive.name == "multinomial" and arguments["num_samples"] > 1 and not arguments["replacement"])
            or any(size is DATA_DEPENDENT for result in results for size in result.shape)
        ):
            self.is_comparable = False
        return primitive.proceed(inputs, arguments)

    def will_read(self, tensor, call):
        self.is_comparable = False


class Job:
    """One sample, whose tensors are all arguments of the program: XLA would fold constants in another way."""

    def __init__(self, sample):
        self.sample = sample
        self.arrays = running.found_in(np.ndarray, sample.case)
        tracked = sample.record.order > 0 and dtypes.kind(sample.dtype) in ("float", "complex")
        self.tracked = [tracked and any(array is each for each in sample.variables) for array in self.arrays]
        places = map(Place, itertools.count())
        self.case = running.mapped(lambda _: next(places), np.ndarray, sample.case)

    def __call__(self, tensors):
        tensors = [x.detach().requires_grad_(tracked) for x, tracked in zip(tensors, self.tracked, strict=True)]
        case = running.mapped(lambda place: tensors[place.index], Place, self.case)
        results = running.listed(self.sample.record.op(*case.args, **case.kwargs))
        if any(result.requires_grad for result in results):
            total = sum(sg.sin(result).real.sum() for result in results if result.requires_grad)
            results += sg.gradients(total).values()
        return [result.detach() for result in results]

    def tensors(self):
        return [sg.tensor(array) for array in self.arrays]

    def is_comparable(self):
        with interpreting(screen := Screen()):
            self(self.tensors())
        return screen.is_comparable


class Place:
    def __init__(self, index):
        self.index = index


def jobs_of(record):
    """Every case in the first dtype, and the first case in every second of some others, which saves compiling."""
    first, *others = record.dtypes
    others = [dtype for dtype in others if dtype in ("float64", "float16", "complex64", "int64", "uint8", "bool")]
    pairs = [(case, first) for case in record.cases]
    pairs += [(record.cases[0], dtype) for dtype in others[len(record.name) % 2 :: 2]]
    return [job for job in (Job(running.Sample(record, *pair)) for pair in pairs) if job.is_comparable()]


def compare(jobs, device):
    def run_all(tensors):
        return [job(each) for job, each in zip(jobs, tensors, strict=True)]

    compiled = sg.compile(run_all, device=device)
    tensors = [job.tensors() for job in jobs]
    compiled(tensors)
    sg.manual_seed(0)
    found = compiled(tensors)
    assert "replay moved" in compiled.explain()
    sg.manual_seed(0)
    with sg.use_backend("numpy"):
        expected = run_all(tensors)
    failures = []
    for job, results, wanted in zip(jobs, found, expected, strict=True):
        try:
            assert [each.dtype for each in results] == [each.dtype for each in wanted], job.sample.label
            job.sample.assert_close(results, wanted)
        except AssertionError as failure:
            failures.append(str(failure))
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("start", range(0, len(RECORDS), GROUP), ids=lambda start: f"from {RECORDS[start].name}")
def test_results_and_gradients_match_the_reference(device, start):
    compare([job for record in RECORDS[start : start + GROUP] for job in jobs_of(record)], device)
