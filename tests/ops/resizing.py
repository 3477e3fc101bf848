"""A record's case as a function whose axes have names, and the same case at sizes far from its own."""

import contextlib
import dataclasses
from inspect import Parameter, Signature

import numpy as np
from jaxtyping import Shaped

import shapegrad as sg
from tests.ops.records import Values
from tests.ops.running import found_in


def annotated(function, sample, *, dynamic):
    """Return `function` with the sample's shapes in its signature. If `dynamic`, each size above 1 is a name."""

    def call(*variables):
        return function(*variables)

    shapes = [[f"n{size}" if dynamic and size > 1 else str(size) for size in each.shape] for each in sample.variables]
    hints = [Shaped[sg.Tensor, " ".join(shape)] for shape in shapes]
    call.__signature__ = Signature(
        [Parameter(f"x{index}", Parameter.POSITIONAL_ONLY, annotation=hint) for index, hint in enumerate(hints)]
    )
    return call


def resized(sample, case, changes):
    """Yield variables that the op takes, for each of `changes` applied to as many sizes as will go together."""
    variables = [each for each in found_in(Values, case) if each.dtype is None]
    sizes = sorted({size for each in variables for size in each.shape if size > 1})
    for change in changes:
        changed, found = {}, None
        for size in sizes:
            trial = changed | {size: change(size)}
            shapes = [tuple(trial.get(size, size) for size in each.shape) for each in variables]
            if max(map(np.prod, shapes)) > 20_000:
                continue
            with contextlib.suppress(ValueError, IndexError, TypeError):
                drawn = [dataclasses.replace(each, shape=shape) for each, shape in zip(variables, shapes, strict=True)]
                arrays = [each.draw(sample.dtype, np.random.default_rng(index)) for index, each in enumerate(drawn)]
                sample.call(*map(sg.tensor, arrays))
                changed, found = trial, arrays
        if found is not None:
            yield found
