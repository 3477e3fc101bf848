"""Gradient clipping, parameters as one vector, and sequences of different lengths."""

from shapegrad.nn.utils import rnn
from shapegrad.nn.utils.parameters import (
    clip_grad_norm_,
    clip_grad_value_,
    parameters_to_vector,
    vector_to_parameters,
)

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "rnn", "vector_to_parameters"]
