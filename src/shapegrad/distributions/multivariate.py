"""Gaussians over vectors."""

from collections.abc import Sequence

from shapegrad import linalg, ops
from shapegrad.core.tensor import Tensor
from shapegrad.distributions import constraints
from shapegrad.distributions.continuous import LOG_ROOT_TWO_PI
from shapegrad.distributions.distribution import Distribution
from shapegrad.distributions.parameters import floating, lazy_property, stretched
from shapegrad.ops.expectation import expect_shape
from shapegrad.shapes.errors import ShapeError


def _inverse(lower: Tensor) -> Tensor:
    return linalg.solve_triangular(lower, ops.eye(lower.shape[-1], dtype=lower.dtype), upper=False)


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ matrix.mT if matrix.ndim == 2 else (matrix @ vectors[..., None])[..., 0]


def _log_diagonal(lower: Tensor) -> Tensor:
    return ops.sum(ops.log(ops.diagonal(lower)), -1)


class Gaussian(Distribution):
    """The formulas that hold however the covariance is stored."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor
    scale_tril: lazy_property[Tensor]

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._mahalanobis(self._checked(value) - self.loc)
        return -distance / 2 - self._half_log_det() - self.event_shape[0] * LOG_ROOT_TWO_PI

    def entropy(self) -> Tensor:
        return ops.broadcast_to(self._half_log_det() + self.event_shape[0] * (0.5 + LOG_ROOT_TWO_PI), self.batch_shape)

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        raise NotImplementedError

    def _half_log_det(self) -> Tensor:
        raise NotImplementedError

    def _as_matrices(self, matrices: Tensor) -> Tensor:
        return ops.broadcast_to(matrices, (*self.batch_shape, *self.event_shape, *self.event_shape))


class MultivariateNormal(Gaussian):
    """A Gaussian with mean `(*batch, n)`, and one of its covariance, its precision or its covariance's Cholesky factor.

    The factor `scale_tril` is the cheapest. A matrix that the batch shares is factored only once.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    _batched = ("loc", "covariance_matrix", "precision_matrix", "scale_tril")

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = {"covariance_matrix": covariance_matrix, "precision_matrix": precision_matrix, "scale_tril": scale_tril}
        given = [(name, floating(matrix)) for name, matrix in forms.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(
                "MultivariateNormal: give exactly one of covariance_matrix, precision_matrix and scale_tril"
            )
        name, matrix = given[0]
        if loc.ndim < 1 or matrix.ndim < 2:
            raise ShapeError(f"MultivariateNormal: loc must have at least 1 axis, and {name} at least 2")
        size, batch_shape = matrix.shape[-1], ops.broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        expect_shape(matrix, (*matrix.shape[:-2], size, size), name)
        self.loc = stretched(floating(loc), (*batch_shape, size))
        # Before it is stretched, so that it is validated only once too.
        setattr(self, name, matrix)
        super().__init__(batch_shape, (size,), validate_args)
        setattr(self, name, self._as_matrices(matrix))
        if covariance_matrix is not None:
            matrix = linalg.cholesky(matrix)
        elif precision_matrix is not None:
            # Factored in reverse order, the precision is `upper @ upper.mT`, so the inverse of `upper.mT` is lower.
            matrix = _inverse(ops.flip(linalg.cholesky(ops.flip(matrix, (-2, -1))), (-2, -1)).mT)
        self._unbroadcasted_scale_tril = matrix

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance: `(*batch_shape, n, n)`."""
        return self._as_matrices(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance: `(*batch_shape, n, n)`."""
        return self._as_matrices(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance: `(*batch_shape, n, n)`."""
        inverse = _inverse(self._unbroadcasted_scale_tril)
        return self._as_matrices(inverse.mT @ inverse)

    @property
    def variance(self) -> Tensor:
        return ops.broadcast_to(ops.sum(ops.square(self._unbroadcasted_scale_tril), -1), self._extended_shape())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = ops.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + _times(self._unbroadcasted_scale_tril, noise)

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        return ops.sum(ops.square(_times(_inverse(self._unbroadcasted_scale_tril), offset)), -1)

    def _half_log_det(self) -> Tensor:
        return _log_diagonal(self._unbroadcasted_scale_tril)


class LowRankMultivariateNormal(Gaussian):
    """A Gaussian whose covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`, for a factor `(*batch, n, rank)`.

    Its samples, densities and entropy need no `(n, n)` matrix.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }
    _batched = ("loc", "cov_factor", "cov_diag", "covariance_matrix", "precision_matrix", "scale_tril")

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None) -> None:
        if loc.ndim < 1 or cov_factor.ndim < 2 or cov_diag.ndim < 1:
            raise ShapeError("LowRankMultivariateNormal: loc and cov_diag need at least 1 axis, and cov_factor 2")
        size, rank = loc.shape[-1], cov_factor.shape[-1]
        self._factor = expect_shape(floating(cov_factor), (*cov_factor.shape[:-2], size, rank), "cov_factor")
        self._diagonal = expect_shape(floating(cov_diag), (*cov_diag.shape[:-1], size), "cov_diag")
        batch_shape = ops.broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        self.loc = stretched(floating(loc), (*batch_shape, size))
        self.cov_factor = ops.broadcast_to(self._factor, (*batch_shape, size, rank))
        self.cov_diag = ops.broadcast_to(self._diagonal, (*batch_shape, size))
        super().__init__(batch_shape, (size,), validate_args)
        # By Woodbury's identity, the precision is `diag(1 / cov_diag) - correction.mT @ correction`.
        scaled = self._factor.mT / self._diagonal[..., None, :]
        self._capacitance_tril = linalg.cholesky(scaled @ self._factor + ops.eye(rank, dtype=scaled.dtype))
        self._correction = _inverse(self._capacitance_tril) @ scaled

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance: `(*batch_shape, n, n)`."""
        return linalg.cholesky(self.covariance_matrix)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance: `(*batch_shape, n, n)`."""
        return self._as_matrices(self._factor @ self._factor.mT + ops.diag_embed(self._diagonal))

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance: `(*batch_shape, n, n)`."""
        return self._as_matrices(ops.diag_embed(1 / self._diagonal) - self._correction.mT @ self._correction)

    @property
    def variance(self) -> Tensor:
        return ops.sum(ops.square(self._factor), -1) + self.cov_diag

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, dtype = self._extended_shape(sample_shape), self.loc.dtype
        shared = _times(self._factor, ops.randn((*shape[:-1], self._factor.shape[-1]), dtype=dtype))
        return self.loc + shared + ops.sqrt(self._diagonal) * ops.randn(shape, dtype=dtype)

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        alone = ops.sum(ops.square(offset) / self._diagonal, -1)
        return alone - ops.sum(ops.square(_times(self._correction, offset)), -1)

    def _half_log_det(self) -> Tensor:
        return _log_diagonal(self._capacitance_tril) + ops.sum(ops.log(self._diagonal), -1) / 2
