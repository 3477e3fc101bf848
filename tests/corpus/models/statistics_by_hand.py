"""Plain numerics: regression, principal components, k-means, a Kalman filter and a Gaussian process."""

import math

from jaxtyping import Float, Int

import shapegrad as xp
from shapegrad import Tensor

Matrix = Float[Tensor, "n d"]
Vector = Float[Tensor, "n"]
Scalar = Float[Tensor, ""]


def ridge(X: Matrix, y: Vector, alpha: float) -> Float[Tensor, "d"]:
    _, d = X.shape
    return xp.linalg.solve(X.T @ X + alpha * xp.eye(d), X.T @ y)


def r_squared(X: Matrix, y: Vector) -> Scalar:
    design = xp.concat([xp.ones((X.shape[0], 1)), X], axis=1)
    residual = y - design @ ridge(design, y, 1e-3)
    return 1 - residual @ residual / xp.sum((y - y.mean()) ** 2)


def pca(X: Matrix, k: int) -> tuple[Float[Tensor, "n {k}"], Float[Tensor, "d {k}"]]:
    centered = (X - X.mean(axis=0)) / X.std(axis=0)
    _, vectors = xp.linalg.eigh(centered.T @ centered / (len(X) - 1))
    top = xp.flip(vectors, axis=1)[:, :k]
    return centered @ top, top


def squared_distances(a: Float[Tensor, "n d"], b: Float[Tensor, "m d"]) -> Float[Tensor, "n m"]:
    return xp.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1)


def kmeans(X: Matrix, centers: Float[Tensor, "k d"]) -> tuple[Float[Tensor, "k d"], Int[Tensor, "n"]]:
    shift, rounds = math.inf, 0
    while shift > 1e-4 and rounds < 3:
        labels = xp.argmin(squared_distances(X, centers), axis=1)
        members = (labels[:, None] == xp.arange(centers.shape[0])).astype(X.dtype)
        moved = members.T @ X / xp.maximum(members.sum(axis=0), 1)[:, None]
        shift, centers, rounds = float(xp.abs(moved - centers).max()), moved, rounds + 1
    return centers, labels


def kalman(
    A: Float[Tensor, "s s"], H: Float[Tensor, "o s"], R: Float[Tensor, "o o"], zs: Float[Tensor, "t o"]
) -> Float[Tensor, "t s"]:
    x, P = xp.zeros(A.shape[0]), xp.eye(A.shape[0])
    track = []
    for z in zs:
        x, P = A @ x, A @ P @ A.T
        K = P @ H.T @ xp.linalg.inv(H @ P @ H.T + R)
        x = x + K @ (z - H @ x)
        P = P - K @ H @ P
        track.append(x)
    return xp.stack(track)


def gp_predict(X: Matrix, y: Vector, X_new: Float[Tensor, "m d"]) -> tuple[Float[Tensor, "m"], Float[Tensor, "m"]]:
    def kernel(a: Tensor, b: Tensor) -> Tensor:
        return xp.exp(-0.5 * squared_distances(a, b))

    L = xp.linalg.cholesky(kernel(X, X) + 0.1 * xp.eye(len(X)))
    v = xp.linalg.solve(L, kernel(X, X_new))
    return v.T @ xp.linalg.solve(L, y), 1.0 - (v * v).sum(axis=0)


def logistic_loss(w: Float[Tensor, "d"], X: Matrix, y: Vector) -> Scalar:
    z = X @ w
    return xp.mean(xp.log1p(xp.exp(z)) - y * z)


def fit(X: Matrix, y: Vector) -> Float[Tensor, "d"]:
    w = xp.zeros(X.shape[1])
    velocity = xp.zeros_like(w)
    step = xp.value_and_grad(logistic_loss)
    for _ in range(3):
        _loss, slope = step(w, X, y)
        velocity = 0.9 * velocity - 0.1 * slope
        w = w + velocity
    return w


def heat(u: Float[Tensor, "h w"]) -> Float[Tensor, "h-2 w-2"]:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def trapezoid(y: Float[Tensor, "*batch n"], x: Vector) -> Float[Tensor, "*batch"]:
    return ((y[..., 1:] + y[..., :-1]) / 2 * (x[1:] - x[:-1])).sum(axis=-1)


if __name__ == "__main__":
    data, target = xp.randn(13, 5), xp.rand(13)
    r_squared(data, target)
    pca(data, 3)
    kmeans(data, xp.randn(7, 5))
    kalman(xp.eye(5), xp.randn(3, 5), xp.eye(3), xp.randn(7, 3))
    gp_predict(data, target, xp.randn(7, 5))
    fit(data, target)
    heat(xp.randn(7, 11))
    trapezoid(xp.randn(3, 5, 13), target)
