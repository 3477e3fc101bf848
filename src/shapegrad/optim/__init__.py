"""Optimisers, and schedules for their learning rates."""

from shapegrad.optim import lr_scheduler, swa_utils
from shapegrad.optim.algorithms import SGD, Adam, AdamW, RMSprop, SparseAdam
from shapegrad.optim.group import ParamGroup
from shapegrad.optim.lbfgs import LBFGS
from shapegrad.optim.optimizer import Optimizer
from shapegrad.optim.variants import ASGD, Adadelta, Adagrad, Adamax, NAdam, RAdam, Rprop

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "ParamGroup",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]
