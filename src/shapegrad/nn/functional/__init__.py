"""The layers' computations as functions, usually imported as `F`."""

from shapegrad.nn.functional import activation, loss, sequence, vision
from shapegrad.nn.functional.activation import *  # noqa: F403
from shapegrad.nn.functional.linear import cosine_similarity, linear, normalize, pairwise_distance
from shapegrad.nn.functional.loss import *  # noqa: F403
from shapegrad.nn.functional.sequence import *  # noqa: F403
from shapegrad.nn.functional.vision import *  # noqa: F403

__all__ = ["cosine_similarity", "linear", "normalize", "pairwise_distance"]
__all__ += activation.__all__
__all__ += loss.__all__
__all__ += sequence.__all__
__all__ += vision.__all__
