"""What holds for the arrays of every library: applying a shape rule, and using an array as a number or a sequence."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from shapegrad.checker.interp import branches, calls, failures, losses, stubs
from shapegrad.checker.interp.path import Frame, RaisedError
from shapegrad.checker.values import sequences
from shapegrad.checker.values.kinds import MISSING, OURS, TORCH, Run, Tensor, Value, is_guessed, scalar_type
from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import RuleError, ShapeError, with_operands
from shapegrad.shapes.spec import Spec
from shapegrad.shapes.symbolic.sizes import Dim, UndecidedError, is_vague, opaque
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver

UNDECIDED = (UndecidedError, TypeError, ValueError, ArithmeticError, AttributeError, LookupError)
"""What code written for plain values may raise on symbols and stand-ins. A `RuleError` is caught before these."""
_STEPS_PER_RULE = 4


def library_of(frame: Frame, x: Tensor) -> stubs.ArrayLibrary:
    """Return whose methods an array has here.

    Our own source means the same on either type of tensor. Where nothing is known of one, the file's imports decide.
    """
    if x.library in (OURS, TORCH) and (frame.module.is_library or (x.shape is None and x.library == OURS)):
        return stubs.ARRAYS[TORCH if frame.module.speaks_torch else OURS]
    return stubs.ARRAYS[x.library]


def call_method(frame: Frame, x: Tensor, name: str, *arguments: Value) -> Value:
    method = library_of(frame, x).method(frame, name)
    if method is MISSING:
        return calls.unfollowed(frame, [x, *arguments])
    return calls.call(frame, method, [x, *arguments], {})


def spec_of(value: Value) -> Spec | None:
    if type(value) is Tensor:
        return None if value.shape is None else Spec(value.shape, value.dtype)
    kind = None if is_guessed(value) else scalar_type(value)
    return None if kind is None else Spec((), dtypes.default_of(kind), weak=True)


def solve(frame: Frame, op: str, operands: Sequence[Value], rule: Callable[[SymbolicSolver], Any]) -> Any:
    """Return what `rule` does, and keep its requirements. Raise `RaisedError` after an error, or `UndecidedError`."""
    path = frame.path
    path.ops += 1
    path.spend(_STEPS_PER_RULE)
    sizes = SymbolicSolver(
        path.facts, functools.partial(failures.setting, frame, operands), functools.partial(branches.is_one, frame)
    )
    refused = False
    try:
        result = rule(sizes)
    except RuleError as error:
        refused = True
        if not sizes.findings or sizes.findings[-1].error is not error:
            sizes.findings.append(Finding(error))
    except UNDECIDED as error:
        raise UndecidedError(error if isinstance(error, UndecidedError) else "an argument is unknown") from None
    for finding in sizes.findings[-1:] if refused else sizes.findings:
        specs = [spec for spec in map(spec_of, operands) if spec is not None]
        failures.report(frame, finding._replace(error=with_operands(finding.error, op, specs)), operands)
    if refused:
        raise RaisedError
    if sizes.unproved:
        losses.lose(frame, f"{op}: {sizes.unproved}", is_new=False)
    path.guesses += sizes.is_specific
    path.learn(frame, sizes.facts)
    return result


def recovering(stub: Callable[..., Value]) -> Callable[..., Value]:
    """Let the user's code go on with an unknown tensor after a stub has reported an error or given up."""

    @functools.wraps(stub)
    def recover(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
        try:
            return stub(frame, *arguments, **keywords)
        except UndecidedError as error:
            losses.lose(frame, str(error))
        except RaisedError:
            if frame.is_library:
                raise
        return Tensor(None)

    return recover


def require(frame: Frame, op: str, x: Tensor, rule: Callable[[SymbolicSolver], None]) -> None:
    """Hold one array to a rule that gives no result."""
    if x.shape is None:
        losses.lose_operand(frame)
    else:
        recovering(solve)(frame, op, [x], rule)


def require_scalar(frame: Frame, x: Value, op: str, hint: str = "") -> None:
    def rule(sizes: SymbolicSolver) -> None:
        for size in x.shape:
            if is_vague(size):
                sizes.unproved = f"{size} is not known to be 1"
            elif not sizes.is_equal(size, 1):
                sizes.equate(size, 1, lambda _: ShapeError("the tensor is no scalar", hint=hint))
                if sizes.findings:  # Nobody means an axis that can only be 1 here.
                    sizes.findings[-1] = sizes.findings[-1]._replace(code="shape")
                    raise sizes.findings[-1].error

    if isinstance(x, Tensor) and x.shape != ():
        require(frame, op, x, rule)


def require_rows(frame: Frame, x: Tensor, count: int) -> None:
    def rule(sizes: SymbolicSolver) -> None:
        sizes.require_equal(x.shape[0] if x.shape else 0, count, "numbers of pieces and of names")

    require(frame, "unpacking", x, rule)


def rows(frame: Frame, x: Tensor) -> Sequence[Value]:
    if not x.shape:
        losses.lose_operand(frame)
        return sequences.any_number_of(x.reshaped(None))
    return [Run((x.reshaped(x.shape[1:]),), x.shape[0])]


def is_index(x: Value) -> bool:
    return isinstance(x, Tensor) and x.shape == () and dtypes.kind(x.dtype) == "int"


def forget_values(frame: Frame, x: Tensor) -> None:
    """Forget the sizes that an array's values gave, since it is written to."""
    path = frame.path
    path.numbers.pop(x, None)
    path.counts.pop(x, None)
    path.masks = {key: mask for key, mask in path.masks.items() if mask is not x and not any(each is x for each in key)}


def number_in(frame: Frame, x: Tensor) -> Dim:
    """Return the same unknown number each time, so that `data[i : i + n]` is `n` long."""
    return frame.path.numbers.setdefault(x, opaque(least=None))
