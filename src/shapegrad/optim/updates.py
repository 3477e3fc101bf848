"""The optimisers' arithmetic. One call updates all of a group's parameters, and their state, in place.

The inputs are a vector of settings, then for each parameter a run of `width` tensors: the parameter, its gradient,
its step count and its running averages. Whatever changes between steps is thus in a tensor, where a replay finds it.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from shapegrad.backends.reference import Array, Kernel
from shapegrad.core.flops import Shapes
from shapegrad.core.primitive import Primitive
from shapegrad.shapes.rules import optimizer as rules


def _runs(arrays: Sequence[Array], width: int, maximize: bool) -> Iterator[tuple[int, Array, Array, list[Array]]]:
    """Count a step for each parameter, and yield it with its gradient and averages. Complex numbers become pairs."""
    for start in range(0, len(arrays), width):
        parameter, gradient, count, *averages = map(_as_real, arrays[start : start + width])
        count += 1
        yield int(count), parameter, -gradient if maximize else gradient, averages


def _as_real(array: Array) -> Array:
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def _decayed(parameter: Array, gradient: Array, lr: float, weight_decay: float, decoupled: bool = False) -> Array:
    """Return the gradient with the weight decay, or if that is `decoupled`, apply it to the parameter instead."""
    if decoupled:
        parameter *= 1 - lr * weight_decay
    return gradient + weight_decay * parameter if weight_decay and not decoupled else gradient


def _average(average: Array, value: Array, kept: float) -> None:
    average *= kept
    average += (1 - kept) * value


def _sgd(settings: Array, *arrays: Array, width: int, nesterov: bool, maximize: bool) -> tuple[()]:
    lr, weight_decay, momentum, dampening = settings.tolist()
    for count, parameter, gradient, averages in _runs(arrays, width, maximize):
        gradient = _decayed(parameter, gradient, lr, weight_decay)
        if averages:
            (velocity,) = averages
            velocity[...] = gradient if count == 1 else momentum * velocity + (1 - dampening) * gradient
            gradient = gradient + momentum * velocity if nesterov else velocity
        parameter -= lr * gradient
    return ()


def _adam(settings: Array, *arrays: Array, width: int, decoupled: bool, maximize: bool) -> tuple[()]:
    lr, weight_decay, beta1, beta2, eps = settings.tolist()
    for count, parameter, gradient, (mean, square, *peak) in _runs(arrays, width, maximize):
        gradient = _decayed(parameter, gradient, lr, weight_decay, decoupled)
        mean += (1 - beta1) * (gradient - mean)
        square[...] = beta2 * square + (1 - beta2) * gradient * gradient
        if peak:
            square = np.maximum(peak[0], square, out=peak[0])
        parameter -= lr / (1 - beta1**count) * mean / (np.sqrt(square) / (1 - beta2**count) ** 0.5 + eps)
    return ()


def _rmsprop(settings: Array, *arrays: Array, width: int, centered: bool, maximize: bool) -> tuple[()]:
    lr, weight_decay, alpha, eps, momentum = settings.tolist()
    for _, parameter, gradient, (square, *others) in _runs(arrays, width, maximize):
        gradient = _decayed(parameter, gradient, lr, weight_decay)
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


def _adamax(settings: Array, *arrays: Array, width: int, maximize: bool) -> tuple[()]:
    lr, weight_decay, beta1, beta2, eps = settings.tolist()
    for count, parameter, gradient, (mean, peak) in _runs(arrays, width, maximize):
        gradient = _decayed(parameter, gradient, lr, weight_decay)
        _average(mean, gradient, beta1)
        np.maximum(beta2 * peak, np.abs(gradient) + eps, out=peak)
        parameter -= lr / (1 - beta1**count) * mean / peak
    return ()


def _nadam(settings: Array, *arrays: Array, width: int, decoupled: bool, maximize: bool) -> tuple[()]:
    lr, weight_decay, beta1, beta2, eps, momentum_decay = settings.tolist()
    for count, parameter, gradient, (product, mean, square) in _runs(arrays, width, maximize):
        gradient = _decayed(parameter, gradient, lr, weight_decay, decoupled)
        _average(mean, gradient, beta1)
        _average(square, gradient * gradient, beta2)
        now, following = (beta1 * (1 - 0.5 * 0.96 ** (step * momentum_decay)) for step in (count, count + 1))
        product[...] = so_far = now * (float(product) if count > 1 else 1)
        ahead = lr * (1 - now) / (1 - so_far) * gradient + lr * following / (1 - so_far * following) * mean
        parameter -= ahead / (np.sqrt(square / (1 - beta2**count)) + eps)
    return ()


def _radam(settings: Array, *arrays: Array, width: int, decoupled: bool, maximize: bool) -> tuple[()]:
    lr, weight_decay, beta1, beta2, eps = settings.tolist()
    most = 2 / (1 - beta2) - 1
    for count, parameter, gradient, (mean, square) in _runs(arrays, width, maximize):
        gradient = _decayed(parameter, gradient, lr, weight_decay, decoupled)
        _average(mean, gradient, beta1)
        _average(square, gradient * gradient, beta2)
        change = lr / (1 - beta1**count) * mean
        samples = most - 2 * count * beta2**count / (1 - beta2**count)
        if samples > 5:  # With fewer in the average of squares, its variance is too large to divide by it.
            trust = (samples - 4) * (samples - 2) * most / ((most - 4) * (most - 2) * samples)
            change *= math.sqrt(trust * (1 - beta2**count)) / (np.sqrt(square) + eps)
        parameter -= change
    return ()


def _adagrad(settings: Array, *arrays: Array, width: int, maximize: bool) -> tuple[()]:
    lr, weight_decay, lr_decay, initial, eps = settings.tolist()
    for count, parameter, gradient, (total,) in _runs(arrays, width, maximize):
        gradient = _decayed(parameter, gradient, lr, weight_decay)
        if count == 1:
            total[...] = initial
        total += gradient * gradient
        parameter -= lr / (1 + (count - 1) * lr_decay) * gradient / (np.sqrt(total) + eps)
    return ()


def _adadelta(settings: Array, *arrays: Array, width: int, maximize: bool) -> tuple[()]:
    lr, weight_decay, rho, eps = settings.tolist()
    for _, parameter, gradient, (square, square_of_changes) in _runs(arrays, width, maximize):
        gradient = _decayed(parameter, gradient, lr, weight_decay)
        _average(square, gradient * gradient, rho)
        change = np.sqrt((square_of_changes + eps) / (square + eps)) * gradient
        _average(square_of_changes, change * change, rho)
        parameter -= lr * change
    return ()


def _asgd(settings: Array, *arrays: Array, width: int, maximize: bool) -> tuple[()]:
    lr, weight_decay, lambd, alpha, start = settings.tolist()
    for count, parameter, gradient, (rate, share, mean) in _runs(arrays, width, maximize):
        eta, mu = (float(rate), float(share)) if count > 1 else (lr, 1.0)
        parameter -= eta * (_decayed(parameter, gradient, lr, weight_decay) + lambd * parameter)
        _average(mean, parameter, 1 - mu)
        rate[...], share[...] = lr / (1 + lambd * lr * count) ** alpha, 1 / max(1, count - start)
    return ()


def _rprop(settings: Array, *arrays: Array, width: int, maximize: bool) -> tuple[()]:
    lr, shrink, grow, least, most = settings.tolist()
    for count, parameter, gradient, (previous, length) in _runs(arrays, width, maximize):
        if count == 1:
            length[...] = lr
        agreement = gradient * previous
        np.clip(length * np.where(agreement < 0, shrink, np.where(agreement > 0, grow, 1)), least, most, out=length)
        previous[...] = np.where(agreement < 0, 0, gradient)
        parameter -= np.sign(previous) * length
    return ()


def _written(count: int, *, width: int, **options: bool) -> tuple[int, ...]:
    """Return the positions of all inputs but the settings and the gradients."""
    return tuple(index for index in range(1, count) if (index - 1) % width != 1)


def _flops(inputs: Shapes, outputs: Shapes, **_: object) -> int:
    return sum(map(math.prod, inputs[1:]))


def _update(name: str, forward: Kernel) -> Primitive:
    return Primitive(f"{name}_update", rules.update, forward, writes=_written, flops=_flops)


SGD_UPDATE = _update("sgd", _sgd)
ADAM_UPDATE = _update("adam", _adam)
RMSPROP_UPDATE = _update("rmsprop", _rmsprop)
ADAMAX_UPDATE = _update("adamax", _adamax)
NADAM_UPDATE = _update("nadam", _nadam)
RADAM_UPDATE = _update("radam", _radam)
ADAGRAD_UPDATE = _update("adagrad", _adagrad)
ADADELTA_UPDATE = _update("adadelta", _adadelta)
ASGD_UPDATE = _update("asgd", _asgd)
RPROP_UPDATE = _update("rprop", _rprop)
