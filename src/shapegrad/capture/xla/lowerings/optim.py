"""The optimisers' updates and gradient clipping. `optim/updates.py` has the reference, and the order of the inputs."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from shapegrad.capture.xla.lowerings.table import Array, Call, like, lowering


class _Run(NamedTuple):
    """One parameter's update. Its numbers are float64, and are narrowed only where they meet a tensor."""

    settings: Array
    steps: Array
    parameter: Array
    gradient: Array
    stored: Callable[[Array, Array], Array]
    """Gives what an average will hold, from its new and old values. If the parameter's update reads just that, XLA
    updates both in place, and otherwise copies them first."""

    def times(self, number: Array, x: Array) -> Array:
        return like(self.gradient, number) * x

    def plus(self, number: Array, x: Array) -> Array:
        return like(self.gradient, number) + x

    def decayed(self, decoupled: bool = False) -> tuple[Array, Array]:
        """Return the parameter and its gradient, one of them with the weight decay."""
        lr, weight_decay = self.settings[:2]
        if decoupled:
            return self.times(1 - lr * weight_decay, self.parameter), self.gradient
        decayed = self.gradient + self.times(weight_decay, self.parameter)
        return self.parameter, jnp.where(weight_decay == 0, self.gradient, decayed)

    def averaged(self, average: Array, value: Array, kept: Array) -> Array:
        return self.stored(self.times(kept, average) + self.times(1 - kept, value), average)


def _as_real(x: Array) -> Array:
    return jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else x


def _update(rule: Callable[..., tuple[Array, ...]]) -> None:
    """Register `rule(run, *averages, **options)`, which returns the parameter and the averages."""

    @lowering(f"{rule.__name__.removeprefix('_')}_update", in_turn=True)
    def update(call: Call, settings: Array, *arrays: Array, width: int, maximize: bool, **options: bool) -> Any:
        parameter, gradient, count, *averages = arrays
        gradient, steps = _as_real(-gradient if maximize else gradient), (count + 1).astype("float64")
        run = _Run(list(settings), steps, _as_real(parameter), gradient, call.checks.unless_failed)
        results = rule(run, *map(_as_real, averages), **options)
        parameter, *averages = (
            lax.complex(new[..., 0], new[..., 1]) if jnp.iscomplexobj(old) else new
            for old, new in zip((parameter, *averages), results, strict=True)
        )
        return parameter, count + 1, *averages


@_update
def _sgd(run: _Run, velocity: Array = None, *, nesterov: bool) -> tuple[Array, ...]:
    lr, _, momentum, dampening = run.settings
    parameter, gradient = run.decayed()
    if velocity is None:
        return (parameter - run.times(lr, gradient),)
    later = run.times(momentum, velocity) + run.times(1 - dampening, gradient)
    velocity = run.stored(jnp.where(run.steps == 1, gradient, later), velocity)
    return parameter - run.times(lr, gradient + run.times(momentum, velocity) if nesterov else velocity), velocity


@_update
def _adam(run: _Run, mean: Array, square: Array, *peak: Array, decoupled: bool) -> tuple[Array, ...]:
    lr, _, beta1, beta2, eps = run.settings
    parameter, gradient = run.decayed(decoupled)
    mean, square = run.averaged(mean, gradient, beta1), run.averaged(square, gradient * gradient, beta2)
    peak = tuple(jnp.maximum(each, square) for each in peak)
    size = run.plus(eps, run.times(lax.rsqrt(1 - beta2**run.steps), jnp.sqrt(peak[0] if peak else square)))
    return parameter - run.times(lr / (1 - beta1**run.steps), mean) / size, mean, square, *peak


@_update
def _rmsprop(run: _Run, square: Array, *others: Array, centered: bool) -> tuple[Array, ...]:
    lr, _, alpha, eps, momentum = run.settings
    parameter, gradient = run.decayed()
    square = run.averaged(square, gradient * gradient, alpha)
    means = [run.averaged(mean, gradient, alpha) for mean in others[:centered]]
    variance = jnp.maximum(square - means[0] * means[0], 0) if centered else square
    change = gradient / run.plus(eps, jnp.sqrt(variance))
    velocities = [run.times(momentum, velocity) + change for velocity in others[centered:]]
    return parameter - run.times(lr, velocities[0] if velocities else change), square, *means, *velocities


@_update
def _adamax(run: _Run, mean: Array, peak: Array) -> tuple[Array, ...]:
    lr, _, beta1, beta2, eps = run.settings
    parameter, gradient = run.decayed()
    mean, peak = run.averaged(mean, gradient, beta1), jnp.maximum(run.times(beta2, peak), run.plus(eps, abs(gradient)))
    return parameter - run.times(lr / (1 - beta1**run.steps), mean) / peak, mean, peak


@_update
def _nadam(run: _Run, product: Array, mean: Array, square: Array, *, decoupled: bool) -> tuple[Array, ...]:
    lr, _, beta1, beta2, eps, momentum_decay = run.settings
    parameter, gradient = run.decayed(decoupled)
    mean, square = run.averaged(mean, gradient, beta1), run.averaged(square, gradient * gradient, beta2)
    now, following = (beta1 * (1 - 0.5 * 0.96 ** (step * momentum_decay)) for step in (run.steps, run.steps + 1))
    product = now * jnp.where(run.steps > 1, product, 1)
    ahead = run.times(lr * (1 - now) / (1 - product), gradient)
    ahead += run.times(lr * following / (1 - product * following), mean)
    size = run.plus(eps, jnp.sqrt(run.times(1 / (1 - beta2**run.steps), square)))
    return parameter - ahead / size, product, mean, square


@_update
def _radam(run: _Run, mean: Array, square: Array, *, decoupled: bool) -> tuple[Array, ...]:
    lr, _, beta1, beta2, eps = run.settings
    parameter, gradient = run.decayed(decoupled)
    mean, square = run.averaged(mean, gradient, beta1), run.averaged(square, gradient * gradient, beta2)
    most, faded = 2 / (1 - beta2) - 1, beta2**run.steps
    samples = most - 2 * run.steps * faded / (1 - faded)
    trust = (samples - 4) * (samples - 2) * most / ((most - 4) * (most - 2) * samples)
    change = run.times(lr / (1 - beta1**run.steps), mean)
    rectified = run.times(jnp.sqrt(trust * (1 - faded)), change) / run.plus(eps, jnp.sqrt(square))
    return parameter - jnp.where(samples > 5, rectified, change), mean, square


@_update
def _adagrad(run: _Run, total: Array) -> tuple[Array, ...]:
    lr, _, lr_decay, initial, eps = run.settings
    parameter, gradient = run.decayed()
    total = jnp.where(run.steps == 1, like(total, initial), total) + gradient * gradient
    return parameter - run.times(lr / (1 + (run.steps - 1) * lr_decay), gradient) / run.plus(eps, total**0.5), total


@_update
def _adadelta(run: _Run, square: Array, square_of_changes: Array) -> tuple[Array, ...]:
    lr, _, rho, eps = run.settings
    parameter, gradient = run.decayed()
    square = run.averaged(square, gradient * gradient, rho)
    change = jnp.sqrt(run.plus(eps, square_of_changes) / run.plus(eps, square)) * gradient
    return parameter - run.times(lr, change), square, run.averaged(square_of_changes, change * change, rho)


@_update
def _asgd(run: _Run, rate: Array, share: Array, mean: Array) -> tuple[Array, ...]:
    lr, _, lambd, alpha, start = run.settings
    parameter, gradient = run.decayed()
    eta, mu = jnp.where(run.steps > 1, rate, lr), jnp.where(run.steps > 1, share, 1)
    parameter -= run.times(eta, gradient + run.times(lambd, parameter))
    rate, share = lr / (1 + lambd * lr * run.steps) ** alpha, 1 / jnp.maximum(1, run.steps - start)
    return parameter, rate, share, run.averaged(mean, parameter, 1 - mu)


@_update
def _rprop(run: _Run, previous: Array, length: Array) -> tuple[Array, ...]:
    lr, shrink, grow, least, most = (like(length, each) for each in run.settings)
    agreement = run.gradient * previous
    factor = jnp.where(agreement < 0, shrink, jnp.where(agreement > 0, grow, 1))
    length = jnp.clip(jnp.where(run.steps == 1, lr, length) * factor, least, most)
    previous = jnp.where(agreement < 0, 0, run.gradient)
    return run.parameter - jnp.sign(previous) * length, previous, length


@lowering("total_norm")
def _total_norm(call: Call, *arrays: Array, order: float) -> Array:
    """In float64, as on the host: the square of a large gradient overflows float32."""
    magnitudes = [abs(each).astype("float64") for each in arrays]
    if order == math.inf:
        return functools.reduce(jnp.maximum, [each.max(initial=0) for each in magnitudes], jnp.zeros(()))
    power = int(order) if order.is_integer() else order
    return sum([(each**power).sum() for each in magnitudes], jnp.zeros(())) ** (1 / order)


@lowering("scale_down", in_turn=True)
def _scale_down(call: Call, scale: Array, x: Array) -> Array:
    return x * like(x, jnp.minimum(scale.real, 1))
