# fmt: off
from collections import deque
from collections.abc import Iterable
from typing import TypeVar

import einops
import numpy as np
from einops.layers.torch import Rearrange, Reduce
from jaxtyping import AbstractDtype, Float, Int, Shaped, UInt8
from numpy.typing import NDArray

import shapegrad as sg
from shapegrad import Tensor, nn

Array = TypeVar("Array", Tensor, np.ndarray)


def standardised(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:  # proved
    return (x - x.mean(axis=0)) / (np.std(x, axis=0, keepdims=True) + 1e-8)


def by_the_wrong_axis(x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    return x - x.mean(axis=1)  # error: sizes differ


def preprocessing(images: UInt8[np.ndarray, "n h w 3"], labels: Int[NDArray, "n"]) -> None:  # proved
    a = images.astype(np.float32).transpose(0, 3, 1, 2) / 255  # is (n, 3, h, w)
    b = np.pad(a, ((0, 0), (0, 0), (2, 2), (1, 1)))  # is (n, 3, h+4, w+2)
    c = np.eye(10)[labels]  # is (n, 10)
    d = np.concatenate([a.reshape(len(a), -1), c], axis=1)  # is (n, 3*h*w+10)
    e = np.stack([c, c])[..., np.newaxis]  # is (2, n, 10, 1)
    f = np.hstack([c, np.ones((len(c), 1))])  # is (n, 11)
    g = np.where(c > 0, c, 0.0).argmax(1)  # is (n,)
    h = c[np.random.default_rng(0).permutation(len(c))]  # is (n, 10)
    i = np.expand_dims(labels, -1).repeat(2, axis=1)  # is (n, 2)
    j = np.linalg.norm(c, axis=1, keepdims=True)  # is (n, 1)
    k = np.einsum("nc,nk->ck", c, f)  # is (10, 11)
    m = np.clip(np.float32(c), 0, 1).T @ c  # is (10, 10)
    p = np.vstack([c, c])  # is (2*n, 10)
    q = np.moveaxis(images, -1, 1)[:, ::-1]  # is (n, 3, h, w)


def there_and_back(x: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "n 2"]:
    layer = nn.Linear(4, 3)
    a = sg.tensor(x.T)  # is (4, n)
    for (rows,) in sg.data.Batches(x, batch_size=8):  # is (rows, 4)
        layer(rows)
    return layer(sg.from_numpy(x)).detach().numpy()  # error: has shape (n, 3), expected (n, 2)


def records_are_no_rows(x: Float[np.ndarray, "n 2"]) -> None:
    table = np.empty(len(x), dtype=[("x", "f4"), ("y", "f4")])
    table[:] = list(map(tuple, x))
    np.array([[1], [2, 3]], dtype=object)


def either_kind(x: Float[Array, "m n"]) -> Float[Array, "n m"]:  # proved
    return x.T


def either_kind_wrong(x: Float[Tensor | np.ndarray, "m n"]) -> Float[Tensor | np.ndarray, "n m"]:
    return x  # error: the result has shape (m, n)


def the_kind_is_kept() -> None:
    a = either_kind(np.zeros((2, 3))).transpose(1, 0)  # is (2, 3)
    b = either_kind(sg.zeros(2, 3)).unsqueeze(0)  # is (1, 3, 2)


class Pixels(AbstractDtype):
    dtypes = ["uint8", "uint16"]


def brightest(image: Pixels[Tensor, "h w"]) -> Pixels[Tensor, "h"]:  # proved
    return image.max(axis=1)


def custom_dtypes() -> None:
    brightest(sg.zeros(2, 3, dtype=sg.uint8))
    brightest(sg.zeros(2, 3))  # error: has dtype float32, expected Pixels


def packed(tokens: Float[Tensor, "b h w d"], summary: Float[Tensor, "b d"]) -> None:
    together, shapes = einops.pack([summary, tokens], "b * d")  # is (b, h*w+1, d)
    first, rest = einops.unpack(together, shapes, "b * d")  # is (b, d), (b, h, w, d)
    einops.pack([summary.T, tokens], "b * d")  # error: concat


def layers(images: Float[Tensor, "b 3 8 8"]) -> None:
    patches = nn.Sequential(Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=2, q=2), nn.Linear(12, 5))
    a = Reduce("b n d -> b d", "mean")(patches(images))  # is (b, 5)
    Rearrange("b c (h p) w -> b c h p w", p=3)(images)  # error: does not split


def colour(value: Iterable[float] | Shaped[Tensor, "3"]) -> Tensor:  # proved
    return sg.tensor(value)


def recent(frames: deque[Float[Tensor, "3"]]) -> None:
    colour(sg.zeros(5, 2))
    recent(deque([sg.zeros(2)]))  # error: expected (3,)


def more_preprocessing(x: Float[np.ndarray, "n d"], y: Float[np.ndarray, "n"]) -> None:  # proved: n >= 3
    with np.errstate(divide="ignore"):
        a = np.c_[x, np.ones(len(x))]  # is (n, d+1)
    b = np.diff(y, prepend=0)  # is (n,)
    c = np.outer(y[:, None], x[0])  # is (n, d)
    d = np.lib.stride_tricks.sliding_window_view(x, 3, axis=0)  # is (n-2, d, 3)
    e = np.linalg.lstsq(x, y, rcond=None)[0]  # is (d,)
    f = np.subtract.outer(y, x[0])  # is (n, d)
    g = np.sort(x, axis=None)  # is (d*n,)
    h = np.cov(x, rowvar=False)  # is (d, d)
    cut = int(0.8 * len(x))
    x[:cut].T @ y[:cut]


def every_array_argument_counts(x: Float[np.ndarray, "n d"]) -> None:
    np.average(x, axis=0, weights=x[0])  # error: average: sizes differ
    np.full(x.shape, x[:, 0])  # error: n against d
    x - x[:, 0]  # error: subtract: sizes differ: (n, d) - (n,)


def one_that_no_stub_reads(x: Float[np.ndarray, "n d"]) -> None:  # unchecked: `np.add(...)` is not followed
    np.add(x, x, x.T)


def resized_in_place() -> None:
    a = np.ones((5, 3))
    a.resize((3, 3))
    a @ a
