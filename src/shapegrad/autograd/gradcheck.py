"""Compares gradients with finite differences."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shapegrad.autograd.engine import pull_back, watch
from shapegrad.backends.reference import Array
from shapegrad.core.dtypes import kind_of
from shapegrad.core.memory import host_values
from shapegrad.core.mode import enable_grad, no_grad
from shapegrad.core.tensor import Tensor, wrap
from shapegrad.shapes.errors import DTypeError


class GradcheckError(RuntimeError):
    """A gradient differs from its finite-difference estimate."""

    __module__ = "shapegrad"


def gradcheck(
    f: Callable[..., Tensor | Sequence[Tensor]],
    inputs: Tensor | Sequence[object],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    fast_mode: bool = False,
) -> bool:
    """Return True if the gradients of `f(*inputs)` agree with central differences, or raise `sg.GradcheckError`.

    The inputs that require a gradient are checked, or if none does, every float and complex tensor. `f` gets copies
    of all those in double precision. It may return one tensor or several, real or complex. The cost is two calls
    per real element, and four per complex one. `fast_mode` compares one random projection per input instead, and
    looks for the element only if that fails.
    """
    if not eps > 0:
        raise ValueError(f"gradcheck: eps must be positive, not {eps}")
    values = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    inexact = {index: x for index, x in enumerate(values) if isinstance(x, Tensor) and kind_of(x.dtype) in "fc"}
    checked = [index for index, x in inexact.items() if x.requires_grad] or list(inexact)
    if not checked:
        raise DTypeError("gradcheck: no input is a float or complex tensor")
    points = {index: host_values(x).astype(np.promote_types(x.dtype, np.float64)) for index, x in inexact.items()}
    check = _Check(f, values, points, checked, eps, atol, rtol)
    for index in checked:
        if not (fast_mode and check.projection_agrees(index)):
            check.compare_elements(index)
    return True


@dataclass
class _Check:
    """Works on real vectors throughout: a complex element is two entries, its real and its imaginary part.

    In that view the gradient of a complex tensor is the ordinary transposed Jacobian product, and a real input has no
    imaginary direction to spend evaluations on.
    """

    f: Callable[..., Tensor | Sequence[Tensor]]
    values: list[Any]
    points: dict[int, Array]
    checked: list[int]
    eps: float
    atol: float
    rtol: float

    def __post_init__(self) -> None:
        watched = {index: watch(wrap(self.points[index].copy())) for index in self.checked}
        self.targets = {index: node for index, (_, node) in watched.items()}
        self.outputs = self._call({index: x for index, (x, _) in watched.items()})
        if not self.outputs:
            raise DTypeError("gradcheck: the function returns no float or complex tensor")
        self.random = np.random.default_rng(0)

    def projection_agrees(self, index: int) -> bool:
        direction = self.random.standard_normal(_real(self.points[index]).size)
        direction /= np.linalg.norm(direction) or 1
        for place, change in enumerate(self._derivatives(index, direction)):
            weights = self.random.standard_normal(change.size)
            # A unit direction spreads over all elements, so one wrong element shows this much smaller.
            atol = self.atol / np.sqrt(max(direction.size, 1))
            found, expected = self._gradient(index, place, weights) @ direction, weights @ change
            if not abs(found - expected) <= atol + self.rtol * abs(expected) / np.sqrt(max(direction.size, 1)):
                return False
        return True

    def compare_elements(self, index: int) -> None:
        columns = [self._derivatives(index, unit) for unit in _units(_real(self.points[index]).size)]
        for place, output in enumerate(self.outputs):
            for row, unit in enumerate(_units(_real(host_values(output)).size)):
                expected = np.array([column[place][row] for column in columns])
                found = self._gradient(index, place, unit)
                for column in np.flatnonzero(~(abs(found - expected) <= self.atol + self.rtol * abs(expected))):
                    which = f"output {place}" if len(self.outputs) > 1 else "the output"
                    raise GradcheckError(
                        f"gradcheck: wrong gradient for input {index}, {_element(self.points[index], column)}: "
                        f"backward gives {found[column]:.6g}, finite differences give {expected[column]:.6g} "
                        f"(of {which}, {_element(host_values(output), row)})"
                    )

    def _call(self, replaced: dict[int, Tensor]) -> list[Tensor]:
        tensors = {index: wrap(point.copy()) for index, point in self.points.items()} | replaced
        with enable_grad(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "a float32 parameter met")  # Here the widening is meant.
            result = self.f(*(tensors.get(index, value) for index, value in enumerate(self.values)))
        outputs = result if isinstance(result, Sequence) else [result]
        if not all(isinstance(output, Tensor) for output in outputs):
            raise TypeError(f"gradcheck: the function must return tensors, not {type(result).__name__}")
        return [output for output in outputs if kind_of(output.dtype) in "fc"]

    def _derivatives(self, index: int, direction: Array) -> list[Array]:
        """Return how each output changes as input `index` moves along `direction`."""
        step = _like(self.eps * direction, self.points[index])
        after, before = (self._call({index: wrap(np.asarray(self.points[index] + way))}) for way in (step, -step))
        with np.errstate(all="ignore"):
            pairs = zip(map(host_values, after), map(host_values, before), strict=True)
            return [(_real(a) - _real(b)) / (2 * self.eps) for a, b in pairs]

    def _gradient(self, index: int, place: int, weights: Array) -> Array:
        """Return the gradient of `weights` times output `place`, for input `index`."""
        output = self.outputs[place]
        with no_grad():
            seed = wrap(_like(weights, host_values(output)))
            (found,) = pull_back([(output, seed)], [self.targets[index]], retain_graph=True)
        return _real(host_values(found))


def _units(size: int) -> Iterator[Array]:
    return (np.eye(1, size, place)[0] for place in range(size))


def _real(array: Array) -> Array:
    return array.astype(np.promote_types(array.dtype, np.float64)).ravel().view(np.float64)


def _like(vector: Array, array: Array) -> Array:
    return (vector.view(np.complex128) if array.dtype.kind == "c" else vector).astype(array.dtype).reshape(array.shape)


def _element(array: Array, entry: int | np.intp) -> str:
    flat, part = divmod(int(entry), 2) if array.dtype.kind == "c" else (int(entry), None)
    element = f"element {tuple(map(int, np.unravel_index(flat, array.shape)))}"
    return element if part is None else f"{('real', 'imaginary')[part]} part of {element}"
