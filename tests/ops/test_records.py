"""The tests that every op takes, driven by its record in records/."""

import contextlib
import functools
import inspect

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import ops
from shapegrad.backends.native import machine
from shapegrad.backends.native.builder import PRECISIONS
from shapegrad.core.mode import Interpreter, interpreting
from shapegrad.ops.inspection import FloatInfo, IntegerInfo
from shapegrad.shapes.solver import DATA_DEPENDENT
from tests.ops import running
from tests.ops.records import Values, all_records
from tests.ops.running import Sample

RECORDS = all_records()
CLEAR_ERRORS = (ValueError, TypeError, IndexError)
NO_TENSORS = (bool, int, tuple[int, ...], sg.DType, sg.Generator, FloatInfo, IntegerInfo)


def each_record(keep=lambda record: True):
    return pytest.mark.parametrize("record", list(filter(keep, RECORDS)), ids=lambda record: record.name)


def samples(record, dtypes=None):
    return [Sample(record, case, dtype) for dtype in dtypes or record.dtypes[:1] for case in record.cases]


def double_precision(record):
    return [dtype for dtype in ("float64", "complex128") if dtype in record.dtypes]


@each_record()
def test_values_match_the_reference(record):
    for sample in samples(record, record.dtypes):
        sample.assert_matches_reference()


def differentiated(function):
    """Return the function of `(*inputs, *weights)` that gives the gradients of the weighted results."""

    def gradients(count, *arguments):
        def weighted(*inputs):
            return running.projection(function(*inputs), arguments[count:])

        return list(sg.grad(weighted, tuple(range(count)))(*arguments[:count]))

    return gradients


@each_record(lambda record: record.order and double_precision(record))
def test_gradients_of_each_order_match_finite_differences(record):
    for sample in samples(record, double_precision(record)):
        function, inputs = sample.call, [sg.tensor(array) for array in sample.variables]
        for order in range(1, record.order + 1):
            weights = running.weights_for(function(*inputs))
            if not (inputs and weights):
                break
            try:
                sg.gradcheck(function, inputs, fast_mode=True)
            except sg.GradcheckError as error:
                pytest.fail(f"{sample.label}, derivative {order}: {error}")
            function = functools.partial(differentiated(function), len(inputs))
            inputs = inputs + weights


@each_record()
def test_native_matches_numpy_on_every_instruction_set(record):
    large = [Sample(record, case, dtype) for case in record.large for dtype in PRECISIONS if dtype in record.dtypes]
    chosen = samples(record) + large
    with sg.use_backend("numpy"):
        expected = [sample.results() for sample in chosen]
        for sample in large:
            sample.assert_matches_reference()
    for name in machine.instruction_sets():
        with running.instruction_set(name):
            for sample, wanted in zip(chosen, expected, strict=True):
                sample.assert_close(sample.results(), wanted, f"on {name}")


@each_record()
def test_the_layout_in_memory_changes_nothing(record):
    for sample in samples(record):
        expected = sample.results()
        deep = any(array.ndim > 2 for array in sample.variables)
        for layout in (running.column_major, running.spaced, running.channels_last)[: 3 if deep else 2]:
            sample.assert_close(sample.results(layout), expected, layout.__name__)


@each_record()
@pytest.mark.filterwarnings("ignore::shapegrad.CaptureWarning")
def test_a_compiled_call_matches_an_eager_one(record):
    sample = Sample(record, record.cases[0], record.dtypes[0])
    compiled = sg.compile(sample.call)
    compiled(*map(sg.tensor, sample.variables))
    sample.assert_close(compiled(*map(sg.tensor, sample.variables)), sample.call())


@each_record(lambda record: record.order and np.dtype(record.dtypes[0]).kind in "fc")
def test_a_write_before_backward_is_an_error_or_changes_no_gradient(record):
    sample = Sample(record, record.cases[0], record.dtypes[0])

    def gradients(overwritten=None):
        """Also return how many tensors there are to overwrite: inputs, then results."""
        case = running.mapped(sg.tensor, np.ndarray, sample.case)
        inputs = running.found_in(sg.Tensor, case)
        for x, array in zip(inputs, running.found_in(np.ndarray, sample.case), strict=True):
            x.requires_grad_(any(array is variable for variable in sample.variables))
        results = running.listed(record.op(*case.args, **case.kwargs))
        if not any(result.requires_grad for result in results):
            return [], 0
        # Through a copy, so that the projection itself saves no result.
        total = running.projection([result.clone() for result in results], running.weights_for(results))
        targets = [x for x in inputs + results if x.detach().numpy().flags.writeable]
        if overwritten is not None:
            targets[overwritten].detach().zero_()
        found = sg.gradients(total)
        return [found[x] for x in inputs if x in found], len(targets)

    expected, count = gradients()
    for index in range(count):
        try:
            sample.assert_close(gradients(index)[0], expected, f"after a write to tensor {index}")
        except RuntimeError as error:
            if "changed in place" not in str(error):
                raise


def degenerate_cases(case):
    """Return `case` with each of its sizes made 0 in turn, and with no axes at all."""
    sizes = sorted({size for values in running.found_in(Values, case) for size in values.shape})
    emptied = [running.reshaped(case, lambda shape, size=size: tuple(n * (n != size) for n in shape)) for size in sizes]
    return [*emptied, running.reshaped(case, lambda shape: ())]


@each_record()
def test_empty_and_0d_inputs_match_the_reference_or_are_refused(record, backend):
    for case in degenerate_cases(record.cases[0]):
        try:
            sample = Sample(record, case, record.dtypes[0])
        except CLEAR_ERRORS:
            continue  # The recipe has no such values, as there is no 0-d symmetric matrix.
        try:
            sample.expected()
        except (*CLEAR_ERRORS, ArithmeticError):
            with contextlib.suppress(*CLEAR_ERRORS):
                sample.results()
            continue
        try:
            sample.call()
        except CLEAR_ERRORS:
            if not record.needs_elements:
                raise
        else:
            sample.assert_matches_reference()
            sample.results()


@each_record(lambda record: record.errors)
def test_bad_input_raises_an_error_that_names_the_cause(record, backend):
    for kind, match, case in record.errors:
        with pytest.raises(kind, match=match):
            Sample(record, case, record.dtypes[0]).call()


class RuleWatcher(Interpreter):
    """Holds each primitive that runs to its rule, and remembers it."""

    def __init__(self):
        self.seen = set()

    def process(self, primitive, inputs, arguments):
        results = primitive.proceed(inputs, arguments)
        self.seen |= {primitive, primitive.uncast and primitive.uncast(*inputs)}
        specs, _ = primitive.infer(inputs, arguments)
        for spec, result in zip(specs, results, strict=True):
            sizes = zip(spec.shape, result.shape, strict=True)
            promised = tuple(actual if size is DATA_DEPENDENT else size for size, actual in sizes)
            assert (result.shape, result.dtype) == (promised, np.dtype(spec.dtype)), primitive
        return results


@functools.cache
def primitives_run_by(name):
    (record,) = (record for record in RECORDS if record.name == name)
    watcher = RuleWatcher()
    with interpreting(watcher):
        for sample in samples(record, [record.dtypes[0], *{"complex64"}.intersection(record.dtypes)]):
            sample.results()
    return watcher.seen


@each_record()
def test_results_have_the_shape_and_dtype_that_the_rule_gives(record):
    primitives_run_by(record.name)


def test_every_primitive_is_run_by_a_record():
    covered = set().union(*(primitives_run_by(record.name) for record in RECORDS))
    assert sorted(primitive.name for primitive in running.primitives() - covered) == []


def test_every_public_op_has_a_record():
    public = {name: getattr(ops, name) for name in ops.__all__}
    public |= {
        f"{name}.{op}": getattr(getattr(sg, name), op)
        for name in ("linalg", "fft", "special")
        for op in getattr(sg, name).__all__
    }
    recorded = {public.get(record.name.split()[0]) for record in RECORDS}
    functions = {name: value for name, value in public.items() if inspect.isfunction(value)}
    returning_tensors = [name for name, op in functions.items() if op.__annotations__["return"] not in NO_TENSORS]
    assert [name for name in returning_tensors if public[name] not in recorded] == []
