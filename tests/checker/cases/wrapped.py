# fmt: off
"""Names that a module imports or defines, and then wraps."""

from jaxtyping import Float

from shapegrad import Tensor


class OfTensors:
    def __init__(self, dtype):
        self.dtype = dtype

    def __getitem__(self, text):
        return self.dtype[Tensor, text]


Float = OfTensors(Float)


def transposing(function):
    return lambda x: function(x).T


def same(x):
    return x


same = transposing(same)


def right(x: Float["n m"]) -> Float["m n"]:  # proved
    return same(x)


def wrong(x: Float["n m"]) -> Float["n m"]:
    return same(x)  # error: the result has shape (m, n)
