"""Runs a record's case: draws its arrays, calls the op and the reference, and compares what they return."""

import contextlib
import dataclasses
import functools
import importlib
import pkgutil
import warnings

import numpy as np

import shapegrad as sg
from shapegrad.backends.native import machine
from shapegrad.core.primitive import Primitive, forget_plans
from tests.ops.records import Case, Values

TOLERANCES = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-10}


def mapped(function, kind, value):
    """Return `value` with `function` applied to whatever is of `kind` in it."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, Case):
        return Case(mapped(function, kind, value.args), mapped(function, kind, value.kwargs))
    if isinstance(value, dict):
        return {name: mapped(function, kind, each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(function, kind, each) for each in value)
    return value


def found_in(kind, value):
    found = []
    mapped(found.append, kind, value)
    return found


def reshaped(case, change):
    return mapped(lambda values: dataclasses.replace(values, shape=change(values.shape)), Values, case)


class Sample:
    """A case with its arrays drawn in one dtype."""

    def __init__(self, record, case, dtype):
        self.record, self.dtype, self.label = record, dtype, f"{record.name}({case}) in {dtype}"
        random = np.random.default_rng(0)
        self.variables = []
        """The arrays of the dtype under test."""

        def draw(values):
            array = values.draw(dtype, random)
            if values.dtype is None:
                self.variables.append(array)
            return array

        self.case = mapped(draw, Values, case)

    def expected(self):
        def widened(array):
            return array.astype({"f": np.float64, "c": np.complex128}.get(array.dtype.kind, array.dtype))

        case = mapped(widened, np.ndarray, self.case)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return [np.asarray(each) for each in listed(self.record.reference(*case.args, **case.kwargs))]

    def call(self, *variables, layout=np.copy):
        """Return the op's results, with `variables` in the place of the drawn ones if there are any."""
        given = {id(array): variable for array, variable in zip(self.variables, variables, strict=False)}
        case = mapped(
            lambda array: given[id(array)] if id(array) in given else sg.from_numpy(layout(array)),
            np.ndarray,
            self.case,
        )
        return listed(self.record.op(*case.args, **case.kwargs))

    def results(self, layout=np.copy):
        """Return the op's results and then, if it has any, the gradients of a fixed projection of them."""
        tracked = self.record.order > 0 and np.dtype(self.dtype).kind in "fc"
        variables = [sg.from_numpy(layout(array)).requires_grad_(tracked) for array in self.variables]
        results = self.call(*variables, layout=layout)
        for variable, array in zip(variables, self.variables, strict=True):
            np.testing.assert_array_equal(variable.numpy(), array, f"{self.label} changed an input")
        if not any(result.requires_grad for result in results):
            return results
        gradients = sg.gradients(projection(results, weights_for(results, layout)))
        return results + [gradients.get(variable, sg.zeros_like(variable)) for variable in variables]

    def assert_close(self, actual, expected, context=""):
        assert len(actual) == len(expected), self.label
        for index, (result, wanted) in enumerate(zip(actual, expected, strict=True)):
            label, result, wanted = f"{self.label}, result {index} {context}", np.asarray(result), np.asarray(wanted)
            assert result.shape == wanted.shape, label
            assert result.dtype.kind == wanted.dtype.kind, label
            if result.dtype.kind not in "fc":
                np.testing.assert_array_equal(result, wanted, label)
                continue
            tolerance = self.record.tolerance * TOLERANCES[np.finfo(result.dtype).dtype.name]
            scale = max(1, float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)))
            np.testing.assert_allclose(result, wanted, tolerance, tolerance * scale / 4, err_msg=label)

    def assert_matches_reference(self, layout=np.copy):
        results = self.call(layout=layout)
        self.assert_close(results, self.expected())
        if self.variables and np.dtype(self.dtype).kind in "fc":
            for result in results:
                if result.dtype.kind in "fc":
                    assert np.finfo(result.dtype).bits == np.finfo(self.dtype).bits, f"{self.label}: {result.dtype}"


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def weights_for(results, layout=np.copy):
    random = np.random.default_rng(1)
    drawn = [Values(each.shape, -1, 1).draw(each.dtype, random) for each in results if each.dtype.kind in "fc"]
    return [sg.from_numpy(layout(array)) for array in drawn]


def projection(results, weights):
    inexact = [each for each in results if each.dtype.kind in "fc"]
    return sum((each * weight).real.sum() for each, weight in zip(inexact, weights, strict=True))


def column_major(array):
    return np.array(array, order="F")


def spaced(array):
    """The same values with a gap after each element, and every axis running backwards in memory."""
    wide = np.zeros([2 * size for size in array.shape], array.dtype)
    view = wide[(*[slice(None, None, -2)] * array.ndim, ...)]
    view[...] = array
    return view


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array.copy()


@functools.cache
def primitives():
    """Every primitive of the layers that hold ops."""
    packages = [importlib.import_module(f"shapegrad.{name}") for name in ("ops", "optim")]
    names = [
        each.name for package in packages for each in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    ]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    return {value for value in values if isinstance(value, Primitive)}


@contextlib.contextmanager
def instruction_set(name):
    def switch(name):
        machine.use_instruction_set(name)
        forget_plans()

    before = machine.info().instruction_set
    switch(name)
    try:
        yield
    finally:
        switch(before)
