"""The optimisers' arithmetic. One call updates all of a group's parameters, and their state, in place.

The inputs are a vector of settings, then for each parameter a run of `width` tensors: the parameter, its gradient,
its step count and its running averages. Whatever changes between steps is thus in a tensor, where a replay finds it.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.flops import Shapes
from shapegrad.core.primitive import Primitive
from shapegrad.shapes.rules import optimizer as rules


def _runs(arrays: Sequence[Array], width: int, maximize: bool) -> Iterator[tuple[int, Array, Array, list[Array]]]:
    """Count a step for each parameter, and yield it with its gradient and averages; a complex one part by part."""
    for start in range(0, len(arrays), width):
        parameter, gradient, count, *averages = arrays[start : start + width]
        count += 1
        gradient = gradient.astype(np.promote_types(gradient.dtype, np.float32), copy=False)
        for part in (np.real, np.imag) if parameter.dtype.kind == "c" else (np.real,):
            yield int(count), part(parameter), part(-gradient if maximize else gradient), list(map(part, averages))


def _sgd(settings: Array, *arrays: Array, width: int, nesterov: bool, maximize: bool) -> tuple[()]:
    lr, weight_decay, momentum, dampening = settings.tolist()
    for count, parameter, gradient, averages in _runs(arrays, width, maximize):
        if weight_decay:
            gradient = gradient + weight_decay * parameter
        if averages:
            (velocity,) = averages
            velocity[...] = gradient if count == 1 else momentum * velocity + (1 - dampening) * gradient
            gradient = gradient + momentum * velocity if nesterov else velocity
        parameter -= lr * gradient
    return ()


def _adam(settings: Array, *arrays: Array, width: int, decoupled: bool, maximize: bool) -> tuple[()]:
    lr, weight_decay, beta1, beta2, eps = settings.tolist()
    for count, parameter, gradient, (mean, square, *peak) in _runs(arrays, width, maximize):
        if decoupled:
            parameter *= 1 - lr * weight_decay
        elif weight_decay:
            gradient = gradient + weight_decay * parameter
        mean += (1 - beta1) * (gradient - mean)
        square[...] = beta2 * square + (1 - beta2) * gradient * gradient
        if peak:
            square = np.maximum(peak[0], square, out=peak[0])
        parameter -= lr / (1 - beta1**count) * mean / (np.sqrt(square) / (1 - beta2**count) ** 0.5 + eps)
    return ()


def _rmsprop(settings: Array, *arrays: Array, width: int, centered: bool, maximize: bool) -> tuple[()]:
    lr, weight_decay, alpha, eps, momentum = settings.tolist()
    for _, parameter, gradient, (square, *others) in _runs(arrays, width, maximize):
        if weight_decay:
            gradient = gradient + weight_decay * parameter
        square[...] = alpha * square + (1 - alpha) * gradient * gradient
        variance = square
        if centered:
            mean = others.pop(0)
            mean += (1 - alpha) * (gradient - mean)
            variance = np.maximum(square - mean * mean, 0)  # Rounding can take the difference below zero.
        change = gradient / (np.sqrt(variance) + eps)
        if others:
            (velocity,) = others
            velocity[...] = change = momentum * velocity + change
        parameter -= lr * change
    return ()


def _written(count: int, *, width: int, **options: bool) -> tuple[int, ...]:
    """Return the positions of all inputs but the settings and the gradients."""
    return tuple(index for index in range(1, count) if (index - 1) % width != 1)


def _flops(inputs: Shapes, outputs: Shapes, **_: object) -> int:
    return sum(map(math.prod, inputs[1:]))


SGD_UPDATE = Primitive("sgd_update", rules.update, _sgd, writes=_written, flops=_flops)
ADAM_UPDATE = Primitive("adam_update", rules.update, _adam, writes=_written, flops=_flops)
RMSPROP_UPDATE = Primitive("rmsprop_update", rules.update, _rmsprop, writes=_written, flops=_flops)
