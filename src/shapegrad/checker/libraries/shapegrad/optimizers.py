"""Optimisers, schedules and averages of weights. None has any bearing on shapes."""

from __future__ import annotations

from shapegrad.checker.interp import attributes, calls
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import VALUES, stub
from shapegrad.checker.libraries.shapegrad.layers import MODULE
from shapegrad.checker.values.kinds import FOREIGN, Value
from shapegrad.checker.values.objects import Class, Function, Instance, Native, Partial

NAMES = """Optimizer SGD Adam AdamW RMSprop LBFGS Adamax NAdam RAdam Adagrad Adadelta ASGD Rprop LRScheduler LambdaLR
    MultiplicativeLR StepLR MultiStepLR LinearLR ConstantLR ExponentialLR PolynomialLR CosineAnnealingLR CyclicLR
    CosineAnnealingWarmRestarts OneCycleLR SequentialLR ChainedScheduler ReduceLROnPlateau SWALR SparseAdam""".split()
FUNCTIONS = ("AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "update_bn")
_METHODS = ("__init__", "zero_grad", "add_param_group", "state_dict", "load_state_dict", "get_last_lr")


@stub(*[f"shapegrad.{name}" for name in FUNCTIONS])
def _no_tensor(frame: Frame, /, *arguments: Value, **options: Value) -> Value:
    return FOREIGN


def _step(frame: Frame, optimizer: Value, /, *arguments: Value, **options: Value) -> Value:
    """Given a closure, a step returns its loss."""
    for given in (*arguments, *options.values()):
        if isinstance(given, (Function, Partial)):
            return calls.call(frame, given, (), {})
    return FOREIGN


OPTIMIZER = Class("Optimizer", {**dict.fromkeys(_METHODS, Native(_no_tensor, takes_runs=True)), "step": Native(_step)})
OPTIMIZER.is_open = True
VALUES.update(dict.fromkeys([f"shapegrad.{name}" for name in NAMES], OPTIMIZER))


def _call_average(frame: Frame, average: Instance, /, *arguments: Value, **keywords: Value) -> Value:
    return calls.call(frame, attributes.read(frame, average, "module"), arguments, keywords)


_AVERAGE = Class("AveragedModel", {"forward": Native(_call_average), "update_parameters": Native(_no_tensor)})
_AVERAGE.lineage += MODULE.lineage


@stub("shapegrad.AveragedModel")
def _averaged(frame: Frame, model: Value, *arguments: Value, **options: Value) -> Value:
    average = Instance(_AVERAGE, None)
    average.attributes["module"] = model
    return average
