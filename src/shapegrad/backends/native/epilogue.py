"""Elementwise work that follows a product or a convolution, done while its result is in registers or in cache."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from shapegrad.backends.native.builder import Builder
from shapegrad.backends.native.chain import Chain, Term, Value, assemble, dtype_of
from shapegrad.backends.native.view import View

Epilogue: TypeAlias = Callable[[Value], Sequence[Value]]
"""From a kernel's own result to the values that are wanted of it."""


def take_addend(values: list[Value], product: View, fits: Callable[[View], bool]) -> tuple[list[Value], View | None]:
    """If all start by adding to `product` a view that `fits`, return them without that, and the view, broadcast."""
    user = _sole_user(values, product)
    if user is not None and user.name == "add":
        other = user.inputs[user.inputs[0] == product]
        if isinstance(other, View) and other != product and other.dtype == product.dtype:
            addend = other.broadcast(product.shape)
            if fits(addend):
                return _replace(values, user, product), addend
    return values, None


def take_activation(values: list[Value], product: View, names: Collection[object]) -> tuple[list[Value], str | None]:
    """If all start by applying one of `names` to `product`, return them without that, and its name."""
    user = _sole_user(values, product)
    return (_replace(values, user, product), user.name) if user is not None and user.name in names else (values, None)


def plan_epilogue(program: Builder, values: list[Value], product: View) -> tuple[tuple[View, ...], Chain]:
    """Return where each value will be, and the chain that puts it there. One takes the place of the product."""
    floats = [index for index, value in enumerate(values) if dtype_of(value) == product.dtype]
    in_place = values.index(product) if product in values else floats[-1] if floats else None
    outputs = tuple(
        product if index == in_place else program.allocate(product.shape, dtype_of(value), product.order)
        for index, value in enumerate(values)
    )
    pending = [index for index, value in enumerate(values) if value != outputs[index]]
    if not pending:
        return outputs, Chain([], [], [])
    return outputs, assemble([values[index] for index in pending], [outputs[index] for index in pending])


def _sole_user(values: Sequence[Value], product: View) -> Term | None:
    """Return the one term through which `values` depend on `product`, if there is one."""
    users: set[Term] = set()
    seen: set[Term] = set()
    pending = list(values)
    while pending:
        if isinstance(value := pending.pop(), Term) and value not in seen:
            seen.add(value)
            users.update([value] * value.inputs.count(product))
            pending += value.inputs
    return users.pop() if len(users) == 1 and product not in values else None


def _replace(values: Sequence[Value], old: Term, new: View) -> list[Value]:
    replaced: dict[Term, Value] = {old: new}

    def visit(value: Value) -> Value:
        if isinstance(value, Term) and value not in replaced:
            replaced[value] = Term(value.name, tuple(map(visit, value.inputs)), value.dtype, value.arguments)
        return replaced[value] if isinstance(value, Term) else value

    return [visit(value) for value in values]
