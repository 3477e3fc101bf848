"""Optimisers, and schedules for their learning rates."""

from shapegrad.optim import lr_scheduler
from shapegrad.optim.algorithms import SGD, Adam, AdamW, RMSprop
from shapegrad.optim.group import ParamGroup
from shapegrad.optim.lbfgs import LBFGS
from shapegrad.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adam", "AdamW", "Optimizer", "ParamGroup", "RMSprop", "lr_scheduler"]
