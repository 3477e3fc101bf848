"""The base class of transforms, and the transforms that are built from others."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from shapegrad import ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.constraints import Constraint
from shapegrad.distributions.distribution import Shape
from shapegrad.distributions.parameters import Value, filled, sum_rightmost
from shapegrad.shapes.errors import ShapeError


class Transform:
    """A map from `domain` to `codomain`. A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1` it remembers its last input and result, so the inverse of a sample is exact and costs nothing.
    """

    bijective = False
    domain: Constraint
    codomain: Constraint
    _cache_size = 0
    _cached: tuple[Tensor, Tensor] | None = None
    _settings: tuple[str, ...] | None = None
    """The attributes in which two transforms of one class must agree to be equal. With None, they never are."""

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, not {cache_size}")
        self._cache_size = cache_size
        super().__init__()  # A flow's layer is also a Module.

    @property
    def event_dim(self) -> int:
        """How many of the last axes are mapped together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("this transform changes the number of axes: ask its domain or its codomain for event_dim")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _InverseTransform(self)

    @property
    def sign(self) -> Value:
        """1 where a map of numbers rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def __call__(self, x: Tensor) -> Tensor:
        if self._cached is not None and self._cached[0] is x:
            return self._cached[1]
        y = self._call(x)
        if self._cache_size:
            self._cached = x, y
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return `log(abs(det(dy / dx)))`, without the axes of the event."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """Return the shape of the result for an input of `shape`."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """Return the shape of the input for a result of `shape`."""
        return shape

    def with_cache(self, cache_size: int = 1) -> Transform:
        """Return a copy with this `cache_size`."""
        new = copy.copy(self)
        new._cache_size, new._cached = cache_size, None
        return new

    def __eq__(self, other: object) -> bool:
        if self is other or self._settings is None or type(self) is not type(other):
            return self is other
        return all(_are_equal(getattr(self, name), getattr(other, name)) for name in self._settings)

    def __hash__(self) -> int:
        return object.__hash__(self) if self._settings is None else hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(repr(getattr(self, name)) for name in self._settings or ())})"

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def _inv_call(self, y: Tensor) -> Tensor:
        if self._cached is not None and self._cached[1] is y:
            return self._cached[0]
        x = self._inverse(y)
        if self._cache_size:
            self._cached = x, y
        return x


def _are_equal(left: object, right: object) -> bool:
    same = left is right or left == right
    return bool(ops.all(same)) if isinstance(same, Tensor) else same


class _InverseTransform(Transform):
    _settings = ("inv",)

    def __init__(self, transform: Transform) -> None:
        self._forward = transform
        self.bijective = transform.bijective

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return self._forward.codomain

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return self._forward.domain

    @property
    def inv(self) -> Transform:
        return self._forward

    @property
    def sign(self) -> Value:
        return self._forward.sign

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._forward.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._forward.forward_shape(shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._forward.with_cache(cache_size).inv


class ComposeTransform(Transform):
    """Applies its parts in turn."""

    _settings = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else list(parts)
        self.bijective = all(part.bijective for part in self.parts)
        taken = gained = 0
        for part in self.parts:
            taken = max(taken, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        self.domain = constraints.widened(self.parts[0].domain, taken) if self.parts else constraints.real
        self.codomain = constraints.widened(self.parts[-1].codomain, taken + gained) if self.parts else constraints.real

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> Value:
        sign: Value = 1
        for part in self.parts:
            sign = sign * part.sign
        return sign

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        return self.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        rank = self.domain.event_dim
        total = sum_rightmost(filled(x, 0), rank)
        for index, part in enumerate(self.parts, 1):
            result = y if index == len(self.parts) else part(x)
            total = total + sum_rightmost(part.log_abs_det_jacobian(x, result), rank - part.domain.event_dim)
            x, rank = result, rank + part.codomain.event_dim - part.domain.event_dim
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])


class IndependentTransform(Transform):
    """Takes `reinterpreted_batch_ndims` more axes as part of the event, so `log_abs_det_jacobian` sums over them."""

    _settings = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.bijective = base_transform.bijective
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    @property
    def sign(self) -> Value:
        return self.base_transform.sign

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


class CatTransform(Transform):
    """Applies one transform to each piece along an axis. The pieces have the given `lengths`, by default 1."""

    _settings = ("transforms", "axis", "lengths")

    def __init__(
        self, tseq: Sequence[Transform], axis: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.transforms = list(tseq)
        self.axis = axis
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        self.bijective = all(each.bijective for each in self.transforms)
        self.domain = constraints.cat([each.domain for each in self.transforms], axis, self.lengths)
        self.codomain = constraints.cat([each.codomain for each in self.transforms], axis, self.lengths)

    def _call(self, x: Tensor) -> Tensor:
        return ops.concat(
            [each(piece) for each, piece in zip(self.transforms, self._pieces(x), strict=True)], self.axis
        )

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._pieces(y), strict=True)
        return ops.concat([each.inv(piece) for each, piece in pairs], self.axis)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        triples = zip(self.transforms, self._pieces(x), self._pieces(y), strict=True)
        terms = [
            sum_rightmost(each.log_abs_det_jacobian(a, b), self.event_dim - each.event_dim) for each, a, b in triples
        ]
        axis = self.axis % x.ndim
        return ops.concat(terms, axis) if axis < x.ndim - self.event_dim else ops.sum(ops.stack(terms), 0)

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        return ops.split(x, self.lengths, self.axis)


class StackTransform(Transform):
    """Applies one transform to each position along an axis."""

    _settings = ("transforms", "axis")

    def __init__(self, tseq: Sequence[Transform], axis: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms = list(tseq)
        self.axis = axis
        self.bijective = all(each.bijective for each in self.transforms)
        self.domain = constraints.stack([each.domain for each in self.transforms], axis)
        self.codomain = constraints.stack([each.codomain for each in self.transforms], axis)

    def _call(self, x: Tensor) -> Tensor:
        return ops.stack([each(piece) for each, piece in zip(self.transforms, self._pieces(x), strict=True)], self.axis)

    def _inverse(self, y: Tensor) -> Tensor:
        pairs = zip(self.transforms, self._pieces(y), strict=True)
        return ops.stack([each.inv(piece) for each, piece in pairs], self.axis)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        triples = zip(self.transforms, self._pieces(x), self._pieces(y), strict=True)
        return ops.stack([each.log_abs_det_jacobian(a, b) for each, a, b in triples], self.axis % x.ndim)

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        if x.shape[self.axis] != len(self.transforms):
            raise ShapeError(
                f"StackTransform: {len(self.transforms)} transforms for an axis of size {x.shape[self.axis]}"
            )
        return [ops.squeeze(piece, self.axis) for piece in ops.split(x, [1] * len(self.transforms), self.axis)]
