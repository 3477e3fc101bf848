"""What an op's shape rule says of a call for one sample. Errors therefore speak of the shapes that the user sees."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shapegrad.core.graph import Operation
from shapegrad.core.memory import array_of
from shapegrad.core.primitive import Conversions, Detour, Primitive
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.dtypes import default_of, kind
from shapegrad.shapes.solver import DATA_DEPENDENT
from shapegrad.shapes.spec import Spec

_MOST_KEPT = 4096


class Signature(NamedTuple):
    results: tuple[Spec, ...]
    conversions: Conversions | Detour | None
    writes: Sequence[int]
    is_data_dependent: bool
    operation: list[Operation] | None
    """Filled in by the first call that records. `None` if there is no gradient."""


_kept: dict[object, Signature] = {}


def signature_of(primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> Signature:
    results, dtypes = primitive.infer(inputs, arguments)
    has_gradient = primitive.gradient and not primitive.writes and kind(results[0].dtype) in ("float", "complex")
    return Signature(
        results,
        primitive.conversions(inputs, results, dtypes),
        primitive.written(len(inputs), arguments),
        any(size is DATA_DEPENDENT for result in results for size in result.shape),
        [] if has_gradient else None,
    )


def cached_signature_of(primitive: Primitive, inputs: tuple[Any, ...], arguments: dict[str, Any]) -> Signature:
    """Only for calls whose sizes are plain numbers, as they are outside a trace."""
    layouts = [(array_of(x).shape, array_of(x).dtype) for x in inputs if isinstance(x, Tensor)]
    types = map(type, (*inputs, *arguments.values()))
    key = primitive, default_of("float"), *layouts, *arguments.items(), *types
    try:
        kept = _kept.get(key)
    except TypeError:  # The op itself words the error about an argument without a hash.
        return signature_of(primitive, inputs, arguments)
    if kept is not None:
        return kept
    signature = signature_of(primitive, inputs, arguments)
    if not signature.is_data_dependent:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[key] = signature
    return signature
