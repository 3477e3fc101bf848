"""Layers, and the `Module` class that models are built from."""

import shapegrad._methods  # noqa: F401
from shapegrad.nn import activation, functional, init, loss, sequence, utils, vision
from shapegrad.nn.activation import *  # noqa: F403
from shapegrad.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from shapegrad.nn.linear import Flatten, Identity, Linear, Unflatten
from shapegrad.nn.loss import *  # noqa: F403
from shapegrad.nn.module import Module
from shapegrad.nn.parameter import Buffer, Parameter
from shapegrad.nn.sequence import *  # noqa: F403
from shapegrad.nn.vision import *  # noqa: F403

__all__ = [
    "Buffer",
    "Flatten",
    "Identity",
    "Linear",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "Sequential",
    "Unflatten",
    "functional",
    "init",
    "utils",
]
__all__ += activation.__all__
__all__ += loss.__all__
__all__ += sequence.__all__
__all__ += vision.__all__
