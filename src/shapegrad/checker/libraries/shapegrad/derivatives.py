"""`grad`, `jvp`, `vjp`, `jacobian`, `hessian` and `gradients`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from shapegrad.checker.interp import arrays, attributes, branches, calls, failures, items, losses
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import stub
from shapegrad.checker.libraries.shapegrad import tensors
from shapegrad.checker.libraries.shapegrad.structures import Change, map_values
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List
from shapegrad.checker.values.kinds import UNKNOWN, Maybe, Tensor, Value, is_sequence, is_unknown
from shapegrad.checker.values.objects import Class, Instance, Native, Partial
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.expectation import require_shape
from shapegrad.shapes.spec import Spec
from shapegrad.shapes.symbolic.solver import Finding


def _like(frame: Frame, tree: Value) -> Value:
    """Return the gradient for a tensor, or for a structure of them."""
    return map_values(frame, lambda x, _: UNKNOWN if x is UNKNOWN else tensors.from_data(frame, x), tree)


def _as_tensors(frame: Frame, arguments: Sequence[Value], argnums: Value) -> list[Value]:
    """Return the arguments as the function gets them: a number that is differentiated has become a tensor."""
    listed = argnums if type(argnums) is tuple else (argnums,)
    return [
        _like(frame, each) if at in listed or at - len(arguments) in listed else each
        for at, each in enumerate(arguments)
    ]


def _for_arguments(frame: Frame, change: Change, arguments: Sequence[Value], argnums: Value) -> Value:
    def one(position: Value) -> Value:
        if isinstance(position, int) and -len(arguments) <= position < len(arguments):
            return map_values(frame, change, arguments[position])
        losses.lose(frame, "the argnums of {} are unknown")
        return UNKNOWN

    return tuple(map(one, argnums)) if type(argnums) is tuple else one(argnums)


def _call(
    frame: Frame, f: Value, arguments: Sequence[Value], keywords: Mapping[str, Value], has_aux: Value
) -> tuple[Value, tuple[Value, ...]]:
    """Return the result that is differentiated, and a tuple that holds the other one if there is any."""
    result, is_pair = calls.call(frame, f, arguments, keywords), branches.settled(frame, has_aux)
    if is_pair is False:
        return result, ()
    parts = items.entries(frame, result) if is_pair is True and not isinstance(result, Tensor) else ()
    if len(parts) == 2 and not sequences.has_runs(parts):
        return parts[0], (parts[1],)
    losses.lose(frame, "the function in {} is not known to return the pair that has_aux needs", is_new=False)
    return UNKNOWN, (UNKNOWN,)


def _with_aux(result: Value, aux: tuple[Value, ...]) -> Value:
    return (result, *aux) if aux else result


def _transform(function: Value, *settings: Value) -> Value:
    return Partial(Native(function), settings)


@stub("shapegrad.grad")
def _grad(frame: Frame, f: Value, argnums: Value = 0, *, has_aux: Value = False) -> Value:
    return _transform(_differentiate, f, argnums, has_aux, False)


@stub("shapegrad.value_and_grad")
def _value_and_grad(frame: Frame, f: Value, argnums: Value = 0, *, has_aux: Value = False) -> Value:
    return _transform(_differentiate, f, argnums, has_aux, True)


def _differentiate(
    frame: Frame, f: Value, argnums: Value, has_aux: Value, with_value: bool, /, *given: Value, **keywords: Value
) -> Value:
    arguments = _as_tensors(frame, given, argnums)
    y, aux = _call(frame, f, arguments, keywords, has_aux)
    if type(y) is tuple:
        error = ShapeError("grad: the function must return a scalar, not a tuple", hint="has_aux=True takes a pair")
        failures.report(frame, Finding(error))
    arrays.require_scalar(frame, y, "grad", "the function must return a scalar")
    gradient = _for_arguments(frame, lambda x, _: _like(frame, x), arguments, argnums)
    return (_with_aux(y, aux), gradient) if with_value else _with_aux(gradient, aux)


@stub("shapegrad.jacobian")
def _jacobian(frame: Frame, f: Value, argnums: Value = 0, *, has_aux: Value = False, mode: Value = None) -> Value:
    return _transform(_blocks, f, argnums, has_aux)


@stub("shapegrad.hessian")
def _hessian(frame: Frame, f: Value, argnums: Value = 0, *, has_aux: Value = False) -> Value:
    return _transform(_blocks, _transform(_blocks, f, argnums, has_aux), argnums, has_aux)


def _blocks(frame: Frame, f: Value, argnums: Value, has_aux: Value, /, *given: Value, **keywords: Value) -> Value:
    def of_output(y: Value, _: None) -> Value:
        def block(x: Value, _: None) -> Value:
            if all(isinstance(each, Tensor) and each.shape is not None for each in (x, y)):
                return Tensor((*y.shape, *x.shape), x.dtype)
            return Tensor(None) if isinstance(x, Tensor) else UNKNOWN

        return _for_arguments(frame, block, arguments, argnums) if isinstance(y, Tensor) else UNKNOWN

    arguments = _as_tensors(frame, given, argnums)
    result, aux = _call(frame, f, arguments, keywords, has_aux)
    return _with_aux(map_values(frame, of_output, result), aux)


def _require_alike(frame: Frame, op: str, tree: Value, others: Value, what: str, owner: str) -> None:
    def compare(x: Value, other: Value) -> None:
        given: Value = other if is_unknown(other) or other is None else tensors.from_data(frame, other)
        if all(isinstance(each, Tensor) and each.shape is not None for each in (x, given)):
            spec = Spec(given.shape, given.dtype)
            arrays.recovering(arrays.solve)(
                frame, op, [x, given], lambda sizes: require_shape(sizes, spec, x.shape, what, owner)
            )
        elif other is not None:
            losses.lose_operand(frame)

    map_values(frame, compare, tree, others)


@stub("shapegrad.jvp")
def _jvp(frame: Frame, f: Value, primals: Value, tangents: Value, *, has_aux: Value = False) -> Value:
    if not is_sequence(primals):
        return calls.unfollowed(frame, [f, primals, tangents])
    arguments = _like(frame, primals)
    _require_alike(frame, "jvp", arguments, tangents, "the tangent", "its primal")
    result, aux = _call(frame, f, tuple(arguments), {}, has_aux)
    return result, _like(frame, result), *aux


@stub("shapegrad.vjp")
def _vjp(frame: Frame, f: Value, *primals: Value, has_aux: Value = False) -> Value:
    arguments = _like(frame, primals)
    result, aux = _call(frame, f, arguments, {}, has_aux)
    return result, _transform(_pull_back, result, arguments), *aux


def _pull_back(frame: Frame, result: Value, primals: Value, cotangent: Value) -> Value:
    _require_alike(frame, "vjp", result, cotangent, "the cotangent", "the result")
    return _like(frame, primals)


_INPUTS = "<inputs>"
_GRADIENTS = Class(
    "gradients",
    {
        "__getitem__": Native(lambda frame, table, leaf: _like(frame, leaf)),
        "get": Native(lambda frame, table, leaf: Maybe(_like(frame, leaf))),
        "values": Native(lambda frame, table: _like(frame, attributes.read(frame, table, _INPUTS))),
    },
)
_GRADIENTS.is_open = True


@stub("shapegrad.gradients")
def _gradients(
    frame: Frame, y: Value, dy: Value = None, *, inputs: Value = None, allow_unused: Value = False, **options: Value
) -> Value:
    map_values(frame, lambda each, seed: tensors.backward(frame, each, seed), y, dy)
    found = Instance(_GRADIENTS, None)
    listed = (inputs,) if isinstance(inputs, Tensor) else inputs
    is_known = is_sequence(listed) and allow_unused is False
    found.attributes[_INPUTS] = tuple(listed) if is_known else tuple(sequences.any_number_of(Tensor(None)))
    return found


@stub("shapegrad.iter_gradients")
def _iter_gradients(frame: Frame, y: Value, dy: Value = None, **options: Value) -> Value:
    tensors.backward(frame, y, dy)
    return List(sequences.any_number_of((Tensor(None), Tensor(None))))
