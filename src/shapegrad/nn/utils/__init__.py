"""Gradient clipping, parameters as one vector, weights that are computed, and sequences of different lengths."""

from shapegrad.core import spelling as _spelling
from shapegrad.nn.init import skip_init
from shapegrad.nn.utils import parametrizations, parametrize, rnn
from shapegrad.nn.utils.parameters import (
    clip_grad_norm_,
    clip_grad_value_,
    parameters_to_vector,
    vector_to_parameters,
)
from shapegrad.nn.utils.weight_norms import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

_spelling.add_hints(__name__)
