"""The layouts that the sequence kernels read."""

from math import prod

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.view import Sizes, View


def inner(program: Builder, view: View) -> View:
    """`view` with its last axis adjacent in memory, copied only if it must be."""
    return view if view.shape[-1] < 2 or view.strides[-1] == 1 else program.duplicate(view)


def as_rows(program: Builder, view: View, axes: int = 1) -> View:
    """`view` as a matrix whose rows hold its last `axes` axes."""
    return inner(program, program.reshape(view, (prod(view.shape[:-axes]), prod(view.shape[-axes:]))))


def flat(program: Builder, view: View) -> View:
    """The elements of `view` in C order, adjacent in memory."""
    return program.reshape(program.dense(view), (view.size,))


def order_with_last(view: View, axis: int) -> Sizes:
    """The nesting of the axes of `view` in memory, but with `axis` innermost."""
    axis %= view.ndim
    return (*(other for other in view.order if other != axis), axis)
