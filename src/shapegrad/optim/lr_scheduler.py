"""Learning-rate schedules. Call `step()` after the optimiser's: once per batch or once per epoch, as you count."""

from shapegrad.optim.schedules.base import LRScheduler
from shapegrad.optim.schedules.combined import ChainedScheduler, SequentialLR
from shapegrad.optim.schedules.cycles import CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from shapegrad.optim.schedules.decays import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from shapegrad.optim.schedules.plateau import ReduceLROnPlateau

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
