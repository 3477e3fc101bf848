"""What was not followed. The first such thing on a path is why its function is unchecked."""

from __future__ import annotations

import ast
import os
from typing import NamedTuple

from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values.kinds import UNKNOWN, Choice, Tensor, Value, present
from shapegrad.checker.values.objects import Instance

SPENT = "the checker's budget is spent"
_MAX_QUOTED = 40


class Place(NamedTuple):
    """A spot in a callee. Like a `Loss`, it holds a node, and so stays true when an edit moves the code."""

    name: str
    path: str
    node: ast.AST

    def __str__(self) -> str:
        return f"{self.name} ({os.path.basename(self.path)}:{getattr(self.node, 'lineno', 1)})"


class Loss(NamedTuple):
    node: ast.AST
    """In the function that is being checked."""
    reason: str
    place: Place | None = None
    """Set if it happened in a callee."""
    trail: tuple[tuple[Frame, ast.AST], ...] = ()
    """Where each function on the way stood."""

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 1)

    def within(self, frame: Frame) -> Loss:
        """Return this loss as one of the functions on its way sees it."""
        node = next((node for each, node in self.trail if each is frame), self.node)
        return Loss(node, self.reason, None if self.trail and self.trail[0][0] is frame else self.place)

    @property
    def cause(self) -> str:
        return f"{self.reason}, in {self.place}" if self.place else self.reason

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"


def lose(frame: Frame, reason: str, place: Place | None = None, *, is_new: bool = True) -> None:
    """Note that something was not followed. Unless it `is_new`, it may only follow from an earlier loss.

    `{}` in `reason` stands for the user's expression.
    """
    path = frame.path
    if path.quiet:
        return
    path.losses += 1
    path.give_up_proof()
    for each in frame.stack() if frame.is_example else ():
        each.is_example = False
    user = frame.user()
    is_shown = user is not None and user.is_observed
    if path.loss is None or (is_new and is_shown):
        if user is not None:
            reason = reason.replace("{}", quoted(user.node))
            place = place or (place_of(user) if user.caller is not None else None)
        if user is not None and path.observations is not None and is_shown:
            path.observations.lose(Loss(user.node, reason, place if user.caller is None else None))
        trail = tuple([(each, each.node) for each in frame.stack() if not each.is_library])
        path.loss = path.loss or Loss(frame.outermost().node, reason, place, trail)


def lose_operand(frame: Frame) -> None:
    """Note that an op met a value of unknown shape."""
    user, culprit = frame.user(), None
    if frame.path.loss is None and user is not None:
        culprit = next((node for node in ast.walk(user.node) if _is_unknown(_held(user, node))), None)
    lose(frame, f"the shape of {quoted(culprit) if culprit else 'an operand of {}'} is unknown", is_new=False)


def place_of(frame: Frame, node: ast.AST | None = None) -> Place:
    name = f"`{frame.function.title}`" if frame.function else "the module"
    return Place(name, frame.module.path, node or frame.node)


def quoted(node: ast.AST) -> str:
    """Return an expression for a message, without a call's arguments."""
    text = f"{ast.unparse(node.func)}(...)" if isinstance(node, ast.Call) else ast.unparse(node).partition("\n")[0]
    return f"`{text}`" if len(text) <= _MAX_QUOTED else f"`...{text[-_MAX_QUOTED:]}`"


def _held(frame: Frame, node: ast.AST) -> Value:
    """Return what a variable or a chain of attributes holds, without running anything."""
    if isinstance(node, ast.Name):
        return frame.variables.get(node.id)
    owner = present(_held(frame, node.value)) if isinstance(node, ast.Attribute) else None
    if isinstance(node, ast.Attribute) and isinstance(owner, Instance):
        value = owner.attributes.get(node.attr)
        decision = frame.path.decisions.get(value.name) if type(value) is Choice else None
        return value if decision is None else value.options[decision.taken]  # type: ignore[union-attr]
    return None


def _is_unknown(value: Value) -> bool:
    value = present(value)
    return value is UNKNOWN or (isinstance(value, Tensor) and value.shape is None)
